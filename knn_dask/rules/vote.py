"""Counting the votes in a neighbour table, for one k or many, under the tie rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable, end_of_tie
from knn_dask.rules import weights
from knn_dask.rules.weights import DUAL, DUDANI, GIVEN, HASSANAT, INVERSE_POWER

#: Votes this close, relative to the larger, are tied.
VOTE_TOLERANCE = 1e-12


class Ballot(NamedTuple):
    """How the entries of one table vote."""

    weighting: int
    power: float = 1.0
    #: What each entry gives each class, (entries, classes). If empty, all goes to its own.
    grades: Floats = np.empty((0, 0))
    #: With the weighting GIVEN, each entry's whole weight. A class's negative total counts as 0.
    given: Floats = np.empty(0)

    def entries(self, start: int, stop: int) -> "Ballot":
        return self._replace(grades=self.grades[start:stop], given=self.given[start:stop])


def probabilities(
    table: NeighborTable, ballot: Ballot, ks: Sequence[int] | Ints, class_weight: Floats
) -> Floats:
    """Class probabilities, (queries, len(ks), classes), for ascending `ks`.

    The largest is always the predicted class: the winner of a tied vote is raised by a rounding.
    """
    return _count(table, ballot, np.asarray(ks, np.int64), class_weight)[0]


def influence(table: NeighborTable, ballot: Ballot, k: int, class_weight: Floats) -> Floats:
    """Each entry's part in its query's vote; a query's parts sum to 1."""
    given = _count(table, ballot, np.array([k]), class_weight)[1]
    given *= ballot.grades @ class_weight if len(ballot.grades) else class_weight[table.label]
    totals = np.bincount(table.query, given, len(table))
    return given / np.where(totals > 0, totals, 1.0)[table.query]


def _count(
    table: NeighborTable, ballot: Ballot, ks: Ints, class_weight: Floats
) -> tuple[Floats, Floats]:
    sums = weights.hassanat_sums(ks[-1]) if ballot.weighting == HASSANAT else np.empty((2, 0))
    ballot = ballot._replace(power=float(ballot.power), grades=np.ascontiguousarray(ballot.grades))
    votes = np.empty((len(table), len(ks), len(class_weight)))
    given = ballot.given.copy() if ballot.weighting == GIVEN else np.zeros(len(table.distance))
    entries = table.offsets, table.distance, table.count, table.label
    _tally(*entries, ballot, sums, ks, np.array(class_weight, float), votes, given)
    return votes, given


@inlined
def last_group(
    distance: Floats, count: Ints, kth: int, rows: int, k: int
) -> tuple[int, int, float]:
    """The entries tied with the k-th, and the share of a vote that each of their rows has.

    `rows` counts the rows up to and including entry `kth`.
    """
    first, tied = kth, count[kth]
    while first > 0 and distance[first - 1] >= distance[kth] * (1 - TIE_TOLERANCE):
        first -= 1
        tied += count[first]
    places = min(k, rows) - (rows - tied)
    end = end_of_tie(distance, kth)
    for entry in range(kth + 1, end):
        tied += count[entry]
    return first, end, places / tied


@inlined
def _weight(ballot: Ballot, distance: float, nearest: float, kth: float) -> float:
    if ballot.weighting == INVERSE_POWER:
        return weights.inverse_power(distance, nearest, ballot.power)
    if ballot.weighting == DUDANI and nearest < kth:
        return weights.dudani(distance, nearest, kth)
    if ballot.weighting == DUAL and nearest < kth:
        return weights.dual(distance, nearest, kth)
    return 1.0


@inlined
def _cast(votes: Floats, given: Floats, label: Ints, grades: Floats, start: int, stop: int) -> None:
    if len(grades) == 0:
        for entry in range(start, stop):
            votes[label[entry]] += given[entry]
        return
    for entry in range(start, stop):
        for c in range(len(votes)):
            votes[c] += given[entry] * grades[entry, c]


@inlined
def _decide(votes: Floats, class_weight: Floats, distance: Floats, label: Ints) -> None:
    """Make votes probabilities. A tie goes to the class with the nearest row, then the first."""
    total = top = 0.0
    for c in range(len(votes)):
        votes[c] = max(votes[c], 0.0) * class_weight[c]
        total += votes[c]
        top = votes[c] if votes[c] > top else top
    if total == 0.0:
        votes[:] = top = 1.0
        total = len(votes)
    lowest, tied = top * (1 - VOTE_TOLERANCE), 0
    for c in range(len(votes)):
        tied += votes[c] >= lowest
    if tied > 1:
        winner, end = len(votes), len(distance)
        for entry in range(len(distance)):
            if entry < end and votes[label[entry]] >= lowest:
                end = min(end, end_of_tie(distance, entry))
                winner = min(winner, label[entry])
        if winner == len(votes):  # no tied class has a row among the neighbours
            winner = 0
            while votes[winner] < lowest:
                winner += 1
        for c in range(len(votes)):
            if votes[c] >= lowest:
                votes[c] = top * (1 + 1e-15) if c == winner else top
    for c in range(len(votes)):
        votes[c] /= total


@kernel
def _tally(
    offsets: Ints,
    distances: Floats,
    counts: Ints,
    labels: Ints,
    ballot: Ballot,
    sums: Floats,
    ks: Ints,
    class_weight: Floats,
    out: Floats,
    all_given: Floats,
) -> None:
    settled = np.empty(len(class_weight))  # the votes of the entries before the last group
    for query in range(len(out)):
        span = slice(offsets[query], offsets[query + 1])
        distance, count, label = distances[span], counts[span], labels[span]
        given, grades = all_given[span], ballot.grades[span]
        reached = rows = done = 0
        settled[:] = 0.0
        for i, k in enumerate(ks):
            while rows < k and reached < len(count):
                rows += count[reached]
                reached += 1
            votes = out[query, i]
            first, end, share = 0, 0, 0.0
            if reached:
                first, end, share = last_group(distance, count, reached - 1, rows, k)
            if ballot.weighting >= DUDANI:  # these weights change with k
                settled[:], done = 0.0, 0
            if ballot.weighting == HASSANAT:
                weights.share_places(distance[:end], count, sums, k, given)
            elif reached and ballot.weighting != GIVEN:
                kth = distance[reached - 1]
                nearest = distance[0] if first else kth
                for entry in range(done, first):
                    given[entry] = count[entry] * _weight(ballot, distance[entry], nearest, kth)
                share *= _weight(ballot, kth, nearest, kth)
                for entry in range(first, end):
                    given[entry] = count[entry] * share
            _cast(settled, given, label, grades, done, first)
            done = first
            for c in range(len(votes)):
                votes[c] = settled[c]
            _cast(votes, given, label, grades, first, end)
            _decide(votes, class_weight, distance[:end], label)
