"""Ridge regression on the columns, and on random features."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from knn_dask.learners import ridge
from knn_dask.learners.base import Examples, LogLoss, SquaredLoss
from knn_dask.learners.ridge import RidgeLearner
from knn_dask.neighbors.layout import Layout


def examples(values, targets, loss, levels=()):
    return Examples(values, levels, np.float32(targets), np.ones(len(values), np.float32), loss)


def best_model(learner, rows):
    history = learner.train(rows[:300], rows[300:], seed=0)
    return history.model_at(int(np.argmin(history.losses)))


@pytest.mark.parametrize("n_columns", [5, 60])
def test_coefficients_and_leave_one_out_against_scikit_learn(n_columns, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", np.array([0.5]))
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(40, n_columns)), rng.normal(size=40), rng.uniform(0.5, 2, 40)
    X, y = X - np.average(X, 0, weight), y - np.average(y, 0, weight)
    matrix, leave_one_out = ridge._ridge(X, y[:, None], weight)
    peer = Ridge(0.5 * np.sum(weight @ X**2) / 40)
    np.testing.assert_allclose(matrix[:, 0], peer.fit(X, y, weight).coef_, atol=1e-9)
    assert leave_one_out[0, 0] == pytest.approx(
        peer.fit(X[1:], y[1:], weight[1:]).predict(X[:1])[0]
    )


def test_a_linear_model_uses_numbers_gaps_and_categories_despite_an_outlier():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(400, 2)), rng.integers(0, 3, 400)])
    values[::5, 1] = np.nan
    y = values[:, 0] + 2 * np.isnan(values[:, 1]) - (values[:, 2] == 1)
    values[7, 1] = 1e20
    model = best_model(RidgeLearner(), examples(values, y[:, None], SquaredLoss(), (3,)))
    assert model.layout(Layout(2, (3,))) == Layout(1)
    assert np.abs(model(values)[:, 0] - y).mean() < 0.03


def test_a_middle_class_is_not_masked():
    rng = np.random.default_rng(0)
    label = np.arange(400) % 3
    values = 5 * label[:, None] + rng.normal(size=(400, 2))
    model = best_model(RidgeLearner(), examples(values, np.eye(3)[label], LogLoss()))
    assert np.mean(model(values).argmax(axis=1) == label) > 0.95


def test_random_features_learn_an_interaction():
    values = np.random.default_rng(0).normal(size=(400, 2))
    label = values.prod(axis=1, keepdims=True) > 0
    model = best_model(RidgeLearner(100), examples(values, label, LogLoss()))
    assert model.layout(Layout(2)) == Layout(1)
    assert np.mean((model(values) > 0) == label) > 0.85


def test_a_row_without_weight_has_a_prediction():
    X = np.random.default_rng(0).normal(size=(40, 2))
    _, leave_one_out = ridge._ridge(X, X[:, :1], np.append(0.0, np.ones(39)))
    assert leave_one_out[0, 0] == pytest.approx(X[0, 0], abs=1e-3)
