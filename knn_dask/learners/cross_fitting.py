"""Cross-fitting: stacked models for each fold, which are trained on the other folds.

A model fits its training rows better than new rows, so in-sample residuals would understate its
errors. Each training row is therefore scored by the models that did not see its fold, and a query
by the mean over all folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.learners.base import Examples, Learner, TrainingHistory
from knn_dask.learners.categories import TargetEncoder
from knn_dask.learners.ensembles import CrossFittedEnsemble, FoldEnsemble
from knn_dask.learners.generated import FeatureGenerator, fit_generators
from knn_dask.learners.hyperparameters import screening_learner
from knn_dask.learners.screening import ResidualScreen
from knn_dask.learners.transform import Pipeline, Transform
from knn_dask.parallel.shared_input import SharedInput

#: A learner needs this share of the stacking weight on the first fold to be trained on the rest.
MIN_SHARE_TO_TRAIN = 0.08
#: With this share, it is trained even if that exceeds the budget.
MIN_SHARE_TO_EXCEED_BUDGET = 0.27
#: A model needs this share to stay in its fold's ensemble.
MIN_SHARE_TO_KEEP = 0.05
#: The stacking weights are shrunk towards equal ones by a prior worth this many rows.
_PRIOR_ROWS = 20.0
#: Weights need not sum to 1, so that stacking can also scale up scores that are too cautious.
MAX_STACKING_WEIGHT = 2.0
MAX_SCREENED_ROWS = 30_000
MAX_VALIDATION_ROWS = 20_000
#: Training takes up to this many times the memory of the examples.
_WORKING_COPIES = 8
#: Generated features and their target encodings add about this many columns, with one output.
GENERATED_COLUMNS = 70


class TrainingFolds(NamedTuple):
    """Examples, and the fold of each."""

    examples: Examples
    fold: IntArray
    #: One for each fold, once they have been chosen.
    generators: Sequence[FeatureGenerator] = ()

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def working_bytes(self) -> int:
        """The memory that training one model takes."""
        values = self.examples.values
        n_generated = GENERATED_COLUMNS if self.generators else 0
        return _WORKING_COPIES * (values.nbytes + len(values) * n_generated * values.itemsize)


@dataclass(frozen=True)
class Candidate:
    """A learner, and whether it gets generated features besides the columns."""

    learner: Learner
    generates: bool = False


class _FoldFit(NamedTuple):
    """The result of training one candidate with one fold held out."""

    encoder: Transform
    history: TrainingHistory


class _FoldModel(NamedTuple):
    generates: bool
    #: It is the same for all of a fold's models that agree in `generates`.
    encoder: Transform
    model: Transform


#: Fits by candidate and held-out fold.
_Fits = dict[tuple[Candidate, int], _FoldFit]


def fit_ensemble(
    data: TrainingFolds, candidates: Sequence[Candidate], budget: int | None
) -> CrossFittedEnsemble:
    """Train the candidates on every fold, and stack them.

    With a `budget`, which limits the summed `TrainingHistory.cost` of a fold, only those that are
    useful on the first fold go on to the others.
    """
    if any(candidate.generates for candidate in candidates):
        data = data._replace(generators=fit_generators(data.examples, data.fold, _screen(data)))
    shared = SharedInput(data, data.working_bytes)
    fits = _Fits()
    if budget is not None:
        fits = _train(shared, candidates, range(1), "Trying models")
        (first,) = _fold_models(fits, candidates, n_folds=1)
        weights = _stacking_weights([_validation_scores(data, 0, first)])
        costs = [fits[candidate, 0].history.cost for candidate in candidates]
        candidates = [candidates[i] for i in _within_budget(weights, costs, budget)]
    remaining_folds = range(1 if fits else 0, data.n_folds)
    fits |= _train(shared, candidates, remaining_folds, "Learning models")

    by_fold = _fold_models(fits, candidates, data.n_folds)
    scores = [_validation_scores(data, fold, models) for fold, models in enumerate(by_fold)]
    ensembles = []
    for fold, models in enumerate(by_fold):
        # The other folds choose this one's weights, so that its residuals are those of new rows.
        weights = _stacking_weights(scores[:fold] + scores[fold + 1 :])
        ensembles.append(_stack(models, weights))
    return CrossFittedEnsemble(tuple(ensembles))


def _screen(data: TrainingFolds) -> ResidualScreen:
    """Return a screen with the out-of-fold residuals of quick trees on the first rows."""
    examples = data.examples[:MAX_SCREENED_ROWS]
    folds, fold = np.unique(data.fold[:MAX_SCREENED_ROWS], return_inverse=True)
    residuals = examples.targets.copy()
    if len(folds) > 1:  # Very unequal groups may leave these rows in one fold.
        trees = [Candidate(screening_learner(len(examples)))]
        ensemble = fit_ensemble(TrainingFolds(examples, fold), trees, budget=None)
        scores = ensemble.out_of_fold(examples.values, fold).astype(np.float32)
        residuals -= examples.loss.inverse_link(scores)
    weighted = residuals * examples.weight[:, None]
    screen = ResidualScreen.from_residuals(weighted, data.fold[:MAX_SCREENED_ROWS])
    return replace(screen, n_folds=data.n_folds)


def _stack(models: Sequence[_FoldModel], weights: FloatArray) -> Transform:
    """The weighted sum of the models with enough weight. Each encoder runs once."""
    kept = _heaviest(weights, MIN_SHARE_TO_KEEP)
    weights = weights * weights.sum() / (weights[kept].sum() or 1.0)
    groups = ([i for i in kept if models[i].generates == flag] for flag in (False, True))
    ensembles = tuple(
        FoldEnsemble(models[own[0]].encoder, tuple(models[i].model for i in own), weights[own])
        for own in groups
        if own
    )
    if len(ensembles) == 1:
        return ensembles[0]
    return FoldEnsemble(Pipeline(()), ensembles, np.ones(len(ensembles)))


def _train(shared: SharedInput, candidates: Sequence[Candidate], folds: range, label: str) -> _Fits:
    jobs = [(candidate, fold) for candidate in candidates for fold in folds]
    return dict(zip(jobs, shared.map(_train_fold, jobs, label), strict=True))


def _train_fold(data: TrainingFolds, candidate: Candidate, fold: int) -> _FoldFit:
    training, validation = data.examples[data.fold != fold], _validation_rows(data, fold)
    encoder: Transform
    if candidate.generates:
        generator = data.generators[fold]
        target_encoder, training = TargetEncoder.fit_transform(generator.extend(training))
        encoder = Pipeline((generator, target_encoder))
    else:
        encoder, training = TargetEncoder.fit_transform(training)
    validation = replace(validation, values=encoder(validation.values), levels=training.levels)
    return _FoldFit(encoder, candidate.learner.train(training, validation, seed=fold))


def _validation_rows(data: TrainingFolds, fold: int) -> Examples:
    """Return a fold's rows; of a large fold, an importance sample that favours unusual targets."""
    rows = np.flatnonzero(data.fold == fold)
    targets = data.examples.targets[rows]
    deviation = np.abs(targets - targets.mean(axis=0)).sum(axis=1) + 1e-6
    probability = np.minimum(MAX_VALIDATION_ROWS * (1 / len(rows) + deviation / deviation.sum()), 1)
    drawn = np.random.default_rng(0).random(len(rows)) < probability
    sample = data.examples[rows[drawn]]
    return replace(sample, weight=(sample.weight / probability[drawn]).astype(np.float32))


