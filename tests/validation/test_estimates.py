"""Copies, time, subjects and the order of the rows must not flatter or change an estimate."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, KNNRegressor, evaluate, recommend_k, sweep_k
from knn_dask.engine.dataset import Dataset
from knn_dask.estimators.base import estimate_of
from knn_dask.estimators.by_name import make_estimator
from knn_dask.validation.checks import order_matters
from knn_dask.validation.drift import check_drift
from knn_dask.validation.duplicates import count_duplicates
from tests import made


def coin_flips(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 2)).round(3), rng.integers(0, 2, rows)


def repeats_by_chance(rows=600):
    """Five flags, of which every combination has its own usual class."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (rows, 5))
    usual = rng.integers(0, 2, 32)[X @ 2 ** np.arange(5)]
    return X, usual ^ (rng.random(rows) < 0.1)


def labels_of_the_day(days=60, rows=900):
    rng = np.random.default_rng(0)
    day = rng.integers(0, days, rows)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day + rng.random(rows) * 0.3, unit="D")
    frame = pd.DataFrame({"when": dates.round("s"), "x": rng.normal(size=rows)})
    return frame, rng.integers(0, 2, days)[day]


def fit_json(cli, tmp_path, frame, *options):
    frame.to_csv(tmp_path / "table.csv", index=False)
    return cli("fit", tmp_path / "table.csv", "--model", tmp_path / "model", *options)


@pytest.mark.parametrize("rule", ["auto", "knn", "fuzzy-keller"])
@pytest.mark.parametrize("times", [2, [1, 1, 4, 2] * 50], ids=["twice", "unevenly"])
def test_copies_never_score_each_other(rule, times):
    X, y = (np.repeat(part, times, axis=0) for part in coin_flips())
    estimate = estimate_of(make_estimator(rule).fit(X, y))
    assert estimate.scores["accuracy"] < 0.62
    assert (estimate.copies, estimate.rows) == (200, 200)


def test_copies_of_numbers_too():
    X, y = coin_flips()[0], np.random.default_rng(1).normal(size=200)
    model = KNNRegressor().fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert model.expected_r2_ < 0.05
    assert model.n_neighbors_ > 10


@pytest.mark.parametrize("times", [1, 2])
def test_rows_that_repeat_by_chance_do_score_each_other(times):
    X, y = (np.repeat(part, times, axis=0) for part in repeats_by_chance())
    estimate = estimate_of(KNNClassifier().fit(X, y))
    assert estimate.copies == 600 * (times - 1)
    assert estimate.scores["accuracy"] > 0.85


def test_some_copies_in_a_table_that_lists_every_combination():
    X = np.stack(np.meshgrid(*[np.arange(5)] * 4), -1).reshape(-1, 4)
    rows = np.concatenate(
        [np.arange(625), np.random.default_rng(0).choice(625, 300, replace=False)]
    )
    assert count_duplicates(Dataset.from_table(X[rows], X[rows].sum(axis=1) % 2)) == 300


def test_one_column_has_copies_only_if_it_is_continuous():
    X, y = (np.repeat(part, [1, 2] * 100, axis=0) for part in coin_flips())
    assert count_duplicates(Dataset.from_table(X[:, :1], y)) >= 100
    assert count_duplicates(Dataset.from_table(X[:, :1].round(), y)) == 0


def test_the_sweep_keeps_its_definition_and_says_so():
    X, y = (np.repeat(part, 2, axis=0) for part in coin_flips())
    with pytest.warns(UserWarning, match="200 of the 400 rows are copies"):
        assert sweep_k(X, y).scores["accuracy"][1] == 1
    assert recommend_k(X, y).k > 2


def test_a_study_keeps_copies_on_one_side():
    X, y = (np.tile(part.T, 2).T for part in coin_flips())
    study = evaluate({"twice": (X, y)}, {"one": KNNClassifier(1)})
    assert study.scores["accuracy"].mean() < 0.7  # a copy on the other side would give 0.9
    assert study.scores["test_rows"].sum() == 400


def test_fit_mentions_copies(cli, tmp_path):
    X, y = (np.repeat(part, 2, axis=0) for part in coin_flips())
    said = fit_json(cli, tmp_path, pd.DataFrame(X).add_prefix("x").assign(y=y), "--rule", "knn").out
    assert "200 rows are copies" in said


