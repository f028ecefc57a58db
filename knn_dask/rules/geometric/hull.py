"""Whether a query lies in the convex hull of a class, by Wolfe's nearest-point algorithm.

With the query at the origin, x is the nearest point found so far. Each round takes in a row
with a low signed inner product with x. The search ends when x reaches the origin, or at the
first hyperplane that separates the origin from every row.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.index import ClassColumns
from knn_dask.neighbors.kernels.select import place_of_least
from knn_dask.rules.geometric.wolfe import Corral, admit, descend, inner, new_corral

#: The distance, relative to a class's extent, that still counts as inside its hull.
SLACK = 1e-9
_STRETCH = 256
_OUTSIDE, _INSIDE, _NO_ROOM = range(3)


class _Class(NamedTuple):
    columns: FloatArray
    start: int
    stop: int
    unit: float  # the inverse of its extent
    legs: FloatArray  # the length of a one-hot axis, for each nominal column
    first_axes: IntArray


@step
def _write_vector(rows: _Class, row: int, q: FloatArray, out: FloatArray) -> None:
    """The row less the query, nominal columns as one-hot codes, and a final 1."""
    numeric = len(q) - len(rows.legs)
    out[numeric:] = 0.0
    for j in range(numeric):
        out[j] = (rows.columns[j, row] - q[j]) * rows.unit
    for j in range(len(rows.legs)):
        axes = out[numeric + rows.first_axes[j] :]
        axes[int(rows.columns[numeric + j, row])] += rows.legs[j] * rows.unit
        axes[int(q[numeric + j])] -= rows.legs[j] * rows.unit
    out[-1] = 1.0


@inlined
def _add_four(
    columns: FloatArray, first: int, q: FloatArray, x: FloatArray, unit: float, out: FloatArray
) -> None:
    """Four columns in one pass: fetching and storing the sums costs more than the arithmetic."""
    c0, c1, c2, c3 = columns[0, first:], columns[1, first:], columns[2, first:], columns[3, first:]
    q0, q1, q2, q3 = q[0], q[1], q[2], q[3]
    x0, x1, x2, x3 = x[0] * unit, x[1] * unit, x[2] * unit, x[3] * unit
    for i in range(len(out)):
        out[i] += x0 * (c0[i] - q0) + x1 * (c1[i] - q1) + x2 * (c2[i] - q2) + x3 * (c3[i] - q3)


@step
def _price(rows: _Class, first: int, q: FloatArray, x: FloatArray, products: FloatArray) -> None:
    """The inner products of x with the vectors of the rows from `first` on."""
    numeric = len(q) - len(rows.legs)
    products[:] = 0.0
    for j in range(0, numeric - 3, 4):
        _add_four(rows.columns[j:], first, q[j:], x[j:], rows.unit, products)
    for j in range(numeric - numeric % 4, numeric):
        column, factor, origin = rows.columns[j, first:], x[j] * rows.unit, q[j]
        for i in range(len(products)):
            products[i] += factor * (column[i] - origin)
    for j in range(len(rows.legs)):
        column, axes = rows.columns[numeric + j, first:], x[numeric + rows.first_axes[j] :]
        factor, origin = rows.legs[j] * rows.unit, axes[int(q[numeric + j])]
        for i in range(len(products)):
            products[i] += factor * (axes[int(column[i])] - origin)


@step
def _entering(
    rows: _Class, q: FloatArray, x: FloatArray, products: FloatArray
) -> tuple[int, float]:
    """A row beyond the origin as seen from x, or else the one with the least product.

    Any such row makes progress, so a class is read to its end only to prove a separation.
    """
    best, least = rows.start, np.inf
    for first in range(rows.start, rows.stop, _STRETCH):
        some = products[: min(_STRETCH, rows.stop - first)]
        _price(rows, first, q, x, some)
        place = place_of_least(some, least)
        if place >= 0:
            best, least = first + place, some[place]
        if least < 0:
            break
    return best, least


@step
def _wolfe(
    rows: _Class,
    q: FloatArray,
    tolerance: float,
    corral: Corral,
    x: FloatArray,
    products: FloatArray,
) -> int:
    row, size, before = rows.start, 0, np.inf
    while size < len(corral.weights):
        _write_vector(rows, row, q, corral.vectors[size])
        if not admit(corral, size):
            return _OUTSIDE
        size = descend(corral, size + 1, x)
        length = np.sqrt(inner(x, x))
        if length <= tolerance:
            return _INSIDE
        if not length < before:  # x is the nearest point, to rounding
            return _OUTSIDE
        before = length
        row, least = _entering(rows, q, x, products)
        if least > tolerance * length:
            return _OUTSIDE
    return _NO_ROOM


@step
def _bound(columns: FloatArray, start: int, stop: int, box: FloatArray) -> None:
    for j in range(box.shape[1]):
        low, high = np.inf, -np.inf
        for value in columns[j, start:stop]:
            low, high = min(low, value), max(high, value)
        box[0, j], box[1, j] = low, high


@step
def _near_box(box: FloatArray, q: FloatArray, reach: float) -> bool:
    j = 0
    while j < box.shape[1] and box[0, j] - reach <= q[j] <= box[1, j] + reach:
        j += 1
    return bool(j == box.shape[1])


@kernel
def in_hulls(
    by_class: ClassColumns,
    mismatch: FloatArray,
    first_axes: IntArray,
    queries: FloatArray,
    wanted: BoolArray,
    tolerance: float,
) -> BoolArray:
    """For the `wanted` (queries, classes): is the query within `tolerance` of the class's hull?"""
    numeric, legs = queries.shape[1] - len(mismatch), np.sqrt(mismatch / 2)
    x, products, box = (
        np.empty(numeric + first_axes[-1]),
        np.empty(_STRETCH),
        np.empty((2, numeric)),
    )
    corral = new_corral(min(len(x) + 2, 64), len(x))
    inside = np.zeros(wanted.shape, np.bool_)
    for c in range(len(by_class.start) - 1):
        start, stop = by_class.start[c], by_class.start[c + 1]
        if start == stop:
            continue
        _bound(by_class.columns, start, stop, box)
        extent = 1.0 if len(legs) else 0.0
        for j in range(numeric):
            extent = max(extent, box[1, j] - box[0, j])
        extent = extent if extent > 0 else 1.0
        rows = _Class(by_class.columns, start, stop, 1 / extent, legs, first_axes)
        reach = tolerance + SLACK * extent
        for query in range(len(queries)):
            if wanted[query, c] and _near_box(box, queries[query], reach):
                while True:
                    found = _wolfe(rows, queries[query], reach / extent, corral, x, products)
                    if found != _NO_ROOM:
                        break
                    corral = new_corral(4 * len(corral.weights), len(x))
                inside[query, c] = found == _INSIDE
    return inside
