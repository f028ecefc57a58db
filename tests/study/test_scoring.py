import numpy as np
import pytest
from sklearn import metrics

from knn_dask.study import scoring
from knn_dask.tables.targets import ClassificationTarget
from knn_dask.validation.measures import Scored


def score_fold(truth, predicted, proba, weights=None):
    target = ClassificationTarget(np.arange(4), np.ones(4))
    weights = np.ones(len(truth)) if weights is None else weights
    padded = None if proba is None else np.pad(proba, [(0, 0), (0, 4 - proba.shape[1])])
    return scoring.score_fold(
        Scored(target, truth, target.true_answers(predicted), weights), padded
    )


@pytest.mark.parametrize("w", [None, np.linspace(0.1, 3, 200)])
def test_measures_agree_with_scikit_learn(w):
    random = np.random.default_rng(0)
    truth = random.integers(4, size=200)
    votes = random.integers(1, 4, (200, 4)) + (truth[:, None] == np.arange(4))
    proba = votes / votes.sum(axis=1, keepdims=True)
    predicted = proba.argmax(axis=1)
    scores = score_fold(truth, predicted, proba, w)
    del scores["grade_advantage"]
    assert scores == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted, sample_weight=w),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted, sample_weight=w),
            "kappa": metrics.cohen_kappa_score(truth, predicted, sample_weight=w),
            "auc": metrics.roc_auc_score(truth, proba, multi_class="ovr", sample_weight=w),
            "brier": 4 * metrics.mean_squared_error(np.eye(4)[truth], proba, sample_weight=w),
            "log_loss": metrics.log_loss(truth, proba, sample_weight=w),
        }
    )


def test_a_class_missing_from_the_fold_is_not_scored():
    proba = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]])
    scores = score_fold(np.array([0, 2]), np.array([0, 1]), proba)
    assert (scores["balanced_accuracy"], scores["auc"]) == (0.5, 1)
    assert scores["grade_advantage"] == pytest.approx(50 * (0.6 / 0.9 + 0.3 / 0.8))


def test_undefined_measures_are_nan():
    one_class = score_fold(np.zeros(3, int), np.zeros(3, int), np.ones((3, 1)))
    assert {name for name, value in one_class.items() if np.isnan(value)} == {"kappa", "auc"}
    assert np.isnan(score_fold(np.arange(2), np.arange(2), None)["brier"])
