"""Geometric fuzzy k-NN: distances grow with the angle to each neighbour's most informative row.

That is the row of a class which makes the smallest angle with the query, seen from the neighbour. A
nominal column counts as its one-hot encoding times sqrt(mismatch / 2), which gives the same
distances. The encoding is never built: its inner products follow from which categories are equal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError, require_number
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.index import ClassColumns, Index
from knn_dask.neighbors.kernels.sorting import argmin_below
from knn_dask.neighbors.metric import reduced_distance
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import COORDINATES, Neighborhood, ShardMap
from knn_dask.rules.convex_hull import HullTests, class_boxes, in_hulls
from knn_dask.rules.fuzzy import Fuzzy
from knn_dask.rules.sharded_hull import in_sharded_hulls, sharded_class_boxes
from knn_dask.rules.vote import INVERSE_POWER, VoteSpec

_CHUNK_ROWS = 512  # rows of a class handled at a time, so that their sums stay in the L1 cache


def distance_factor(angles: FloatArray) -> FloatArray:
    """The factor 1 + alpha of Eq. 6 and 7. With no row to take an angle to, alpha is pi / 2."""
    return 1 + np.where(np.isinf(angles), np.pi / 2, angles)


@dataclass(frozen=True)
class Geometric(Fuzzy):
    """Eq. 7; if `conditional`, Eq. 9: no lengthening for a class whose hull holds the query."""

    euclidean_only: ClassVar[bool] = True
    needs_second_pass: ClassVar[bool] = True
    reads_coordinates: ClassVar[bool] = True

    conditional: bool = True
    hull_tol: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.conditional not in (True, False):
            raise InputError(f"conditional must be true or false, not {self.conditional!r}.")
        require_number("hull_tol", self.hull_tol, "of at least 0", lambda tol: tol >= 0)

    @property
    def learns_from_labels(self) -> bool:
        return True

    @property
    def iterates_over_shards(self) -> bool:
        return self.conditional

    def bound_second_pass(self, map_shards: ShardMap, found: Neighborhood) -> FloatArray:
        """Infinity where an entry needs an angle for a class, and otherwise 0."""
        boxes = partial(sharded_class_boxes, map_shards, found.n_classes)
        wanted = self._wanted_angles(found, boxes, partial(in_sharded_hulls, map_shards))
        return np.where(wanted, np.inf, 0.0)

    def second_pass(self, index: Index, found: Neighborhood) -> FloatArray:
        """Compute each entry's angle for each class, or 0 where none applies."""
        table, by_class = found.table, index.by_class
        if found.second_pass_values.size:
            wanted = found.second_pass_values > 0
        else:
            boxes = partial(class_boxes, by_class, found.n_classes)
            wanted = self._wanted_angles(found, boxes, partial(in_hulls, by_class))
        mismatch = np.array(index.metric.mismatch, float)
        queries, points = found.queries.values, table.points.data[COORDINATES]
        angles = smallest_angles(
            by_class, mismatch, queries, table.query, points, table.point, wanted
        )
        return np.where(wanted, angles, 0.0)

    def _wanted_angles(
        self,
        found: Neighborhood,
        boxes: Callable[[], FloatArray],
        run_tests: Callable[[HullTests], BoolArray],
    ) -> BoolArray:
        """Flag the (entries, classes) that need an angle, given the means to test the hulls."""
        member = self.memberships(found) > 0
        needs_angles = _needs_angles(found.table, member)
        if self.conditional and needs_angles.any():
            tests = HullTests.near_boxes(
                found.queries.values, needs_angles, boxes(), found.metric, float(self.hull_tol)
            )
            needs_angles[tests.query, tests.label] = ~run_tests(tests)
        return np.asarray(member & needs_angles[found.table.query])

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        weight_factor = distance_factor(found.second_pass_values) ** -float(self.p)
        return VoteSpec(INVERSE_POWER, self.p, self.memberships(found) * weight_factor)


