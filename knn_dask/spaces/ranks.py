"""Rank scaling: a number becomes its place among all the training values of its column."""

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


@dataclass(frozen=True)
class SortedColumns:
    """Training values with no gaps, (numeric columns, rows)."""

    columns: FloatArray

    @classmethod
    def from_rows(cls, numeric: int, filled: Rows) -> "SortedColumns":
        return cls(np.concatenate(list(sorted_columns(filled.values[:, :numeric]))))

    def __sizeof__(self) -> int:
        return self.columns.nbytes

    def count(self, values: FloatArray) -> FloatArray:
        """For each number, the training values below it plus those at or below it."""
        counts = np.empty((len(self.columns), len(values)))
        asked = values[:, : len(self.columns)].T.copy()
        _count_in_order(self.columns, asked, np.argsort(asked, axis=1), counts)
        return counts.T


@kernel
def _count_in_order(
    columns: FloatArray, asked: FloatArray, order: IntArray, counts: FloatArray
) -> None:
    for j in range(len(columns)):
        column, below, through = columns[j], 0, 0
        for i in order[j]:
            while below + 64 < len(column) and column[below + 64] < asked[j, i]:
                below += 64
            while below < len(column) and column[below] < asked[j, i]:
                below += 1
            through = max(through, below)
            while through < len(column) and column[through] <= asked[j, i]:
                through += 1
            counts[j, i] = below + through


@dataclass(frozen=True)
class Ranks(Transform):
    """Maps a number to the mean of the shares of training values below, and at or below, it.

    The sorted values are as large as the table, so they are not stored but `attached`. On shards,
    a block's counts are summed over all of them.
    """

    varies: FloatArray  # 1, or 0 for a constant column
    shards: Shards[SortedColumns] = field(default=Shards([], lazy=False), compare=False)
    n_rows: int = field(default=0, compare=False)

    def __call__(self, values: FloatArray) -> FloatArray:
        (whole,) = self.shards.items
        return _from_counts(self.varies, self.n_rows, values, whole.count(values))

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.varies)
        return given

    def attached(self, shards: Shards[Rows], rows: ShardedRows) -> "Ranks":
        in_order = shards.map(partial(SortedColumns.from_rows, len(self.varies)))
        return Ranks(self.varies, in_order.persisted(rows.nbytes), len(rows))

    def apply_lazily(self, rows: Any) -> Task:
        block = task(value, rows)
        counts = [task(_count, shard, block) for shard in self.shards.items]
        return task(_ranked, self.varies, self.n_rows, block, tree_reduce(_sum, counts))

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


def _ranked(varies: FloatArray, n_rows: int, rows: Rows, counts: FloatArray) -> Rows:
    return rows.with_values(_from_counts(varies, n_rows, rows.values, counts))


def _from_counts(
    varies: FloatArray, n_rows: int, values: FloatArray, counts: FloatArray
) -> FloatArray:
    ranked = values.copy()
    ranked[:, : len(varies)] = counts / (2 * n_rows) * varies
    return ranked
