"""A k-d tree whose leaves are whole tiles of the filter."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.kernels.select import split_at
from knn_dask.neighbors.kernels.vectors import ROWS_AHEAD, aligned, prefetch

#: Nodes start at multiples of this many points: the widest tile of any processor.
GRAIN = 64
#: The child of a node that has none.
LEAF = -1
#: No tree has more levels.
DEEPEST = 64
_SAMPLE = 32
# Boxes prune less and cost more as columns grow, so leaves grow with them: by a grain a column at
# first, and slowly from then on.
_EARLY_GRAINS = 12
_COLUMNS_A_LATER_GRAIN = 16


class Tree(NamedTuple):
    """Node i holds ``points[start[i]:stop[i]]``; its children are `child[i]` and the next node."""

    points: FloatArray
    start: IntArray
    stop: IntArray
    child: IntArray
    axis: IntArray
    split: FloatArray
    low: FloatArray  # bounding boxes, (nodes, columns)
    high: FloatArray


def build_tree(rows: FloatArray, chosen: IntArray, mismatch: FloatArray) -> tuple[Tree, IntArray]:
    """A tree over ``rows[chosen]``, and `chosen` in the order of the tree's points."""
    columns = rows.shape[1]
    grains_in_leaf = max(min(columns - 1, _EARLY_GRAINS + columns // _COLUMNS_A_LATER_GRAIN), 1)
    start, stop, child = _halved_ranges(len(chosen), grains_in_leaf * GRAIN)
    tree = Tree(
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
    _fill(tree, rows, order, mismatch, depth_first, np.empty(len(order)), np.empty(columns))
    return tree, order


def _halved_ranges(points: int, leaf: int) -> tuple[IntArray, IntArray, IntArray]:
    """Each node's start, stop and child, a level at a time. They depend on no point's values."""
    starts, stops, children = [], [], []
    start = np.array([0], np.int64)
    stop = np.array([points], np.int64)
    nodes = 0
    while len(start):
        nodes += len(start)
        divided = stop - start > leaf
        starts.append(start)
        stops.append(stop)
        children.append(np.where(divided, nodes + 2 * (divided.cumsum() - 1), LEAF))
        middle = (start + (stop - start + GRAIN - 1) // GRAIN // 2 * GRAIN)[divided]
        start = start[divided].repeat(2)
        stop = stop[divided].repeat(2)
        start[1::2] = stop[::2] = middle
    return np.concatenate(starts), np.concatenate(stops), np.concatenate(children)


@step
def _widest_axis(
    rows: FloatArray, order: IntArray, mismatch: FloatArray, spread: FloatArray
) -> int:
    """The column that contributes most to the distances among a few of the rows."""
    numeric = rows.shape[1] - len(mismatch)
    for j in range(len(spread)):
        spread[j] = 0.0
    stride = len(order) // (_SAMPLE + 1)
    for i in range(_SAMPLE):
        a, b = rows[order[i * stride]], rows[order[(i + 1) * stride]]
        for j in range(numeric):
            spread[j] += abs(a[j] - b[j])
        for j in range(numeric, len(a)):
            spread[j] += mismatch[j - numeric] if a[j] != b[j] else 0.0
    widest = 0
    for j in range(len(spread)):
        if spread[j] > spread[widest]:
            widest = j
    return widest


@inlined
def _widen(low: FloatArray, high: FloatArray, row: FloatArray) -> None:
    for j in range(len(row)):
        low[j] = row[j] if row[j] < low[j] else low[j]
        high[j] = row[j] if row[j] > high[j] else high[j]


@kernel
def _fill(
    tree: Tree,
    rows: FloatArray,
    order: IntArray,
    mismatch: FloatArray,
    depth_first: IntArray,
    keys: FloatArray,
    spread: FloatArray,
) -> None:
    """Divide the rows among the nodes, copy them to the leaves, and bound them all."""
    for node in depth_first:
        start = tree.start[node]
        members = order[start : tree.stop[node]]
        if tree.child[node] == LEAF:
            low, high = tree.low[node], tree.high[node]
            for i in range(len(members)):
                if i + ROWS_AHEAD < len(members):
                    prefetch(rows[members[i + ROWS_AHEAD]])
                row, point = rows[members[i]], tree.points[start + i]
                for j in range(len(row)):
                    point[j] = row[j]
                _widen(low, high, row)
        else:
            tree.axis[node] = axis = _widest_axis(rows, members, mismatch, spread)
            for i in range(len(members)):
                keys[i] = rows[members[i], axis]
            half = tree.stop[tree.child[node]] - start
            tree.split[node] = split_at(keys[: len(members)], members, half)
    for node in range(len(tree.child) - 1, -1, -1):
        if tree.child[node] != LEAF:
            for below in range(tree.child[node], tree.child[node] + 2):
                for corner in (tree.low[below], tree.high[below]):
                    _widen(tree.low[node], tree.high[node], corner)


def home_nodes(tree: Tree, queries: FloatArray, least: int) -> IntArray:
    """For each query, the smallest node on its path that still has `least` points."""
    homes = np.zeros(len(queries), np.int64)
    _descend(tree, queries, least, homes)
    return homes


@kernel
def _descend(tree: Tree, queries: FloatArray, least: int, homes: IntArray) -> None:
    for query in range(len(queries)):
        node = 0
        while tree.child[node] != LEAF:
            side = 1 if queries[query, tree.axis[node]] >= tree.split[node] else 0
            below = tree.child[node] + side
            if tree.stop[below] - tree.start[below] < least:
                break
            node = below
        homes[query] = node
