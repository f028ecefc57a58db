"""The baseline: what it gains, and the promises that it must keep."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import brier_score_loss

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, load_model, save_model
from knn_dask.auto.effort import EFFORTS, plan_for
from knn_dask.common.errors import InputError
from knn_dask.neighbors.layout import Layout
from knn_dask.tables.targets import RegressionTarget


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


def test_ten_flagged_rows_in_very_many_are_recognised():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(200_000, 2)), np.arange(200_000) % 20_000 == 0])
    y = np.where(X[:, 2], 2, X[:, 0] + rng.normal(size=len(X)) > 0)
    flagged = np.column_stack([rng.normal(size=(200, 2)), np.ones(200)])
    assert (AutoKNNClassifier(effort="quick").fit(X, y).predict(flagged) == 2).mean() > 0.9


def test_no_answer_turns_on_a_querys_last_bits(classifier):
    X, _ = thresholds(800)
    nudged = X.assign(a=X["a"] + 1e-12)
    np.testing.assert_allclose(
        classifier.predict_proba(nudged), classifier.predict_proba(X), atol=1e-5
    )


def test_a_training_rows_baseline_has_not_seen_its_label():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 4)), rng.normal(size=300)
    y[:150] += 3 * X[:150, 0]
    model = AutoKNNRegressor(effort="quick").fit(X, y).model_
    rows, decoder = model.rows.collected(), model.baseline.decoder
    stored, in_sample = (decoder(one.baseline)[:, 0] for one in (rows, model.baseline.attach(rows)))
    held_out = model.estimate.held_out
    if not model.rows_have_weight:
        np.testing.assert_allclose(held_out.answers[:, 0], stored[held_out.row_numbers])
    assert np.mean((stored - y) ** 2) > np.mean((in_sample - y) ** 2)


def test_a_huge_table_keeps_its_models():
    target = RegressionTarget(0.0)
    for effort in EFFORTS:
        assert plan_for(effort, 100_000_000, Layout(20), target, single=False).learners


def test_a_wide_table_gives_a_model_in_proportion_to_it(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1500))
    save_model(AutoKNNClassifier().fit(X, X[:, :50].sum(axis=1) > 0), tmp_path / "model")
    size = sum(file.stat().st_size for file in (tmp_path / "model").rglob("*.parquet"))
    assert size < 10 * X.nbytes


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
    n_folds = [len(one.model_.baseline.models[0].fold_ensembles) for one in (quick, best)]
    assert n_folds[0] < n_folds[1]
    assert min(one.score(*thresholds(500, seed=1)) for one in (quick, best)) > 0.3
    with pytest.raises(InputError, match="quick, normal or best"):
        AutoKNNRegressor(effort="most").fit(X, y)


@pytest.mark.parametrize("seed", [2, 3])
def test_a_trend_does_not_bias_the_ends_of_the_training_period(seed):
    rng = np.random.default_rng(seed)
    day = rng.integers(0, 730, 3000)
    X = pd.DataFrame({"date": pd.Timestamp("2022") + pd.to_timedelta(day, "D")})
    X["size"] = rng.normal(size=3000).round(3)
    y = (100 + 0.2 * day + 5 * X["size"] + 2 * rng.normal(size=3000)).round(2)
    model = AutoKNNRegressor(effort="quick").fit(X[:1200], y[:1200])
    errors = model.predict(X[1200:]) - y[1200:]
    # It is about 0.4 in the worst fifth. If each fold is one long period, it is 5 to 14.
    assert errors.groupby(day[1200:] // 146).mean().abs().max() < 2
