"""A data set as the models see it: their targets, the rows that they learn from, and the folds."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, Float32Array, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.learners.base import Examples, LogLoss, SquaredLoss
from knn_dask.learners.categories import rare_value_weights
from knn_dask.learners.cross_fitting import TrainingFolds
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.rules.base import one_hot
from knn_dask.tables.targets import RegressionTarget
from knn_dask.validation.splits import distinct_rows

#: Beyond so many classes, the rarest share one output.
_MOST_OUTPUTS = 32
_MOST_ROWS = 3_000_000
_MOST_CELLS = 40_000_000
#: An output takes about as much memory as this many columns.
_OUTPUT_CELLS = 3
_LEAST_OF_A_CLASS = 200


@dataclass(frozen=True)
class Outputs:
    """What the models predict.

    Attributes:
        of_class: The output of each class. It is empty for a number, which is standardised.
    """

    of_class: IntArray
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        if isinstance(target := dataset.target, RegressionTarget):
            tame = np.sort(dataset.labels.clip(target.low, target.high))  # summed in one order
            return cls(
                np.empty(0, np.int64), target.low, target.high, tame.mean(), tame.std() or 1.0
            )
        rank = np.argsort(np.argsort(-dataset.class_counts, kind="stable"))
        return cls(np.minimum(rank, _MOST_OUTPUTS - 1))

    @property
    def count(self) -> int:
        return min(len(self.of_class), _MOST_OUTPUTS) if len(self.of_class) > 2 else 1

    def targets(self, labels: NDArray[Any]) -> Float32Array:
        if len(self.of_class) == 0:
            targets = (labels.clip(self.low, self.high)[:, None] - self.mean) / self.deviation
        elif self.count == 1:
            targets = self.of_class[labels][:, None]
        else:
            targets = one_hot(self.of_class[labels], self.count)
        return np.asarray(targets, np.float32)

    def tell_most_rows_apart(self, labels: NDArray[Any]) -> bool:
        """Whether there is something to learn: not with one class, or mostly very rare ones."""
        if len(self.of_class) == 0:
            return True
        pooled = np.mean(self.of_class[labels] == _MOST_OUTPUTS - 1)
        return len(self.of_class) > 1 and bool(pooled < 0.5)


def lessons_of(dataset: Dataset, outputs: Outputs, allowed: BoolArray, folds: int) -> TrainingFolds:
    """From the `allowed` rows, or as many of them as memory is budgeted for."""
    most = min(_MOST_ROWS, _MOST_CELLS // (dataset.rows.width + _OUTPUT_CELLS * outputs.count))
    chosen = dataset.sample(most, least=_LEAST_OF_A_CLASS, among=allowed & distinct_rows(dataset))
    positions = dataset.in_hash_order(chosen)
    rows = dataset.rows.take(positions)
    mass = dataset.weights[positions]
    if dataset.target.n_classes:
        mass = mass * rare_value_weights(rows.values, rows.label)
    examples = Examples(
        rows.values,
        dataset.schema.levels,
        outputs.targets(rows.label),
        (mass / mass.mean()).astype(np.float32),
        LogLoss() if len(outputs.of_class) else SquaredLoss(),
    )
    hashes = row_hashes(rows.values)
    _, firsts, twin = np.unique(hashes, return_index=True, return_inverse=True)
    fold = _deal(dataset, positions[firsts], folds)[twin]
    return TrainingFolds(examples, hashes, np.unique(fold, return_inverse=True)[1])


def _deal(dataset: Dataset, positions: IntArray, folds: int) -> IntArray:
    """By group or by period, so that models gain nothing by learning either by heart."""
    if dataset.metadata.groups is not None:
        group = np.unique(dataset.group_keys[positions], return_inverse=True)[1]
        return group % folds
    if dataset.metadata.time is not None:
        time = dataset.metadata.time[positions]
        return np.searchsorted(np.sort(time), time) * folds // len(time)
    by_stratum = np.lexsort((dataset.keys[positions], dataset.strata[positions]))
    return np.argsort(by_stratum) % folds
