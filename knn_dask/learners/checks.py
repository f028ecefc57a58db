"""Checks on stored arrays that kernels use as positions, and so must be able to trust."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import IntArray


def require_places(places: NDArray[Any], start: int, stop: int) -> None:
    """For `Step.layout`: whole numbers from `start` up to, but not including, `stop`."""
    if places.dtype.kind not in "iu" or ((places < start) | (places >= stop)).any():
        raise ValueError("a learned array points outside its bounds")


def require_stretches(starts: IntArray, sizes: IntArray, total: int) -> None:
    """For `Step.layout`: stretches of these sizes lie end to end, and fill the total."""
    require_places(starts, 0, total)
    if not np.array_equal(np.append(starts, total), np.cumsum([0, *sizes])):
        raise ValueError("a learned array does not fit the categories")
