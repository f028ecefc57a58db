"""A weight multiplies a row's vote and its part in scores, but not the places that it takes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask import InputError, KNNClassifier, KNNRegressor, load_model, save_model, sweep_k
from knn_dask.estimators.by_name import make_estimator
from knn_dask.rules.vote import WEIGHTINGS
from tests import made, naive

RULES = ["auto", "knn", "kriging", "fuzzy-keller", "neutrosophic"]


def weights_for(X):
    return np.random.default_rng(0).choice([0.25, 1, 3.5], len(X))


@given(made.tables, st.integers(1, 20), st.sampled_from(list(WEIGHTINGS)))
@settings(max_examples=30)
def test_against_the_definition(table, k, name):
    X, y, queries = table
    w = weights_for(X)
    votes = np.array([naive.weights(naive.distances(X, q), k, name) * w for q in queries])
    votes /= votes.sum(axis=1, keepdims=True)
    classifier, regressor = (
        kind(k, weights=name, scale=None).fit(X, y, sample_weight=w)
        for kind in (KNNClassifier, KNNRegressor)
    )
    np.testing.assert_allclose(classifier.predict_proba(queries), votes @ np.eye(3)[y], atol=1e-9)
    np.testing.assert_allclose(regressor.predict(queries), votes @ y, atol=1e-9)
    lines = classifier.explain(queries, len(X))
    np.testing.assert_allclose(lines["weight"], votes[lines["query"], lines["row"]], atol=1e-9)


def test_a_sweep_leaves_out_a_rows_own_weight_and_scores_by_it():
    X, y, _ = made.lattice(0)
    w = weights_for(X)
    errors = []
    for j in range(len(X)):
        others = np.arange(len(X)) != j
        model = KNNClassifier(4, scale=None).fit(X[others], y[others], sample_weight=w[others])
        errors.append(((model.predict_proba(X[[j]]) - np.eye(3)[y[j]]) ** 2).sum())
    found = sweep_k(X, y, 4, scale=None, sample_weight=w).scores["brier"][4]
    assert found == pytest.approx(np.average(errors, weights=w))


@pytest.mark.parametrize("rule", RULES)
def test_a_weight_of_zero_removes_the_row(rule):
    X, y, queries = made.mixed(0)
    used = np.arange(len(X)) % 4 > 0
    y = np.where(used, y, "gone")
    weighted = make_estimator(rule).fit(X, y, sample_weight=used)
    without = make_estimator(rule).fit(X[used], y[used])
    np.testing.assert_allclose(weighted.predict_proba(queries), without.predict_proba(queries))
    assert used[weighted.explain(queries)["row"]].all()


@pytest.mark.parametrize("rule", RULES)
def test_weights_survive_shuffles_shards_and_saving(rule, tmp_path):
    X, y, queries = made.lattice(0, rows=70)
    w, order = weights_for(X), np.random.default_rng(1).permutation(70)
    model = make_estimator(rule).fit(X, y, sample_weight=w)
    split = make_estimator(rule).fit(
        da.from_array(X[order], (40, -1)), y[order], sample_weight=w[order]
    )
    save_model(split, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_allclose(
        loaded.predict_proba(queries), model.predict_proba(queries), atol=1e-8
    )
    assert loaded.expected_accuracy_ == pytest.approx(model.expected_accuracy_)


@pytest.mark.parametrize(
    ("weights", "named"),
    [
        ([1, -1], "row 1 is '-1'"),
        ([1, np.nan], "row 1 is missing"),
        ([0, 0], "zero"),
        ([1], "2 rows but 1"),
    ],
)
def test_bad_weights_are_refused(weights, named):
    with pytest.raises(InputError, match=named):
        KNNClassifier(1).fit([[0], [1]], [0, 1], sample_weight=weights)


@pytest.mark.parametrize("sharding", [[], ["--shard-rows", 25]], ids=["whole", "shards"])
def test_the_weights_column_is_no_feature(cli, tmp_path, sharding):
    X, y, queries = made.gaussian(0)
    frame, w = pd.DataFrame(X).add_prefix("x"), weights_for(X) * (np.arange(60) > 4)
    frame.assign(w=w, y=y).to_csv(tmp_path / "t.csv", index=False)
    cli("fit", tmp_path / "t.csv", "--weights", "w", "-k", 5, "--model", tmp_path / "m", *sharding)
    expected = KNNClassifier(5).fit(X, y, sample_weight=w).predict_proba(queries)
    np.testing.assert_allclose(load_model(tmp_path / "m").predict_proba(queries), expected)
