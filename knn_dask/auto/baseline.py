"""Fitting the baseline: cross-fitted learners whose answers some views use as coordinates."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.auto.effort import FitPlan
from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.learners.base import Examples, LogLoss, SquaredLoss
from knn_dask.learners.categories import rare_value_weights
from knn_dask.learners.cross_fitting import ScoresToProbabilities, TrainingFolds, fit_ensemble
from knn_dask.learners.transform import Transform, apply_in_turn
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.base import one_hot
from knn_dask.tables.targets import RegressionTarget
from knn_dask.validation.duplicates import chance_duplicate_share
from knn_dask.validation.splits import distinct_rows

#: Beyond so many classes, the rarest share one output.
MAX_OUTPUTS = 32
MAX_TRAINING_ROWS = 3_000_000
MAX_TRAINING_CELLS = 40_000_000
#: An output takes about as much memory as this many columns.
CELLS_PER_OUTPUT = 3
MIN_ROWS_PER_CLASS = 200
#: Short periods are dealt to the folds in turn. With one long period each, the first and the last
#: fold would be extrapolated, and a trend would bias their residuals.
PERIODS_PER_FOLD = 16
#: The values that are tried for `Levelled.trust`.
TRUST_GRID = 2.0 ** np.arange(-9, 6)
MAX_EQUAL_ROWS = 20_000
MIN_EQUAL_ROWS = 10
#: If more than this share of the rows are equal by chance, the trust is low and is not fitted.
MAX_CHANCE_SHARE = 0.02
LOW_TRUST = 0.15


@dataclass(frozen=True)
class FittedBaseline:
    """The steps of the baseline, and its answers and residuals for a sample: (rows, outputs)."""

    steps: tuple[Transform, ...]
    answers: FloatArray
    residuals: Float32Array
    #: The weight of a training row that equals the query, as `Levelled` takes it.
    trust: float


@dataclass(frozen=True)
class BaselineTargets:
    """Encodes labels as the targets of the baseline. A numeric label is standardised."""

    #: The output of each class. It is empty for regression.
    class_output: IntArray
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        if isinstance(target := dataset.target, RegressionTarget):
            # Sorted, so that the sums do not depend on the order of the rows.
            labels = np.sort(dataset.labels.clip(target.low, target.high))
            no_classes = np.empty(0, np.int64)
            return cls(no_classes, target.low, target.high, labels.mean(), labels.std() or 1.0)
        rank = np.argsort(np.argsort(-dataset.class_counts, kind="stable"))
        return cls(np.minimum(rank, MAX_OUTPUTS - 1))

    @property
    def n_outputs(self) -> int:
        return min(len(self.class_output), MAX_OUTPUTS) if len(self.class_output) > 2 else 1

    def encode(self, labels: NDArray[Any]) -> Float32Array:
        if len(self.class_output) == 0:
            targets = (labels.clip(self.low, self.high)[:, None] - self.mean) / self.deviation
        elif self.n_outputs == 1:
            targets = self.class_output[labels][:, None]
        else:
            targets = one_hot(self.class_output[labels], self.n_outputs)
        return np.asarray(targets, np.float32)

    def is_learnable(self, labels: NDArray[Any]) -> bool:
        """Whether there is something to learn: not with one class, or mostly very rare ones."""
        if len(self.class_output) == 0:
            return True
        pooled = np.mean(self.class_output[labels] == MAX_OUTPUTS - 1)
        return len(self.class_output) > 1 and bool(pooled < 0.5)


def fit_baseline(
    dataset: Dataset, allowed: BoolArray, sample: Rows, plan: FitPlan
) -> FittedBaseline | None:
    """Fit to the `allowed` rows. Return None if there is nothing to learn from them."""
    encoding = BaselineTargets.fit(dataset)
    if not (plan.learners and allowed.any() and encoding.is_learnable(dataset.labels)):
        return None
    training = _training_folds(dataset, encoding, allowed, plan.folds)
    if training.folds < 2:
        return None
    ensemble = fit_ensemble(training, plan.learners, plan.budget)
    steps = (ensemble, ScoresToProbabilities()) if dataset.target.n_classes else (ensemble,)
    answers = apply_in_turn(steps, sample.values)
    residuals = (encoding.encode(sample.label) - answers).astype(np.float32)
    return FittedBaseline(steps, answers, residuals, _fit_trust(dataset, encoding, steps))


def _training_folds(
    dataset: Dataset, encoding: BaselineTargets, allowed: BoolArray, folds: int
) -> TrainingFolds:
    """Put the `allowed` rows, or as many as fit in memory, into folds for cross-fitting."""
    row_cells = dataset.rows.width + CELLS_PER_OUTPUT * encoding.n_outputs
    max_rows = min(MAX_TRAINING_ROWS, MAX_TRAINING_CELLS // row_cells)
    chosen = dataset.sample(
        max_rows, min_per_stratum=MIN_ROWS_PER_CLASS, among=allowed & distinct_rows(dataset)
    )
    positions = dataset.in_hash_order(chosen)
    rows = dataset.rows.take(positions)
    weights = dataset.weights[positions]
    if dataset.target.n_classes:
        weights = weights * rare_value_weights(rows.values, rows.label)
    examples = Examples(
        rows.values,
        dataset.schema.levels,
        encoding.encode(rows.label),
        (weights / weights.mean()).astype(np.float32),
        LogLoss() if len(encoding.class_output) else SquaredLoss(),
    )
    hashes = row_hashes(rows.values)
    _, firsts, group = np.unique(hashes, return_index=True, return_inverse=True)
    fold = _assign_folds(dataset, positions[firsts], folds)[group]
    return TrainingFolds(examples, hashes, np.unique(fold, return_inverse=True)[1])


def _assign_folds(dataset: Dataset, positions: IntArray, folds: int) -> IntArray:
    """Assign folds by group or period, so that learners gain nothing by memorising either."""
    if dataset.metadata.groups is not None:
        group = np.unique(dataset.group_keys[positions], return_inverse=True)[1]
        return group % folds
    if dataset.metadata.time is not None:
        time = dataset.metadata.time[positions]
        period = np.searchsorted(np.sort(time), time) * folds * PERIODS_PER_FOLD // len(time)
        return np.unique(period, return_inverse=True)[1] % folds
    by_stratum = np.lexsort((dataset.keys[positions], dataset.strata[positions]))
    return np.argsort(by_stratum) % folds


def _fit_trust(dataset: Dataset, encoding: BaselineTargets, steps: tuple[Transform, ...]) -> float:
    """The trust with which rows of equal features best predict each other's residuals."""
    distinct = distinct_rows(dataset)
    if not distinct.all() and chance_duplicate_share(dataset.where(distinct)) > MAX_CHANCE_SHARE:
        # Duplicates always agree, but here a query that equals a row is likely to be no duplicate.
        return LOW_TRUST * float(distinct.mean())
    features, records = dataset.hashes
    # A table that is repeated as a whole is no evidence that equal rows agree.
    n_repeats = int(np.gcd.reduce(np.unique(records, return_counts=True)[1]))
    _, group, sizes = np.unique(features, return_inverse=True, return_counts=True)
    n_others = sizes[group] / n_repeats - 1
    repeated = np.flatnonzero(n_others > 0)
    if len(repeated) < MIN_EQUAL_ROWS:
        return 1 / n_repeats
    positions = repeated[np.lexsort((dataset.keys[repeated], group[repeated]))]
    last = group[positions[:MAX_EQUAL_ROWS][-1]]
    positions = positions[group[positions] <= last]
    rows = dataset.rows.take(positions)
    residuals = encoding.encode(rows.label) - apply_in_turn(steps, rows.values)
    _, firsts, inverse = np.unique(group[positions], return_index=True, return_inverse=True)
    n_others = n_others[positions, None]
    sums = np.add.reduceat(residuals, firsts)[inverse] / n_repeats
    mean_of_others = (sums - residuals) / n_others
    shares = (n_others * trust / (n_others * trust + 1) for trust in TRUST_GRID)
    losses = [np.sum((residuals - share * mean_of_others) ** 2) for share in shares]
    return float(TRUST_GRID[np.argmin(losses)]) / n_repeats
