"""Small inputs that break other k-NN tools."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn.neighbors import KNeighborsClassifier

from knn_dask import InputError, KNNClassifier
from knn_dask.estimators.by_name import make_estimator
from knn_dask.rules.registry import RULES
from tests import made, naive


def column(*values):
    return np.array(values, float)[:, None]


def plain(k, **settings):
    return KNNClassifier(k, scale=None, **settings)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_rows_at_equal_distance_share_a_place(order):
    model = plain(1).fit(np.eye(2)[order], np.array(["A", "B"])[order])
    np.testing.assert_allclose(model.predict_proba([[0, 0]]), [[0.5, 0.5]])
    assert model.predict([[0, 0]]) == ["A"]


def test_a_tied_vote_goes_to_the_nearest_row():
    model = plain(2, weights="uniform").fit(column(1, 3), ["b", "a"])
    proba = model.predict_proba([[0]])
    np.testing.assert_allclose(proba, [[0.5, 0.5]])
    assert model.predict([[0]]) == ["b"]
    assert proba.argmax() == 1


def test_a_row_at_distance_zero_votes_alone():
    model = plain(3).fit(column(0, 1, -1), ["A", "B", "B"])
    assert model.predict_proba([[0]]).tolist() == [[1, 0]]


def test_leaving_one_out_keeps_its_duplicates():
    model = plain(1).fit(column(0, 0, 5), ["A", "B", "A"])
    assert model.kneighbors(return_distance=False).tolist() == [[1], [0], [0]]


@pytest.mark.parametrize("copies", [1, 1024])
def test_large_offsets_lose_no_digits(copies):
    model = plain(3).fit(1.7e9 + column(0, 3, 10), ["A", "B", "C"])
    assert model.kneighbors(np.full((copies, 1), 1.7e9 + 2))[0].tolist() == [[1, 2, 8]] * copies


def test_an_offset_column_changes_no_neighbour():
    X, y, queries = made.gaussian(0, rows=2000, columns=20, queries=200)
    offset = 1e8 * np.eye(20)[3]
    moved = plain(5).fit(X + offset, y).kneighbors(queries + offset)[1]
    np.testing.assert_array_equal(moved, plain(5).fit(X, y).kneighbors(queries)[1])


@pytest.mark.parametrize("scale", [None, "minmax", "standard", "rank"])
def test_an_identical_row_is_at_exactly_zero(scale):
    X = np.vstack([np.random.default_rng(0).random((200, 17)).round(3), np.full(17, 1e6 + 0.1)])
    assert not KNNClassifier(1, scale=scale).fit(X, np.arange(201) % 2).kneighbors(X)[0].any()


def test_many_duplicates_and_many_categories_take_little_memory():
    rng = np.random.default_rng(0)
    few = rng.integers(0, 14, (100_000, 1))
    many = pd.DataFrame(
        {"shop": rng.integers(0, 10_000, 30_000).astype(str), "x": rng.random(30_000)}
    )
    KNNClassifier().fit(few[:50], few[:50, 0] % 2).predict(few[:5])  # compiles
    tracemalloc.start()
    predicted = KNNClassifier().fit(few, few[:, 0] % 3).predict(few)
    KNNClassifier(5).fit(many, many["x"] > 0.5).predict(many[:2000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(predicted, few[:, 0] % 3)
    assert peak < 100e6


@pytest.mark.parametrize("rule", ["auto", *RULES])
@pytest.mark.parametrize("y", ["AAAAAA", "AAAAAB", "ABCDEF", "A", "AB"])
def test_one_class_and_classes_of_one_row(rule, y):
    X = np.arange(2.0 * len(y)).reshape(-1, 2) ** 2
    proba = make_estimator(rule).fit(X, list(y)).predict_proba(np.vstack([X, X + 0.3]))
    assert proba.shape == (2 * len(y), len(set(y)))
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("rule", ["auto", *RULES])
def test_columns_that_say_nothing(rule):
    X = pd.DataFrame({"a": np.ones(9), "b": np.nan, "c": "x"})
    model = make_estimator(rule).fit(X, list("AAAAAABBB"))
    proba = model.predict_proba(pd.DataFrame({"a": [7.0], "b": [1.0], "c": ["y"]}))
    np.testing.assert_allclose(proba, model.predict_proba(X[:1]))
    assert proba[0, 0] >= 0.5


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_equals_scikit_learn_without_ties(metric, weights):
    X, y, queries = made.gaussian(1, rows=700, columns=18, queries=300)
    ours = plain(9, weights=weights, metric=metric).fit(X, y)
    theirs = KNeighborsClassifier(9, weights=weights, metric=metric).fit(X, y)
    np.testing.assert_allclose(
        ours.predict_proba(queries), theirs.predict_proba(queries), atol=1e-9
    )
    for asked in (queries, None):
        for found, expected in zip(ours.kneighbors(asked), theirs.kneighbors(asked), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("scale", [None, "minmax", "standard", "rank"])
@given(seed=made.seeds)
@settings(max_examples=10)
def test_scaling_and_gaps(scale, seed):
    X, y, queries = made.gaussian(seed, columns=4)
    X, queries = X.round(1), 2 * queries.round(1)
    X[:, 2], X[::7, 0], queries[::3, :2] = 4.0, np.nan, np.nan
    rows, asked = naive.scaled(X, queries, scale)
    expected = [np.sort(naive.distances(rows, query))[:5] for query in asked]
    found = KNNClassifier(5, scale=scale).fit(X, y).kneighbors(queries)[0]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_cosine_is_never_shifted():
    X, y, queries = made.gaussian(0)
    found = KNNClassifier(5, metric="cosine").fit(X + 3, y).kneighbors(queries)[0]
    spread = np.ptp(X, axis=0)
    expected = [
        np.sort(naive.distances((X + 3) / spread, q / spread, "cosine"))[:5] for q in queries
    ]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_gap_is_a_category_and_an_unseen_one_differs_from_all():
    model = plain(3).fit(pd.DataFrame({"c": ["x", "y", None]}), [0, 1, 2])
    distances, rows = model.kneighbors(pd.DataFrame({"c": [None, "z", "y"]}))
    assert distances.tolist() == [[0, 1, 1], [1, 1, 1], [0, 1, 1]]
    assert rows.tolist() == [[2, 0, 1], [0, 1, 2], [1, 0, 2]]


@given(made.seeds)
@settings(max_examples=20)
def test_kneighbors_orders_ties_by_row(seed):
    X, y, queries = made.lattice(seed, rows=90)
    expected = [np.argsort(naive.distances(X, q).round(9), kind="stable")[:7] for q in queries]
    np.testing.assert_array_equal(plain(7).fit(X, y).kneighbors(queries)[1], expected)


@pytest.mark.parametrize("rule", RULES)
def test_row_order_changes_nothing(rule):
    X, y, queries = made.mixed(0)
    order = np.random.default_rng(0).permutation(len(y))
    first = make_estimator(rule, n_neighbors=6).fit(X, y)
    second = make_estimator(rule, n_neighbors=6).fit(X.iloc[order], y[order])
    np.testing.assert_allclose(
        first.predict_proba(queries), second.predict_proba(queries), atol=1e-9
    )
    np.testing.assert_array_equal(first.predict(queries), second.predict(queries))


@pytest.mark.parametrize(("given_weights", "expected"), [({"B": 6}, 0.75), ("balanced", 0.5)])
def test_class_weights_multiply_votes(given_weights, expected):
    model = plain(3, weights="uniform", class_weight=given_weights).fit(
        column(0, 1, 2), list("AAB")
    )
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 11}, "is 11, but there are only 10"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 2.5}, "whole number"),
        ({"n_neighbors": "best"}, '"auto" or "meta"'),
        ({"weights": "gauss"}, "Unknown weights"),
        ({"metric": "hamming"}, "Unknown metric"),
        ({"scale": "log"}, "Unknown scale"),
        ({"scoring": "f1"}, "Unknown scoring"),
        ({"class_weight": {"C": 2}}, "no class"),
        ({"class_weight": {"A": -1}}, "at least 0"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(**parameters).fit(column(*range(10)), list("AB" * 5))


def test_a_regression_target_is_refused():
    X = np.random.default_rng(0).random((5000, 2))
    with pytest.raises(InputError, match=r"5,000 distinct.*regression"):
        KNNClassifier().fit(X, X[:, 0])


def test_a_range_that_float64_cannot_hold_is_refused():
    with pytest.raises(InputError, match=r"Row 0, column 'x0'.*beyond 1e\+307"):
        KNNClassifier(1).fit([[-1e308], [0.0], [1e308]], list("ABC"))
