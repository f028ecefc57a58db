"""Column statistics that combine exactly across shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows

_QUANTILES = 256
#: This many rows are transposed at a time, which keeps the copy in the processor's cache.
_TRANSPOSED_ROWS = 512
#: Columns are sorted in groups of this many cells, but at least one cache line of a row wide.
MAX_SORTED_CELLS = 1 << 19
MIN_SORTED_COLUMNS = 8


def sorted_columns(values: FloatArray) -> Iterator[FloatArray]:
    """Yield the columns as sorted rows with NaN last, a few at a time to bound memory."""
    group = max(MAX_SORTED_CELLS // max(len(values), 1), MIN_SORTED_COLUMNS)
    for first in range(0, max(values.shape[1], 1), group):
        some = values[:, first : first + group]
        columns = np.empty(some.shape[::-1])
        for row in range(0, len(some), _TRANSPOSED_ROWS):
            columns[:, row : row + _TRANSPOSED_ROWS] = some[row : row + _TRANSPOSED_ROWS].T
        columns.sort(axis=1)
        yield columns


def column_ranges(rows: Rows) -> FloatArray:
    """Return each column's minimum and maximum, (2, columns); infinite if all are missing."""
    ranges = np.repeat([[np.inf], [-np.inf]], rows.values.shape[1], axis=1)
    _update_ranges(np.require(rows.values, np.float64, ["C", "W"]), ranges[0], ranges[1])
    return ranges


@kernel
def _update_ranges(values: FloatArray, low: FloatArray, high: FloatArray) -> None:
    for i in range(len(values)):
        row = values[i]
        for j in range(len(row)):
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]


@dataclass(frozen=True)
class ColumnSummary:
    """Statistics of one shard's numeric columns, ignoring missing values; NaN if none is left."""

    rows: int
    count: IntArray
    #: Evenly spaced order statistics from the minimum to the maximum, (columns, _QUANTILES).
    quantiles: FloatArray
    median: FloatArray
    mean: FloatArray
    deviation: FloatArray

    @classmethod
    def from_rows(cls, numeric: int, rows: Rows) -> Self:
        numbers = rows.values[:, :numeric]
        groups = zip(*map(_describe, sorted_columns(numbers)), strict=True)
        return cls(len(rows), *map(np.concatenate, groups))


def _quantile_positions(count: IntArray) -> IntArray:
    return np.maximum(count - 1, 0)[:, None] * np.arange(_QUANTILES) // (_QUANTILES - 1)


def _describe(
    columns: FloatArray,
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the array fields of `ColumnSummary` for sorted columns, which are overwritten."""
    count = np.full(len(columns), columns.shape[1])
    incomplete = np.flatnonzero(np.isnan(columns[:, -1]))
    count[incomplete] -= np.isnan(columns[incomplete]).sum(axis=1)
    every = np.arange(len(columns))
    quantiles = columns[every[:, None], _quantile_positions(count)]
    median = columns[every, (count - 1) // 2] / 2 + columns[every, count // 2] / 2
    # Moments are taken on values brought into [-1, 1], whose squares cannot overflow.
    extent = np.maximum(quantiles[:, -1] - quantiles[:, 0], np.finfo(float).tiny)
    columns -= median[:, None]
    columns /= extent[:, None]
    columns[incomplete] = np.nan_to_num(columns[incomplete])
    offset = columns.sum(axis=1) / np.maximum(count, 1)
    square = np.einsum("ij,ij->i", columns, columns) / np.maximum(count, 1)
    deviation = extent * np.sqrt(np.maximum(square - offset**2, 0))
    return count, quantiles, median, median + extent * offset, deviation


def exact_medians(rows: ShardedRows, summaries: Sequence[ColumnSummary]) -> FloatArray:
    """Return each numeric column's median, or 0 if it has no values, from the shards' summaries.

    Several shards need a second pass, which collects only the values near each median.
    """
    if len(summaries) == 1:
        return np.nan_to_num(summaries[0].median)
    low, high = _bracket_medians(summaries)
    shards = rows.shards.map(partial(_values_between, low, high)).gather()
    count = np.sum([summary.count for summary in summaries], axis=0)
    medians = np.zeros(len(count))
    for j in np.flatnonzero(count):
        values = np.concatenate([shard[j].values for shard in shards])
        order = np.argsort(values)
        cumulative = np.cumsum(np.concatenate([shard[j].counts for shard in shards])[order])
        n_below = sum(shard[j].n_below for shard in shards)
        middle = np.array([(count[j] - 1) // 2, count[j] // 2]) - n_below
        medians[j] = (values[order[np.searchsorted(cumulative, middle, "right")]] / 2).sum()
    return np.nan_to_num(medians)


def _bracket_medians(summaries: Sequence[ColumnSummary]) -> tuple[FloatArray, FloatArray]:
    """Return tight lower and upper bounds on each column's median."""
    quantiles = np.hstack([summary.quantiles for summary in summaries])
    positions = [_quantile_positions(summary.count) for summary in summaries]
    has_values = np.repeat(np.column_stack([s.count > 0 for s in summaries]), _QUANTILES, axis=1)
    # The number of values from just after the previous quantile to each, and from each to the next.
    before = np.hstack([np.diff(p, prepend=-1) for p in positions]) * has_values
    after = np.hstack([np.diff(p, append=p[:, -1:] + 1) for p in positions]) * has_values
    order = np.argsort(quantiles, axis=1)
    quantiles, before, after = (np.take_along_axis(a, order, 1) for a in (quantiles, before, after))
    half = before.sum(axis=1, keepdims=True) // 2
    high = np.argmax(np.cumsum(before, axis=1) > half, axis=1)
    low = -1 - np.argmax(np.cumsum(after[:, ::-1], axis=1) > half, axis=1)
    every = np.arange(len(quantiles))
    return quantiles[every, low], quantiles[every, high]


class _BracketedValues(NamedTuple):
    """One shard's distinct values of a column between two bounds, and how many lie below them."""

    n_below: int
    values: FloatArray
    counts: IntArray


def _values_between(lows: FloatArray, highs: FloatArray, rows: Rows) -> list[_BracketedValues]:
    found = []
    for low, high, column in zip(lows, highs, rows.values.T, strict=False):
        values, counts = np.unique(column[(column >= low) & (column <= high)], return_counts=True)
        found.append(_BracketedValues(int((column < low).sum()), values, counts))
    return found
