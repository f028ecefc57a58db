"""Each query's candidates: an unordered list that is cut back whenever it has doubled.

Appending and cutting in batches mispredicts far fewer branches than a heap, and keeps ties.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Floats, Ints, Words
from knn_dask.common.jit import inlined, step
from knn_dask.neighbors.kernels.integer_filter import IntegerFilter, gate
from knn_dask.neighbors.kernels.select import order_statistic
from knn_dask.neighbors.table import TIE_TOLERANCE

# Separations are squared distances, so the tolerance doubles; the rest covers their rounding.
_WIDENING = 1 + 2.5 * TIE_TOLERANCE
_LONGEST_COUNTED = 256


class Shortlists(NamedTuple):
    """The candidates of one block of queries."""

    k: int
    floor: float  # separations up to this count as 0
    separation: Floats  # (queries, capacity)
    point: Ints
    size: Ints
    limit: Ints  # the size at which a list is next cut back
    reach: Floats  # no neighbour is further than this
    own_term: Floats
    gate: Words  # the reach, as the filter compares it
    scratch: Floats


def new_shortlists(k: int, floor: float, queries: int, capacity: int) -> Shortlists:
    """Room for `capacity` candidates a query. Pages that no list reaches are never touched."""
    return Shortlists(
        k,
        floor,
        np.empty((queries, capacity)),
        np.empty((queries, capacity), np.int64),
        np.empty(queries, np.int64),
        np.empty(queries, np.int64),
        np.empty(queries),
        np.empty(queries),
        np.empty(queries, np.int32),
        np.empty((3, capacity)),
    )


@inlined
def _narrow(lists: Shortlists, query: int, grid: IntegerFilter, kth: float) -> None:
    lists.reach[query] = reach = kth * _WIDENING + lists.floor
    lists.gate[query] = gate(grid, reach, lists.own_term[query])


@inlined
def reset(
    lists: Shortlists, query: int, grid: IntegerFilter, own_term: float, bound: float
) -> None:
    """Start a list afresh, open to every point up to the separation `bound` or tied with it."""
    lists.size[query], lists.limit[query] = 0, 2 * lists.k
    lists.own_term[query] = own_term
    _narrow(lists, query, grid, bound)


@step
def cut_back(lists: Shortlists, query: int, grid: IntegerFilter) -> None:
    """Keep the k nearest candidates and those tied with them, and narrow the reach to match."""
    separations, points = lists.separation[query, : lists.size[query]], lists.point[query]
    if len(separations) < lists.k:
        return
    _narrow(lists, query, grid, order_statistic(separations, lists.k - 1, lists.scratch))
    kept, reach = 0, lists.reach[query]
    for i in range(len(separations)):
        value = separations[i]
        separations[kept], points[kept] = value, points[i]
        kept += value <= reach
    lists.size[query], lists.limit[query] = kept, kept + max(kept // 2, 8)


@inlined
def _precedes(a: float, a_point: int, b: float, b_point: int) -> bool:
    return (a < b) | ((a == b) & (a_point < b_point))


@step
def write_sorted(separations: Floats, points: Ints, out: Floats, out_points: Ints) -> None:
    """Copy candidates in order of separation, then point, whatever order found them."""
    size = len(separations)
    if size <= _LONGEST_COUNTED:  # counting predecessors is quadratic, but runs in vectors
        for i in range(size):
            place = 0
            for j in range(size):
                place += _precedes(separations[j], points[j], separations[i], points[i])
            out[place], out_points[place] = separations[i], points[i]
        return
    for i in range(size):
        out[i], out_points[i] = separations[i], points[i]
    stride = size
    while stride > 1:  # Shell sort, which needs no further memory
        stride = max(stride * 5 // 11, 1)
        for i in range(stride, size):
            value, point, j = out[i], out_points[i], i
            while j >= stride and _precedes(value, point, out[j - stride], out_points[j - stride]):
                out[j], out_points[j] = out[j - stride], out_points[j - stride]
                j -= stride
            out[j], out_points[j] = value, point
