"""Comparators that choose the number of neighbours for each query."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.errors import require_count
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable
from knn_dask.rules.base import Learned, LearnedShapes, Neighborhood, Rule, RuleTrainingSet
from knn_dask.rules.comparators.memberships import ANY_K, FEW_KS, is_correct
from knn_dask.rules.comparators.ranks import TieGroups, best_ranks
from knn_dask.rules.vote import (
    GIVEN,
    UNIFORM,
    VOTE_TOLERANCE,
    VoteSpec,
    entry_shares,
    probabilities,
)

#: Splits whose costs differ by less than this, times the squared range, are equally good.
_SAME_COST = 1e-9


@dataclass(frozen=True)
class ClusterK(Rule):
    """1NC (Bulut and Amasyali 2017): the nearest cluster of a query's neighbours votes.

    This is an interpretation, not the published definition: the ``k * clusters`` nearest rows are
    clustered by their distance to the query, so k is a cluster's mean size.
    """

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    clusters: int = 5

    def __post_init__(self) -> None:
        require_count("clusters", self.clusters)

    def depth(self, k: int, learned: Arrays) -> int:
        return k * self.clusters

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        groups = TieGroups.from_table(found.table)
        counts = np.minimum(groups.rows, self.depth(k, found.learned) - groups.nearer)
        k_per_query = _nearest_cluster_sizes(
            groups.offsets, groups.distance, counts, int(self.clusters)
        )
        return VoteSpec(UNIFORM, k_per_query=k_per_query)


@kernel
def _nearest_cluster_sizes(
    offsets: IntArray, distance: FloatArray, counts: IntArray, clusters: int
) -> IntArray:
    """Count the rows in each query's nearest cluster, given its tie groups."""
    sizes = np.zeros(len(offsets) - 1, np.int64)
    for query in range(len(sizes)):
        span = slice(offsets[query], offsets[query + 1])
        groups = min(span.stop - span.start, 1)
        if span.stop - span.start > clusters:
            moments = np.zeros((span.stop - span.start + 1, 3))
            _accumulate(distance[span], counts[span], moments)
            groups = _first_run(moments, clusters, np.empty(len(moments)))
        for group in range(groups):
            sizes[query] += counts[span.start + group]
    return sizes


@inlined
def _accumulate(distance: FloatArray, counts: IntArray, moments: FloatArray) -> None:
    """Row i of `moments` sums 1, x and x^2 over the first i groups; x runs from 0 to 1."""
    for i in range(len(distance)):
        x = (distance[i] - distance[0]) / (distance[-1] - distance[0])
        moments[i + 1, 0] = moments[i, 0] + counts[i]
        moments[i + 1, 1] = moments[i, 1] + counts[i] * x
        moments[i + 1, 2] = moments[i, 2] + counts[i] * x * x


@inlined
def _deviation(moments: FloatArray, start: int, stop: int) -> float:
    """The squared deviations of a run of groups from its mean, summed."""
    counts = moments[stop, 0] - moments[start, 0]
    total = moments[stop, 1] - moments[start, 1]
    return float(moments[stop, 2] - moments[start, 2] - total * total / counts)


