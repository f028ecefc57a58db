"""Shards laid out by place give the same answers, from fewer searches."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, KNNRegressor, load_model, save_model
from knn_dask.engine import placement
from knn_dask.estimators.by_name import make_estimator
from knn_dask.neighbors.index import Index
from knn_dask.parallel.shards import Shards, shuffled
from tests import made


@pytest.fixture(autouse=True)
def a_cell_a_shard(monkeypatch):
    monkeypatch.setattr(placement, "max_shard_bytes", lambda: 1)


def cells(model):
    placed = model.model_.views[0].index.placement
    return len(placed.tree) if placed else 0


@pytest.mark.parametrize(("shards", "count"), [(3, 3), (7, 2), (40, 35)])
def test_a_shuffle_keeps_each_shards_lines_in_order(shards, count):
    lines = Shards(np.array_split(np.arange(400), shards), lazy=True)
    found = shuffled(lines, lines.map(lambda some: some % count), count, np.concatenate).gather()
    assert [list(some) for some in found] == [list(range(i, 400, count)) for i in range(count)]


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("knn", {"metric": "manhattan", "scale": "rank"}),
        ("fuzzy-keller", {}),
        ("geometric", {"conditional": False}),
        ("kriging", {}),
    ],
)
def test_ties_on_the_borders_of_cells(rule, settings, tmp_path):
    X, y, queries = made.gaussian(0, rows=2400, columns=2, queries=150)
    X, queries = X.round(1), np.vstack([queries.round(1), [[50, -50]]])
    whole, split = (
        make_estimator(rule, n_neighbors=9, **settings).fit(table, y)
        for table in (X, da.from_array(X, (400, -1)))
    )
    assert cells(split) == 6
    np.testing.assert_allclose(
        split.predict_proba(queries), whole.predict_proba(queries), atol=1e-12
    )
    np.testing.assert_array_equal(split.kneighbors(queries)[1], whole.kneighbors(queries)[1])


def test_numbers_categories_and_a_swept_k_on_workers(client, tmp_path):
    import dask.dataframe as dd

    X, y, _ = made.gaussian(0, rows=2100, columns=2)
    frame = pd.DataFrame(X).add_prefix("x").assign(colour=np.array(["red", "blue"])[y % 2])
    known, queries, target = frame[:2000], frame[2000:], X[:2000, 0] * X[:2000, 1]
    whole = KNNRegressor().fit(known, target)
    split = KNNRegressor().fit(dd.from_pandas(known, npartitions=4), target)
    save_model(split, tmp_path / "model")
    assert cells(split) == 4
    for model in (split, load_model(tmp_path / "model")):
        np.testing.assert_allclose(model.predict(queries), whole.predict(queries), atol=1e-12)


def test_a_query_meets_few_shards_unless_the_data_do_not_prune(monkeypatch):
    asked, search = [], Index.search

    def counting(index, queries, *rest):
        asked.append(len(queries))
        return search(index, queries, *rest)

    X, y, queries = made.gaussian(0, rows=8000, columns=3, queries=200)
    model = KNNClassifier(5).fit(da.from_array(X, (500, -1)), y)
    monkeypatch.setattr(Index, "search", counting)
    model.predict(queries)
    assert cells(model) == 16
    assert sum(asked) < 3 * len(queries)
    wide = np.random.default_rng(0).normal(size=(8000, 30))
    assert cells(KNNClassifier(5).fit(da.from_array(wide, (500, -1)), y)) == 0
