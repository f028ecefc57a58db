"""The tasks that find a block's neighbour table among shards."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.cells import Box, CellTree
from knn_dask.engine.placement import Placement
from knn_dask.engine.search_request import LeaveOut, SearchRequest
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, merge
from knn_dask.parallel.scheduler import thread_count
from knn_dask.parallel.shards import Shards
from knn_dask.parallel.tasks import Call, Task, task, tree_reduce
from knn_dask.rules.base import COORDINATES

_GOLDEN_RATIO = (1 + 5**0.5) / 2

#: Tables, each with the positions of its queries.
_Pieces: TypeAlias = list[tuple[IntArray, NeighborTable]]


def pieces(
    index: Index, request: SearchRequest, queries: Rows, bounds: FloatArray | None = None
) -> Iterator[tuple[IntArray, NeighborTable]]:
    by_unit = request.leave_out is LeaveOut.COPIES and queries.unit is not None
    own = queries.unit if by_unit else queries.number
    leave_out = None if request.leave_out is LeaveOut.NOTHING else own
    for positions, table in index.search(queries.values, request.k, leave_out, bounds, by_unit):
        yield positions, request.prepare(index, table)


def search_all(shards: Shards[Index], request: SearchRequest, block: Task) -> Task:
    """Shards are searched in growing waves, each bounded by what the earlier ones found.

    Unbounded, every shard would collect and send k rows of its own.
    """
    indexes = shards.items
    # Neighbouring shards often lie on one worker, and hold alike rows.
    order = np.argsort(np.arange(len(indexes)) * _GOLDEN_RATIO % 1)
    done, tables, bounds = 0, list[Task](), None
    while done < len(order):
        wave = order[done : done + max(3 * done, thread_count())]
        found = [task(_search_shard, indexes[i], request, block, bounds) for i in wave]
        tables = [tree_reduce(partial(_merge_shards, request.k), found + tables)]
        done, bounds = done + len(wave), task(NeighborTable.bounds, tables[0], request.k)
    return tables[0]


def search_by_place(placement: Placement, request: SearchRequest, block: Task) -> Task:
    """A query is searched in its own cell, and then in those that its k-th distance reaches."""
    indexes = placement.indexes.items
    routed = task(_routed, placement.tree, block)
    homes = [task(_search_home, index, request, routed, i) for i, index in enumerate(indexes)]
    at_home = task(_merge_cells, request.k, routed, *homes)
    bounds = task(NeighborTable.bounds, at_home, request.k)
    others = [
        task(_search_within_reach, index, request, routed, i, box, bounds)
        for i, (index, box) in enumerate(zip(indexes, placement.boxes, strict=True))
    ]
    return task(_merge_cells, request.k, routed, Call(_of_everyone, at_home), *others)


class _Routed(NamedTuple):
    queries: Rows
    cell: IntArray


def _routed(tree: CellTree, queries: Rows) -> _Routed:
    return _Routed(queries, tree.cells_of(queries))


def _search_home(index: Index, request: SearchRequest, routed: _Routed, cell: int) -> _Pieces:
    chosen = np.flatnonzero(routed.cell == cell)
    return [(chosen[at], table) for at, table in _detached(index, request, routed.queries[chosen])]


def _search_within_reach(
    index: Index, request: SearchRequest, routed: _Routed, cell: int, box: Box, bounds: FloatArray
) -> _Pieces:
    reached = box.within_reach(routed.queries.values, bounds, index.metric)
    chosen = np.flatnonzero(reached & (routed.cell != cell))
    found = _detached(index, request, routed.queries[chosen], bounds[chosen])
    return [(chosen[at], table) for at, table in found]


def _of_everyone(table: NeighborTable) -> _Pieces:
    return [(np.arange(len(table)), table)]


def _merge_cells(k: int, routed: _Routed, *cells: _Pieces) -> NeighborTable:
    return merge(list(chain(*cells)), len(routed.cell), k)


def _detached(
    index: Index, request: SearchRequest, queries: Rows, bounds: FloatArray | None = None
) -> _Pieces:
    found = pieces(index, request, queries, bounds)
    return [(at, _slimmed(table, request).detached()) for at, table in found]


def _slimmed(table: NeighborTable, request: SearchRequest) -> NeighborTable:
    if not request.reads_coordinates:
        return table
    whole = table.points.data[COORDINATES]
    sent = whole[:, : request.coordinates_sent(whole.shape[1])]
    return replace(
        table, points=replace(table.points, data={**table.points.data, COORDINATES: sent})
    )


def _search_shard(
    index: Index, request: SearchRequest, queries: Rows, bounds: FloatArray | None = None
) -> NeighborTable:
    return merge(_detached(index, request, queries, bounds), len(queries), request.k)


def _merge_shards(k: int, *tables: NeighborTable) -> NeighborTable:
    everyone = np.arange(len(tables[0]))
    return merge([(everyone, table) for table in tables], len(everyone), k)
