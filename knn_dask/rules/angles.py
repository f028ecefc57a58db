"""The least angle at a neighbour between the query and any row of a class.

A nominal column stands for its one-hot code times sqrt(mismatch / 2), which gives the same
distances. The code is never built: its inner products follow from which categories are equal.
"""

import numpy as np

from knn_dask.neighbors.compiled import Flags, Floats, Ints, inlined, kernel, step
from knn_dask.neighbors.index import ClassColumns

_STRETCH = 512  # rows of a class handled at a time, so that their sums stay in the first cache


@inlined
def _add_numeric(column: Floats, at: float, towards: float, dot: Floats, square: Floats) -> None:
    for i in range(len(column)):
        dot[i] += (towards - at) * (column[i] - at)
        square[i] += (column[i] - at) * (column[i] - at)


@inlined
def _add_nominal(
    column: Floats, at: float, towards: float, cost: float, dot: Floats, square: Floats
) -> None:
    for i in range(len(column)):
        differs = cost * (column[i] != at)
        dot[i] += 0.5 * (cost * (towards != at) + differs - cost * (column[i] != towards))
        square[i] += differs


@step
def _most_informative(
    columns: Floats, start: int, stop: int, q: Floats, x: Floats, mismatch: Floats, sums: Floats
) -> int:
    """The row s other than x with the greatest cosine between q - x and s - x, or -1."""
    numeric, best, greatest = len(q) - len(mismatch), -1, -np.inf
    for first in range(start, stop, _STRETCH):
        size = min(_STRETCH, stop - first)
        dot, square = sums[0, :size], sums[1, :size]
        dot[:] = square[:] = 0.0
        for j in range(numeric):
            _add_numeric(columns[j, first : first + size], x[j], q[j], dot, square)
        for j in range(numeric, len(q)):
            column = columns[j, first : first + size]
            _add_nominal(column, x[j], q[j], mismatch[j - numeric], dot, square)
        for i in range(size):  # ranks as the cosine does, without a root; NaN at x itself
            dot[i] = dot[i] / square[i] * abs(dot[i])
        for i in range(size):
            if dot[i] > greatest and square[i] > 0:
                best, greatest = first + i, dot[i]
    return best


@step
def _length(q: Floats, s: Floats, x: Floats, a: float, b: float, mismatch: Floats) -> float:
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
def _angle(q: Floats, s: Floats, x: Floats, mismatch: Floats) -> float:
    """The angle at x, in a form that, unlike the arc cosine, is accurate near 0 and pi."""
    a, b = 1 / _length(q, s, x, 1.0, 0.0, mismatch), 1 / _length(q, s, x, 0.0, 1.0, mismatch)
    across, along = _length(q, s, x, a, -b, mismatch), _length(q, s, x, a, b, mismatch)
    return float(2 * np.arctan2(across, along))


@kernel
def least_angles(
    by_class: ClassColumns,
    mismatch: Floats,
    queries: Floats,
    query: Ints,
    points: Floats,
    point: Ints,
    wanted: Flags,
) -> Floats:
    """Alpha of Eq. 6 and 7 for the `wanted` (entries, classes); infinite where there is no row."""
    angles = np.full(wanted.shape, np.inf)
    sums, s = np.empty((2, _STRETCH)), np.empty(queries.shape[1])
    for c in range(len(by_class.start) - 1):
        start, stop = by_class.start[c], by_class.start[c + 1]
        for entry in range(len(wanted)):
            if wanted[entry, c]:
                q, x = queries[query[entry]], points[point[entry]]
                best = _most_informative(by_class.columns, start, stop, q, x, mismatch, sums)
                if best >= 0:
                    for j in range(len(s)):
                        s[j] = by_class.columns[j, best]
                    angles[entry, c] = _angle(q, s, x, mismatch)
    return angles
