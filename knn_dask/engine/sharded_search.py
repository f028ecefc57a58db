"""The tasks that find a block's neighbours among shards. The shards' tables merge exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import call
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.placement import BoundingBox, PartitionTree, Placement
from knn_dask.engine.search import (
    MAX_TABLE_CELLS,
    Batches,
    SearchRequest,
    SearchResult,
    search_index,
    with_coordinates,
)
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, merge
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import thread_count
from knn_dask.parallel.shards import Shards
from knn_dask.parallel.tasks import Call, Task, task, tree_reduce, value
from knn_dask.rules.base import COORDINATES
from knn_dask.tables.targets import Target

#: Tables cross the network and wait to be merged, so they are kept to the size of a shard, or to
#: this many 8-byte words if that is more.
MIN_TABLE_WORDS = 1 << 21
WORDS_PER_ENTRY = 6
#: Each wave searches this many times as many shards as all the earlier ones.
WAVE_GROWTH = 3
GOLDEN_RATIO = (1 + 5**0.5) / 2

#: Tables, each with the positions of its queries.
_Tables: TypeAlias = list[tuple[IntArray, NeighborTable]]


@dataclass(frozen=True)
class ShardedSearcher:
    """Sends queries to the shards that may hold their neighbours."""

    indexes: Shards[Index]
    target: Target
    metric: Metric
    request: SearchRequest
    #: The rows of the largest shard, and the coordinates of a row.
    shard_shape: tuple[int, int]
    placement: Placement | None = None

    @property
    def max_queries(self) -> int:
        """The largest block that keeps the memory of a task bounded."""
        shard_rows, width = self.shard_shape
        words = max(MIN_TABLE_WORDS, shard_rows * width)
        entry_words = WORDS_PER_ENTRY + self.request.n_coordinates(width)
        entries = min(words // entry_words, MAX_TABLE_CELLS // self.target.width)
        # A hull test holds up to one row for each column.
        k = max(self.request.k, width) if self.request.iterates_over_shards else self.request.k
        return max(min(entries // k, words // width), 1)

    def search(self, queries: Task) -> Call:
        """As `LocalSearcher.search`, computed by the task that takes it as an argument.

        A graph has a fixed number of steps, so for a rule that iterates over the shards the
        neighbours and those passes are computed at once.
        """
        request = self.request
        if self.placement:
            table = _search_by_place(self.placement, request, queries)
        else:
            table = _search_all(self.indexes, request, queries)
        result = Call(SearchResult, table, queries, self.target, self.metric, request.members)
        if request.iterates_over_shards:
            (found,) = gather([task(value, result)])
            found = found.with_second_pass(found.bound_second_pass(self._map_shards))
            result = Call(value, broadcast(found))
        if request.needs_second_pass:
            by_shard = [
                task(SearchResult.second_pass, result, index) for index in self.indexes.items
            ]
            result = Call(SearchResult.with_second_pass, result, tree_reduce(_minima, by_shard))
        return Call(_as_one_batch, result)

    def _map_shards(self, function: Callable[[Index], Any]) -> list[Any]:
        shared = broadcast(function)
        return gather([task(call, shared, index) for index in self.indexes.items])


def _as_one_batch(result: SearchResult) -> Batches:
    return [(np.arange(len(result.queries)), result)]


def _minima(*by_shard: list[FloatArray]) -> list[FloatArray]:
    return [np.minimum.reduce(of_one_member) for of_one_member in zip(*by_shard, strict=True)]


def _search_all(shards: Shards[Index], request: SearchRequest, queries: Task) -> Task:
    """Search the shards in growing waves, each bounded by what the earlier ones found.

    Unbounded, every shard would collect and send k rows of its own.
    """
    # Consecutive shards often lie on one worker and hold similar rows, so they are spread out.
    order = np.argsort(np.arange(len(shards.items)) * GOLDEN_RATIO % 1)
    n_searched = 0
    merged: list[Task] = []
    bounds = None
    while n_searched < len(order):
        wave_size = max(WAVE_GROWTH * n_searched, thread_count())
        wave = order[n_searched : n_searched + wave_size]
        tables = [task(_search_shard, shards.items[i], request, queries, bounds) for i in wave]
        merged = [tree_reduce(partial(_merge_shards, request.k), tables + merged)]
        bounds = task(NeighborTable.bounds, merged[0], request.k)
        n_searched += len(wave)
    return merged[0]


def _search_shard(
    index: Index, request: SearchRequest, queries: Rows, bounds: FloatArray | None
) -> NeighborTable:
    return merge(_portable_tables(index, request, queries, bounds), len(queries), request.k)


def _merge_shards(k: int, *tables: NeighborTable) -> NeighborTable:
    return merge(list(chain(*map(_as_tables, tables))), len(tables[0]), k)


class _RoutedQueries(NamedTuple):
    queries: Rows
    partition: IntArray


def _search_by_place(placement: Placement, request: SearchRequest, queries: Task) -> Task:
    """Search each query's own partition, and then those that its k-th distance reaches."""
    indexes = placement.indexes.items
    routed = task(_route, placement.tree, queries)
    own = [task(_search_own, index, request, routed, i) for i, index in enumerate(indexes)]
    first_table = task(_merge_partitions, request.k, routed, *own)
    bounds = task(NeighborTable.bounds, first_table, request.k)
    others = [
        task(_search_within_reach, index, request, routed, i, box, bounds)
        for i, (index, box) in enumerate(zip(indexes, placement.boxes, strict=True))
    ]
    return task(_merge_partitions, request.k, routed, Call(_as_tables, first_table), *others)


def _route(tree: PartitionTree, queries: Rows) -> _RoutedQueries:
    return _RoutedQueries(queries, tree.assign(queries))


def _search_own(
    index: Index, request: SearchRequest, routed: _RoutedQueries, partition: int
) -> _Tables:
    chosen = np.flatnonzero(routed.partition == partition)
    tables = _portable_tables(index, request, routed.queries[chosen], None)
    return [(chosen[positions], table) for positions, table in tables]


def _search_within_reach(
    index: Index,
    request: SearchRequest,
    routed: _RoutedQueries,
    partition: int,
    box: BoundingBox,
    bounds: FloatArray,
) -> _Tables:
    reached = box.within_reach(routed.queries.values, bounds, index.metric)
    chosen = np.flatnonzero(reached & (routed.partition != partition))
    tables = _portable_tables(index, request, routed.queries[chosen], bounds[chosen])
    return [(chosen[positions], table) for positions, table in tables]


def _as_tables(table: NeighborTable) -> _Tables:
    return [(np.arange(len(table)), table)]


def _merge_partitions(k: int, routed: _RoutedQueries, *partitions: _Tables) -> NeighborTable:
    return merge(list(chain(*partitions)), len(routed.queries), k)


def _portable_tables(
    index: Index, request: SearchRequest, queries: Rows, bounds: FloatArray | None
) -> _Tables:
    """Tables that hold only what the members read, to be sent to another worker."""
    tables = []
    for positions, table in search_index(index, request, queries, bounds):
        if request.reads_coordinates:
            coordinates = table.points.data[COORDINATES]
            n_sent = request.n_coordinates(coordinates.shape[1])
            table = with_coordinates(table, coordinates[:, :n_sent])
        tables.append((positions, table.detached()))
    return tables
