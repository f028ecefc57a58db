"""Weighing the entries of a neighbour table and summing their votes, under the tie rule."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable, end_of_tie
from knn_dask.rules import weights
from knn_dask.rules.weights import GIVEN, HASSANAT, UNIFORM

#: Values of k, ascending.
Ks: TypeAlias = Sequence[int] | IntArray


class Ballot(NamedTuple):
    """How the entries of one table vote."""

    weighting: int
    power: float = 1.0
    #: What each entry gives each class, (entries, classes). If empty, all goes to its own.
    grades: FloatArray = np.empty((0, 0))
    #: With the weighting GIVEN, each entry's whole weight, its mass included.
    given: FloatArray = np.empty(0)
    #: A k for each query, if they differ.
    own_k: IntArray = np.empty(0, np.int64)


class VoteSums(NamedTuple):
    """The votes at some values of k."""

    votes: FloatArray  # (queries, ks, columns)
    voters: IntArray  # (queries, ks): how many of the query's entries have a place
    weight: FloatArray  # of each entry, at the last k


def sum_votes(table: NeighborTable, ballot: Ballot, ks: Ks, columns: int) -> VoteSums:
    """Weight times grades, summed over each query's entries."""
    ks = np.asarray(ks, np.int64)
    places = np.empty((2, 0))
    if ballot.weighting == HASSANAT:
        places = weights.hassanat_sums(ballot.own_k.max(initial=ks[-1]))
    ballot = Ballot(
        ballot.weighting,
        float(ballot.power),
        np.ascontiguousarray(ballot.grades, float),
        np.ascontiguousarray(ballot.given, float),
        np.ascontiguousarray(ballot.own_k, np.int64),
    )
    sums = VoteSums(
        np.empty((len(table), len(ks), columns)),
        np.empty((len(table), len(ks)), np.int64),
        np.zeros(len(table.distance)),
    )
    entries = table.offsets, table.distance, table.count, table.mass, table.label
    _sum_votes(*entries, ballot, places, ks, sums)
    return sums


def entry_weights(table: NeighborTable, ballot: Ballot, k: int) -> FloatArray:
    """What each entry weighs."""
    ungraded = ballot._replace(grades=np.empty((len(table.distance), 0)))
    return sum_votes(table, ungraded, [k], 0).weight


def entry_shares(table: NeighborTable, k: int) -> FloatArray:
    """Each entry's share of the k places, times its mass."""
    return entry_weights(table, Ballot(UNIFORM), k)


def as_parts(table: NeighborTable, weight: FloatArray) -> FloatArray:
    """The entries' weights, scaled so that each query's sum to 1."""
    query = table.query
    totals = np.bincount(query, weight, len(table))
    return weight / np.where(totals > 0, totals, 1.0)[query]


@inlined
def last_group(
    distance: FloatArray, count: IntArray, kth: int, rows: int, k: int
) -> tuple[int, int, float]:
    """The entries tied with the k-th, and the share of a vote that each of their rows has.

    `rows` counts the rows up to and including entry `kth`.
    """
    first = kth
    tied = count[kth]
    while first > 0 and distance[first - 1] >= distance[kth] * (1 - TIE_TOLERANCE):
        first -= 1
        tied += count[first]
    places = min(k, rows) - (rows - tied)
    end = end_of_tie(distance, kth)
    for entry in range(kth + 1, end):
        tied += count[entry]
    return first, end, places / tied


@inlined
def _weigh_by_distance(
    ballot: Ballot,
    distance: FloatArray,
    mass: FloatArray,
    kth: float,
    start: int,
    group: tuple[int, int, float],
    out: FloatArray,
) -> None:
    """Weigh the entries from `start` through the last tie `group`."""
    first, end, share = group
    weighting, power = ballot.weighting, ballot.power
    nearest = distance[0] if first else kth
    for entry in range(start, first):
        weight = weights.by_distance(weighting, power, distance[entry], nearest, kth)
        out[entry] = mass[entry] * weight
    share *= weights.by_distance(weighting, power, kth, nearest, kth)
    for entry in range(first, end):
        out[entry] = mass[entry] * share


@inlined
def _cast(
    votes: FloatArray,
    weight: FloatArray,
    label: IntArray,
    grades: FloatArray,
    start: int,
    stop: int,
) -> None:
    if len(grades) == 0:
        for entry in range(start, stop):
            votes[label[entry]] += weight[entry]
        return
    for entry in range(start, stop):
        for c in range(len(votes)):
            votes[c] += weight[entry] * grades[entry, c]


@kernel
def _sum_votes(
    offsets: IntArray,
    distances: FloatArray,
    counts: IntArray,
    masses: FloatArray,
    labels: IntArray,
    ballot: Ballot,
    places: FloatArray,
    ks: IntArray,
    out: VoteSums,
) -> None:
    """As k grows, the votes of the entries before the last tie group are carried forward."""
    carried = np.empty(out.votes.shape[2])
    for query in range(len(out.votes)):
        span = slice(offsets[query], offsets[query + 1])
        distance, count, mass, label = distances[span], counts[span], masses[span], labels[span]
        weight, grades, given = out.weight[span], ballot.grades[span], ballot.given[span]
        reached = rows = n_carried = 0
        for i in range(len(ks)):
            k = ballot.own_k[query] if len(ballot.own_k) else ks[i]
            while rows < k and reached < len(count):
                rows += count[reached]
                reached += 1
            group = last_group(distance, count, reached - 1, rows, k) if reached else (0, 0, 0.0)
            first, end, _ = group
            if i == 0 or weights.changes_with_k(ballot.weighting):
                n_carried = 0
                for c in range(len(carried)):
                    carried[c] = 0.0
            if ballot.weighting == GIVEN:
                for entry in range(n_carried, end):
                    weight[entry] = given[entry]
            elif ballot.weighting == HASSANAT:
                weights.share_places(distance[:end], count, mass, places, k, weight)
            elif reached:
                kth = distance[reached - 1]
                _weigh_by_distance(ballot, distance, mass, kth, n_carried, group, weight)
            _cast(carried, weight, label, grades, n_carried, first)
            n_carried = first
            votes = out.votes[query, i]
            for c in range(len(votes)):
                votes[c] = carried[c]
            _cast(votes, weight, label, grades, first, end)
            out.voters[query, i] = end