def _fold_models(
    fits: _Fits, candidates: Sequence[Candidate], n_folds: int
) -> list[list[_FoldModel]]:
    """Return the candidates' models for each of the first `n_folds` folds."""
    by_fold: list[list[_FoldModel]] = [[] for _ in range(n_folds)]
    for candidate in candidates:
        encoders, histories = zip(*(fits[candidate, fold] for fold in range(n_folds)), strict=True)
        for models, encoder, model in zip(by_fold, encoders, _best_models(histories), strict=True):
            models.append(_FoldModel(candidate.generates, encoder, model))
    return by_fold


def _best_models(histories: Sequence[TrainingHistory]) -> list[Transform]:
    """Return each fold's model at the checkpoint with the lowest loss over all folds.

    If each fold chose its own checkpoint, its out-of-fold scores would be optimistic.
    """
    longest = max(len(history.losses) for history in histories)
    losses = [np.pad(one.losses, (0, longest - len(one.losses)), "edge") for one in histories]
    best = int(np.nanargmin(np.sum(losses, axis=0)))
    return [history.model_at(min(best, len(history.losses) - 1)) for history in histories]


class _ValidationScores(NamedTuple):
    examples: Examples
    #: (models, rows, outputs)
    scores: Float32Array


def _validation_scores(
    data: TrainingFolds, fold: int, models: Sequence[_FoldModel]
) -> _ValidationScores:
    examples = _validation_rows(data, fold)
    encoders = {one.generates: one.encoder for one in models}
    encoded = {generates: encoder(examples.values) for generates, encoder in encoders.items()}
    scores = np.array([one.model(encoded[one.generates]) for one in models], np.float32)
    return _ValidationScores(examples, scores)


def _stacking_weights(folds: Sequence[_ValidationScores]) -> FloatArray:
    """Return the non-negative model weights that minimise the validation loss."""
    from scipy.optimize import minimize

    scores = np.hstack([fold.scores for fold in folds])
    targets = np.vstack([fold.examples.targets for fold in folds])
    row_weight = np.concatenate([fold.examples.weight for fold in folds])
    row_weight /= row_weight.sum()
    loss = folds[0].examples.loss
    equal = np.full(len(scores), 1 / len(scores))
    initial_loss = float(loss.per_row(scores.mean(axis=0), targets) @ row_weight) + 1e-9
    shrinkage = _PRIOR_ROWS / len(targets)

    def loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        summed = np.tensordot(weights.astype(np.float32), scores, 1)
        relative_loss = float(loss.per_row(summed, targets) @ row_weight) / initial_loss
        residuals = (loss.inverse_link(summed) - targets) * row_weight[:, None]
        gradient = np.tensordot(scores, residuals, 2) / initial_loss
        offset = weights - equal
        return relative_loss + shrinkage * np.sum(offset**2), gradient + 2 * shrinkage * offset

    bounds = [(0.0, MAX_STACKING_WEIGHT)] * len(equal)
    return np.asarray(minimize(loss_and_gradient, equal, jac=True, bounds=bounds, method="SLSQP").x)


def _within_budget(weights: FloatArray, costs: list[int], budget: int) -> list[int]:
    """Return the indices of the learners to train on the remaining folds."""
    chosen: list[int] = []
    for i in _heaviest(weights, MIN_SHARE_TO_TRAIN):
        essential = weights[i] > MIN_SHARE_TO_EXCEED_BUDGET * weights.sum()
        if not chosen or essential or costs[i] <= budget:
            chosen.append(i)
            budget -= costs[i]
    return chosen


def _heaviest(weights: FloatArray, min_share: float) -> list[int]:
    """Return the index of the largest weight, and then of the others above `min_share`."""
    largest, *others = np.argsort(-weights, kind="stable").tolist()
    return [largest, *(i for i in others if weights[i] > min_share * weights.sum())]
