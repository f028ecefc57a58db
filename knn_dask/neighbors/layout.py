"""The shape of an encoded row."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import IntArray


class Layout(NamedTuple):
    """So many numbers, then a code for each nominal column, under its entry in `levels`."""

    numeric: int
    levels: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return self.numeric + len(self.levels)

    @property
    def first_axes(self) -> IntArray:
        """Where each nominal column starts in a one-hot code of them all, and where that ends."""
        return np.cumsum([0, *self.levels], dtype=np.int64)
