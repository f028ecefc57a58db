"""A k-d tree whose leaves are whole tiles of the filter.

The points may be divided into *segments*, of which a query searches one. Each stays a range of
consecutive points, because a node sorts only the segment that its children share.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.kernels.sorting import partition
from knn_dask.neighbors.kernels.vectors import ROWS_AHEAD, aligned, prefetch

#: Nodes start at multiples of this many points: the widest tile of any processor.
NODE_ALIGNMENT = 64
#: The `child` of a leaf.
LEAF = -1
MAX_DEPTH = 64
#: The pairs of rows from which a node's split column is chosen.
_SPLIT_SAMPLE = 32
# Boxes prune less and cost more as columns grow, so leaves grow too: by NODE_ALIGNMENT points for
# each of the first columns, and more slowly from then on.
_FAST_GROWTH_COLUMNS = 12
_SLOW_GROWTH_COLUMNS = 16


class KDTree(NamedTuple):
    """Node i holds ``points[start[i]:stop[i]]``; its children are `child[i]` and the next node."""

    points: FloatArray
    start: IntArray
    stop: IntArray
    child: IntArray
    axis: IntArray
    split: FloatArray
    low: FloatArray  # bounding boxes, (nodes, columns)
    high: FloatArray


def build_tree(
    rows: FloatArray, chosen: IntArray, segment_bounds: IntArray, mismatch: FloatArray
) -> tuple[KDTree, IntArray]:
    """A tree over ``rows[chosen]``, and `chosen` in the order of the tree's points.

    The `segment_bounds` ascend from 0 to the number of points.
    """
    columns = rows.shape[1]
    growth = min(columns - 1, _FAST_GROWTH_COLUMNS + columns // _SLOW_GROWTH_COLUMNS)
    leaf_size = max(growth, 1) * NODE_ALIGNMENT
    start, stop, child = _node_ranges(len(chosen), leaf_size)
    tree = KDTree(
        aligned((len(chosen), columns), np.float64),
        start,
        stop,
        child,
        axis=np.zeros(len(start), np.int64),
        split=np.zeros(len(start)),
        low=np.full((len(start), columns), np.inf),
        high=np.full((len(start), columns), -np.inf),
    )
    order = chosen.astype(np.int64)
    depth_first = np.argsort(start, kind="stable")  # a node's rows are then still in cache
    shared = np.searchsorted(segment_bounds, start[child + 1], "right")
    sorted_ranges = np.column_stack(
        [np.maximum(segment_bounds[shared - 1], start), np.minimum(segment_bounds[shared], stop)]
    )
    buffers = np.empty(len(order)), np.empty(columns)
    _fill(tree, rows, order, sorted_ranges, mismatch, depth_first, *buffers)
    return tree, order


def _node_ranges(points: int, leaf_size: int) -> tuple[IntArray, IntArray, IntArray]:
    """Compute each node's start, stop and child, level by level, from the number of points."""
    starts, stops, children = [], [], []
    start = np.array([0], np.int64)
    stop = np.array([points], np.int64)
    nodes = 0
    while len(start):
        nodes += len(start)
        divided = stop - start > leaf_size
        starts.append(start)
        stops.append(stop)
        children.append(np.where(divided, nodes + 2 * (divided.cumsum() - 1), LEAF))
        n_tiles = (stop - start + NODE_ALIGNMENT - 1) // NODE_ALIGNMENT
        middle = (start + n_tiles // 2 * NODE_ALIGNMENT)[divided]
        start = start[divided].repeat(2)
        stop = stop[divided].repeat(2)
        start[1::2] = stop[::2] = middle
    return np.concatenate(starts), np.concatenate(stops), np.concatenate(children)


@step
def _widest_axis(
    rows: FloatArray, order: IntArray, mismatch: FloatArray, variation: FloatArray
) -> int:
    """The column that contributes most to the distances among a few of the rows."""
    numeric = rows.shape[1] - len(mismatch)
    for j in range(len(variation)):
        variation[j] = 0.0
    stride = len(order) // (_SPLIT_SAMPLE + 1)
    for i in range(_SPLIT_SAMPLE):
        a, b = rows[order[i * stride]], rows[order[(i + 1) * stride]]
        for j in range(numeric):
            variation[j] += abs(a[j] - b[j])
        for j in range(numeric, len(a)):
            variation[j] += mismatch[j - numeric] if a[j] != b[j] else 0.0
    widest = 0
    for j in range(len(variation)):
        if variation[j] > variation[widest]:
            widest = j
    return widest


@inlined
def _extend_box(low: FloatArray, high: FloatArray, row: FloatArray) -> None:
    for j in range(len(row)):
        low[j] = row[j] if row[j] < low[j] else low[j]
        high[j] = row[j] if row[j] > high[j] else high[j]


@kernel
def _fill(
    tree: KDTree,
    rows: FloatArray,
    order: IntArray,
    sorted_ranges: IntArray,
    mismatch: FloatArray,
    depth_first: IntArray,
    keys: FloatArray,
    variation: FloatArray,
) -> None:
    """Split the rows among the nodes, copy them to the leaves, and compute the bounding boxes."""
    for node in depth_first:
        if tree.child[node] == LEAF:
            start = tree.start[node]
            members = order[start : tree.stop[node]]
            low, high = tree.low[node], tree.high[node]
            for i in range(len(members)):
                if i + ROWS_AHEAD < len(members):
                    prefetch(rows[members[i + ROWS_AHEAD]])
                row, point = rows[members[i]], tree.points[start + i]
                for j in range(len(row)):
                    point[j] = row[j]
                _extend_box(low, high, row)
        else:
            start = sorted_ranges[node, 0]
            members = order[start : sorted_ranges[node, 1]]
            tree.axis[node] = axis = _widest_axis(rows, members, mismatch, variation)
            for i in range(len(members)):
                keys[i] = rows[members[i], axis]
            half = tree.stop[tree.child[node]] - start
            tree.split[node] = partition(keys[: len(members)], members, half)
    for node in range(len(tree.child) - 1, -1, -1):
        if tree.child[node] != LEAF:
            for child in range(tree.child[node], tree.child[node] + 2):
                for corner in (tree.low[child], tree.high[child]):
                    _extend_box(tree.low[node], tree.high[node], corner)


def find_start_nodes(
    tree: KDTree, queries: FloatArray, segments: IntArray, min_points: int
) -> IntArray:
    """For each query, find the smallest node on its path that has at least `min_points`."""
    start_nodes = np.zeros(len(queries), np.int64)
    _descend(tree, queries, segments, min_points, start_nodes)
    return start_nodes


@kernel
def _descend(
    tree: KDTree, queries: FloatArray, segments: IntArray, min_points: int, start_nodes: IntArray
) -> None:
    for query in range(len(queries)):
        node = 0
        while tree.child[node] != LEAF:
            middle = tree.stop[tree.child[node]]
            is_beyond = queries[query, tree.axis[node]] >= tree.split[node]
            is_right = (segments[query, 0] >= middle) | (is_beyond & (segments[query, 1] > middle))
            child = tree.child[node] + (1 if is_right else 0)
            if tree.stop[child] - tree.start[child] < min_points:
                break
            node = child
        start_nodes[query] = node
