"""Kriging votes: weights that account for the neighbours' positions.

Distance weights treat five neighbours on one side of the query like five around it. Ordinary
kriging takes the weights w, summing to 1, that minimise w'(K + N)w, where
K_ij = g(q, i) + g(q, j) - g(i, j), g is the square root of the Manhattan or squared Euclidean
distance, and the diagonal N stands for label noise. A row behind a nearer one then counts for
little, or even against its class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.errors import InputError, require_number
from knn_dask.common.jit import kernel, step
from knn_dask.neighbors.kernels.vectors import add_multiple
from knn_dask.neighbors.metric import reduced_distance
from knn_dask.rules.base import COORDINATES, Neighborhood, Rule
from knn_dask.rules.vote import GIVEN, VoteSpec, last_tie_group

#: The work is cubic in the rows. A last tie group that would exceed this many is left out.
MAX_NEIGHBORS = 64


def kriging_weights(found: Neighborhood, k: int, nuggets: FloatArray) -> FloatArray:
    """The entries' weights for each nugget: (nuggets, entries)."""
    table, metric = found.table, found.metric
    entries = table.offsets, table.distance, table.count, table.weight, table.point
    space = table.points.data[COORDINATES], np.array(metric.mismatch, float)
    return _weights(*entries, *space, metric.name == "manhattan", min(k, MAX_NEIGHBORS), nuggets)


@dataclass(frozen=True)
class Kriging(Rule):
    """Kriging over the k nearest rows, up to 64. N is `nugget` times the mean of g(q, i)."""

    needs_classes: ClassVar[bool] = False
    reads_coordinates: ClassVar[bool] = True
    ks_to_try: ClassVar[Sequence[int]] = (2, 4, 8, 16, 32, 48)

    nugget: float = 1.0

    def __post_init__(self) -> None:
        require_number("nugget", self.nugget, "above 0", lambda nugget: nugget > 0)

    def check(self, metric: str) -> None:
        if metric == "cosine":
            raise InputError("Kriging cannot use the cosine metric: choose euclidean or manhattan.")

    def depth(self, k: int, learned: Arrays) -> int:
        return min(k, MAX_NEIGHBORS)

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        return VoteSpec(GIVEN, given=kriging_weights(found, k, np.array([self.nugget], float))[0])


@step
def _solve_for_ones(system: FloatArray, size: int, out: FloatArray) -> None:
    """Solve a positive definite system by elimination; only its upper triangle is read."""
    out[:size] = 1.0
    for i in range(size):
        row = system[i]
        for j in range(i + 1, size):
            factor = -row[j] / row[i]
            start = j & ~7  # round to whole vectors of 8; the extra columns are never read
            add_multiple(system[j, start : (size + 7) & ~7], factor, row[start:])
            out[j] += factor * out[i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            out[i] -= system[i, j] * out[j]
        out[i] /= system[i, i]


@kernel
def _weights(
    offsets: IntArray,
    distances: FloatArray,
    counts: IntArray,
    sample_weights: FloatArray,
    points: IntArray,
    coordinates: FloatArray,
    mismatch: FloatArray,
    manhattan: bool,
    k: int,
    nuggets: FloatArray,
) -> FloatArray:
    weights = np.zeros((len(nuggets), len(distances)))
    covariance = np.zeros((MAX_NEIGHBORS, MAX_NEIGHBORS))
    system = np.zeros((MAX_NEIGHBORS, MAX_NEIGHBORS))
    to_query = np.empty(MAX_NEIGHBORS)
    solution = np.empty(MAX_NEIGHBORS)
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        distance, count, point = distances[start:stop], counts[start:stop], points[start:stop]
        sample_weight = sample_weights[start:stop]
        if start == stop:
            continue
        reached = rows = 0
        while rows < k and reached < len(count):
            rows += count[reached]
            reached += 1
        first, end, _ = last_tie_group(distance, count, reached - 1, rows, k)
        size = end if count[:end].sum() <= MAX_NEIGHBORS else first
        if size == 0 or distance[size - 1] == 0:  # all rows are tied
            for entry in range(size or end):
                weights[:, start + entry] = (
                    sample_weight[entry] / sample_weight[: size or end].sum()
                )
            continue
        total = 0.0
        for i in range(size):
            to_query[i] = np.sqrt(distance[i]) if manhattan else distance[i]
            total += count[i] * to_query[i]
        for i in range(size):
            row, own = covariance[i], coordinates[point[i]]
            for j in range(i, size):
                row[j] = reduced_distance(own, coordinates[point[j]], mismatch, manhattan)
            for j in range(size):
                row[j] = to_query[i] + to_query[j] - np.sqrt(row[j]) if j >= i else 0.0
        mean_variogram = total / count[:size].sum()
        mean_weight = sample_weight[:size].sum() / count[:size].sum()
        for n, nugget in enumerate(nuggets):
            noise = nugget * mean_variogram * mean_weight
            for i in range(size):
                for j in range((size + 7) & ~7):
                    system[i, j] = covariance[i, j]
                system[i, i] += noise / sample_weight[i]
            _solve_for_ones(system, size, solution)
            solution_sum = solution[:size].sum()
            for i in range(size):
                weights[n, start + i] = solution[i] / solution_sum
    return weights
