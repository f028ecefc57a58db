"""A k-d tree whose leaves are whole tiles of the filter."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.kernels.select import order_statistic

#: Nodes start at multiples of this many points: the widest tile of any processor.
GRAIN = 64
_SAMPLE = 32


class Tree(NamedTuple):
    """Node i holds ``points[start[i]:stop[i]]``; its children are `child[i]` and the next node."""

    points: Floats
    start: Ints
    stop: Ints
    child: Ints  # -1 in a leaf
    axis: Ints
    split: Floats
    low: Floats  # bounding boxes, (nodes, columns)
    high: Floats


def build_tree(rows: Floats, chosen: Ints, mismatch: Floats) -> tuple[Tree, Ints]:
    """A tree over ``rows[chosen]``, and `chosen` in the order of the tree's points."""
    # Boxes prune less and cost more as columns grow, so leaves grow with them.
    leaf = GRAIN * min(max(rows.shape[1] // 4, 1), 8)
    order = chosen.copy()
    start, stop, child, axis, split = _divide(rows, order, mismatch, leaf)
    points = rows.take(order, axis=0)
    low, high = _boxes(points, start, stop, child)
    return Tree(points, start, stop, child, axis, split, low, high), order


@step
def _widest_axis(rows: Floats, order: Ints, mismatch: Floats, spread: Floats) -> int:
    """The column that contributes most to the distances among a few of the rows."""
    numeric = rows.shape[1] - len(mismatch)
    spread[:] = 0.0
    stride = len(order) // (_SAMPLE + 1)
    for i in range(_SAMPLE):
        a, b = rows[order[i * stride]], rows[order[(i + 1) * stride]]
        for j in range(numeric):
            spread[j] += abs(a[j] - b[j])
        for j in range(numeric, len(a)):
            spread[j] += mismatch[j - numeric] * (a[j] != b[j])
    widest = 0
    for j in range(len(spread)):
        if spread[j] > spread[widest]:
            widest = j
    return widest


@step
def _partition(order: Ints, keys: Floats, pivot: float, moved: Ints) -> None:
    """Rearrange `order` into the keys under, at and over the pivot."""
    n_under = n_over = 0
    for key in keys:
        n_under += key < pivot
        n_over += key > pivot
    under, equal, over = 0, n_under, len(order) - n_over
    for i in range(len(order)):
        is_under, is_over = np.int64(keys[i] < pivot), np.int64(keys[i] > pivot)
        is_equal = 1 - is_under - is_over
        moved[is_under * under + is_equal * equal + is_over * over] = order[i]
        under += int(is_under)
        equal += int(is_equal)
        over += int(is_over)
    for i in range(len(order)):
        order[i] = moved[i]


@kernel
def _divide(
    rows: Floats, order: Ints, mismatch: Floats, leaf: int
) -> tuple[Ints, Ints, Ints, Ints, Floats]:
    most = 2 * (len(order) // GRAIN + 1)
    start, stop = np.zeros(most, np.int64), np.full(most, len(order), np.int64)
    child, axis = np.full(most, -1, np.int64), np.zeros(most, np.int64)
    split, spread = np.zeros(most), np.zeros(rows.shape[1])
    keys, scratch = np.empty(len(order)), np.empty((3, len(order)))
    moved = np.empty(len(order), np.int64)
    pending = np.zeros(64, np.int64)  # depth first: a node's rows are still in cache
    nodes = waiting = 1
    while waiting:
        waiting -= 1
        node = pending[waiting]
        members = order[start[node] : stop[node]]
        if len(members) <= leaf:
            continue
        axis[node] = column = _widest_axis(rows, members, mismatch, spread)
        for i in range(len(members)):
            keys[i] = rows[members[i], column]
        half = (len(members) + GRAIN - 1) // GRAIN // 2 * GRAIN
        split[node] = order_statistic(keys[: len(members)], half, scratch)
        _partition(members, keys[: len(members)], split[node], moved)
        child[node] = nodes
        start[nodes], stop[nodes] = start[node], start[node] + half
        start[nodes + 1], stop[nodes + 1] = start[node] + half, stop[node]
        pending[waiting], pending[waiting + 1] = nodes + 1, nodes
        waiting += 2
        nodes += 2
    return start[:nodes], stop[:nodes], child[:nodes], axis[:nodes], split[:nodes]


@inlined
def _widen(low: Floats, high: Floats, row: Floats) -> None:
    for j in range(len(row)):
        low[j] = row[j] if row[j] < low[j] else low[j]
        high[j] = row[j] if row[j] > high[j] else high[j]


@kernel
def _boxes(points: Floats, start: Ints, stop: Ints, child: Ints) -> tuple[Floats, Floats]:
    low = np.full((len(start), points.shape[1]), np.inf)
    high = np.full((len(start), points.shape[1]), -np.inf)
    for node in range(len(start) - 1, -1, -1):
        if child[node] < 0:
            lowest, highest = low[node], high[node]
            for point in range(start[node], stop[node]):
                _widen(lowest, highest, points[point])
        else:
            for below in range(child[node], child[node] + 2):
                _widen(low[node], high[node], low[below])
                _widen(low[node], high[node], high[below])
    return low, high


@kernel
def home_nodes(tree: Tree, queries: Floats, least: int) -> Ints:
    """For each query, the smallest node on its path that still has `least` points."""
    homes = np.zeros(len(queries), np.int64)
    for query in range(len(queries)):
        node = 0
        while tree.child[node] >= 0:
            below = tree.child[node] + (queries[query, tree.axis[node]] >= tree.split[node])
            if tree.stop[below] - tree.start[below] < least:
                break
            node = below
        homes[query] = node
    return homes
