"""Fitting the baseline, and giving each training row that of the models which did not see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.auto.effort import FitPlan
from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, IntArray
from knn_dask.engine.baseline import Baseline, OutputDecoder
from knn_dask.engine.dataset import Dataset
from knn_dask.learners.base import Examples, LogLoss, SquaredLoss
from knn_dask.learners.categories import rare_value_weights
from knn_dask.learners.cross_fitting import TrainingFolds, fit_ensemble
from knn_dask.learners.ensembles import NO_FOLD, CrossFittedEnsemble, ScoresToProbabilities
from knn_dask.learners.transform import Transform, apply_in_turn
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import broadcast
from knn_dask.parallel.shards import ShardedRows, Shards, workers_have_room
from knn_dask.rules.base import one_hot
from knn_dask.tables.targets import RegressionTarget
from knn_dask.validation.splits import distinct_rows

#: Beyond so many outputs, the rarest classes share one. Between these two limits, the number of
#: outputs is what fits in `MAX_OUTPUT_CELLS`.
MAX_OUTPUTS = 128
MAX_OUTPUTS_OF_LARGE_TABLE = 32
MAX_OUTPUT_CELLS = 400_000
#: No model is trained if this share of the rows is of the classes that share an output.
MAX_POOLED_SHARE = 0.5
MAX_TRAINING_ROWS = 3_000_000
MAX_TRAINING_CELLS = 40_000_000
#: An output takes about as much memory as this many columns.
CELLS_PER_OUTPUT = 3
MIN_ROWS_PER_CLASS = 200
#: Short periods are dealt to the folds in turn. With one long period each, the first and the last
#: fold would be extrapolated, and a trend would bias their residuals.
PERIODS_PER_FOLD = 16


@dataclass(frozen=True)
class TargetEncoding:
    """Encodes labels as the targets of the models. A numeric label is standardised."""

    decoder: OutputDecoder
    #: The output of each class. It is empty for regression.
    class_output: IntArray
    #: The answer without any model: the mean, or the classes' shares.
    constant_answer: FloatArray
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        # In this order the sums do not depend on the order of the rows.
        order = np.argsort(dataset.keys)
        labels, weights = dataset.labels[order], dataset.weights[order]
        if isinstance(target := dataset.target, RegressionTarget):
            labels = labels.clip(target.low, target.high)
            mean = target.constant_answer(labels, weights)
            decoder = OutputDecoder(np.zeros(1, np.int64), np.array([labels.std() or 1.0]), mean)
            return cls(decoder, np.empty(0, np.int64), mean, target.low, target.high)
        affordable = MAX_OUTPUT_CELLS // len(labels)
        n_outputs = np.clip(affordable, MAX_OUTPUTS_OF_LARGE_TABLE, MAX_OUTPUTS)
        rank = np.argsort(np.argsort(-dataset.class_counts, kind="stable"))
        output = np.minimum(rank, n_outputs - 1)
        shares = target.constant_answer(labels, weights)
        return cls(_class_decoder(output, shares, len(labels)), output, shares)

    @property
    def n_outputs(self) -> int:
        return int(self.class_output.max()) + 1 if len(self.class_output) > 2 else 1

    def encode(self, labels: NDArray[Any]) -> Float32Array:
        if len(self.class_output) == 0:
            clipped = labels.clip(self.low, self.high)[:, None]
            targets = (clipped - self.decoder.offset) / self.decoder.scale
        elif self.n_outputs == 1:
            targets = self.class_output[labels][:, None]
        else:
            targets = one_hot(self.class_output[labels], self.n_outputs)
        return np.asarray(targets, np.float32)

    def is_learnable(self, labels: NDArray[Any]) -> bool:
        """Whether there is something to learn: not with one class, or mostly very rare ones."""
        if len(self.class_output) == 0:
            return True
        is_pooled = np.bincount(self.class_output)[self.class_output] > 1
        return len(self.class_output) > 1 and bool(is_pooled[labels].mean() < MAX_POOLED_SHARE)


def _class_decoder(output: IntArray, shares: FloatArray, n_rows: int) -> OutputDecoder:
    """One row's worth of the classes' shares is mixed in, so that no class is impossible."""
    floor = 1 / (n_rows + 1)
    if len(output) == 2:  # The only output is the probability of the rarer class.
        scale, offset = 2.0 * output - 1, 1.0 - output
        output = np.zeros(2, np.int64)
    else:
        totals = np.bincount(output, shares)[output]
        scale, offset = shares / np.where(totals > 0, totals, 1.0), np.zeros(len(output))
    return OutputDecoder(output, (1 - floor) * scale, (1 - floor) * offset + floor * shares)


@dataclass(frozen=True)
class FittedBaseline:
    """The baseline, with the data set whose rows carry its out-of-fold outputs."""

    dataset: Dataset
    encoding: TargetEncoding
    #: Applied to the rows before anything that is learned.
    first_steps: Sequence[Transform]
    #: None if the baseline is constant.
    ensemble: CrossFittedEnsemble | None = None
    #: The fold of each row of the data set.
    fold: IntArray | None = None
    #: The out-of-fold outputs, sharded as the rows are.
    outputs: Shards[FloatArray] | None = None

    def attach(self, rows: ShardedRows) -> ShardedRows:
        """Give the data set's rows their out-of-fold outputs."""
        if self.outputs is None:
            return rows
        return rows.with_baseline(self.outputs, self.encoding.n_outputs)

    @cached_property
    def baseline(self) -> Baseline:
        if self.ensemble is None:
            return Baseline((), OutputDecoder.constant(self.encoding.constant_answer))
        link = [ScoresToProbabilities()] if self.dataset.target.n_classes else []
        return Baseline((*self.first_steps, self.ensemble, *link), self.encoding.decoder)


