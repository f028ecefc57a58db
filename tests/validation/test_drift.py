"""Which dates are taken for the time of a row, and what is promised for each kind of query."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from knn_dask import AutoKNNRegressor, KNNRegressor, RefitWarning, load_model, save_model
from knn_dask.estimators.base import estimate_of


def trend(name, first, days, rows=400, seed=0):
    """The target follows the date, so the latest rows cannot be predicted from earlier ones."""
    random = np.random.default_rng(seed)
    share = random.random(rows)
    dates = (pd.Timestamp(first) + pd.to_timedelta(share * days, unit="D")).round("min")
    X = pd.DataFrame({name: dates, "x": random.normal(size=rows)})
    return X, 100 * share + 3 * X["x"] + random.normal(size=rows)


def level_of_the_week(rows, weeks, seed):
    """Each week has a level of its own, which is known for the first 40 weeks only."""
    random = np.random.default_rng(seed)
    week = random.choice(weeks, rows)
    X = pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * week, unit="D")})
    X["x"] = random.normal(size=rows)
    levels = np.random.default_rng(0).permutation(np.tile([-6.0, -3, 0, 3, 6], 40))
    return X, levels[week] + X["x"] + random.normal(0, 0.5, rows)


@pytest.mark.parametrize(
    ("name", "first", "days"),
    [
        ("pickup", "1970-01-01", 0.99),
        ("start", "1900-01-01", 0.99),
        ("date_of_birth", "2005-01-01", 1500),
        ("HireDate", "2010-01-01", 3000),
        ("Geburtsdatum", "1940-01-01", 22_000),
    ],
)
def test_a_time_of_day_or_a_date_that_describes_the_row_is_an_ordinary_feature(name, first, days):
    model = KNNRegressor().fit(*trend(name, first, days))
    assert estimate_of(model).drifts_with is None
    assert model.expected_r2_ == pytest.approx(
        model.score(*trend(name, first, days, seed=1)), abs=0.05
    )


@pytest.mark.parametrize(("name", "days"), [("closed", 700), ("date", 22_000), ("sold_on", 22_000)])
def test_the_date_of_a_record_is_looked_forward_by(name, days):
    assert estimate_of(KNNRegressor().fit(*trend(name, "1960-01-01", days))).drifts_with == name


def test_time_false_settles_a_doubt():
    model = KNNRegressor().fit(*trend("closed", "2020-01-01", 700), time=False)
    assert estimate_of(model).drifts_with is None
    assert model.expected_r2_ > 0.95


@pytest.mark.parametrize("given", [False, True], ids=["found", "given"])
@pytest.mark.parametrize("estimator", [KNNRegressor(), AutoKNNRegressor(effort="quick")], ids=str)
def test_each_kind_of_query_has_its_own_estimate_and_coverage(estimator, given):
    X, y = trend("date", "2020-01-01", 700, rows=600)
    model = clone(estimator).fit(X, y, time=X["date"] if given else None)
    new, truth = trend("date", "2020-01-01", 700, rows=2000, seed=1)
    same_period = estimate_of(model).same_period.scores["r2"]
    assert model.expected_r2_ < same_period - 0.3
    assert same_period == pytest.approx(model.score(new, truth), abs=0.02)
    lower, upper = model.predict_interval(new, 0.8).T
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.8, abs=0.12)


def test_later_rows_get_wider_intervals_than_rows_of_the_training_period():
    model = KNNRegressor().fit(*level_of_the_week(2000, range(40), seed=1))
    new, truth = level_of_the_week(3000, range(40), seed=2)
    lower, upper = model.predict_interval(new, 0.9).T
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.9, abs=0.05)
    later = model.predict_interval(level_of_the_week(3000, range(40, 200), seed=2)[0], 0.9)
    assert np.diff(later).mean() > 1.3 * np.mean(upper - lower)


def test_both_estimates_and_both_calibrations_are_saved_and_updated(tmp_path):
    model = KNNRegressor().fit(*level_of_the_week(1000, range(40), seed=1))
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    new, _ = level_of_the_week(200, range(20, 60), seed=2)
    assert loaded.same_period_scores_ == model.same_period_scores_
    np.testing.assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))
    week_45 = loaded.model_.schema.encode(level_of_the_week(5, [45], seed=3)[0])
    assert not estimate_of(loaded).in_period(week_45).any()
    with pytest.warns(RefitWarning):
        loaded.update(*level_of_the_week(500, range(40, 50), seed=4))
    assert estimate_of(loaded).in_period(week_45).all()


def test_the_commands_give_both_figures_and_take_no_time(cli, tmp_path):
    for name, seed in ("train", 0), ("new", 1):
        X, y = trend("closed", "2020-01-01", 700, seed=seed)
        X.assign(y=y).to_csv(tmp_path / f"{name}.csv", index=False)
    fit = "fit", tmp_path / "train.csv", "--rule", "knn", "--model", tmp_path / "model"
    assert cli(*fit, "--no-time", "--json").json["same_period"] is None
    assert "only one" in cli(*fit, "--no-time", "--time", "closed", status=2).err
    assert "For rows of the same period expect RMSE" in cli(*fit).out
    fitted = cli(*fit, "--json").json
    predict = "predict", tmp_path / "model", tmp_path / "new.csv", "--out", tmp_path / "out"
    assert cli(*predict, "--json").json["expected"]["r2"] == fitted["same_period"]["expected_r2"]
    untimed = tmp_path / "train.csv", "--no-time", "--json"
    assert cli("sweep", *untimed).json["r2"] > 0.9
    study = cli("evaluate", *untimed, "--rules", "knn", "--out", tmp_path / "study").json
    assert study["rules"]["knn"]["r2"] > 0.9