@inlined
def _first_run(moments: FloatArray, runs: int, rest: FloatArray) -> int:
    """The length of the shortest first run among the splits with the least squared deviation.

    By dynamic programming: ``rest[i]`` is the least cost of splitting the groups from i on, and
    each iteration allows one more run.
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
    """The least cost of one run from `start` plus the `rest` after it."""
    least = np.inf
    for stop in range(start + 1, len(rest)):
        run = _deviation(moments, start, stop)
        if run >= least:  # a longer run only costs more
            break
        least = min(least, run + rest[stop])
    return least


#: The local region holds the square root of the number of training rows, up to this many: every
#: row stores a number for each k, and every query sums the square of that.
MAX_LOCAL_ROWS = 100
_LOCAL_ROWS = "sphere_rows"
_HITS = "hits"


@dataclass(frozen=True)
class LocalK(Rule):
    """Each query uses the smallest k that best classifies the rows around it. k is ignored.

    This is an interpretation that follows Wettschereck and Dietterich. It stands in for
    Bhattacharya, Ghosh and Chowdhury (2014), whose definition was not available.
    """

    fit_ignores_k: ClassVar[bool] = True
    vote_ignores_k: ClassVar[bool] = True
    ks_to_try: ClassVar[Sequence[int]] = ANY_K

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        size = min(math.ceil(math.sqrt(len(training))), MAX_LOCAL_ROWS)
        correct = training.map_neighbors(size, partial(_hits_by_k, size, training.n_classes))
        return Learned({_LOCAL_ROWS: np.array([size])}, {_HITS: correct})

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        return LearnedShapes({_LOCAL_ROWS: (1,)}, {_HITS: MAX_LOCAL_ROWS})

    def depth(self, k: int, learned: Arrays) -> int:
        return int(learned[_LOCAL_ROWS][0])

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        from scipy.sparse import csr_array

        table = found.table
        correct = found.point_data(_HITS)
        shares = entry_shares(table, self.depth(k, found.learned))
        regions = csr_array((shares, table.point, table.offsets), (len(table), len(correct)))
        local_accuracy = regions @ correct
        is_best = local_accuracy >= local_accuracy.max(axis=1, keepdims=True) * (1 - VOTE_TOLERANCE)
        return VoteSpec(UNIFORM, k_per_query=is_best.argmax(axis=1) + 1)


def _hits_by_k(size: int, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    """1 where a row's k nearest classify it correctly, for k = 1, 2, ...; 0 beyond `size`."""
    proba = probabilities(table, VoteSpec(UNIFORM), range(1, size + 1), np.ones(classes))
    return np.pad(is_correct(proba, rows), [(0, 0), (0, MAX_LOCAL_ROWS - size)])


#: The paper's lambda.
_LIST_LENGTH = "list_length"
#: The distance at which a row's list ends, and the share that a query at that distance would get.
_LIST_END = "list_end"
#: Lists are first searched to this length, which doubles until it suffices.
_FIRST_DEPTH = 16


@dataclass(frozen=True)
class Natural(Rule):
    """Natural neighbours (Zhu, Feng and Huang 2016): rows that are in each other's lists.

    A neighbour votes if the query would be in its own list. k is ignored. The search follows public
    implementations; the vote is an interpretation, not a published definition.
    """

    fit_ignores_k: ClassVar[bool] = True
    vote_ignores_k: ClassVar[bool] = True
    ks_to_try: ClassVar[Sequence[int]] = ANY_K

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        length = _stable_length(training)
        ends = training.map_neighbors(length, partial(_list_ends, length))
        return Learned({_LIST_LENGTH: np.array([length])}, {_LIST_END: ends})

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        return LearnedShapes({_LIST_LENGTH: (1,)}, {_LIST_END: 2})

    def depth(self, k: int, learned: Arrays) -> int:
        return int(learned[_LIST_LENGTH][0])

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        table = found.table
        length = self.depth(k, found.learned)
        radius, share_if_tied = found.row_data(_LIST_END).T
        tied = np.abs(table.distance - radius) <= TIE_TOLERANCE * radius
        shares = entry_shares(table, length)
        mutual = shares * np.select([tied, table.distance < radius], [share_if_tied, 1.0])
        has_no_mutual = np.bincount(table.query, mutual, len(table)) == 0
        weights = np.where(has_no_mutual[table.query], shares, mutual)
        return VoteSpec(GIVEN, given=weights, k_per_query=np.full(len(table), length))


def _stable_length(training: RuleTrainingSet) -> int:
    """The smallest list length at which every row is in some list, or no further row joins one."""
    depth = _FIRST_DEPTH
    while True:
        ranks = best_ranks(training, depth)
        joining = np.bincount(ranks[ranks <= depth], minlength=depth + 1)[1:]
        stable = (joining == 0) | (np.cumsum(joining) == len(training))
        if stable.any():
            return int(stable.argmax()) + 1
        depth *= 2


def _list_ends(length: int, table: NeighborTable, rows: Rows) -> FloatArray:
    if not len(table.distance):  # the only row has no list
        return np.zeros((len(rows), 2))
    groups = TieGroups.from_table(table)
    last = groups.offsets[1:] - 1
    share_if_tied = (length - groups.nearer[last]) / (groups.rows[last] + 1)
    return np.column_stack([groups.distance[last], share_if_tied])
