"""`NearestNeighbors` against a naive join, and in scikit-learn's tools."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from knn_dask import InputError, NearestNeighbors, load_model, save_model
from tests import made, naive


def as_pairs(distances, rows):
    query, place = np.nonzero(rows >= 0)
    assert np.isinf(distances[rows < 0]).all()
    return np.column_stack([query, place + 1, rows[query, place], distances[query, place]])


def assert_same_pairs(found, expected):
    np.testing.assert_allclose(as_pairs(*found), expected, rtol=0, atol=1e-9)


@given(
    made.seeds,
    st.integers(1, 12),
    st.sampled_from([0, 1, 4]),
    st.sampled_from(["minmax", "standard", "rank", None]),
    st.sampled_from(["euclidean", "manhattan"]),
    st.sampled_from([None, "colour", "count"]),
    st.booleans(),
)
@settings(max_examples=60)
def test_mixed_tables_against_a_naive_join(seed, k, shards, scale, metric, same, is_self):
    X, _, queries = made.mixed(seed)
    queries = X if is_self else queries
    both = pd.concat([X, queries])
    numbers = [name for name in ("count", "length") if name != same]
    reference, asked = naive.scaled(X[numbers].to_numpy(), queries[numbers].to_numpy(), scale)
    allowed = ~np.eye(len(X), dtype=bool) if is_self else np.ones((len(queries), len(X)), bool)
    if same:
        keys = pd.factorize(both[same])[0]
        allowed &= keys[len(X) :, None] == keys[: len(X)]
    colours = pd.factorize(both["colour"])[0]
    reference, asked = np.c_[reference, colours[: len(X)]], np.c_[asked, colours[len(X) :]]
    model = NearestNeighbors(k, scale, metric, same).fit(dd.from_pandas(X, shards) if shards else X)
    expected = naive.join(reference, asked, k, metric, nominal=1, allowed=allowed)
    assert_same_pairs(model.kneighbors(None if is_self else queries), expected)


@pytest.mark.parametrize("n_keys", [3, 40, 1500])
@pytest.mark.parametrize(("metric", "shard_rows"), [("cosine", None), ("euclidean", 1500)])
def test_keys_of_any_size_in_a_deep_tree(n_keys, metric, shard_rows):
    rng = np.random.default_rng(n_keys)
    values = rng.normal(size=(6200, 3))
    keys = np.floor(n_keys * rng.random(6200) ** 2)
    keys[-5:] = -1
    table = np.c_[keys, values]
    X = da.from_array(table[:6000], (shard_rows, -1)) if shard_rows else table[:6000]
    found = NearestNeighbors(7, None, metric, same=0).fit(X).kneighbors(table[6000:])
    allowed = keys[6000:, None] == keys[:6000]
    assert_same_pairs(found, naive.join(values[:6000], values[6000:], 7, metric, allowed=allowed))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    results = check_estimator(NearestNeighbors(), on_fail=None)
    assert len(results) > 30
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_graphs_equal_scikit_learns():
    X, _, queries = made.gaussian(0)
    ours, theirs = (
        NearestNeighbors(4, scale=None).fit(X),
        KNeighborsTransformer(n_neighbors=4).fit(X),
    )
    for method, table in [("transform", X), ("transform", queries), ("kneighbors_graph", None)]:
        found, expected = getattr(ours, method)(table), getattr(theirs, method)(table)
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, atol=1e-7)


def test_the_graph_feeds_clustering_and_embeddings():
    X = made.gaussian(0, rows=90)[0]
    graph = NearestNeighbors(40, scale=None)
    clusters = make_pipeline(graph, DBSCAN(0.8, metric="precomputed")).fit_predict(X)
    np.testing.assert_array_equal(clusters, DBSCAN(0.8).fit_predict(X))
    isomap = make_pipeline(graph, Isomap(n_neighbors=8, metric="precomputed")).fit_transform(X)
    np.testing.assert_allclose(abs(isomap), abs(Isomap(n_neighbors=8).fit_transform(X)), atol=1e-6)
    tsne = TSNE(perplexity=10, metric="precomputed", init="random", max_iter=250)
    assert np.isfinite(make_pipeline(graph, tsne).fit_transform(X)).all()


@pytest.mark.parametrize("shards", [0, 3])
def test_it_is_saved_pickled_and_lazy(shards, tmp_path):
    X, _, queries = made.mixed(0)
    model = NearestNeighbors(3, "rank", same=("colour",))
    expected = model.fit(dd.from_pandas(X, shards) if shards else X).kneighbors(queries)
    save_model(model, tmp_path / "model")
    for copy in load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        lazy = copy.kneighbors(dd.from_pandas(queries, 2))
        np.testing.assert_array_equal([part.compute() for part in lazy], expected)


@pytest.mark.parametrize(
    ("same", "message"),
    [("color", "did you mean 'colour'"), (["count", "colour", "length"], "none is left")],
)
def test_mistakes_in_same(same, message):
    with pytest.raises(InputError, match=message):
        NearestNeighbors(same=same).fit(made.mixed(0)[0])


def test_long_keys_are_matched_only_as_categories():
    X = pd.DataFrame({"account": 1234567890123456789 + np.arange(4) % 2, "x": np.arange(4.0)})
    model = NearestNeighbors(1, same="account")
    with pytest.raises(InputError, match="16 digits"):
        model.fit(X)
    assert model.fit(X.astype({"account": "category"})).kneighbors()[1].ravel().tolist() == [
        2,
        3,
        0,
        1,
    ]
