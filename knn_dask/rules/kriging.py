"""Kriging votes, for the automatic rule: weights that heed where the neighbours lie.

Distance weights treat five neighbours on one side of the query like five around it. Ordinary
kriging takes the weights w, summing to 1, that minimise w'(K + N)w, where
K_ij = g(q, i) + g(q, j) - g(i, j), g is the square root of the Manhattan or squared Euclidean
distance, and the diagonal N stands for label noise. A row behind a nearer one then counts for
little, or even against its class.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.checks import require_count, require_number
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel, step
from knn_dask.neighbors.metric import Metric, separation
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import COORDINATES, AnyTraining, Rule
from knn_dask.rules.geometric.wolfe import add_multiple
from knn_dask.rules.vote import Ballot, last_group
from knn_dask.rules.weights import GIVEN

#: The work is cubic in the rows. A last tie group that would pass this many is left out.
MOST_ROWS = 64


def kriging_weights(table: NeighborTable, metric: Metric, k: int, nuggets: Floats) -> Floats:
    """The entries' weights for each nugget: (nuggets, entries)."""
    entries = table.offsets, table.distance, table.count, table.point
    space = table.points.notes[COORDINATES], np.array(metric.mismatch, float)
    return _weights(*entries, *space, metric.name == "manhattan", k, nuggets)


@dataclass(frozen=True)
class Kriging(Rule):
    """Kriging over the k nearest rows. N is `nugget` times the mean of g(q, i)."""

    reads_coordinates: ClassVar[bool] = True

    k: int = 32
    nugget: float = 1.0
    metric: Metric = field(default=Metric(), compare=False, repr=False)

    def __post_init__(self) -> None:
        require_count("k", self.k)
        require_number("nugget", self.nugget, "above 0", lambda nugget: nugget > 0)

    def check(self, metric: str, sharded: bool) -> None:
        if metric == "cosine" or self.k > MOST_ROWS:
            raise InputError(f"Kriging takes at most {MOST_ROWS} rows, and no cosine distance.")

    def learn(self, training: AnyTraining) -> tuple[Self, AnyTraining]:
        return replace(self, metric=training.metric), training

    def ballot(self, table: NeighborTable, classes: int, surveyed: Floats) -> Ballot:
        weights = kriging_weights(table, self.metric, self.k, np.array([self.nugget], float))
        return Ballot(GIVEN, given=weights[0])


@step
def _solve_for_ones(system: Floats, size: int, out: Floats) -> None:
    """Solve a positive definite system by elimination; only its upper triangle is read."""
    out[:size] = 1.0
    for i in range(size):
        row = system[i]
        for j in range(i + 1, size):
            factor, start = -row[j] / row[i], j & ~7  # whole vectors: the surplus is never read
            add_multiple(system[j, start : (size + 7) & ~7], factor, row[start:])
            out[j] += factor * out[i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            out[i] -= system[i, j] * out[j]
        out[i] /= system[i, i]


@kernel
def _weights(
    offsets: Ints,
    distances: Floats,
    counts: Ints,
    points: Ints,
    coordinates: Floats,
    mismatch: Floats,
    manhattan: bool,
    k: int,
    nuggets: Floats,
) -> Floats:
    weights = np.zeros((len(nuggets), len(distances)))
    covariance, system = np.zeros((MOST_ROWS, MOST_ROWS)), np.zeros((MOST_ROWS, MOST_ROWS))
    to_query, solution = np.empty(MOST_ROWS), np.empty(MOST_ROWS)
    for query in range(len(offsets) - 1):
        start, stop = offsets[query], offsets[query + 1]
        distance, count, point = distances[start:stop], counts[start:stop], points[start:stop]
        reached = rows = 0
        while rows < k and reached < len(count):
            rows += count[reached]
            reached += 1
        first, end, _ = last_group(distance, count, reached - 1, rows, k)
        size = end if count[:end].sum() <= MOST_ROWS else first
        if size == 0 or distance[size - 1] == 0:  # nothing tells the rows apart
            for entry in range(size or end):
                weights[:, start + entry] = count[entry] / count[: size or end].sum()
            continue
        total = 0.0
        for i in range(size):
            to_query[i] = np.sqrt(distance[i]) if manhattan else distance[i]
            total += count[i] * to_query[i]
        for i in range(size):
            row, own = covariance[i], coordinates[point[i]]
            for j in range(i, size):
                row[j] = separation(own, coordinates[point[j]], mismatch, manhattan)
            for j in range(size):
                row[j] = to_query[i] + to_query[j] - np.sqrt(row[j]) if j >= i else 0.0
        for n, nugget in enumerate(nuggets):
            noise = nugget * total / count[:size].sum()
            for i in range(size):
                for j in range((size + 7) & ~7):
                    system[i, j] = covariance[i, j]
                system[i, i] += noise / count[i]
            _solve_for_ones(system, size, solution)
            whole = solution[:size].sum()
            for i in range(size):
                weights[n, start + i] = solution[i] / whole
    return weights
