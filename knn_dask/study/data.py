"""A data set with its folds: what travels to the workers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.study.splits import FoldRows, Splitting
from knn_dask.tables.frames import as_table
from knn_dask.tables.targets import ClassificationTarget, Target, target_kind
from knn_dask.validation.duplicates import count_duplicates, mark_duplicates


class Side(NamedTuple):
    """One side of a fold, as an estimator takes it."""

    X: Any
    y: NDArray[Any]
    metadata: RowMetadata


@dataclass(frozen=True)
class SplitData:
    """``labels`` are as the ``target`` encodes them; ``notes`` say how it was read and split."""

    X: Any
    target: Target
    labels: NDArray[Any]
    folds: Sequence[FoldRows]
    metadata: RowMetadata = field(default_factory=RowMetadata)
    target_name: str | None = None
    notes: Sequence[str] = ()
    #: Whether cells keep some of their answers, for figures.
    keeps_answers: bool = False

    @classmethod
    def of(
        cls,
        splitting: Splitting,
        task: str,
        X: Any,
        y: Any,
        groups: Any = None,
        weights: Any = None,
        time: Any = None,
    ) -> Self:
        """Sample and split a DataFrame or an array."""
        X = as_table(X)
        target, labels = target_kind(task).encode(y)
        if len(X) != len(labels):
            raise InputError(f"X has {len(X):,} rows but y has {len(labels):,} labels.")
        if len(np.unique(labels)) < 2:
            raise InputError(
                f"The only class is {listed(target.decode(labels[:1]).tolist())}, so there is "
                "nothing to compare; name another target."
            )
        metadata = RowMetadata.from_arguments(len(labels), weights, groups, time)
        used = (
            np.arange(len(labels)) if metadata.weights is None else np.flatnonzero(metadata.weights)
        )
        rows = used[splitting.sample(target.strata(labels[used]))]
        notes = [f"A stratified sample of its {len(used):,} rows."] if len(rows) < len(used) else []
        X, labels, metadata = _take(X, rows), labels[rows], metadata[rows]
        dataset = _encoded(X, labels, target, metadata)
        if metadata.groups is not None:
            notes.append(
                f"Each of its {len(np.unique(metadata.groups)):,} groups stays on one side."
            )
        if dataset is not None and (copies := count_duplicates(dataset)):
            notes.append(f"Copies of other rows, {copies:,} in all, never score their originals.")
        if dataset is not None and metadata.time is not None:
            folds = splitting.split_forward(dataset)
        else:
            units = None if dataset is None else dataset.duplicate_groups
            folds = splitting.split(labels, metadata.groups, units)
            notes += _rare_class_notes(splitting, target, labels)
        return cls(X, target, labels, folds, metadata, notes=notes)

    def side(self, rows: IntArray) -> Side:
        """Some rows, with their labels in their own type."""
        return Side(_take(self.X, rows), self.target.decode(self.labels[rows]), self.metadata[rows])

    @property
    def shape(self) -> tuple[int, int]:
        """The rows of the last fold, on both sides, and the columns."""
        return sum(map(len, self.folds[-1])), self.X.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that could change a score, so that no stale one is resumed."""
        frame = pd.DataFrame(self.X)
        classes = (
            self.target.classes.tolist() if isinstance(self.target, ClassificationTarget) else []
        )
        about = [*frame.dtypes.items(), frame.attrs, classes, self.keeps_answers]
        about.append(self.metadata.detect_time)
        digest = hashlib.sha256(repr(about).encode())
        sides = [side for fold in self.folds for side in fold]
        given = self.metadata.weights, self.metadata.groups, self.metadata.time
        metadata = [np.empty(0) if fact is None else fact for fact in given]
        for array in (_row_hashes(frame), self.labels, *sides, *metadata):
            digest.update(len(array).to_bytes(8) + array.tobytes())
        return digest.hexdigest()


def _row_hashes(frame: pd.DataFrame) -> NDArray[Any]:
    """Cells may hold lists or arrays, which are hashed by their bytes."""
    hashable = frame.apply(lambda cells: cells.map(_hashable) if cells.dtype == object else cells)
    return np.asarray(pd.util.hash_pandas_object(hashable, index=False))


def _hashable(cell: Any) -> Any:
    return np.asarray(cell).tobytes().hex() if isinstance(cell, list | np.ndarray) else cell


def _encoded(X: Any, labels: NDArray[Any], target: Target, metadata: RowMetadata) -> Dataset | None:
    """With its copies marked. None for a table that only a user's own estimator can read."""
    try:
        y = target.decode(labels)
        dataset = Dataset.from_table(
            X, y, task=target.task, groups=metadata.groups, time=metadata.time
        )
    except (InputError, TypeError):
        if metadata.time is not None:
            raise
        return None
    return mark_duplicates(dataset)


def _rare_class_notes(splitting: Splitting, target: Target, labels: NDArray[Any]) -> list[str]:
    if splitting.holdout or not isinstance(target, ClassificationTarget):
        return []
    rare = target.classes[np.bincount(labels, minlength=target.n_classes) < splitting.folds]
    return (
        [f"Too rare to be tested in every fold: class {listed(rare.tolist())}."]
        if len(rare)
        else []
    )


def _take(X: Any, rows: IntArray) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
