"""Shards, chunks and the scheduler never change an answer."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask import (
    GeometricFuzzyKNNClassifier,
    InputError,
    KNNClassifier,
    NeutrosophicKNNClassifier,
    load_model,
    local_complexity,
    recommend_k,
    save_model,
    sweep_k,
)
from knn_dask.engine import blocks, sharded_search, training_index
from knn_dask.estimators.by_name import make_estimator
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel import shards as sharding
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.rules.registry import RULES
from knn_dask.spaces.scaling import scaled_space
from tests import made

scales = st.sampled_from(["minmax", "standard", "rank", None])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("rule", RULES)
@given(made.seeds, st.integers(1, 6), st.integers(1, 4), st.integers(1, 25), scales)
@settings(max_examples=5)
@pytest.mark.filterwarnings("ignore:No value of column")
def test_shards_and_chunks_change_no_probability(rule, seed, shards, chunks, k, scale):
    X, y, queries = made.mixed(seed)
    whole = make_estimator(rule, n_neighbors=k, scale=scale).fit(X, y)
    split = make_estimator(rule, n_neighbors=k, scale=scale).fit(dd.from_pandas(X, shards), y)
    assert split.model_.n_shards == shards
    lazy = dd.from_pandas(queries, chunks)
    assert_close(split.predict_proba(lazy).compute(), whole.predict_proba(queries))
    np.testing.assert_array_equal(split.predict(queries), whole.predict(lazy).compute())


@given(made.seeds, st.integers(1, 30), st.sampled_from(["euclidean", "manhattan", "cosine"]))
@settings(max_examples=10)
def test_neighbours_and_explanations_go_by_global_row(seed, shard_rows, metric):
    X, y, queries = made.lattice(seed)
    whole = KNNClassifier(7, metric=metric).fit(X, y)
    split = KNNClassifier(7, metric=metric).fit(
        da.from_array(X, (shard_rows, 2)), da.from_array(y, 9)
    )
    for asked in (queries, None):
        assert_close(split.kneighbors(asked), whole.kneighbors(asked))
    pd.testing.assert_frame_equal(split.explain(queries), whole.explain(queries))


@pytest.fixture
def cramped(monkeypatch):
    """As if nothing fitted in memory: shards are remade for every task, and blocks are small."""
    monkeypatch.setattr(sharding, "_MAX_MEMORY_SHARE", 0)
    monkeypatch.setattr(training_index, "MAX_COLLECTED_BYTES", 0)
    monkeypatch.setattr(sharded_search, "MIN_TABLE_WORDS", 1000)


@pytest.mark.parametrize("rule", ["knn", "fuzzy-keller", "geometric", "neutrosophic"])
def test_the_sweep_is_the_same_on_shards(rule, cramped):
    X, y, _ = made.mixed(0)
    options = {"k_max": 10, "rule": rule, "max_queries": 70, "cv": "loo" if rule == "knn" else 3}
    assert_close(
        sweep_k(dd.from_pandas(X, 3), y, **options).scores, sweep_k(X, y, **options).scores
    )


def test_the_profile_and_the_recommendation_are_the_same_on_shards(cramped):
    X, y, _ = made.mixed(0)
    assert_close(local_complexity(dd.from_pandas(X, 4), y), local_complexity(X, y))
    assert recommend_k(dd.from_pandas(X, 4), y).k == recommend_k(X, y).k


@pytest.mark.parametrize("rule", ["auto", "fuzzy-keller", "neutrosophic"])
def test_a_sharded_model_is_saved_in_shards(rule, cramped, tmp_path):
    X, y, queries = made.mixed(0)
    settings = {} if rule == "auto" else {"n_neighbors": 5, "scale": "rank"}
    save_model(make_estimator(rule, **settings).fit(dd.from_pandas(X, 3), y), tmp_path / "model")
    assert len(list((tmp_path / "model" / "rows").iterdir())) == 3
    expected = make_estimator(rule, **settings).fit(X, y).predict_proba(queries)
    assert_close(load_model(tmp_path / "model").predict_proba(queries), expected)


@given(made.seeds, st.lists(st.integers(1, 900), min_size=2, max_size=5), st.booleans())
@settings(max_examples=30)
def test_medians_are_exact(seed, sizes, in_order):
    rng, size = np.random.default_rng(seed), sum(sizes)
    values = np.column_stack([rng.lognormal(size=size), rng.integers(0, 3, size), rng.random(size)])
    values[1:][rng.random((size - 1, 3)) < [0, 0.3, 0.99]] = np.nan
    blocks = np.split(np.sort(values, axis=0) if in_order else values, np.cumsum(sizes)[:-1])
    rows = ShardedRows(Shards([Rows.unlabelled(block) for block in blocks], lazy=True), sizes, 3)
    found = scaled_space(rows, (), "minmax", "euclidean").steps[0].median
    np.testing.assert_array_equal(found, np.nanmedian(values, axis=0))


def test_empty_partitions_and_late_categories():
    X, y, queries = made.mixed(0)
    order = np.argsort(X["colour"].notna().to_numpy(), kind="stable")
    X, y = X.iloc[order], y[order]
    pieces = [dask.delayed(piece) for piece in (X[:0], X[:10], X[:0], X[10:])]
    lazy = dd.from_delayed(pieces, meta=X[:0], verify_meta=False)
    split, whole = NeutrosophicKNNClassifier(4).fit(lazy, y), NeutrosophicKNNClassifier(4).fit(X, y)
    assert split.delta_ == pytest.approx(whole.delta_, rel=1e-12)
    assert_close(split.memberships(lazy).compute(), whole.memberships(X))
    assert_close(split.triples(queries)[2], whole.triples(queries)[2])


@given(made.tables, st.integers(3, 30), st.sampled_from([0, 0.2]))
@settings(max_examples=20)
def test_the_conditional_geometric_rule_is_the_same_on_shards(table, shard_rows, hull_tol):
    X, y, queries = table
    rule = GeometricFuzzyKNNClassifier(9, hull_tol=hull_tol)
    expected = rule.fit(X, y).predict_proba(queries)
    assert_close(rule.fit(da.from_array(X, (shard_rows, -1)), y).predict_proba(queries), expected)


@pytest.mark.parametrize(("memory", "n_shards"), [(1e9, 1), (8 * 2000, 3)])
def test_a_collection_is_sharded_only_if_a_worker_cannot_hold_it(memory, n_shards, monkeypatch):
    monkeypatch.setattr(sharding, "worker_memories", lambda: [memory])
    X, y, queries = made.gaussian(0)
    weights = np.arange(len(y)) > 0
    with dask.config.set({sharding.KEEP_PARTITIONS_KEY: False}):
        model = KNNClassifier(3).fit(da.from_array(X, (20, -1)), y, sample_weight=weights)
    assert model.model_.n_shards == n_shards
    assert_close(
        model.predict_proba(queries), KNNClassifier(3).fit(X[1:], y[1:]).predict_proba(queries)
    )


@pytest.mark.parametrize("sharded", [False, True])
def test_prediction_is_lazy(sharded, no_computing):
    X, y, queries = made.gaussian(0)
    model = KNNClassifier(3).fit(da.from_array(X, 20) if sharded else X, np.array(list("abc"))[y])
    with no_computing():
        lazy = model.predict(da.from_array(queries, (3, 2)))
        assert (lazy.shape, lazy.dtype) == ((8,), model.classes_.dtype)
        with pytest.raises(InputError, match="2 features"):
            model.predict(da.from_array(queries[:, :2]))
    np.testing.assert_array_equal(lazy.compute(), model.predict(queries))


@pytest.mark.parametrize("rule", ["auto", "fuzzy-keller", "geometric-keller"])
def test_a_cluster_gives_the_answers_of_one_thread(rule, client, monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "MIN_PARALLEL_WORK", 0)
    X, y, queries = made.mixed(0)
    with dask.config.set(scheduler="sync"):
        expected = make_estimator(rule).fit(X, y).predict_proba(queries)
    model = make_estimator(rule).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(queries), expected)
    np.testing.assert_array_equal(
        model.predict_proba(dd.from_pandas(queries, 3)).compute(), expected
    )
    settings = {} if rule == "auto" else {"n_neighbors": model.n_neighbors_}
    save_model(make_estimator(rule, **settings).fit(dd.from_pandas(X, 3), y), tmp_path / "model")
    assert_close(load_model(tmp_path / "model").predict_proba(queries), expected)


def test_a_column_that_is_numeric_in_some_partitions_only_is_refused():
    X = da.from_array(np.array([[1], [2], [3], ["4+"]], object), chunks=(2, 1))
    with pytest.raises(InputError, match="'x0' holds only numbers or dates in some partitions"):
        KNNClassifier(1).fit(X, list("ABCD"))
