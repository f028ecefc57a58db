"""Whether a query lies in the convex hull of a class, by Wolfe's nearest-point algorithm.

With the query at the origin, x is the nearest point found so far. Each round takes in a row
with a low signed inner product with x. The search ends when x reaches the origin, or at the
first hyperplane that separates the origin from every row.
"""

from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.index import ClassColumns
from knn_dask.neighbors.kernels.sorting import argmin_below
from knn_dask.neighbors.kernels.vectors import add_multiple
from knn_dask.neighbors.metric import Metric

#: A vector whose residual is no longer than this depends on the active set.
_MIN_RESIDUAL = 1e-14
#: The distance, relative to a class's extent, that still counts as inside its hull.
SLACK = 1e-9
_CHUNK_ROWS = 256
#: A query that is `SEPARATED` from the rows that were searched may yet be in a hull with others.
OUTSIDE, INSIDE, SEPARATED, _ACTIVE_SET_FULL = range(4)
_FIRST_CAPACITY = 64
#: In `Simplices`, the weight of a row that is no part of the nearest point. No other is negative.
INACTIVE = -1.0


class _ActiveSet(NamedTuple):
    """Affinely independent vectors U: Wolfe's "corral". The number in use is passed separately.

    The point of their affine hull nearest the origin has the weights a / sum(a), where
    (U'U + 11') a = 1. That system is solved with a QR factorisation of the vectors with a 1
    appended, updated as vectors are added and removed. Forming U'U would square the condition
    number, which is large for unscaled columns.
    """

    vectors: FloatArray  # (capacity, dimensions + 1), each ending in 1
    basis: FloatArray  # orthonormal rows: vectors[i] = sum over j <= i of factor[i, j] basis[j]
    factor: FloatArray
    weights: FloatArray  # convex
    affine: FloatArray
    rows: IntArray  # where each vector comes from


@kernel
def _new_active_set(capacity: int, dimensions: int) -> _ActiveSet:
    vectors = np.empty((capacity, dimensions + 1))
    basis = np.empty((capacity, dimensions + 1))
    factor = np.empty((capacity, capacity))
    rows = np.empty(capacity, np.int64)
    return _ActiveSet(vectors, basis, factor, np.empty(capacity), np.empty(capacity), rows)


