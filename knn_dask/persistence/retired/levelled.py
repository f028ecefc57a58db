"""Levelled votes: weights under which the neighbours centre on the query.

A weighted mean is biased when the neighbours lie mostly to one side of the query, along a
direction in which the answer changes. Here the weights w are changed by the least sum of squares
that makes the neighbours' weighted mean equal the query in the leading coordinates f:

    w_i + (f_i - mean f)' (S + ridge)^-1 (f_query - sum_j w_j f_j),   S = their scatter matrix.

So many rows can vote, to average out noise, without blurring. Some weights may be negative.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import require_count, require_number
from knn_dask.common.jit import kernel, step
from knn_dask.rules.base import COORDINATES, Neighborhood, Rule
from knn_dask.rules.vote import GIVEN, UNIFORM, VoteSpec, entry_weights

#: Weights fall to 0 this far out, as a share of the last row's distance, so that row still votes.
_EDGE = 1.001


@dataclass(frozen=True)
class Levelled(Rule):
    """Before levelling, a row at distance d, of at most D, weighs (D - d) / d^steepness.

    Attributes:
        coordinates: How many of the leading ones are levelled.
        ridge: Added to their variances among the neighbours.
        trust: Rows equal to the query vote apart: m of them against the rest, as m * trust to 1.
    """

    needs_classes: ClassVar[bool] = False
    reads_coordinates: ClassVar[bool] = True
    listed: ClassVar[bool] = False

    steepness: int = 0
    coordinates: int = 1
    ridge: float = 1e-4
    trust: float = 1.0

    def __post_init__(self) -> None:
        require_count("coordinates", self.coordinates)
        require_number(
            "steepness",
            self.steepness,
            "a whole number from 0",
            lambda power: power >= 0 and power % 1 == 0,
        )
        require_number("ridge", self.ridge, "above 0", lambda ridge: ridge > 0)
        require_number("trust", self.trust, "above 0", lambda trust: trust > 0)

    @property
    def leading_coordinates(self) -> int:
        return self.coordinates

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        table = found.table
        numeric = found.queries.values.shape[1] - len(found.metric.levels)
        size = min(self.coordinates, numeric)
        place = entry_weights(table, VoteSpec(UNIFORM), k)
        weights = np.zeros(len(place))
        _level(
            (table.offsets, table.distance, table.count, table.point, place),
            table.points.data[COORDINATES],
            np.ascontiguousarray(found.queries.values[:, :size]),
            (int(self.steepness), float(self.ridge), float(self.trust)),
            np.empty((size + 2, size)),
            weights,
        )
        return VoteSpec(GIVEN, given=weights)


@step
def _taper(distance: FloatArray, place: FloatArray, steepness: int, out: FloatArray) -> None:
    """Weights that sum to 1."""
    edge = _EDGE * distance[-1]
    total = 0.0
    for i in range(len(out)):
        out[i] = place[i] * (edge - distance[i]) / edge
        for _ in range(steepness):
            out[i] *= distance[0] / distance[i]
        total += out[i]
    for i in range(len(out)):
        out[i] /= total


@step
def _solve(matrix: FloatArray, vector: FloatArray) -> None:
    """Replace the vector by the solution of a positive definite system, by elimination."""
    for i in range(len(vector)):
        for j in range(i + 1, len(vector)):
            factor = matrix[j, i] / matrix[i, i]
            vector[j] -= factor * vector[i]
            for m in range(i, len(vector)):
                matrix[j, m] -= factor * matrix[i, m]
    for i in range(len(vector) - 1, -1, -1):
        for j in range(i + 1, len(vector)):
            vector[i] -= matrix[i, j] * vector[j]
        vector[i] /= matrix[i, i]


@step
def _tilt(
    points: FloatArray,
    point: IntArray,
    place: FloatArray,
    query: FloatArray,
    ridge: float,
    work: FloatArray,
    out: FloatArray,
) -> None:
    """Add the correction to the weights in `out`."""
    size = len(query)
    scatter = work[:size]
    centre = work[size]
    shortfall = work[size + 1]
    total = 0.0
    for i in range(len(out)):
        total += place[i]
    for a in range(size):
        plain = weighted = 0.0
        for i in range(len(out)):
            plain += place[i] * points[point[i], a]
            weighted += out[i] * points[point[i], a]
        centre[a] = plain / total
        shortfall[a] = query[a] - weighted
        for b in range(a + 1):
            product = 0.0
            for i in range(len(out)):
                own = points[point[i]]
                product += place[i] * (own[a] - centre[a]) * (own[b] - centre[b])
            scatter[a, b] = scatter[b, a] = product
        scatter[a, a] += ridge * total
    _solve(scatter, shortfall)
    for a in range(size):
        for i in range(len(out)):
            out[i] += place[i] * (points[point[i], a] - centre[a]) * shortfall[a]


@kernel
def _level(
    entries: tuple[IntArray, FloatArray, IntArray, IntArray, FloatArray],
    points: FloatArray,
    queries: FloatArray,
    settings: tuple[int, float, float],
    work: FloatArray,
    out: FloatArray,
) -> None:
    offsets, distance, count, point, place = entries
    steepness, ridge, trust = settings
    for query in range(len(queries)):
        start = first = offsets[query]
        stop = offsets[query + 1]
        equal_rows = 0
        equal_mass = 0.0
        while first < stop and distance[first] == 0:
            equal_rows += count[first]
            equal_mass += place[first]
            first += 1
        share = 1.0
        if first < stop:
            rest = slice(first, stop)
            _taper(distance[rest], place[rest], steepness, out[rest])
            _tilt(points, point[rest], place[rest], queries[query], ridge, work, out[rest])
            share = equal_rows * trust / (equal_rows * trust + 1)
        for entry in range(start, first):
            out[entry] = share * place[entry] / equal_mass
        for entry in range(first, stop):
            out[entry] *= 1 - share
