"""1NC (Bulut and Amasyali 2017): the nearest cluster of a query's neighbours votes.

This is a reading, not the published definition: the neighbours' distances are what is clustered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.checks import require_count
from knn_dask.common.jit import inlined, kernel
from knn_dask.rules.base import Neighborhood, Rule
from knn_dask.rules.comparators.base import FEW_KS
from knn_dask.rules.comparators.places import TieGroups
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import UNIFORM

#: Splits whose costs differ by less than this, times the squared range, are equally good.
_SAME_COST = 1e-9


@dataclass(frozen=True)
class ClusterK(Rule):
    """The ``k * clusters`` nearest rows are split by distance, so k is a cluster's mean size."""

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    clusters: int = 5

    def __post_init__(self) -> None:
        require_count("clusters", self.clusters)

    def depth(self, k: int, learned: Arrays) -> int:
        return k * self.clusters

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        groups = TieGroups.of(found.table)
        places = np.minimum(groups.rows, self.depth(k, found.learned) - groups.nearer)
        own_k = _nearest_cluster_sizes(groups.offsets, groups.distance, places, int(self.clusters))
        return Ballot(UNIFORM, own_k=own_k)


@kernel
def _nearest_cluster_sizes(
    offsets: IntArray, distance: FloatArray, places: IntArray, clusters: int
) -> IntArray:
    """The places in each query's first cluster, given its tie groups."""
    sizes = np.zeros(len(offsets) - 1, np.int64)
    for query in range(len(sizes)):
        span = slice(offsets[query], offsets[query + 1])
        groups = min(span.stop - span.start, 1)
        if span.stop - span.start > clusters:
            moments = np.zeros((span.stop - span.start + 1, 3))
            _accumulate(distance[span], places[span], moments)
            groups = _first_run(moments, clusters, np.empty(len(moments)))
        for group in range(groups):
            sizes[query] += places[span.start + group]
    return sizes


@inlined
def _accumulate(distance: FloatArray, places: IntArray, moments: FloatArray) -> None:
    """Line i sums 1, x and x^2 over the places of the first i groups; x runs from 0 to 1."""
    for i in range(len(distance)):
        x = (distance[i] - distance[0]) / (distance[-1] - distance[0])
        moments[i + 1, 0] = moments[i, 0] + places[i]
        moments[i + 1, 1] = moments[i, 1] + places[i] * x
        moments[i + 1, 2] = moments[i, 2] + places[i] * x * x


@inlined
def _deviation(moments: FloatArray, start: int, stop: int) -> float:
    """The squared deviations of a run of groups from its mean, summed."""
    places = moments[stop, 0] - moments[start, 0]
    total = moments[stop, 1] - moments[start, 1]
    return float(moments[stop, 2] - moments[start, 2] - total * total / places)


@inlined
def _first_run(moments: FloatArray, runs: int, rest: FloatArray) -> int:
    """The length of the shortest first run among the splits of least deviation.

    `rest` is room for the least cost of splitting the groups from each one on, into one more run
    at every turn.
    """
    groups = len(moments) - 1
    for start in range(groups):
        rest[start] = np.inf
    rest[groups] = 0.0
    for _ in range(runs - 1):
        for start in range(groups + 1):
            rest[start] = _least_cost(moments, rest, start)
    good_enough = _least_cost(moments, rest, 0) + _SAME_COST
    length = 1
    while _deviation(moments, 0, length) + rest[length] > good_enough:
        length += 1
    return length


@inlined
def _least_cost(moments: FloatArray, rest: FloatArray, start: int) -> float:
    """Of a run from `start`, and the `rest` after it."""
    least = np.inf
    for stop in range(start + 1, len(rest)):
        run = _deviation(moments, start, stop)
        if run >= least:  # a longer run only costs more
            break
        least = min(least, run + rest[stop])
    return least
