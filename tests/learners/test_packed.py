"""The packed form of an ensemble, against its stored models applied one by one."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from knn_dask.learners.base import Examples, LogLoss, SquaredLoss
from knn_dask.learners.cross_fitting import Candidate, TrainingFolds, _train_fold
from knn_dask.learners.ensembles import NO_FOLD, CrossFittedEnsemble, FoldEnsemble
from knn_dask.learners.generated import SUM, FeatureGenerator, fit_generators
from knn_dask.learners.hyperparameters import network_learners
from knn_dask.learners.ridge import RidgeLearner
from knn_dask.learners.screening import ResidualScreen
from knn_dask.learners.transform import Pipeline
from knn_dask.learners.trees.boosting import BoostingLearner
from knn_dask.neighbors.layout import Layout

LEVELS = 4, 40
FOLDS = 2
LEARNERS = (
    BoostingLearner(max_leaves=12, learning_rate=0.3, min_leaf_rows=3, max_trees=20),
    replace(network_learners(600)[0], max_steps=40),
    RidgeLearner(),
    RidgeLearner(32),
)


def random_rows(rng, n_rows):
    """Real numbers with gaps, a number with few values, and two nominal columns."""
    numbers = rng.normal(size=(n_rows, 3))
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    codes = [rng.integers(0, n_codes, n_rows) for n_codes in (6, *LEVELS)]
    return np.column_stack([numbers, *codes])


def random_examples(rng, outputs):
    values = random_rows(rng, 600)
    x = np.nan_to_num(values).T
    signal = x[0] * x[1] + (x[3] + x[4]) % 2 + np.sin(x[5])
    weights = np.ones(len(values), np.float32)
    if outputs == 1:
        return Examples(values, LEVELS, np.float32(signal[:, None]), weights, SquaredLoss())
    targets = np.eye(outputs, dtype=np.float32)[np.int64(2 * signal) % outputs]
    return Examples(values, LEVELS, targets, weights, LogLoss())


def last_models(rng, data, fold, generates):
    fits = [_train_fold(data, Candidate(learner, generates), fold) for learner in LEARNERS]
    models = tuple(fit.history.model_at(len(fit.history.losses) - 1) for fit in fits)
    return FoldEnsemble(fits[0].encoder, models, rng.random(len(models)))


@pytest.fixture(scope="module", params=[1, 3, 18])
def fitted(request):
    """Every kind of model, on the columns and on generated features; and rows to predict."""
    rng = np.random.default_rng(request.param)
    examples = random_examples(rng, request.param)
    fold = np.arange(len(examples)) % FOLDS
    screen = ResidualScreen.from_residuals(examples.targets - examples.mean_target, fold)
    data = TrainingFolds(examples, fold, fit_generators(examples, fold, screen))
    assert all(one.crosses and len(one.combinations) for one in data.generators)
    members = (
        tuple(last_models(rng, data, one, generates) for generates in (False, True))
        for one in range(FOLDS)
    )
    folds = tuple(FoldEnsemble(Pipeline(()), pair, np.ones(2)) for pair in members)
    far = random_rows(rng, 40)
    far[:, :4] *= rng.choice([-1e9, 0, 1e-9, 1e9], (40, 4))
    return CrossFittedEnsemble(folds), np.vstack([examples.values, random_rows(rng, 200), far])


def test_the_scores_are_the_mean_of_the_folds(fitted):
    ensemble, values = fitted
    expected = np.mean([fold(values) for fold in ensemble.fold_ensembles], axis=0)
    np.testing.assert_allclose(ensemble(values), expected, atol=1e-4)


def test_a_row_out_of_fold_is_scored_by_its_own_folds_models(fitted):
    ensemble, values = fitted
    fold = np.random.default_rng(0).integers(NO_FOLD, FOLDS, len(values))
    by_fold = np.array([*(one(values) for one in ensemble.fold_ensembles), ensemble(values)])
    expected = by_fold[fold, np.arange(len(values))]
    np.testing.assert_allclose(ensemble.out_of_fold(values, fold), expected, atol=1e-4)


def test_a_row_has_the_same_scores_in_any_block(fitted):
    ensemble, values = fitted
    scores = ensemble(values)
    for rows in (slice(0), slice(700, 701), slice(3, 8), slice(500, 830)):
        np.testing.assert_array_equal(ensemble(values[rows]), scores[rows])


def test_a_pickle_leaves_the_packed_form_out(fitted):
    ensemble, values = fitted
    scores = ensemble(values)
    pickled = pickle.dumps(ensemble)
    assert b"PackedEnsemble" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled)(values), scores)


@pytest.mark.parametrize(
    ("n_generators", "message"), [(1, "cannot have the model"), (2, "input's own columns")]
)
def test_an_ensemble_that_cannot_be_packed_is_refused(n_generators, message):
    generator = FeatureGenerator(np.array([[0, SUM, 1]]), np.ones((1, 2)), crosses=())
    fold = FoldEnsemble(Pipeline((generator,) * n_generators), (Pipeline(()),), np.ones(1))
    with pytest.raises(ValueError, match=message):
        CrossFittedEnsemble((fold,)).layout(Layout(2))
