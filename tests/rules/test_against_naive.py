"""Every rule against its plain definition, on data with and without ties."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask import (
    FuzzyKNNClassifier,
    GeometricFuzzyKNNClassifier,
    KNNClassifier,
    NeutrosophicKNNClassifier,
    local_complexity,
)
from knn_dask.rules.vote import WEIGHTINGS
from tests import made, naive

ks = st.integers(1, 15)
inits = st.sampled_from(["crisp", "keller"])


def assert_same(model, X, y, queries, oracle, atol=1e-9):
    found = model.fit(X, y).predict_proba(queries)
    np.testing.assert_allclose(found, [oracle(query) for query in queries], rtol=0, atol=atol)
    np.testing.assert_array_equal(model.predict(queries), found.argmax(axis=1))


@pytest.mark.parametrize("name", WEIGHTINGS)
@given(made.tables, ks, st.sampled_from(["euclidean", "manhattan"]))
@settings(max_examples=40)
def test_weightings(name, table, k, metric):
    X, y, _ = table
    model = KNNClassifier(k, weights=name, metric=metric, scale=None)
    assert_same(model, *table, lambda q: naive.weighted(X, y, q, k, name, metric))


@given(made.tables, ks, inits, st.integers(1, 6), st.sampled_from([0.5, 1, 2, 3]))
@settings(max_examples=20)
def test_fuzzy(table, k, init, k_init, p):
    model = FuzzyKNNClassifier(k, init=init, k_init=k_init, p=p, scale=None)
    assert_same(model, *table, lambda q: naive.fuzzy(*table[:2], q, k, init, k_init, p))


@given(made.tables, ks, inits, st.booleans())
@settings(max_examples=15)
def test_geometric(table, k, init, conditional):
    model = GeometricFuzzyKNNClassifier(k, init=init, conditional=conditional, scale=None)
    options = {"geometric": True, "conditional": conditional}
    assert_same(model, *table, lambda q: naive.fuzzy(*table[:2], q, k, init, **options), 1e-7)


@given(made.tables, ks, st.sampled_from([0, 0.75, 1]), *[st.sampled_from([1.5, 2, 3])] * 2)
@settings(max_examples=15)
def test_neutrosophic(table, k, w, m, q):
    model = NeutrosophicKNNClassifier(k, label_weight=w, delta=0.7, m=m, q=q, scale=None)
    assert_same(model, *table, lambda x: naive.neutrosophic(*table[:2], x, k, w, 0.7, m, q), 1e-7)


@pytest.mark.parametrize(
    "model",
    [
        KNNClassifier(6),
        GeometricFuzzyKNNClassifier(6, init="keller"),
        GeometricFuzzyKNNClassifier(6, hull_tol=0.4),
        NeutrosophicKNNClassifier(6),
    ],
    ids=repr,
)
@given(seed=made.seeds)
@settings(max_examples=10)
def test_a_nominal_column_is_its_one_hot_code(model, seed):
    X, y, queries = made.gaussian(seed, rows=80, columns=2, queries=20)
    numbers = np.vstack([X, queries])
    codes = np.random.default_rng(seed).integers(0, 3, (100, 2))
    frame = pd.concat(
        [pd.DataFrame(numbers), pd.DataFrame(codes, columns=["a", "b"]).astype(str)], axis=1
    )
    coded = np.hstack([numbers, naive.one_hot(codes, 3)])
    model.set_params(scale=None)
    expected = model.fit(coded[:80], y).predict_proba(coded[80:])
    np.testing.assert_allclose(
        model.fit(frame[:80], y).predict_proba(frame[80:]), expected, atol=1e-9
    )


@pytest.mark.parametrize("m", [1.5, 2, 3])
def test_automatic_delta_flags_one_row_in_twenty(m):
    X, y, _ = made.gaussian(0, rows=400)
    truth, indeterminacy, falsity = NeutrosophicKNNClassifier(5, m=m).fit(X, y).triples(X)
    assert (falsity > 0.5).sum() == 20
    np.testing.assert_allclose(truth.sum(axis=1) + indeterminacy + falsity, 1)


@given(made.tables, ks)
@settings(max_examples=20)
def test_local_complexity(table, k):
    X, y, _ = table
    expected = [naive.complexity(X, y, row, k) for row in range(len(X))]
    np.testing.assert_allclose(local_complexity(X, y, k, scale=None), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("distances", "same", "k", "expected"),
    [
        ([1, 2, 3, 4], [1, 0, 1, 0], 4, 1 / 3),
        ([1] * 3 + [2] * 5 + [3] * 4, [1, 1, 0, 1, 1, 1, 0, 0, 1, 1, 0, 0], 10, 0.3785),
    ],
)
def test_the_complexity_papers_figures(distances, same, k, expected):
    X = np.array([0, *distances], float)[:, None]
    assert local_complexity(X, [1, *same], k)[0] == pytest.approx(expected, abs=5e-5)