def out_of_fold(models: Sequence[Transform], values: FloatArray, fold: IntArray) -> FloatArray:
    """The outputs for each row, by the models that did not see its fold."""
    values = np.require(values, np.float64, ["C", "W"])
    for step in models:
        if isinstance(step, CrossFittedEnsemble):
            values = step.out_of_fold(values, fold)
        else:
            values = step(values)
    return values


def fit_baseline(
    dataset: Dataset, allowed: BoolArray, plan: FitPlan, first_steps: Sequence[Transform]
) -> FittedBaseline:
    """Fit to the `allowed` rows. The baseline is constant if nothing can be learned from them."""
    encoding = TargetEncoding.fit(dataset)
    constant = FittedBaseline(dataset, encoding, first_steps)
    if not (plan.learners and allowed.any() and encoding.is_learnable(dataset.labels)):
        return constant
    positions = _training_positions(dataset, encoding, allowed)
    fold = _assign_folds(dataset, allowed, plan.folds)
    n_folds = max(fold.max() + 1, 2)
    every_fold_has_rows = np.array_equal(np.unique(fold[positions]), np.arange(n_folds))
    if not every_fold_has_rows:
        return constant
    examples = _examples(dataset, encoding, positions, first_steps)
    ensemble = fit_ensemble(TrainingFolds(examples, fold[positions]), plan.learners, plan.budget)
    fitted = replace(constant, ensemble=ensemble, fold=fold)
    fitted = replace(fitted, outputs=_out_of_fold_outputs(fitted, fold))
    return replace(fitted, dataset=dataset.with_rows(fitted.attach(dataset.rows)))


def _out_of_fold_outputs(fitted: FittedBaseline, fold: IntArray) -> Shards[FloatArray]:
    rows, models = fitted.dataset.rows, fitted.baseline.models
    shared = [broadcast(models) if rows.shards.lazy else models] * len(rows.sizes)
    outputs = rows.shards.map(_shard_outputs, shared, rows.split(fold.astype(np.int8)))
    size = np.dtype(float).itemsize * len(rows) * fitted.encoding.n_outputs
    # Running the models on a shard again costs far more than reading its outputs from a disk.
    return outputs.persisted(size) if workers_have_room(size) else outputs.spilled()


def _shard_outputs(rows: Rows, models: Sequence[Transform], fold: IntArray) -> FloatArray:
    return out_of_fold(models, rows.values, fold)


def _training_positions(dataset: Dataset, encoding: TargetEncoding, allowed: BoolArray) -> IntArray:
    """The distinct `allowed` rows, or as many as fit in memory."""
    row_cells = dataset.rows.width + CELLS_PER_OUTPUT * encoding.n_outputs
    max_rows = min(MAX_TRAINING_ROWS, MAX_TRAINING_CELLS // row_cells)
    among = allowed & distinct_rows(dataset)
    return dataset.in_hash_order(
        dataset.sample(max_rows, min_per_stratum=MIN_ROWS_PER_CLASS, among=among)
    )


def _examples(
    dataset: Dataset,
    encoding: TargetEncoding,
    positions: IntArray,
    first_steps: Sequence[Transform],
) -> Examples:
    rows = dataset.rows.take(positions)
    values = apply_in_turn(first_steps, rows.values)
    weights = dataset.weights[positions]
    if dataset.target.n_classes:
        weights = weights * rare_value_weights(values, rows.label)
    return Examples(
        values,
        dataset.schema.levels,
        encoding.encode(rows.label),
        (weights / weights.mean()).astype(np.float32),
        LogLoss() if dataset.target.n_classes else SquaredLoss(),
    )


def _assign_folds(dataset: Dataset, allowed: BoolArray, n_folds: int) -> IntArray:
    """Each row's fold, which its duplicates share. A record that is not `allowed` has none.

    Folds go by group or by period, so that learners gain nothing by memorising either.
    """
    is_distinct = distinct_rows(dataset)
    positions = np.flatnonzero(allowed & is_distinct)
    if dataset.metadata.groups is not None:
        dealt = np.unique(dataset.group_keys[positions], return_inverse=True)[1]
    elif dataset.metadata.time is not None:
        time = dataset.metadata.time[positions]
        period = np.searchsorted(np.sort(time), time) * n_folds * PERIODS_PER_FOLD // len(time)
        dealt = np.unique(period, return_inverse=True)[1]
    else:
        dealt = np.argsort(np.lexsort((dataset.keys[positions], dataset.strata[positions])))
    fold = np.full(len(dataset), NO_FOLD)
    fold[positions] = dealt % n_folds
    if is_distinct.all() or dataset.duplicate_groups is None:
        return fold
    record = np.unique(dataset.duplicate_groups, return_inverse=True)[1]
    fold_of_record = np.empty(record.max() + 1, np.int64)
    fold_of_record[record[is_distinct]] = fold[is_distinct]
    return fold_of_record[record]
