"""Sets cover each class, and intervals each size of prediction, as often as was asked."""

import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor
from knn_dask.inspection.conformal import allowed_misses, conformal_quantile
from tests.inspection.tables import loans


def claims(seed, rows):
    """Most are 0, and the others are skewed and grow with the risk."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.random((rows, 2)), columns=["risk", "years"])
    amounts = random.lognormal(3 + 2 * X["risk"], 0.8)
    return X, np.where(random.random(rows) < 0.2 + 0.5 * X["risk"], amounts, 0)


def covers(bounds, truth):
    return (bounds[:, 0] <= truth) & (truth <= bounds[:, 1])


@pytest.mark.parametrize("n_rows", [8, 9, 19, 100])
def test_the_quantile_is_the_least_that_covers_a_new_row(n_rows):
    scores = np.arange(n_rows + 1)
    limits = [conformal_quantile(np.delete(scores, i), allowed_misses(n_rows, 0.9)) for i in scores]
    assert 0.9 <= np.mean(scores <= limits) < 0.9 + 1 / (n_rows + 1)


@pytest.mark.parametrize("model", [KNNClassifier(), AutoKNNClassifier(effort="quick")])
def test_a_rare_class_is_covered_as_often_as_a_common_one(model):
    model.fit(*loans(0, 3000))
    new, truth = loans(1, 6000)
    sets = model.predict_set(new, 0.9)
    for position, label in enumerate(model.classes_):
        assert sets[truth == label, position].mean() == pytest.approx(0.9, abs=0.07)


def test_classes_that_are_too_rare_to_calibrate_share_a_limit():
    random = np.random.default_rng(0)
    y = np.concatenate([np.zeros(500, int), np.repeat(np.arange(1, 11), 6)])
    X, new = (10.0 * y[:, None] + random.normal(size=(len(y), 2)) for _ in range(2))
    sets = KNNClassifier(3).fit(X, y).predict_set(new, 0.9)
    assert sets[np.arange(len(y)), y][y > 0].mean() > 0.7
    assert sets.sum(axis=1).max() == 1


@pytest.mark.parametrize("model", [KNNRegressor(), AutoKNNRegressor(effort="quick")])
def test_intervals_of_skewed_amounts_hold_for_small_and_large_predictions(model):
    model.fit(*claims(0, 4000))
    new, truth = claims(1, 8000)
    bounds, predictions = model.predict_interval(new, 0.9), model.predict(new)
    by_fifth = pd.Series(covers(bounds, truth)).groupby(pd.qcut(predictions, 5), observed=True)
    np.testing.assert_allclose(by_fifth.mean(), 0.9, atol=0.06)
    assert bounds.min() == 0
    assert covers(bounds, predictions).all()


def test_no_bound_is_positive_if_no_target_is():
    X, y = claims(0, 300)
    assert KNNRegressor().fit(X, -y).predict_interval(X, 0.999).max() == 0


def test_row_weights_do_not_change_the_share_of_rows_that_is_covered():
    def table(seed):
        random = np.random.default_rng(seed)
        is_quiet = random.random(4000) < 1 / 8
        return random.random((4000, 2)), random.normal(0, np.where(is_quiet, 0.05, 1)), is_quiet

    X, y, is_quiet = table(0)
    model = KNNRegressor(50).fit(X, y, sample_weight=np.where(is_quiet, 10, 1))
    new, truth, _ = table(1)
    assert covers(model.predict_interval(new, 0.9), truth).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_classes_whose_votes_are_all_unanimous_are_covered_too(seed):
    random = np.random.default_rng(seed)
    y = np.concatenate([random.choice(3, 1500, p=[0.7, 0.2, 0.1]), np.full(seed, 3)])
    X, new = (20.0 * y[:, None] % 60 + random.normal(size=(len(y), 3)) for _ in range(2))
    sets = AutoKNNClassifier(effort="quick").fit(X, y).predict_set(new, 0.8)
    for label in range(3):
        assert sets[y == label, label].mean() == pytest.approx(0.8, abs=0.17)