@pytest.mark.parametrize("rule", ["auto", "knn"])
def test_labels_that_hold_for_a_day_are_scored_on_later_rows(rule):
    X, y = labels_of_the_day()
    settings = {"effort": "quick"} if rule == "auto" else {}
    estimate = estimate_of(make_estimator(rule, **settings).fit(X, y))
    assert estimate.drifts_with == "when"
    assert estimate.scores["accuracy"] < 0.78  # rows of a known day score over 0.9


def test_a_date_that_changes_nothing_changes_nothing():
    X, _ = labels_of_the_day()
    estimate = estimate_of(KNNClassifier().fit(X, X["x"] > 0))
    assert (estimate.drifts_with, estimate.method) == (None, "leave-one-out")


def test_time_makes_every_command_look_forward(cli, tmp_path):
    X, y = labels_of_the_day()
    frame = X.assign(when=(X["when"] - X["when"].min()).dt.total_seconds(), y=y)
    unaware = fit_json(cli, tmp_path, frame, "--rule", "knn", "--json").json
    aware = fit_json(cli, tmp_path, frame, "--rule", "knn", "--time", "when", "--json").json
    assert unaware["expected_accuracy"] > aware["expected_accuracy"] + 0.1
    assert [column["name"] for column in aware["columns"]] == ["when", "x"]
    timed = tmp_path / "table.csv", "--time", "when", "--json"
    assert cli("sweep", *timed).json["accuracy"] < 0.72
    study = cli("evaluate", *timed, "--rules", "knn", "--out", tmp_path / "study").json
    assert study["rules"]["knn"]["accuracy"] < 0.72


def test_forward_folds_equal_fits_on_the_earlier_rows():
    X, y, _ = made.gaussian(0)
    time = np.random.default_rng(0).permutation(60)
    steps = [(time < start, (time >= start) & (time < start + 20)) for start in (20, 40)]
    fits = [KNNClassifier(3).fit(X[a], y[a]).score(X[b], y[b]) for a, b in steps]
    assert sweep_k(X, y, 3, cv=2, time=time).scores["accuracy"][3] == pytest.approx(np.mean(fits))


@pytest.mark.parametrize("option", ["--keep", "--id", "--drop"])
@pytest.mark.parametrize("name", ["patient_id", "code"])
def test_repeated_subjects_get_their_own_figure(cli, tmp_path, name, option):
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(80), 5)
    X = rng.normal(size=(80, 3))[subjects] + 0.01 * rng.normal(size=(400, 3))
    frame = pd.DataFrame(X).add_prefix("x").assign(**{name: [f"p{one}" for one in subjects]})
    frame["y"] = rng.integers(0, 2, 80)[subjects]
    found = fit_json(cli, tmp_path, frame, "--rule", "knn", option, name, "--json").json
    assert found["by_subject"]["column"] == name
    assert found["expected_accuracy"] > 0.95 > 0.7 > found["by_subject"]["expected_accuracy"]


