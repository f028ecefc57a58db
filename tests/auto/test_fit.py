"""The automatic rule finds what matters, and does not flatter itself."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.inspection import permutation_importance
from sklearn.metrics import balanced_accuracy_score

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier
from knn_dask.auto import effort
from knn_dask.estimators.rules import RuleClassifier
from tests import made, naive


def needle(rows, seed=0):
    """Only the first two of twenty columns matter, and only together."""
    X = np.random.default_rng(seed).normal(size=(rows, 20))
    return X, (X[:, 0] * X[:, 1] > 0).astype(int)


def test_finds_the_columns_that_matter():
    model, test = AutoKNNClassifier().fit(*needle(600)), needle(600, seed=1)
    assert set(np.argsort(model.feature_importances_)[-2:]) == {0, 1}
    assert model.score(*test) > 0.9 > 0.8 > KNNClassifier().fit(*needle(600)).score(*test)
    assert model.members_["weight"].sum() == pytest.approx(1)


def test_sees_past_a_shared_offset():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 500)
    X = (
        100 * rng.normal(size=(500, 1))
        + 0.2 * rng.normal(size=(500, 6))
        + np.outer(y, np.eye(6)[2])
    )
    auto, plain = (kind().fit(X[:300], y[:300]) for kind in (AutoKNNClassifier, KNNClassifier))
    assert auto.score(X[300:], y[300:]) > plain.score(X[300:], y[300:]) + 0.2


def test_importances_follow_the_tables_column_order():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": rng.choice(list("xyz"), 200), "noise": rng.normal(size=200)})
    assert AutoKNNClassifier().fit(X, X["kind"] == "x").feature_importances_.argmax() == 0


def test_the_estimate_is_chance_on_noise():
    rng = np.random.default_rng(0)
    fits = [
        AutoKNNClassifier().fit(rng.normal(size=(100, 60)), np.arange(100) % 2) for _ in range(8)
    ]
    assert np.mean([model.expected_accuracy_ for model in fits]) < 0.65  # with a leak, over 0.85


def test_is_deterministic_and_puts_a_training_row_at_zero():
    X, y, queries = made.gaussian(0, rows=150, columns=7)
    first, second = (AutoKNNClassifier().fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.predict_proba(queries), second.predict_proba(queries))
    lines = first.explain(X[:1], n_rows=150)
    assert lines.loc[lines["row"] == 0, "distance"].tolist() == [0]


def test_single_is_pure_k_nn():
    (X, y), (new, truth) = needle(300), needle(300, seed=1)
    model = AutoKNNClassifier(single=True).fit(X, y)
    lines = model.explain(new, n_rows=300)
    assert not model.model_.baseline.models
    assert lines.groupby("query").size().max() <= 32
    assert (lines["weight"] >= 0).all()
    assert model.score(new, truth) > 0.8


def test_importances_are_those_of_shuffling_fresh_rows():
    def table(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1500, 5))
        return X, 2 * X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=1500)

    model = AutoKNNRegressor(effort="quick").fit(*table(0))
    fresh = permutation_importance(model, *table(1), n_repeats=2, random_state=0).importances_mean
    assert np.minimum(model.feature_importances_, fresh / fresh.sum()).sum() > 0.9


def test_balanced_accuracy_attends_to_a_rare_class():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.06
    X = rng.normal(size=(3000, 2)) + y[:, None]
    plain, balanced = (
        AutoKNNClassifier(scoring=scoring).fit(X[:1000], y[:1000]).predict(X[1000:])
        for scoring in ("accuracy", "balanced_accuracy")
    )
    assert (
        balanced_accuracy_score(y[1000:], balanced)
        > balanced_accuracy_score(y[1000:], plain) + 0.05
    )


@pytest.mark.parametrize("large", [False, True])
def test_rows_of_one_subject_never_score_each_other(large, monkeypatch):
    monkeypatch.setattr(effort, "ALL_SCORED_UP_TO", 100 if large else 10**6)
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(100), 5)
    X, y = rng.normal(size=(100, 4))[subjects] + 0.01 * rng.normal(size=(500, 4)), subjects % 2
    assert AutoKNNClassifier().fit(X, y).expected_accuracy_ > 0.95
    assert AutoKNNClassifier().fit(X, y, groups=subjects).expected_accuracy_ < 0.75


def test_a_large_table_is_scored_on_a_sample(monkeypatch):
    monkeypatch.setattr(effort, "ALL_SCORED_UP_TO", 1000)
    monkeypatch.setattr(effort, "MAX_FOLDS", 3)
    (X, y), test = needle(1500), needle(1500, seed=1)
    whole, split = (AutoKNNClassifier().fit(table, y) for table in (X, da.from_array(X, (400, 20))))
    assert whole.scored_rows_ == 500
    assert whole.expected_accuracy_ == pytest.approx(whole.score(*test), abs=0.03)
    np.testing.assert_allclose(
        split.predict_proba(test[0]), whole.predict_proba(test[0]), atol=1e-9
    )


def test_more_columns_than_rows_and_a_column_of_many_categories():
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    X = pd.DataFrame(rng.normal(size=(160, 400)) + np.outer(y, np.arange(400) < 40))
    X["code"] = rng.integers(0, 120, 160).astype(str)
    assert AutoKNNClassifier().fit(X[:80], y[:80]).score(X[80:], y[80:]) > 0.9


@given(made.tables, st.integers(1, 20), st.sampled_from(["euclidean", "manhattan"]))
@settings(max_examples=25)
def test_kriging_against_its_definition(table, k, metric):
    X, y, queries = table
    model = RuleClassifier("kriging", k, None, {"nugget": 0.3}, metric=metric).fit(X, y)
    expected = [naive.kriging(X, y, query, k, 0.3, metric) for query in queries]
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-9)
