"""The views that models shape: what they gain, and the promises that they must keep."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import brier_score_loss, log_loss

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, load_model, save_model
from knn_dask.common.errors import InputError
from knn_dask.engine.statistics import HeldOut
from knn_dask.estimators.rules import RuleClassifier
from knn_dask.rules.levelled import Levelled
from knn_dask.spaces.transforms import Calibration
from knn_dask.validation.estimate import calibrate


def thresholds(rows, seed=0):
    """Sharp steps, a telling gap and a column of many categories, among noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.lognormal(size=(rows, 6)), columns=list("abcdef"))
    X["shop"] = rng.integers(0, 40, rows)
    X.loc[rng.random(rows) < 0.3, "c"] = np.nan
    signal = 2.0 * ((X["a"] > 1) & (X["b"] < 1.5)) + X["c"].isna() + (X["shop"] % 3 == 0)
    return X.astype({"shop": "category"}), (signal + rng.normal(0, 0.4, rows)).to_numpy()


@pytest.fixture(scope="module")
def classifier():
    X, y = thresholds(800)
    return AutoKNNClassifier().fit(X, y > 1.5)


def test_does_as_well_as_boosting_where_trees_are_at_home(classifier):
    (X, y), (new, truth) = thresholds(800), thresholds(2000, seed=1)
    peers = classifier, HistGradientBoostingClassifier().fit(X, y > 1.5)
    ours, theirs = (brier_score_loss(truth > 1.5, one.predict_proba(new)[:, 1]) for one in peers)
    assert ours < 1.15 * theirs  # 0.9 to 1.05 over seeds; without the models, 1.3 to 1.6
    accuracy = classifier.score(new, truth > 1.5)
    assert classifier.expected_accuracy_ == pytest.approx(accuracy, abs=0.05)
    assert classifier.predict_proba(new).min() > 0


def test_answers_ignore_row_order_blocks_and_saving(classifier, tmp_path):
    (X, y), (new, _) = thresholds(800), thresholds(30, seed=1)
    expected = classifier.predict_proba(new)
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = AutoKNNClassifier().fit(X.iloc[order], y[order] > 1.5)
    np.testing.assert_allclose(shuffled.predict_proba(new), expected, atol=1e-9)
    np.testing.assert_array_equal(classifier.predict_proba(new[7:8]), expected[7:8])
    save_model(classifier, tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model").predict_proba(new), expected)


def test_a_number_is_the_weighted_sum_of_its_rows_on_shards_too():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(310, 3))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.2, 310)
    model = AutoKNNRegressor().fit(X[:300], y[:300])
    assert "scores" in set(model.members_["view"])
    lines = model.explain(X[300:], n_rows=300)
    sums = (lines["weight"] * y[lines["row"]]).groupby(lines["query"]).sum()
    np.testing.assert_allclose(sums, model.predict(X[300:]))
    sharded = AutoKNNRegressor().fit(da.from_array(X[:300], (110, 3)), y[:300])
    np.testing.assert_allclose(sharded.predict(X[300:]), sums, atol=1e-9)


def test_skewed_targets_with_many_zeros_and_one_wild_value():
    (X, y), (new, truth) = thresholds(600), thresholds(2000, seed=1)
    # Rounded, since the last bit of np.exp depends on the processor.
    y, truth = (np.where(signal > 1.5, np.exp(signal).round(2), 0) for signal in (y, truth))
    boosted = HistGradientBoostingRegressor().fit(X, y).score(new, truth)
    y[3] = 1e12
    model = AutoKNNRegressor().fit(X, y)
    # Over seeds it is up to 0.1 behind. If the wild value votes, R² is below -1e16.
    assert model.score(new, truth) > boosted - 0.2
    assert model.predict(new).min() >= 0


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_one_wild_cell_does_not_hide_its_column(effort):
    X = np.random.default_rng(0).normal(size=(700, 4))
    y = X[:, 0] > 0
    X[3, 0] = 1e20
    assert AutoKNNClassifier(effort=effort).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.97


@pytest.mark.parametrize("marked", [1, 2])
def test_a_flag_in_a_few_rows_of_a_large_table_marks_its_class(marked):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(12_000, 2)), np.arange(12_000) % 1000 == 0])
    y = np.where(X[:, 2], marked, X[:, 0] + rng.normal(size=len(X)) > 0)
    flagged = np.column_stack([rng.normal(size=(50, 2)), np.ones(50)])
    assert (AutoKNNClassifier().fit(X, y).predict(flagged) == marked).all()


