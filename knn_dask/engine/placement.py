"""Laying a sharded training set out by place, where that lets queries skip shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.cells import Box, CellTree
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.scheduler import thread_count
from knn_dask.parallel.shards import ShardedRows, Shards, largest_shard_bytes
from knn_dask.parallel.shuffle import shuffled
from knn_dask.spaces.base import Space

_SAMPLED_PER_CELL, _FEWEST_SAMPLED = 100, 2000
#: Wider spaces seldom prune, so one shard is asked before all are.
_NARROW = 8


@dataclass(frozen=True)
class Placement:
    """Held indexes, one for each cell of a tree, with the boxes around their rows.

    Attributes:
        cell_of_row: Sharded as the training rows are.
    """

    tree: CellTree
    boxes: Sequence[Box]
    indexes: Shards[Index]
    cell_of_row: Shards[IntArray]

    @classmethod
    def of(cls, rows: ShardedRows, space: Space, images: Shards[Rows], width: int) -> Self | None:
        """For the `images` of the rows in the space; None if cells would not pay."""
        count = _cell_count(replace(rows, width=width))
        if count < 2 or space.metric.name == "cosine":
            return None
        first = ShardedRows(rows.shards.first(), rows.sizes[:1], rows.width)
        for sampled in [rows] if width <= _NARROW else [first, rows]:
            sample = _sample(sampled, space, max(count * _SAMPLED_PER_CELL, _FEWEST_SAMPLED))
            tree = CellTree.learn(sample, count, space.metric)
            if not tree.pays(sample, len(rows), space.metric):
                return None
        cell_of_row = images.map(tree.cells_of)
        indexes = shuffled(images, cell_of_row, len(tree), partial(_index, space.metric))
        return cls(tree, indexes.map(_box).gather(), indexes, cell_of_row)

    def with_row_data(self, name: str, data: Shards[FloatArray]) -> Self:
        by_cell = shuffled(data, self.cell_of_row, len(self.tree), np.concatenate)
        return replace(
            self, indexes=self.indexes.map(partial(Index.with_row_data, name=name), by_cell)
        )


def _cell_count(rows: ShardedRows) -> int:
    """Each cell costs tasks, so small shards are joined as far as memory and the threads allow."""
    needed = int(np.ceil(rows.nbytes / largest_shard_bytes()))
    return min(max(needed, thread_count(), 2), len(rows.sizes))


def _sample(rows: ShardedRows, space: Space, size: int) -> FloatArray:
    """By position: the layout changes no answer."""
    random = np.random.default_rng(0)
    chosen = [
        np.sort(random.choice(n, min(-(-size * n // len(rows)), n), replace=False))
        for n in rows.sizes
    ]
    return Rows.joined(space.of_shards(rows.shards.map(Rows.__getitem__, chosen)).gather()).values


def _index(metric: Metric, pieces: list[Rows]) -> Index:
    return Index(Rows.joined(pieces), metric)


def _box(index: Index) -> Box:
    return Box.of(index.coordinates)
