"""The least angle at a neighbour between the query and any row of a class.

A nominal column stands for its one-hot code times sqrt(mismatch / 2), which gives the same
distances. The code is never built: its inner products follow from which categories are equal.
"""

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.index import ClassColumns
from knn_dask.neighbors.kernels.select import place_of_least
from knn_dask.neighbors.metric import separation

_STRETCH = 512  # rows of a class handled at a time, so that their sums stay in the first cache


@inlined
def _mismatches(
    codes: FloatArray, first: int, q: FloatArray, mismatch: FloatArray, out: FloatArray
) -> None:
    out[:] = 0.0
    for j in range(len(mismatch)):
        column, code, cost = codes[j, first:], q[len(q) - len(mismatch) + j], mismatch[j]
        for i in range(len(out)):
            out[i] += cost * (column[i] != code)


@inlined
def _add_nominal(
    column: FloatArray,
    q: float,
    x: float,
    cost: float,
    unit: float,
    dot: FloatArray,
    square: FloatArray,
) -> None:
    """For a column in which q and x differ. Costs are whole numbers, so `square` stays exact."""
    for i in range(len(dot)):
        change = cost * (column[i] != x) - cost * (column[i] != q)
        dot[i] += 0.5 * unit * (cost + change)
        square[i] += change


@inlined
def _add_four(
    columns: FloatArray,
    j: int,
    first: int,
    x: FloatArray,
    v: FloatArray,
    dot: FloatArray,
    square: FloatArray,
) -> None:
    """Four columns in one pass: fetching and storing the sums costs more than the arithmetic."""
    c0, c1 = columns[j, first:], columns[j + 1, first:]
    c2, c3 = columns[j + 2, first:], columns[j + 3, first:]
    x0, x1, x2, x3 = x[j], x[j + 1], x[j + 2], x[j + 3]
    v0, v1, v2, v3 = v[j], v[j + 1], v[j + 2], v[j + 3]
    for i in range(len(dot)):
        s0, s1, s2, s3 = c0[i] - x0, c1[i] - x1, c2[i] - x2, c3[i] - x3
        dot[i] += v0 * s0 + v1 * s1 + v2 * s2 + v3 * s3
        square[i] += s0 * s0 + s1 * s1 + s2 * s2 + s3 * s3


@inlined
def _add_one(column: FloatArray, x: float, v: float, dot: FloatArray, square: FloatArray) -> None:
    for i in range(len(dot)):
        dot[i] += v * (column[i] - x)
        square[i] += (column[i] - x) * (column[i] - x)


@inlined
def _any_greater(dot: FloatArray, square: FloatArray, greatest: float) -> bool:
    found = 0
    for i in range(len(dot)):
        found += dot[i] * abs(dot[i]) > greatest * square[i]
    return found > 0


@step
def _most_informative(
    columns: FloatArray,
    first: int,
    q: FloatArray,
    x: FloatArray,
    mismatch: FloatArray,
    from_q: FloatArray,
    greatest: float,
    work: FloatArray,
) -> tuple[int, float]:
    """In a stretch, the row s with the greatest cosine between q - x and s - x, or -1.

    Cosines are compared as cos |cos|, which needs no root, and must exceed `greatest`. `from_q`
    has the rows' mismatches with q. The row x itself never wins.
    """
    numeric, unit = len(q) - len(mismatch), 1 / np.sqrt(separation(q, x, mismatch, False))
    dot, square, direction = work[0, : len(from_q)], work[1, : len(from_q)], work[2]
    for i in range(len(dot)):
        dot[i], square[i] = 0.0, from_q[i]
    for j in range(numeric, len(q)):
        if q[j] != x[j]:
            _add_nominal(columns[j, first:], q[j], x[j], mismatch[j - numeric], unit, dot, square)
    for j in range(numeric):
        direction[j] = (q[j] - x[j]) * unit
    for j in range(0, numeric - 3, 4):
        _add_four(columns, j, first, x, direction, dot, square)
    for j in range(numeric - numeric % 4, numeric):
        _add_one(columns[j, first:], x[j], direction[j], dot, square)
    if not _any_greater(dot, square, greatest):
        return -1, greatest
    for i in range(len(dot)):
        dot[i] = -dot[i] * abs(dot[i]) / square[i] if square[i] > 0 else np.inf
    best = place_of_least(dot, -greatest)
    return (-1, greatest) if best < 0 else (first + best, -dot[best])


@step
def _length(
    q: FloatArray, s: FloatArray, x: FloatArray, a: float, b: float, mismatch: FloatArray
) -> float:
    """|a (q - x) + b (s - x)|."""
    numeric, total = len(q) - len(mismatch), 0.0
    for j in range(numeric):
        total += (a * (q[j] - x[j]) + b * (s[j] - x[j])) ** 2
    for j in range(numeric, len(q)):
        on_q, on_s = a * (q[j] != x[j]), b * (s[j] != x[j])
        away = (on_q + on_s) ** 2 if q[j] == s[j] else on_q**2 + on_s**2
        total += 0.5 * mismatch[j - numeric] * (away + (on_q + on_s) ** 2)
    return float(np.sqrt(total))


@step
def _angle(q: FloatArray, s: FloatArray, x: FloatArray, mismatch: FloatArray) -> float:
    """The angle at x, in a form that, unlike the arc cosine, is accurate near 0 and pi."""
    a, b = 1 / _length(q, s, x, 1.0, 0.0, mismatch), 1 / _length(q, s, x, 0.0, 1.0, mismatch)
    across, along = _length(q, s, x, a, -b, mismatch), _length(q, s, x, a, b, mismatch)
    return float(2 * np.arctan2(across, along))


@kernel
def least_angles(
    by_class: ClassColumns,
    mismatch: FloatArray,
    queries: FloatArray,
    query: IntArray,
    points: FloatArray,
    point: IntArray,
    wanted: BoolArray,
) -> FloatArray:
    """Alpha of Eq. 6 and 7 for the `wanted` (entries, classes); infinite where there is no row."""
    angles, columns = np.full(wanted.shape, np.inf), by_class.columns
    codes, s = columns[len(columns) - len(mismatch) :], np.empty(len(columns))
    work, mismatches = np.empty((3, max(_STRETCH, len(s)))), np.empty(_STRETCH)
    for c in range(len(by_class.start) - 1):
        entries = np.flatnonzero(wanted[:, c])
        best, greatest = np.full(len(entries), -1), np.full(len(entries), -2.0)
        for first in range(by_class.start[c], by_class.start[c + 1], _STRETCH):
            from_q = mismatches[: by_class.start[c + 1] - first]
            for i, entry in enumerate(entries):
                q, x = queries[query[entry]], points[point[entry]]
                if i == 0 or query[entry] != query[entries[i - 1]]:
                    _mismatches(codes, first, q, mismatch, from_q)
                row, greatest[i] = _most_informative(
                    columns, first, q, x, mismatch, from_q, greatest[i], work
                )
                best[i] = max(best[i], row)
        for i, entry in enumerate(entries):
            if best[i] >= 0:
                for j in range(len(s)):
                    s[j] = columns[j, best[i]]
                angles[entry, c] = _angle(queries[query[entry]], s, points[point[entry]], mismatch)
    return angles
