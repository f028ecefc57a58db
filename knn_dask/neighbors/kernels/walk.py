"""Walking the tree with a block of queries at a time.

At every node, the queries that cannot reach its box drop out; at a leaf, those left are
filtered in tiles. Where boxes prune, this is a k-d tree search. Where they do not, every
query meets every leaf, and it is a tiled brute-force search. The data decide, node by node.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.neighbors.kernels.cutting import cut_back
from knn_dask.neighbors.kernels.integer_filter import (
    SHUT,
    IntegerFilter,
)
from knn_dask.neighbors.kernels.passing import append_passing
from knn_dask.neighbors.kernels.shortlist import Ruler, Shortlists, start_list
from knn_dask.neighbors.kernels.tile import (
    GROUP_QUERIES,
    PANEL,
    TILE_POINTS,
    TILE_QUERIES,
    filter_tile,
)
from knn_dask.neighbors.kernels.tree import DEEPEST, LEAF, Tree
from knn_dask.neighbors.kernels.vectors import aligned, lowest_bit
from knn_dask.neighbors.metric import box_separation

_NODE, _DEPTH, _QUERIES_IN_PARENT = range(3)
# Numba would compile a step once for each of Python's own True and False.
_FINISHED, _UNFINISHED = np.True_, np.False_


class Queries(NamedTuple):
    """Queries in the order of their homes, so that near ones share a block."""

    rows: FloatArray
    homes: IntArray
    bounds: FloatArray  # separations beyond which points are of no interest
    words: Int32Array  # as tiles read them, with a further row that fills up the last tile
    facts: FloatArray

    def part(self, start: int, stop: int) -> "Queries":
        chosen = slice(start, stop)
        rows, homes, bounds = self.rows[chosen], self.homes[chosen], self.bounds[chosen]
        return Queries(rows, homes, bounds, self.words[start:], self.facts[chosen])


class Workspace(NamedTuple):
    """What the walk of one block writes in."""

    active: IntArray  # (depth, queries): those that reach the node being visited at each depth
    pending: IntArray  # a row for each node that waits for its visit
    scores: Int32Array  # of a group of queries against one tile


class Found(NamedTuple):
    """Query i has the neighbours ``offsets[i]:offsets[i + 1]``."""

    offsets: IntArray
    separation: FloatArray
    point: IntArray


def new_workspace(queries: int) -> Workspace:
    padded = queries + TILE_QUERIES
    return Workspace(
        active=np.empty((DEEPEST, padded), np.int64),
        pending=np.empty((DEEPEST, 3), np.int64),
        scores=aligned((GROUP_QUERIES, TILE_POINTS), np.int32),
    )


@step
def _scan(
    start: int,
    stop: int,
    active: IntArray,
    size: int,
    words: Int32Array,
    rounded: IntegerFilter,
    ruler: Ruler,
    lists: Shortlists,
    space: Workspace,
) -> bool:
    """Offer some points to the first `size` active queries. False if a list overflows."""
    while size % TILE_QUERIES:
        active[size] = len(ruler.queries)
        size += 1
    for first in range(start, stop, TILE_POINTS):
        panel = rounded.panels[first // PANEL]
        for at in range(0, size, GROUP_QUERIES):
            group = active[at:size][:GROUP_QUERIES]
            hits = filter_tile(
                panel,
                words,
                group,
                lists.gate,
                rounded.costs,
                rounded.margins.manhattan,
                rounded.in_bytes,
                space.scores,
            )
            while hits:
                hit = lowest_bit(hits)
                hits &= hits - 1
                query = group[hit]
                lists.size[query] = filled = append_passing(
                    space.scores[hit],
                    first,
                    stop,
                    lists.gate[query],
                    lists.score[query],
                    lists.point[query],
                    lists.size[query],
                )
                if filled >= lists.limit[query] and not cut_back(lists, ruler, query, _UNFINISHED):
                    return False
    return True


@step
def _walk(
    tree: Tree,
    homes: IntArray,
    words: Int32Array,
    rounded: IntegerFilter,
    ruler: Ruler,
    lists: Shortlists,
    space: Workspace,
) -> bool:
    """Scan each query's home, which narrows its reach, and then every node that it can reach."""
    active = space.active[0]
    size = 0
    for query in range(len(homes)):
        active[size] = query
        size += 1
        node = homes[query]
        if query + 1 == len(homes) or homes[query + 1] != node:
            start, stop = tree.start[node], tree.stop[node]
            if not _scan(start, stop, active, size, words, rounded, ruler, lists, space):
                return False
            size = 0
    for query in range(len(homes)):
        active[query] = query
    pending = space.pending
    pending[0, _NODE] = 0
    pending[0, _DEPTH] = 0
    pending[0, _QUERIES_IN_PARENT] = len(homes)
    waiting = 1
    while waiting:
        waiting -= 1
        node = pending[waiting, _NODE]
        depth = pending[waiting, _DEPTH]
        low, high = tree.low[node], tree.high[node]
        active = space.active[depth + 1]
        size = beyond_split = 0
        for i in range(pending[waiting, _QUERIES_IN_PARENT]):
            query = space.active[depth, i]
            row = ruler.queries[query]
            least = box_separation(row, low, high, ruler.mismatch, ruler.margins.manhattan)
            reaches = (least <= lists.reach[query]) & (homes[query] != node)
            active[size] = query
            size += 1 if reaches else 0
            beyond_split += 1 if reaches & (row[tree.axis[node]] >= tree.split[node]) else 0
        if size == 0:
            continue
        if tree.child[node] == LEAF:
            start, stop = tree.start[node], tree.stop[node]
            if not _scan(start, stop, active, size, words, rounded, ruler, lists, space):
                return False
            continue
        nearer = 1 if 2 * beyond_split > size else 0
        for side in (1 - nearer, nearer):
            pending[waiting, _NODE] = tree.child[node] + side
            pending[waiting, _DEPTH] = depth + 1
            pending[waiting, _QUERIES_IN_PARENT] = size
            waiting += 1
    return True


@kernel
def search_blocks(
    tree: Tree,
    rounded: IntegerFilter,
    mismatch: FloatArray,
    asked: Queries,
    lists: Shortlists,
    space: Workspace,
    found: Found,
) -> int:
    """Write the neighbours of as many queries as `found` holds, and return how many that is.

    It is 0 if ties overflow the shortlists of the first block.
    """
    width = len(lists.size)
    used = found.offsets[0] = 0
    for first in range(0, len(asked.rows), width):
        block = slice(first, first + width)
        rows = asked.rows[block]
        if used * (first + len(rows)) > first * len(found.point):  # at this rate, it will not fit
            return first
        ruler = Ruler(
            rows, asked.facts[block], tree.points, mismatch, rounded.moved, rounded.margins
        )
        for query in range(len(rows)):
            start_list(lists, ruler, query, asked.bounds[first + query])
        lists.gate[len(rows)] = SHUT
        if not _walk(tree, asked.homes[block], asked.words[first:], rounded, ruler, lists, space):
            return first
        for query in range(len(rows)):
            cut_back(lists, ruler, query, _FINISHED)
            size = lists.size[query]
            if used + size > len(found.point):
                return first + query
            separations, points = found.separation[used:], found.point[used:]
            for i in range(size):
                separations[i] = lists.measured[i]
                points[i] = lists.point[query, i]
            used += size
            found.offsets[first + query + 1] = used
    return len(asked.rows)
