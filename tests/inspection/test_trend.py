"""Intervals widen along the target's trend for queries beyond the training range."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from knn_dask import AutoKNNRegressor, KNNRegressor, load_model, save_model
from knn_dask.estimators.base import complete_model
from knn_dask.inspection.trend import LinearTrend

pytestmark = pytest.mark.filterwarnings("ignore:Column .* follows the target")


def houses(sizes, seed=0):
    """The price is three times the size. The second column is noise."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([sizes, rng.normal(size=len(sizes))]).round(3)
    return X, (3 * X[:, 0] + 3 * rng.normal(size=len(X))).round(2)


def training_houses():
    return houses(np.linspace(50, 150, 600))


def coverage(bounds, truth):
    return np.mean((bounds[:, 0] <= truth) & (truth <= bounds[:, 1]))


@pytest.mark.parametrize("estimator", [AutoKNNRegressor(), KNNRegressor()])
def test_intervals_cover_beyond_both_ends_and_stay_narrow_within(estimator):
    model = estimator.fit(*training_houses())
    for size in (20, 170, 195, 400):
        X, y = houses(np.full(100, size), seed=1)
        assert coverage(model.predict_interval(X), y) > 0.9
    inside, _ = houses(np.linspace(60, 140, 100), seed=2)
    assert np.diff(model.predict_interval(inside)).mean() < 25


def test_intervals_cover_rising_prices_after_the_last_date(tmp_path):
    rng = np.random.default_rng(0)
    days = np.append(rng.integers(0, 700, 600), rng.integers(850, 900, 100))
    X = pd.DataFrame({"date": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")})
    y = (100 + 0.2 * days + 3 * rng.normal(size=len(days))).round(2)
    save_model(AutoKNNRegressor(effort="quick").fit(X[:600], y[:600]), tmp_path / "model")
    assert coverage(load_model(tmp_path / "model").predict_interval(X[600:]), y[600:]) > 0.9


def test_the_change_is_that_of_a_linear_regression_also_on_shards():
    X, y = training_houses()
    queries = np.array([[200.0, 0.0], [100.0, 0.0], [np.nan, 0.0], [40.0, 0.0]])
    expected = LinearRegression().fit(X, y).coef_[0] * np.array([50, 0, 0, -10])
    for table in (X, da.from_array(X, chunks=(250, 2))):
        trend = LinearTrend.fit(complete_model(KNNRegressor(5).fit(table, y)))
        np.testing.assert_allclose(trend.change_beyond_range(queries), expected, rtol=0.01)


def test_missing_cells_and_typos_hardly_move_the_trend():
    X, y = training_houses()
    X[::7, 0], X[3, 0], y[5] = np.nan, 1e20, 1e12
    trend = LinearTrend.fit(complete_model(KNNRegressor(5).fit(X, y)))
    assert trend.change_beyond_range(np.array([[200.0, 0.0]])) == pytest.approx(150, rel=0.1)


def test_a_table_of_categories_has_no_trend():
    X = pd.DataFrame({"kind": list("abc") * 40})
    y = np.random.default_rng(0).normal(size=120)
    assert np.isfinite(KNNRegressor(5).fit(X, y).predict_interval(X[:3], coverage=0.5)).all()
