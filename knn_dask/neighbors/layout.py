"""The shape of an encoded row."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import IntArray


class Layout(NamedTuple):
    """An encoded row has `numeric` numbers, then a category code for each nominal column.

    `levels` is the number of categories in each nominal column.
    """

    numeric: int
    levels: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return self.numeric + len(self.levels)

    @property
    def one_hot_offsets(self) -> IntArray:
        """Where each nominal column starts in a one-hot encoding, followed by the total width."""
        return np.cumsum([0, *self.levels], dtype=np.int64)