@inlined
def _dot(a: FloatArray, b: FloatArray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@step
def _add_vector(active: _ActiveSet, size: int) -> bool:
    """Add ``vectors[size]`` with zero weight. Return False if it depends on the others."""
    residual = active.basis[size]
    residual[:] = active.factor[size, : size + 1] = 0.0
    add_multiple(residual, 1.0, active.vectors[size])
    for _ in range(2):  # the second pass restores the orthogonality lost to rounding
        for j in range(size):
            part = _dot(residual, active.basis[j])
            active.factor[size, j] += part
            add_multiple(residual, -part, active.basis[j])
    length = np.sqrt(_dot(residual, residual))
    if not length > _MIN_RESIDUAL:
        return False
    for j in range(len(residual)):
        residual[j] /= length
    active.factor[size, size], active.weights[size] = length, 0.0
    return True


@step
def _remove_vector(active: _ActiveSet, size: int, removed: int) -> None:
    """Remove one vector, and restore the factor's triangle by Givens rotations."""
    vectors, basis, factor = active.vectors, active.basis, active.factor
    for i in range(removed, size - 1):
        active.weights[i] = active.weights[i + 1]
        active.rows[i] = active.rows[i + 1]
        for j in range(vectors.shape[1]):
            vectors[i, j] = vectors[i + 1, j]
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for i in range(removed, size - 1):
        length = np.hypot(factor[i, i], factor[i, i + 1])
        cos, sin = factor[i, i] / length, factor[i, i + 1] / length
        for j in range(i, size - 1):
            a, b = factor[j, i], factor[j, i + 1]
            factor[j, i], factor[j, i + 1] = cos * a + sin * b, cos * b - sin * a
        upper, lower = basis[i], basis[i + 1]
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@step
def _solve_affine(active: _ActiveSet, size: int) -> None:
    affine = active.affine
    total = 0.0
    for i in range(size):
        affine[i] = active.basis[i, -1]
    for i in range(size - 1, -1, -1):
        affine[i] /= active.factor[i, i]
        add_multiple(affine[:i], -affine[i], active.factor[i])
        total += affine[i]
    for i in range(size):
        affine[i] /= total


@step
def _nearest_in_simplex(active: _ActiveSet, size: int, nearest: FloatArray) -> int:
    """Write the simplex's point `nearest` the origin, drop unused vectors, and return the size."""
    weights, affine = active.weights, active.affine
    while True:
        _solve_affine(active, size)
        step_size = np.inf
        blocking = -1
        for i in range(size):
            if affine[i] < 0 and weights[i] / (weights[i] - affine[i]) < step_size:
                step_size = weights[i] / (weights[i] - affine[i])
                blocking = i
        if blocking < 0:
            break
        for i in range(size):
            weights[i] = max(weights[i] + step_size * (affine[i] - weights[i]), 0.0)
        _remove_vector(active, size, blocking)
        size -= 1
    nearest[:] = 0.0
    for i in range(size):
        weights[i] = affine[i]
        add_multiple(nearest, affine[i], active.vectors[i])
    return size


class _ClassPoints(NamedTuple):
    columns: FloatArray
    start: int
    stop: int
    scale: float  # the inverse of its extent
    one_hot_scales: FloatArray
    one_hot_offsets: IntArray


@step
def _write_vector(rows: _ClassPoints, row: int, q: FloatArray, out: FloatArray) -> None:
    """Write the row minus the query, with nominal columns one-hot encoded, and a final 1."""
    numeric = len(q) - len(rows.one_hot_scales)
    out[numeric:] = 0.0
    for j in range(numeric):
        out[j] = (rows.columns[j, row] - q[j]) * rows.scale
    for j in range(len(rows.one_hot_scales)):
        axes = out[numeric + rows.one_hot_offsets[j] :]
        axes[int(rows.columns[numeric + j, row])] += rows.one_hot_scales[j] * rows.scale
        axes[int(q[numeric + j])] -= rows.one_hot_scales[j] * rows.scale
    out[-1] = 1.0


@inlined
def _add_four(
    columns: FloatArray, first: int, q: FloatArray, x: FloatArray, scale: float, out: FloatArray
) -> None:
    """Four columns in one pass: fetching and storing the sums costs more than the arithmetic."""
    c0, c1, c2, c3 = columns[0, first:], columns[1, first:], columns[2, first:], columns[3, first:]
    q0, q1, q2, q3 = q[0], q[1], q[2], q[3]
    x0, x1, x2, x3 = x[0] * scale, x[1] * scale, x[2] * scale, x[3] * scale
    for i in range(len(out)):
        out[i] += x0 * (c0[i] - q0) + x1 * (c1[i] - q1) + x2 * (c2[i] - q2) + x3 * (c3[i] - q3)


@step
def _inner_products(
    rows: _ClassPoints, first: int, q: FloatArray, x: FloatArray, products: FloatArray
) -> None:
    """The inner products of x with the vectors of the rows from `first` on."""
    numeric = len(q) - len(rows.one_hot_scales)
    products[:] = 0.0
    for j in range(0, numeric - 3, 4):
        _add_four(rows.columns[j:], first, q[j:], x[j:], rows.scale, products)
    for j in range(numeric - numeric % 4, numeric):
        column = rows.columns[j, first:]
        factor = x[j] * rows.scale
        origin = q[j]
        for i in range(len(products)):
            products[i] += factor * (column[i] - origin)
    for j in range(len(rows.one_hot_scales)):
        column, axes = rows.columns[numeric + j, first:], x[numeric + rows.one_hot_offsets[j] :]
        factor = rows.one_hot_scales[j] * rows.scale
        origin = axes[int(q[numeric + j])]
        for i in range(len(products)):
            products[i] += factor * (axes[int(column[i])] - origin)


@step
def _entering_row(
    rows: _ClassPoints, q: FloatArray, x: FloatArray, products: FloatArray
) -> tuple[int, float]:
    """Find a row whose inner product with x is negative, or else the one with the smallest.

    Any negative one makes progress, so a whole class is read only to prove that the query is
    outside.
    """
    best, minimum = rows.start, np.inf
    for first in range(rows.start, rows.stop, _CHUNK_ROWS):
        chunk = products[: min(_CHUNK_ROWS, rows.stop - first)]
        _inner_products(rows, first, q, x, chunk)
        index = argmin_below(chunk, minimum)
        if index >= 0:
            best = first + index
            minimum = chunk[index]
        if minimum < 0:
            break
    return best, minimum


@step
def _wolfe(
    rows: _ClassPoints,
    q: FloatArray,
    tolerance: float,
    active: _ActiveSet,
    size: int,
    length: float,
    row: int,
    x: FloatArray,
    products: FloatArray,
) -> tuple[int, int, float]:
    """Go on from `size` active vectors whose nearest point has this `length`, by taking in `row`.

    Return the status, and the new size and length.
    """
    while size < len(active.weights):
        _write_vector(rows, row, q, active.vectors[size])
        active.rows[size] = row
        if not _add_vector(active, size):
            return OUTSIDE, size, length
        size = _nearest_in_simplex(active, size + 1, x)
        previous_length = length
        length = np.sqrt(_dot(x, x))
        if length <= tolerance:
            return INSIDE, size, length
        if not length < previous_length:  # x is the nearest point, to rounding
            return OUTSIDE, size, length
        row, minimum = _entering_row(rows, q, x, products)
        if minimum > tolerance * length:
            return SEPARATED, size, length
    return _ACTIVE_SET_FULL, size, length


def class_boxes(by_class: ClassColumns, n_classes: int) -> FloatArray:
    """Each class's least and greatest values, (2, classes, columns): infinite if it has no row."""
    boxes = np.full((2, n_classes, len(by_class.columns)), np.inf)
    boxes[1] = -np.inf
    present = np.flatnonzero(np.diff(by_class.start))
    for side, extreme in enumerate([np.minimum, np.maximum]):
        boxes[side, present] = extreme.reduceat(by_class.columns, by_class.start[present], 1).T
    return boxes


class HullTests(NamedTuple):
    """Test i asks whether ``queries[query[i]]`` is in the hull of the class ``label[i]``."""

    queries: FloatArray
    query: IntArray
    label: IntArray
    #: For each class: the inverse of its extent, and in that unit the distance that is inside.
    scale: FloatArray
    tolerance: FloatArray
    one_hot_scales: FloatArray  # sqrt(mismatch / 2), for each nominal column
    one_hot_offsets: IntArray

    @classmethod
    def near_boxes(
        cls,
        queries: FloatArray,
        wanted: BoolArray,
        boxes: FloatArray,
        metric: Metric,
        tolerance: float,
    ) -> Self:
        """Those of the `wanted` (queries, classes) that the `class_boxes` do not rule out."""
        mismatch = np.array(metric.mismatch, float)
        numeric = queries.shape[1] - len(mismatch)
        low, high = boxes[:, :, :numeric]
        extent = (high - low).max(axis=1, initial=1.0 if len(mismatch) else 0.0)
        extent[extent == 0] = 1.0
        margin = tolerance + SLACK * extent
        label, query = np.nonzero((wanted & np.isfinite(boxes[0, :, 0])).T)
        numbers = queries[query, :numeric]
        gaps = np.maximum(low[label] - numbers, numbers - high[label])
        is_near = gaps.max(axis=1, initial=0.0) <= margin[label]
        return cls(
            queries,
            query[is_near],
            label[is_near],
            scale=1 / extent,
            tolerance=margin / extent,
            one_hot_scales=np.sqrt(mismatch / 2),
            one_hot_offsets=metric.one_hot_offsets,
        )

    def where(self, chosen: BoolArray) -> Self:
        return self._replace(query=self.query[chosen], label=self.label[chosen])


@kernel
def _points(
    tests: HullTests, test: int, columns: FloatArray, start: int, stop: int
) -> _ClassPoints:
    scale = tests.scale[tests.label[test]]
    return _ClassPoints(columns, start, stop, scale, tests.one_hot_scales, tests.one_hot_offsets)


@inlined
def _dimensions(tests: HullTests) -> int:
    return int(tests.queries.shape[1] - len(tests.one_hot_scales) + tests.one_hot_offsets[-1])


@kernel
def in_hulls(by_class: ClassColumns, tests: HullTests) -> BoolArray:
    """The result of each test, given all the rows."""
    x = np.empty(_dimensions(tests))
    products = np.empty(_CHUNK_ROWS)
    active = _new_active_set(min(len(x) + 2, _FIRST_CAPACITY), len(x))
    inside = np.zeros(len(tests.query), np.bool_)
    for test in range(len(inside)):
        c, q = tests.label[test], tests.queries[tests.query[test]]
        rows = _points(tests, test, by_class.columns, by_class.start[c], by_class.start[c + 1])
        while True:
            status, _, _ = _wolfe(
                rows, q, tests.tolerance[c], active, 0, np.inf, rows.start, x, products
            )
            if status != _ACTIVE_SET_FULL:
                break
            active = _new_active_set(4 * len(active.weights), len(x))
        inside[test] = status == INSIDE
    return inside


class Simplices(NamedTuple):
    """Test i has the rows ``columns[:, start[i]:start[i + 1]]``.

    First come those of its nearest point so far, with their convex `weights`. Any that are yet to
    be taken in follow, with the weight `INACTIVE`.
    """

    columns: FloatArray
    start: IntArray
    weights: FloatArray
    #: For each test, the length of that point: infinite before it has a row.
    length: FloatArray


@kernel
def entering_rows(
    by_class: ClassColumns, tests: HullTests, simplices: Simplices, n_slices: int
) -> IntArray:
    """For each test and slice of its class, a row that is not yet separated from it, or -1."""
    x = np.empty(_dimensions(tests))
    vector = np.empty(len(x) + 1)
    products = np.empty(_CHUNK_ROWS)
    entering = np.full((len(tests.query), n_slices), -1)
    for test in range(len(entering)):
        c, q = tests.label[test], tests.queries[tests.query[test]]
        if c + 1 >= len(by_class.start):
            continue
        own = _points(
            tests, test, simplices.columns, simplices.start[test], simplices.start[test + 1]
        )
        x[:] = 0.0
        for row in range(own.start, own.stop):
            _write_vector(own, row, q, vector)
            add_multiple(x, simplices.weights[row], vector)
        n_rows = by_class.start[c + 1] - by_class.start[c]
        for i in range(n_slices):
            start = by_class.start[c] + n_rows * i // n_slices
            stop = by_class.start[c] + n_rows * (i + 1) // n_slices
            rows = _points(tests, test, by_class.columns, start, stop)
            row, minimum = _entering_row(rows, q, x, products)
            if start < stop and minimum <= tests.tolerance[c] * simplices.length[test]:
                entering[test, i] = row
    return entering


@kernel
def take_in_rows(tests: HullTests, simplices: Simplices) -> IntArray:
    """Move each nearest point towards its query, and return each test's status.

    The weights and lengths are updated. Rows that are no longer needed become `INACTIVE`.
    """
    x = np.empty(_dimensions(tests))
    products = np.empty(_CHUNK_ROWS)
    start, weights = simplices.start, simplices.weights
    active = _new_active_set((start[1:] - start[:-1]).max() + 1, len(x))
    status = np.full(len(tests.query), OUTSIDE)
    for test in range(len(status)):
        c, q = tests.label[test], tests.queries[tests.query[test]]
        rows = _points(tests, test, simplices.columns, start[test], start[test + 1])
        size = 0
        row = rows.start
        while row < rows.stop and weights[row] >= 0:
            _write_vector(rows, row, q, active.vectors[size])
            if _add_vector(active, size):
                active.rows[size] = row
                active.weights[size] = weights[row]
                size += 1
            row += 1
        if row == rows.stop:
            continue
        status[test], size, simplices.length[test] = _wolfe(
            rows, q, tests.tolerance[c], active, size, simplices.length[test], row, x, products
        )
        weights[rows.start : rows.stop] = INACTIVE
        for i in range(size):
            weights[active.rows[i]] = active.weights[i]
    return status
