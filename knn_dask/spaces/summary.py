"""Column statistics that combine exactly across shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.neighbors.rows import Rows

_LANDMARKS = 256
_TRANSPOSED_ROWS = 512  # at a time, which keeps the copy in the cache
_SORTED_CELLS = 1 << 19


def sorted_columns(values: FloatArray) -> Iterator[FloatArray]:
    """The columns as sorted rows, gaps last, a few at a time to bound the copy."""
    group = max(_SORTED_CELLS // max(len(values), 1), 8)
    for first in range(0, max(values.shape[1], 1), group):
        some = values[:, first : first + group]
        columns = np.empty(some.shape[::-1])
        for row in range(0, len(some), _TRANSPOSED_ROWS):
            columns[:, row : row + _TRANSPOSED_ROWS] = some[row : row + _TRANSPOSED_ROWS].T
        columns.sort(axis=1)
        yield columns


def extremes(rows: Rows) -> FloatArray:
    """The least and the greatest of each column, (2, columns): infinite if it has only gaps."""
    found = np.repeat([[np.inf], [-np.inf]], rows.values.shape[1], axis=1)
    _widen(np.require(rows.values, np.float64, ["C", "W"]), found[0], found[1])
    return found


@kernel
def _widen(values: FloatArray, low: FloatArray, high: FloatArray) -> None:
    for i in range(len(values)):
        row = values[i]
        for j in range(len(row)):
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]


@dataclass(frozen=True)
class Summary:
    """One shard's numeric columns, gaps aside. A column with no value has NaN throughout."""

    rows: int
    count: IntArray
    #: Evenly spaced order statistics from the least to the greatest, (columns, _LANDMARKS).
    landmarks: FloatArray
    median: FloatArray
    mean: FloatArray
    deviation: FloatArray

    @classmethod
    def of(cls, numeric: int, rows: Rows) -> "Summary":
        numbers = rows.values[:, :numeric]
        groups = zip(*map(_describe, sorted_columns(numbers)), strict=True)
        count, landmarks, median, mean, deviation = map(np.concatenate, groups)
        return cls(len(rows), count, landmarks, median, mean, deviation)


def _landmark_places(count: IntArray) -> IntArray:
    return np.maximum(count - 1, 0)[:, None] * np.arange(_LANDMARKS) // (_LANDMARKS - 1)


def _describe(
    columns: FloatArray,
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray, FloatArray]:
    count = np.full(len(columns), columns.shape[1])
    gappy = np.flatnonzero(np.isnan(columns[:, -1]))
    count[gappy] -= np.isnan(columns[gappy]).sum(axis=1)
    every = np.arange(len(columns))
    landmarks = columns[every[:, None], _landmark_places(count)]
    median = columns[every, (count - 1) // 2] / 2 + columns[every, count // 2] / 2
    # Moments are taken on values brought into [-1, 1], whose squares cannot overflow.
    extent = np.maximum(landmarks[:, -1] - landmarks[:, 0], np.finfo(float).tiny)
    columns -= median[:, None]
    columns /= extent[:, None]
    columns[gappy] = np.nan_to_num(columns[gappy])
    offset = columns.sum(axis=1) / np.maximum(count, 1)
    square = np.einsum("ij,ij->i", columns, columns) / np.maximum(count, 1)
    deviation = extent * np.sqrt(np.maximum(square - offset**2, 0))
    return count, landmarks, median, median + extent * offset, deviation


def bracket_medians(summaries: Sequence[Summary]) -> tuple[FloatArray, FloatArray]:
    """Values between which each column's median must lie, with few other values between."""
    landmarks = np.hstack([summary.landmarks for summary in summaries])
    places = [_landmark_places(summary.count) for summary in summaries]
    has_values = np.repeat(np.column_stack([s.count > 0 for s in summaries]), _LANDMARKS, axis=1)
    # The values from just after the previous landmark up to each, and from each to the next.
    up_to = np.hstack([np.diff(place, prepend=-1) for place in places]) * has_values
    on_from = np.hstack([np.diff(p, append=p[:, -1:] + 1) for p in places]) * has_values
    order = np.argsort(landmarks, axis=1)
    landmarks, up_to, on_from = (
        np.take_along_axis(a, order, 1) for a in (landmarks, up_to, on_from)
    )
    half, every = up_to.sum(axis=1, keepdims=True) // 2, np.arange(len(landmarks))
    high = np.argmax(np.cumsum(up_to, axis=1) > half, axis=1)
    low = -1 - np.argmax(np.cumsum(on_from[:, ::-1], axis=1) > half, axis=1)
    return landmarks[every, low], landmarks[every, high]


class Between(NamedTuple):
    """One shard's values of one column inside a bracket, and how many lie under it."""

    under: int
    values: FloatArray
    counts: IntArray


def values_between(low: FloatArray, high: FloatArray, rows: Rows) -> list[Between]:
    found = []
    for least, greatest, column in zip(low, high, rows.values.T, strict=False):
        inside = column[(column >= least) & (column <= greatest)]
        found.append(Between(int((column < least).sum()), *np.unique(inside, return_counts=True)))
    return found


def medians_within(shards: Sequence[list[Between]], count: IntArray) -> FloatArray:
    """The exact medians, from every shard's `values_between`."""
    medians = np.full(len(count), np.nan)
    for j in np.flatnonzero(count):
        values = np.concatenate([shard[j].values for shard in shards])
        order = np.argsort(values)
        through = np.cumsum(np.concatenate([shard[j].counts for shard in shards])[order])
        places = np.array([(count[j] - 1) // 2, count[j] // 2]) - sum(s[j].under for s in shards)
        medians[j] = (values[order[np.searchsorted(through, places, "right")]] / 2).sum()
    return medians
