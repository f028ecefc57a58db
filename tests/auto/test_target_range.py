"""Extreme targets are kept where a column accounts for them, and clipped where none does."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNRegressor
from knn_dask.auto import distances
from knn_dask.auto.target_range import target_range
from knn_dask.engine.dataset import Dataset

LARGE = slice(0, None, 500)


def bills(seed=0):
    """3,000 bills near 50, of which six belong to a plan of their own and are near 5,000."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"usage": rng.normal(size=3000).round(3), "plan": "retail"})
    y = (50 + 10 * X["usage"].to_numpy() + rng.normal(size=3000)).round(2)
    X.iloc[LARGE, 1] = "enterprise"
    y[LARGE] += 4950
    return X, y


def range_of(X, y):
    return target_range(Dataset.from_table(X, y, task="regression"))


@pytest.mark.filterwarnings("ignore:Column 'plan' follows the target")
@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_a_few_large_bills_of_one_plan_are_predicted_despite_a_typo(effort):
    X, y = bills()
    y[7] = 1e9
    model = AutoKNNRegressor(effort=effort).fit(X, y)
    new = pd.DataFrame({"usage": [0.0, 0.0], "plan": ["enterprise", "retail"]})
    np.testing.assert_allclose(model.predict(new), [5000, 50], rtol=0.05)


@pytest.mark.parametrize("sign", [1, -1])
def test_extremes_at_one_end_of_a_number_are_kept_on_shards_and_in_any_order(sign):
    X, y = bills()
    X = np.column_stack([X["usage"], np.random.default_rng(1).random(3000)])
    X[LARGE, 1] += 1
    limits = range_of(X, sign * y)
    assert 4950 < np.abs(limits).max() < 5050
    assert range_of(da.from_array(X[::-1], chunks=(700, 2)), sign * y[::-1]) == limits


def test_a_typo_among_the_real_extremes_is_clipped():
    X, y = bills()
    y[500] = 1e9
    assert 4950 < range_of(X, y)[1] < 5050


@pytest.mark.parametrize("seed", range(20))
def test_typos_in_random_rows_are_clipped(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(3000, 30)).round(1), rng.normal(size=3000)
    y[:6] = rng.uniform(1000, 2000, 6)
    assert range_of(X, y)[1] == y[6:].max()


@pytest.mark.parametrize("code", [-9999, 99999, -32768, 1e20])
def test_a_code_for_unknown_is_clipped_although_its_rows_are_consecutive(code):
    y = np.random.default_rng(0).normal(size=3000)
    y[100:106] = code
    assert np.abs(range_of(np.arange(3000.0)[:, None], y)).max() < 10


def test_a_flat_fee_is_kept():
    X, y = bills()
    y[LARGE] = 5000
    assert range_of(X, y)[1] == 5000


def test_copies_of_one_typo_are_no_cluster():
    X, y = bills()
    X, y = X[1:500], y[1:500]
    y[3] = 1e9
    copies = np.append(np.tile(np.arange(4, 499), 6), [3, 3, 3, 3])
    assert range_of(X.iloc[copies], y[copies])[1] < 100


def test_an_explanation_shows_a_clipped_label_as_it_was_given():
    X, y = bills()
    X, y = X[1:400], y[1:400]
    y[3] = 1e9
    shown = AutoKNNRegressor(single=True).fit(X, y).explain(X[3:4])
    assert 1e9 in shown["label"].to_numpy()
    np.testing.assert_array_equal(shown["label"], y[shown["row"]])


@pytest.mark.filterwarnings("ignore:Column 'plan' follows the target")
def test_a_large_bill_is_compared_with_those_of_its_plan(monkeypatch):
    monkeypatch.setattr(distances, "SENSITIVITY_ROWS", 32)  # So few miss the plan.
    model = AutoKNNRegressor().fit(*bills())
    new = pd.DataFrame({"usage": [0.0], "plan": ["enterprise"]})
    assert model.explain(new)["label"].min() > 4900
