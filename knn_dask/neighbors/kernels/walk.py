"""Walking the tree with a block of queries at a time.

At every node, the queries that cannot reach its box drop out; at a leaf, those left are
filtered in tiles. Where boxes prune, this is a k-d tree search. Where they do not, every
query meets every leaf, and it is a tiled brute-force search. The data decide, node by node.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Floats, Ints, Words
from knn_dask.common.jit import kernel, step
from knn_dask.neighbors.kernels.integer_filter import IntegerFilter, round_query
from knn_dask.neighbors.kernels.shortlist import Shortlists, cut_back, reset, write_sorted
from knn_dask.neighbors.kernels.tile import (
    PANEL,
    TILE_POINTS,
    TILE_QUERIES,
    filter_tile,
    lowest_bit,
)
from knn_dask.neighbors.kernels.tree import Tree
from knn_dask.neighbors.metric import box_separation, separation

_DEEPEST = 64


class _Block(NamedTuple):
    queries: Floats
    rounded: Words
    homes: Ints
    mismatch: Floats
    active: Ints  # (depth, queries): those that reach the node being visited at each depth
    pending: Ints  # (entry, 3): a node, its depth, and the number of queries in its parent
    masks: Ints


@step
def _scan(
    tree: Tree,
    grid: IntegerFilter,
    block: _Block,
    lists: Shortlists,
    node: int,
    active: Ints,
    size: int,
) -> bool:
    """Offer a node's points to the first `size` active queries. False if a list overflows."""
    active[size : size + TILE_QUERIES] = active[size - 1]  # whole tiles
    manhattan, masks = grid.manhattan, block.masks
    for first in range(tree.start[node], tree.stop[node], TILE_POINTS):
        panel = grid.panels[first // PANEL]
        present = -1 if first + 64 <= len(tree.points) else ~(-1 << (len(tree.points) - first))
        for at in range(0, size, TILE_QUERIES):
            if not filter_tile(
                panel,
                block.rounded,
                active[at:],
                lists.gate,
                grid.mismatch,
                masks,
                grid.of_larger,
            ):
                continue
            hit = 0
            for i in range(TILE_QUERIES):
                hit |= (masks[i] != 0) << i
            hit &= (1 << min(size - at, TILE_QUERIES)) - 1
            while hit:
                query, bits = active[at + lowest_bit(hit)], masks[lowest_bit(hit)] & present
                hit &= hit - 1
                filled, row = lists.size[query], block.queries[query]
                if filled + TILE_POINTS > lists.point.shape[1]:
                    return False
                while bits:
                    point = first + lowest_bit(bits)
                    bits ^= 1 << (point - first)
                    apart = separation(row, tree.points[point], block.mismatch, manhattan)
                    lists.separation[query, filled] = apart if apart > lists.floor else 0.0
                    lists.point[query, filled] = point
                    filled += apart <= lists.reach[query]
                lists.size[query] = filled
                if filled >= lists.limit[query]:
                    cut_back(lists, query, grid)
    return True


@step
def _scan_homes(
    tree: Tree, grid: IntegerFilter, block: _Block, lists: Shortlists, bounds: Floats
) -> bool:
    """Scan the node that each query lies in, so that the walk starts with a narrow reach."""
    active, size = block.active[0], 0
    for query in range(len(block.queries)):
        own_term = round_query(grid, block.queries[query], block.rounded[query])
        reset(lists, query, grid, own_term, bounds[query])
        active[size] = query
        size += 1
        if query + 1 == len(block.queries) or block.homes[query + 1] != block.homes[query]:
            if not _scan(tree, grid, block, lists, block.homes[query], active, size):
                return False
            size = 0
    return True


@step
def _walk(tree: Tree, grid: IntegerFilter, block: _Block, lists: Shortlists) -> bool:
    """Visit, depth first, every other node that some query can reach."""
    pending, waiting = block.pending, 1
    for query in range(len(block.queries)):
        block.active[0, query] = query
    pending[0, 0], pending[0, 1], pending[0, 2] = 0, 0, len(block.queries)
    while waiting:
        waiting -= 1
        node, depth = pending[waiting, 0], pending[waiting, 1]
        low, high, active = tree.low[node], tree.high[node], block.active[depth + 1]
        size = beyond_split = 0
        for query in block.active[depth, : pending[waiting, 2]]:
            row = block.queries[query]
            least = box_separation(row, low, high, block.mismatch, grid.manhattan)
            reaches = (least <= lists.reach[query]) & (block.homes[query] != node)
            active[size] = query
            size += reaches
            beyond_split += reaches & (row[tree.axis[node]] >= tree.split[node])
        if size == 0:
            continue
        if tree.child[node] < 0:
            if not _scan(tree, grid, block, lists, node, active, size):
                return False
            continue
        nearer = int(2 * beyond_split > size)
        for side in (1 - nearer, nearer):
            pending[waiting, 0] = tree.child[node] + side
            pending[waiting, 1], pending[waiting, 2] = depth + 1, size
            waiting += 1
    return True


@kernel
def search_blocks(
    tree: Tree,
    grid: IntegerFilter,
    mismatch: Floats,
    queries: Floats,
    homes: Ints,
    bounds: Floats,
    lists: Shortlists,
    offsets: Ints,
    separations: Floats,
    points: Ints,
) -> int:
    """Fill the last three arrays with the neighbours of as many queries as they hold.

    Returns how many queries are done: 0 if ties overflow the shortlists of the first block.
    """
    width = len(lists.size)
    rounded = np.zeros((width, grid.panels.shape[1] - 1), np.int32)
    active = np.empty((_DEEPEST, width + TILE_QUERIES), np.int64)
    pending, masks = np.empty((_DEEPEST, 3), np.int64), np.empty(TILE_QUERIES, np.int64)
    offsets[0] = 0
    for first in range(0, len(queries), width):
        rows, their_homes = queries[first : first + width], homes[first : first + width]
        block = _Block(rows, rounded, their_homes, mismatch, active, pending, masks)
        started = _scan_homes(tree, grid, block, lists, bounds[first:])
        if not (started and _walk(tree, grid, block, lists)):
            return first
        for query in range(len(rows)):
            cut_back(lists, query, grid)
            size, at = lists.size[query], offsets[first + query]
            if at + size > len(points):
                return first + query
            write_sorted(
                lists.separation[query, :size], lists.point[query], separations[at:], points[at:]
            )
            offsets[first + query + 1] = at + size
    return len(queries)
