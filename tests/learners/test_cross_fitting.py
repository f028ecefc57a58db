"""No choice that shapes a fold's models is made on that fold's rows."""

import numpy as np

from knn_dask.learners.base import Examples, SquaredLoss
from knn_dask.learners.cross_fitting import Candidate, TrainingFolds, fit_ensemble
from knn_dask.learners.generated import UNSEEN
from knn_dask.learners.ridge import RidgeLearner

N_ROWS = 600
FOLD = np.arange(N_ROWS) % 3


def fit(values, y, candidates, levels=()):
    ones = np.ones(N_ROWS, np.float32)
    examples = Examples(values, levels, np.float32(y)[:, None], ones, SquaredLoss())
    return fit_ensemble(TrainingFolds(examples, FOLD), candidates, budget=None)


def test_a_folds_stacking_weight_is_chosen_on_the_other_folds():
    values = np.random.default_rng(0).normal(size=(N_ROWS, 1))
    y = np.where(FOLD == 0, 2, 1) * values[:, 0]
    ensemble = fit(values, y, [Candidate(RidgeLearner())])
    # Fold 0's model has the slope 1 and the others 1.5, so only its own rows favour a high weight.
    slopes = ensemble.out_of_fold(np.ones((3, 1)), np.arange(3))[:, 0]
    assert slopes[0] < 0.78  # 2/3; with its own rows, about 0.9


def test_a_folds_crosses_know_only_the_pairs_of_the_other_folds():
    rng = np.random.default_rng(0)
    values = np.column_stack([FOLD, rng.integers(0, 4, N_ROWS)]).astype(float)
    candidates = [Candidate(RidgeLearner(), generates=True)]
    ensemble = fit(values, rng.normal(size=N_ROWS), candidates, levels=(3, 4))
    for fold, own in enumerate(ensemble.fold_ensembles):
        generator, _ = own.encoder.steps
        (cross,) = generator.crosses
        np.testing.assert_array_equal(cross(values)[:, 0] == UNSEEN, fold == FOLD)
