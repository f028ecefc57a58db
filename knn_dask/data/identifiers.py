"""Columns that name the rows instead of describing them. In a sorted file they leak the class."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.data.limits import MAX_CATEGORIES

MIN_ROWS = 20


class RowCounter:
    """Tells whether a column counts up from 0 or 1, throughout or afresh in each file."""

    def __init__(self) -> None:
        self.holds = True
        self._next: float | None = None
        self._file = ""

    def add(self, values: NDArray[np.float64], file: str) -> None:
        starts = [self._next] if file == self._file else [self._next, 0, 1]
        self.holds &= bool(values[0] in starts and (np.diff(values) == 1).all())
        self._next, self._file = values[-1] + 1, file


class DistinctValues:
    """Counts the distinct values of a column by their hashes, until there are too many."""

    def __init__(self) -> None:
        self.n_values = 0
        self._hashes: NDArray[np.uint64] = np.empty(0, dtype=np.uint64)
        self._repeats = False

    def __len__(self) -> int:
        return len(self._hashes)

    def add(self, values: pa.Array) -> None:
        self.n_values += len(values) - values.null_count
        if len(self) <= MAX_CATEGORIES:
            distinct = values.unique().drop_null().to_numpy(False)
            hashes = np.concatenate([self._hashes, pd.util.hash_array(distinct, categorize=False)])
            self._hashes = pd.unique(hashes)
            self._repeats = len(self) < self.n_values

    @property
    def all_differ(self) -> bool:
        return not self._repeats
