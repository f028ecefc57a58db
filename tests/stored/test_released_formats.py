"""What a release stored opens in every later one. Never write these folders again: add new ones."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from knn_dask import load_model, read_table, recommend_k, save_model

HERE = Path(__file__).parent
DATA = HERE.parents[1] / "data"


def answers(model, queries):
    return getattr(model, "predict_proba", model.predict)(queries)


def expected(release, name):
    return json.loads((HERE / release / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["auto", "keller-shards", "neutrosophic"])
def test_a_model_of_format_1_predicts_as_it_did_and_when_saved_again(name, tmp_path):
    queries = read_table(DATA / "new-penguins.csv")[::6]
    model = load_model(HERE / "format-1" / name)
    save_model(model, tmp_path / "again")
    for one in (model, load_model(tmp_path / "again")):
        found = one.predict_proba(queries)
        np.testing.assert_allclose(found, expected("format-1", name), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["auto-numbers", "auto-text", "auto-trees", "edited-shards", "neutrosophic-updated"]
)
def test_a_model_of_format_2_predicts_as_it_did_and_when_saved_again(name, tmp_path):
    queries = read_table(HERE / "format-2" / "queries.csv")
    model = load_model(HERE / "format-2" / name)
    found = answers(model, queries)
    # Networks and topics sum in float32, which rounds differently on another processor.
    tolerance = 1e-4 if name.startswith("auto") else 1e-9
    np.testing.assert_allclose(found, expected("format-2", name), rtol=0, atol=tolerance)
    save_model(model, tmp_path / "again")
    again = load_model(tmp_path / "again")
    np.testing.assert_allclose(answers(again, queries), found)
    pickled = pickle.loads(pickle.dumps(model))
    for rows in (queries[:0], model.model_.schema.decode(model.model_.rows.collected().values)):
        if set(rows) >= set(model.feature_names_in_):  # Free text cannot be decoded.
            np.testing.assert_array_equal(answers(pickled, rows), answers(model, rows))
    assert model.unfamiliar(queries).shape == (len(queries),)
    fitted = model.model_
    counts = fitted.statistics.category_counts
    assert counts.sum() == fitted.n_rows * len(fitted.schema.levels)


@pytest.mark.parametrize(
    "name", ["auto-changed", "auto-numbers", "auto-single", "geometric-shards", "neighbors"]
)
def test_a_model_of_format_3_answers_as_it_did_and_when_saved_again(name, tmp_path):
    queries = read_table(HERE / "format-3" / "queries.csv")
    model = load_model(HERE / "format-3" / name)
    save_model(model, tmp_path / "again")
    tolerance = 1e-4 if name.startswith("auto") else 1e-9
    for one in (model, load_model(tmp_path / "again")):
        found = one.kneighbors(queries)[0] if name == "neighbors" else answers(one, queries)
        np.testing.assert_allclose(found, expected("format-3", name), rtol=0, atol=tolerance)


def test_a_model_of_format_3_keeps_what_relearning_needs():
    model = load_model(HERE / "format-3" / "auto-changed")
    assert model.model_.next_row == 230
    model.update(relearn=True)
    dataset = model.model_.training_dataset()
    assert dataset.numbers.tolist() == [row for row in range(229) if row != 3]
    metadata = dataset.metadata
    assert all(len(one) == 228 for one in (metadata.groups, metadata.time, metadata.weights))


def test_a_store_recommends_as_it_did():
    X = read_table(DATA / "samples" / "wine.csv")
    y = X.pop("cultivar")
    found = recommend_k(X, y, store=HERE / "format-1" / "store")
    assert found.k == expected("format-1", "store")