def _needs_angles(table: NeighborTable, member: BoolArray) -> BoolArray:
    """Flag the (queries, classes) whose votes the angles can change.

    Angles change nothing where one class has every vote, and are not used at distance 0.
    """
    voted: BoolArray = np.logical_or.reduceat(member, table.offsets[:-1], axis=0)
    voted[(voted.sum(axis=1) == 1) | (table.distance[table.offsets[:-1]] == 0)] = False
    return voted


@inlined
def _mismatches(
    codes: FloatArray, first: int, q: FloatArray, mismatch: FloatArray, out: FloatArray
) -> None:
    out[:] = 0.0
    for j in range(len(mismatch)):
        column = codes[j, first:]
        code = q[len(q) - len(mismatch) + j]
        cost = mismatch[j]
        for i in range(len(out)):
            out[i] += cost * (column[i] != code)


@inlined
def _add_nominal(
    column: FloatArray,
    q: float,
    x: float,
    cost: float,
    scale: float,
    dot: FloatArray,
    square: FloatArray,
) -> None:
    """For a column in which q and x differ. Costs are whole numbers, so `square` stays exact."""
    for i in range(len(dot)):
        change = cost * (column[i] != x) - cost * (column[i] != q)
        dot[i] += 0.5 * scale * (cost + change)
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
    """Find in a chunk the row s with the greatest cosine between q - x and s - x, or -1.

    q is the query and x the neighbour, which is never chosen itself. Cosines are compared as
    cos * |cos|, which needs no square root, and must exceed `greatest`. `from_q` has the rows'
    mismatch costs with q.
    """
    numeric = len(q) - len(mismatch)
    scale = 1 / np.sqrt(reduced_distance(q, x, mismatch, False))
    dot = work[0, : len(from_q)]
    square = work[1, : len(from_q)]
    direction = work[2]
    for i in range(len(dot)):
        dot[i] = 0.0
        square[i] = from_q[i]
    for j in range(numeric, len(q)):
        if q[j] != x[j]:
            _add_nominal(columns[j, first:], q[j], x[j], mismatch[j - numeric], scale, dot, square)
    for j in range(numeric):
        direction[j] = (q[j] - x[j]) * scale
    for j in range(0, numeric - 3, 4):
        _add_four(columns, j, first, x, direction, dot, square)
    for j in range(numeric - numeric % 4, numeric):
        _add_one(columns[j, first:], x[j], direction[j], dot, square)
    if not _any_greater(dot, square, greatest):
        return -1, greatest
    for i in range(len(dot)):
        dot[i] = -dot[i] * abs(dot[i]) / square[i] if square[i] > 0 else np.inf
    best = argmin_below(dot, -greatest)
    return (-1, greatest) if best < 0 else (first + best, -dot[best])


@step
def _length(
    q: FloatArray, s: FloatArray, x: FloatArray, a: float, b: float, mismatch: FloatArray
) -> float:
    """|a (q - x) + b (s - x)|."""
    numeric = len(q) - len(mismatch)
    total = 0.0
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
    a = 1 / _length(q, s, x, 1.0, 0.0, mismatch)
    b = 1 / _length(q, s, x, 0.0, 1.0, mismatch)
    across = _length(q, s, x, a, -b, mismatch)
    along = _length(q, s, x, a, b, mismatch)
    return float(2 * np.arctan2(across, along))


@kernel
def smallest_angles(
    by_class: ClassColumns,
    mismatch: FloatArray,
    queries: FloatArray,
    query: IntArray,
    points: FloatArray,
    point: IntArray,
    wanted: BoolArray,
) -> FloatArray:
    """Alpha of Eq. 6 and 7 for the `wanted` (entries, classes); infinite where there is no row."""
    angles = np.full(wanted.shape, np.inf)
    columns = by_class.columns
    codes = columns[len(columns) - len(mismatch) :]
    s = np.empty(len(columns))
    work = np.empty((3, max(_CHUNK_ROWS, len(s))))
    mismatches = np.empty(_CHUNK_ROWS)
    for c in range(len(by_class.start) - 1):
        entries = np.flatnonzero(wanted[:, c])
        best = np.full(len(entries), -1)
        greatest = np.full(len(entries), -2.0)
        for first in range(by_class.start[c], by_class.start[c + 1], _CHUNK_ROWS):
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