def test_an_equal_row_counts_for_as_much_as_equal_rows_have_agreed():
    rng = np.random.default_rng(0)
    distinct, coins = rng.normal(size=(650, 3)), rng.random(650) < 0.5
    twins = np.vstack([distinct, distinct[:450]])
    half_flipped = coins[:450] ^ (np.arange(450) % 2 == 0)
    unrelated = AutoKNNClassifier().fit(twins, np.append(coins, half_flipped))
    copied = AutoKNNClassifier().fit(twins, np.append(coins, coins[:450]))

    def trust(model):
        """Read from the rule, since its weight in the blend varies widely on noise."""
        rules = [member.rule for search in model.model_.views for member in search.members]
        return max(rule.trust for rule in rules if isinstance(rule, Levelled))

    assert copied.expected_accuracy_ < 0.65
    assert trust(unrelated) < 0.1 < 4 < trust(copied)


def test_models_do_not_learn_from_the_future():
    rng = np.random.default_rng(0)
    day = np.repeat(np.arange(30), 20)
    X = np.column_stack([rng.permutation(30)[day], rng.normal(size=600)])
    assert (
        AutoKNNClassifier().fit(X, rng.permutation(30)[day] % 2, time=day).expected_accuracy_ < 0.8
    )


def test_effort_decides_what_is_tried():
    X, y = thresholds(120)
    quick, best = (AutoKNNRegressor(effort=effort).fit(X, y) for effort in ("quick", "best"))
    assert "levelled" not in set(quick.members_["rule"])
    assert best.score(*thresholds(500, seed=1)) > quick.score(*thresholds(500, seed=1))
    with pytest.raises(InputError, match="quick, normal or best"):
        AutoKNNRegressor(effort="most").fit(X, y)


def test_levelled_votes_against_their_definition():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), rng.integers(0, 2, 60)
    queries = np.vstack([rng.normal(size=(5, 3)), X[:2]])
    settings = {"steepness": 2, "coordinates": 2, "ridge": 0.1, "trust": 3.0}
    found = RuleClassifier("levelled", 20, None, settings).fit(X, y).predict_proba(queries)
    for query, proba in zip(queries, found, strict=True):
        distance = np.linalg.norm(X - query, axis=1)
        near = np.argsort(distance)[:20]
        equal, near = near[distance[near] == 0], near[distance[near] > 0]
        weights = (1.001 * distance[near[-1]] - distance[near]) / distance[near] ** 2
        weights /= weights.sum()
        centred = X[near, :2] - X[near, :2].mean(axis=0)
        scatter = centred.T @ centred + 0.1 * len(near) * np.eye(2)
        weights += centred @ np.linalg.solve(scatter, query[:2] - weights @ X[near, :2])
        share = (weights @ y[near] + 3 * y[equal].sum()) / (1 + 3 * len(equal))
        assert proba[1] == pytest.approx(np.clip(share, 0, 1))


def test_calibration_repairs_timid_shares_and_keeps_the_winner():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([0.5] * 3, 3000)
    labels = (rng.random((3000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    timid = np.sqrt(truth) / np.sqrt(truth).sum(axis=1, keepdims=True)
    step, answers = calibrate(HeldOut(np.arange(3000), labels, timid, np.ones(3000)), np.ones(3000))
    assert log_loss(labels, answers) == pytest.approx(log_loss(labels, truth), abs=0.005)
    assert step(np.eye(3)).min() > 0
    barely = np.array([[0.5, np.nextafter(0.5, 1)]])
    assert Calibration(np.array([4.0]), np.array([0.8]))(barely).argmax() == 1


@pytest.mark.parametrize("seed", [2, 3])
def test_a_trend_does_not_bias_the_ends_of_the_training_period(seed):
    rng = np.random.default_rng(seed)
    day = rng.integers(0, 730, 3000)
    X = pd.DataFrame({"date": pd.Timestamp("2022") + pd.to_timedelta(day, "D")})
    X["size"] = rng.normal(size=3000).round(3)
    y = (100 + 0.2 * day + 5 * X["size"] + 2 * rng.normal(size=3000)).round(2)
    errors = AutoKNNRegressor().fit(X[:1200], y[:1200]).predict(X[1200:]) - y[1200:]
    # It is about 0.4 in the worst fifth. If each fold is one long period, it is 5 to 14.
    assert errors.groupby(day[1200:] // 146).mean().abs().max() < 2
