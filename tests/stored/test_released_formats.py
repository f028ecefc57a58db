"""What a release stored opens in every later one. Never write these folders again: add new ones."""

import json
from pathlib import Path

import numpy as np
import pytest

from knn_dask import load_model, read_table, recommend_k

DATA = Path(__file__).parents[2] / "data"
pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name
)


def expected(release, name):
    return json.loads((release / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["auto", "keller-shards", "neutrosophic"])
def test_a_model_predicts_as_it_did(release, name):
    found = load_model(release / name).predict_proba(read_table(DATA / "new-penguins.csv")[::6])
    np.testing.assert_allclose(found, expected(release, name), rtol=0, atol=1e-9)


def test_a_store_recommends_as_it_did(release):
    X = read_table(DATA / "samples" / "wine.csv")
    y = X.pop("cultivar")
    assert recommend_k(X, y, store=release / "store").k == expected(release, "store")
