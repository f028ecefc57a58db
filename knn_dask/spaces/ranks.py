"""Rank scaling: a number becomes its quantile among all the training values of its column."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import persist
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import Task, task, tree_reduce, value
from knn_dask.spaces.column_statistics import sorted_columns

#: The scan of a sorted column skips ahead by this many values while it can.
_STRIDE = 64


@dataclass(frozen=True)
class SortedColumns:
    """Training values after imputation, with each column sorted: (numeric columns, rows)."""

    columns: FloatArray

    @classmethod
    def from_rows(cls, numeric: int, filled: Rows) -> "SortedColumns":
        return cls(np.concatenate(list(sorted_columns(filled.values[:, :numeric]))))

    def __sizeof__(self) -> int:
        return self.columns.nbytes

    def count(self, values: FloatArray) -> FloatArray:
        """For each number, the training values below it plus those at or below it."""
        counts = np.empty((len(self.columns), len(values)))
        queries = values[:, : len(self.columns)].T.copy()
        _merge_counts(self.columns, queries, np.argsort(queries, axis=1), counts)
        return counts.T


@kernel
def _merge_counts(
    columns: FloatArray, queries: FloatArray, order: IntArray, counts: FloatArray
) -> None:
    """Fill `counts` in one scan of each column, visiting its queries in ascending `order`."""
    for j in range(len(columns)):
        column = columns[j]
        below = at_or_below = 0
        for i in order[j]:
            while below + _STRIDE < len(column) and column[below + _STRIDE] < queries[j, i]:
                below += _STRIDE
            while below < len(column) and column[below] < queries[j, i]:
                below += 1
            at_or_below = max(at_or_below, below)
            while at_or_below < len(column) and column[at_or_below] <= queries[j, i]:
                at_or_below += 1
            counts[j, i] = below + at_or_below


@dataclass(frozen=True)
class Ranks(Transform):
    """Maps a number to the mean of the shares of training values below, and at or below, it.

    The sorted values are as large as the table, so they are not stored: `attached` computes them
    from the rows. On shards, a block's counts are summed over all the shards.
    """

    #: For each numeric column 1, or 0 if it is constant.
    varies: FloatArray
    shards: Shards[SortedColumns] = field(default=Shards([], lazy=False), compare=False)
    n_rows: int = field(default=0, compare=False)

    def __call__(self, values: FloatArray) -> FloatArray:
        (whole,) = self.shards.items
        return _quantiles(self.varies, self.n_rows, values, whole.count(values))

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.varies)
        return given

    def attached(self, shards: Shards[Rows], rows: ShardedRows) -> "Ranks":
        sorted_shards = shards.map(partial(SortedColumns.from_rows, len(self.varies)))
        return Ranks(self.varies, sorted_shards.persisted(rows.nbytes), len(rows))

    def apply_lazily(self, rows: Any) -> Task:
        block = task(value, rows)
        counts = [task(_count, shard, block) for shard in self.shards.items]
        return task(_rank_rows, self.varies, self.n_rows, block, tree_reduce(_sum, counts))

    def apply_to_shards(self, shards: Shards[Rows]) -> Shards[Rows]:
        """Ranking a shard reads all the others, so the workers keep the results."""
        if not shards.lazy:
            return shards.map(self.apply)
        return Shards([persist(self.apply_lazily(shard)) for shard in shards.items], lazy=True)


def _count(shard: SortedColumns, rows: Rows) -> FloatArray:
    return shard.count(rows.values)


def _sum(*counts: FloatArray) -> FloatArray:
    total: FloatArray = np.add.reduce(counts)
    return total


def _rank_rows(varies: FloatArray, n_rows: int, rows: Rows, counts: FloatArray) -> Rows:
    return rows.with_values(_quantiles(varies, n_rows, rows.values, counts))


def _quantiles(
    varies: FloatArray, n_rows: int, values: FloatArray, counts: FloatArray
) -> FloatArray:
    ranked = values.copy()
    ranked[:, : len(varies)] = counts / (2 * n_rows) * varies
    return ranked