def test_fit_warns_of_ids_that_repeat():
    with pytest.warns(UserWarning, match="ids repeat"):
        KNNClassifier(3).fit(*coin_flips(), ids=np.arange(200) // 5)


@pytest.mark.parametrize("rule", ["auto", "knn", "fuzzy-keller"])
@pytest.mark.parametrize("grouped", [False, True])
def test_shuffling_and_sharding_change_nothing(rule, grouped):
    X, y, queries = made.gaussian(3, rows=120)
    X, order = X.round(1), np.random.default_rng(0).permutation(120)
    groups = np.arange(120) // 4
    model = make_estimator(rule).fit(X, y, groups=groups if grouped else None)
    table = X[order] if grouped else da.from_array(X[order], (70, -1))
    other = make_estimator(rule).fit(table, y[order], groups=groups[order] if grouped else None)
    np.testing.assert_allclose(
        other.predict_proba(queries), model.predict_proba(queries), atol=1e-9
    )
    assert other.expected_accuracy_ == pytest.approx(model.expected_accuracy_)


def test_a_sample_follows_content_and_keeps_rare_classes():
    X, y, _ = made.gaussian(0, rows=6000)
    y[:3], order = 3, np.random.default_rng(0).permutation(6000)
    sample, shuffled = (
        Dataset.from_table(X, y).sample(100),
        Dataset.from_table(X[order], y[order]).sample(100),
    )
    assert (sample[order] == shuffled).all()
    assert np.bincount(y[sample]).tolist() == [33, 33, 33, 1]
    assert recommend_k(X, y).features == recommend_k(X[order], y[order]).features


def test_the_choice_of_k_does_not_flatter_the_estimate():
    models = [KNNClassifier().fit(*coin_flips(100, seed)) for seed in range(40)]
    expected = np.mean([model.expected_accuracy_ for model in models])
    assert expected < 0.545
    assert np.mean([model.sweep_.merit.max() for model in models]) > expected + 0.025


def rare_class():
    X, _ = coin_flips()
    return pd.DataFrame(X).add_prefix("x").assign(y=np.where(np.arange(200) < 10, "rare", "usual"))


@pytest.mark.parametrize("rule", ["auto", "majority"])
def test_fit_says_when_it_is_no_better_than_the_commonest_class(cli, tmp_path, rule):
    said = fit_json(cli, tmp_path, rare_class(), "--rule", rule).out
    assert "no better" in said
    assert "commonest class" in said


def test_a_rare_class_is_not_suspect_for_being_rare(cli, tmp_path):
    rare_class().to_csv(tmp_path / "table.csv", index=False)
    cli("profile", tmp_path / "table.csv", "--suspects", tmp_path / "suspects.csv")
    assert (pd.read_csv(tmp_path / "suspects.csv")["label"] == "rare").sum() <= 6  # of 10


@pytest.mark.parametrize("y", ["yes", np.arange(150) * 7 % 151], ids=["one class", "a class a row"])
def test_a_target_with_nothing_to_learn_is_refused(cli, tmp_path, y):
    pd.DataFrame(coin_flips(150)[0]).add_prefix("x").assign(y=y).to_csv(
        tmp_path / "t.csv", index=False
    )
    fit = "fit", tmp_path / "t.csv", "--model", tmp_path / "model", "--task", "classification"
    assert "--target" in cli(*fit, status=2).err


@pytest.mark.parametrize("as_number", ["%Y%m%d", "%s"])
def test_a_date_that_is_held_as_a_number_is_looked_forward_by(as_number):
    X, y = labels_of_the_day()
    X["date"] = X.pop("when").dt.strftime(as_number).astype(int)
    estimate = estimate_of(KNNClassifier().fit(X, y))
    assert estimate.drifts_with == "date"
    assert estimate.scores["accuracy"] < 0.68


def test_a_day_of_the_month_is_no_date():
    X, y = labels_of_the_day(days=28)
    X["day"] = X.pop("when").dt.day
    assert estimate_of(KNNClassifier().fit(X, y)).drifts_with is None


@pytest.mark.parametrize("seed", range(3))
def test_a_weakly_predictable_measurement_is_ordered_but_its_codes_are_not(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 4))
    age = np.clip(40 + 3 * X[:, 0] + 6 * rng.normal(size=1500), 20, 60).astype(int)
    assert order_matters(Dataset.from_table(X, age))
    assert not order_matters(Dataset.from_table(X, rng.permutation(100)[age]))
    assert not order_matters(Dataset.from_table(X, rng.permutation(age)))


@pytest.mark.parametrize("seed", range(5))
def test_labels_that_hold_for_only_three_rows_are_found_to_drift(seed):
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(200), 3)
    X = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
    X["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D")
    dataset = Dataset.from_table(X, rng.integers(0, 2, 200)[day], all_features=True)
    assert check_drift(dataset, may_ignore_features=True).drifts_with == "when"


def test_weights_that_leave_one_class_are_refused(cli, tmp_path):
    pd.DataFrame({"x": [1, 2, 3, 4], "w": [1, 0, 2, 0], "y": list("abab")}).to_csv(
        tmp_path / "t.csv", index=False
    )
    failed = cli("fit", tmp_path / "t.csv", "--weights", "w", "--model", tmp_path / "m", status=2)
    assert "only one class" in failed.err
