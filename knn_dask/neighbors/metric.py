"""Distances between rows whose last columns are category codes."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.jit import inlined
from knn_dask.neighbors.layout import Layout

METRICS = ("euclidean", "manhattan", "cosine")


@dataclass(frozen=True)
class Metric:
    """A distance between encoded rows.

    The last ``len(mismatch)`` columns are nominal, with `levels` categories each. Where two rows
    differ in one, its `mismatch` cost is added to the sum of squared or absolute differences.
    """

    name: str = "euclidean"
    mismatch: tuple[float, ...] = ()
    levels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise InputError(f"Unknown metric {self.name!r}: choose from {', '.join(METRICS)}.")
        if self.name == "cosine" and self.mismatch:
            raise InputError(
                "The cosine metric takes numeric columns only: drop the nominal columns, "
                "or choose euclidean or manhattan."
            )

    @property
    def one_hot_offsets(self) -> IntArray:
        return Layout(0, self.levels).one_hot_offsets


def unit_vectors(rows: FloatArray, zero_axis: int) -> FloatArray:
    """Scale rows to unit length: half their squared Euclidean distance is the cosine distance.

    A zero row points along one of two added axes. Training rows and queries use different axes,
    which puts a zero row at distance 1 from everything.
    """
    largest = np.abs(rows).max(axis=1, initial=0.0)
    unit = np.zeros((len(rows), rows.shape[1] + 2))
    unit[:, 2:] = rows / np.where(largest > 0, largest, 1.0)[:, None]
    unit[largest == 0, zero_axis] = 1.0
    unit /= np.sqrt((unit * unit).sum(axis=1))[:, None]
    return unit


@inlined
def reduced_distance(a: FloatArray, b: FloatArray, mismatch: FloatArray, manhattan: bool) -> float:
    """The Manhattan or the squared Euclidean distance, which orders rows without a square root."""
    numeric = len(a) - len(mismatch)
    total = 0.0
    if manhattan:
        for j in range(numeric):
            total += abs(a[j] - b[j])
    else:
        for j in range(numeric):
            total += (a[j] - b[j]) * (a[j] - b[j])
    codes_a, codes_b = a[numeric:], b[numeric:]
    for j in range(len(mismatch)):
        cost = mismatch[j]  # read whatever the codes are, so that the loop has no branch
        total += cost if codes_a[j] != codes_b[j] else 0.0
    return total


@inlined
def reduced_distance_to_box(
    a: FloatArray, low: FloatArray, high: FloatArray, mismatch: FloatArray, manhattan: bool
) -> float:
    """The smallest `reduced_distance` between `a` and any row inside a bounding box."""
    numeric = len(a) - len(mismatch)
    total = 0.0
    for j in range(numeric):
        below, above = low[j] - a[j], a[j] - high[j]
        gap = below if below > above else above
        gap = gap if gap > 0.0 else 0.0
        total += gap if manhattan else gap * gap
    codes, lowest, highest = a[numeric:], low[numeric:], high[numeric:]
    for j in range(len(mismatch)):
        outside = (codes[j] < lowest[j]) | (codes[j] > highest[j])
        cost = mismatch[j]
        total += cost if outside else 0.0
    return total
