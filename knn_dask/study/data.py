"""A data set with its folds: what travels to the workers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.data.schema import as_table
from knn_dask.data.targets.labels import encode_labels
from knn_dask.engine.row_facts import group_codes
from knn_dask.study.splits import Fold, Rows, Splitting


class Part(NamedTuple):
    """One side of a fold, as an estimator takes it."""

    X: Any
    y: NDArray[Any]
    groups: Rows | None


@dataclass(frozen=True)
class SplitData:
    """``labels`` are places in ``classes``; ``notes`` say how the table was read and split."""

    X: Any
    classes: NDArray[Any]
    labels: Rows
    folds: Sequence[Fold]
    groups: Rows | None = None
    target: str | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, splitting: Splitting, X: Any, y: Any, groups: Any = None) -> Self:
        """Sample and split a DataFrame or an array."""
        X, (classes, labels) = as_table(X), encode_labels(y)
        if len(X) != len(labels):
            raise InputError(f"X has {len(X):,} rows but y has {len(labels):,} labels.")
        if len(classes) < 2:
            raise InputError(
                f"The only class is {listed(classes.tolist())}, so there is nothing to compare; "
                "name the class column with --target."
            )
        rows, notes = splitting.sample(labels), []
        if len(rows) < len(labels):
            notes.append(f"A stratified sample of its {len(labels):,} rows.")
        if groups is not None:
            groups = group_codes(groups, len(labels))[rows]
            notes.append(f"Each of its {len(np.unique(groups)):,} groups stays on one side.")
        X, labels = _take(X, rows), labels[rows]
        if not splitting.holdout and (
            rare := classes[np.bincount(labels, minlength=len(classes)) < splitting.folds].tolist()
        ):
            notes.append(f"Too rare to be tested in every fold: class {listed(rare)}.")
        return cls(X, classes, labels, splitting.split(labels, groups), groups, notes=notes)

    def part(self, rows: Rows) -> Part:
        """Some rows, with their labels in their own type."""
        groups = None if self.groups is None else self.groups[rows]
        return Part(_take(self.X, rows), self.classes[self.labels[rows]], groups)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows of one fold, on both sides, and the columns."""
        return sum(map(len, self.folds[0])), self.X.shape[1]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that could change a score, so that no stale one is resumed."""
        frame = pd.DataFrame(self.X)
        digest = hashlib.sha256(repr([*frame.dtypes.items(), *self.classes.tolist()]).encode())
        values = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        sides = [side for fold in self.folds for side in fold]
        for array in (values, self.labels, *sides, *([] if self.groups is None else [self.groups])):
            digest.update(len(array).to_bytes(8) + array.tobytes())
        return digest.hexdigest()


def _take(X: Any, rows: Rows) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
