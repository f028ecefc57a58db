"""Neighbour weights, the sums of votes, and class probabilities.

Rows tied with the k-th nearest share the remaining votes equally.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable, end_of_tie

UNIFORM, INVERSE_POWER, GIVEN, DUDANI, DUAL, HASSANAT = range(6)
WEIGHTINGS = {
    "uniform": UNIFORM,
    "distance": INVERSE_POWER,
    "dudani": DUDANI,
    "dual": DUAL,
    "hassanat": HASSANAT,
}
#: Values of k, ascending.
Ks: TypeAlias = Sequence[int] | IntArray
#: Votes this close, relative to the larger, are tied.
VOTE_TOLERANCE = 1e-12
_TIE_BREAK_FACTOR = 1 + 1e-15
#: Replaces the class of a neighbour with zero weight, so that it breaks no tie.
_ABSTAINS = -1


@inlined
def changes_with_k(weighting: int) -> bool:
    """Whether the weight of a neighbour nearer than the k-th depends on k."""
    return weighting in (DUDANI, DUAL, HASSANAT)


@inlined
def distance_weight(
    weighting: int, power: float, distance: float, nearest: float, kth: float
) -> float:
    """The weight of a row at `distance`, under any weighting that ignores its rank."""
    if weighting == INVERSE_POWER:
        return inverse_power(distance, nearest, power)
    if weighting == DUDANI and nearest < kth:
        return dudani(distance, nearest, kth)
    if weighting == DUAL and nearest < kth:
        return dual(distance, nearest, kth)
    return 1.0


@inlined
def inverse_power(distance: float, nearest: float, power: float) -> float:
    """d^-p, relative to the nearest row's so that it cannot overflow.

    If the nearest row is at 0, only the rows at 0 vote.
    """
    if distance == nearest:
        return 1.0
    ratio = nearest / distance
    return ratio if power == 1.0 else ratio * ratio if power == 2.0 else ratio**power


@inlined
def dudani(distance: float, nearest: float, kth: float) -> float:
    """WKNN: falls linearly from 1 at the nearest row to 0 at the k-th."""
    return (kth - distance) / (kth - nearest)


@inlined
def dual(distance: float, nearest: float, kth: float) -> float:
    """DWKNN: Dudani's weight, lowered further for distant rows."""
    return dudani(distance, nearest, kth) * (kth + nearest) / (kth + distance)


def hassanat_sums(k: int) -> FloatArray:
    """Cumulative sums from which `hassanat` gets the weight of any range of ranks up to k."""
    rank = np.arange(1, k + 1)
    terms = np.stack([np.ones(k), rank // 2]) / np.log2(1 + rank)
    return np.hstack([np.zeros((2, 1)), np.cumsum(terms, axis=1)])


@inlined
def hassanat(sums: FloatArray, k: int, after: int, through: int) -> float:
    """The sum of (ceil(k/2) - floor(i/2)) / log2(1 + i) over the ranks after < i <= through."""
    through = min(through, k - 1 + k % 2)  # the last rank of an even k weighs exactly 0
    plain, halves = sums[0, through] - sums[0, after], sums[1, through] - sums[1, after]
    return float((k + 1) // 2 * plain - halves)


@inlined
def _weigh_by_rank(
    distance: FloatArray,
    count: IntArray,
    sample_weight: FloatArray,
    sums: FloatArray,
    k: int,
    out: FloatArray,
) -> None:
    """Write Hassanat's weights. Tied rows share the weight of the ranks that they occupy."""
    first = before = 0
    while first < len(distance):
        end = end_of_tie(distance, first)
        rows = 0
        for entry in range(first, end):
            rows += count[entry]
        weight = hassanat(sums, k, before, before + rows) / rows if before < k else 0.0
        for entry in range(first, end):
            out[entry] = weight * sample_weight[entry]
        first, before = end, before + rows


class VoteSpec(NamedTuple):
    """How the entries of a neighbour table vote: their weighting and their class memberships."""

    weighting: int
    power: float = 1.0
    #: Of shape (entries, classes). If empty, each entry votes for its own class alone.
    memberships: FloatArray = np.empty((0, 0))
    #: With the weighting GIVEN, each entry's final weight, its sample weight included.
    given: FloatArray = np.empty(0)
    #: A k for each query, if they differ.
    k_per_query: IntArray = np.empty(0, np.int64)


class VoteSums(NamedTuple):
    """The votes at some values of k."""

    votes: FloatArray  # (queries, ks, columns)
    voters: IntArray  # (queries, ks): how many of the query's entries vote
    weight: FloatArray  # of each entry, at the last k


def sum_votes(table: NeighborTable, spec: VoteSpec, ks: Ks, columns: int) -> VoteSums:
    """Sum weight times memberships over each query's entries, for each k."""
    ks = np.asarray(ks, np.int64)
    rank_sums = np.empty((2, 0))
    if spec.weighting == HASSANAT:
        rank_sums = hassanat_sums(spec.k_per_query.max(initial=ks[-1]))
    spec = VoteSpec(
        spec.weighting,
        float(spec.power),
        np.ascontiguousarray(spec.memberships, float),
        np.ascontiguousarray(spec.given, float),
        np.ascontiguousarray(spec.k_per_query, np.int64),
    )
    sums = VoteSums(
        np.empty((len(table), len(ks), columns)),
        np.empty((len(table), len(ks)), np.int64),
        np.zeros(len(table.distance)),
    )
    entries = table.offsets, table.distance, table.count, table.weight, table.label
    _sum_votes(*entries, spec, rank_sums, ks, sums)
    return sums


def entry_weights(table: NeighborTable, spec: VoteSpec, k: int) -> FloatArray:
    """The weight of each entry's vote."""
    no_classes = spec._replace(memberships=np.empty((len(table.distance), 0)))
    return sum_votes(table, no_classes, [k], 0).weight


def entry_shares(table: NeighborTable, k: int) -> FloatArray:
    """Each entry's sample weight. Entries tied with the k-th get only their share of it."""
    return entry_weights(table, VoteSpec(UNIFORM), k)


def normalize_per_query(table: NeighborTable, weight: FloatArray) -> FloatArray:
    """Scale the entries' weights so that each query's sum to 1."""
    query = table.query
    totals = np.bincount(query, weight, len(table))
    return weight / np.where(totals > 0, totals, 1.0)[query]


@inlined
def last_tie_group(
    distance: FloatArray, count: IntArray, kth: int, rows: int, k: int
) -> tuple[int, int, float]:
    """Return the range of the entries tied with the k-th, and each tied row's share of a vote.

    `rows` counts the rows up to and including entry `kth`.
    """
    first = kth
    tied = count[kth]
    while first > 0 and distance[first - 1] >= distance[kth] * (1 - TIE_TOLERANCE):
        first -= 1
        tied += count[first]
    remaining = min(k, rows) - (rows - tied)
    end = end_of_tie(distance, kth)
    for entry in range(kth + 1, end):
        tied += count[entry]
    return first, end, remaining / tied


@inlined
def _weigh_by_distance(
    spec: VoteSpec,
    distance: FloatArray,
    sample_weight: FloatArray,
    kth: float,
    start: int,
    group: tuple[int, int, float],
    out: FloatArray,
) -> None:
    """Weigh the entries from `start` through the last tie `group`."""
    first, end, share = group
    weighting, power = spec.weighting, spec.power
    nearest = distance[0] if first else kth
    for entry in range(start, first):
        weight = distance_weight(weighting, power, distance[entry], nearest, kth)
        out[entry] = sample_weight[entry] * weight
    share *= distance_weight(weighting, power, kth, nearest, kth)
    for entry in range(first, end):
        out[entry] = sample_weight[entry] * share


@inlined
def _add_votes(
    votes: FloatArray,
    weight: FloatArray,
    label: IntArray,
    memberships: FloatArray,
    start: int,
    stop: int,
) -> None:
    if len(memberships) == 0:
        for entry in range(start, stop):
            votes[label[entry]] += weight[entry]
        return
    for entry in range(start, stop):
        for c in range(len(votes)):
            votes[c] += weight[entry] * memberships[entry, c]


@kernel
def _sum_votes(
    offsets: IntArray,
    distances: FloatArray,
    counts: IntArray,
    sample_weights: FloatArray,
    labels: IntArray,
    spec: VoteSpec,
    rank_sums: FloatArray,
    ks: IntArray,
    out: VoteSums,
) -> None:
    """As k grows, the votes of the entries before the last tie group are carried forward."""
    carried = np.empty(out.votes.shape[2])
    for query in range(len(out.votes)):
        span = slice(offsets[query], offsets[query + 1])
        distance, count, sample_weight, label = (
            distances[span],
            counts[span],
            sample_weights[span],
            labels[span],
        )
        weight, memberships, given = out.weight[span], spec.memberships[span], spec.given[span]
        reached = rows = n_carried = 0
        for i in range(len(ks)):
            k = spec.k_per_query[query] if len(spec.k_per_query) else ks[i]
            while rows < k and reached < len(count):
                rows += count[reached]
                reached += 1
            group = (
                last_tie_group(distance, count, reached - 1, rows, k) if reached else (0, 0, 0.0)
            )
            first, end, _ = group
            if i == 0 or changes_with_k(spec.weighting):
                n_carried = 0
                for c in range(len(carried)):
                    carried[c] = 0.0
            if spec.weighting == GIVEN:
                for entry in range(n_carried, end):
                    weight[entry] = given[entry]
            elif spec.weighting == HASSANAT:
                _weigh_by_rank(distance[:end], count, sample_weight, rank_sums, k, weight)
            elif reached:
                kth = distance[reached - 1]
                _weigh_by_distance(spec, distance, sample_weight, kth, n_carried, group, weight)
            _add_votes(carried, weight, label, memberships, n_carried, first)
            n_carried = first
            votes = out.votes[query, i]
            for c in range(len(votes)):
                votes[c] = carried[c]
            _add_votes(votes, weight, label, memberships, first, end)
            out.voters[query, i] = end


def probabilities(
    table: NeighborTable, spec: VoteSpec, ks: Ks, class_weight: FloatArray
) -> FloatArray:
    """Class probabilities, (queries, len(ks), classes). A class's negative total counts as 0.

    The winner of a tied vote is raised by a rounding error, so the argmax is the predicted class.
    """
    votes, voters, _ = sum_votes(table, spec, ks, len(class_weight))
    label = table.label
    if spec.weighting == GIVEN:
        label = np.where(spec.given == 0, _ABSTAINS, label)
    _votes_to_probabilities(
        table.offsets, table.distance, label, voters, np.array(class_weight, float), votes
    )
    return votes


def influence(table: NeighborTable, spec: VoteSpec, k: int, class_weight: FloatArray) -> FloatArray:
    """Each entry's share of its query's vote. A query's shares sum to 1."""
    class_factor = (
        spec.memberships @ class_weight if len(spec.memberships) else class_weight[table.label]
    )
    return normalize_per_query(table, entry_weights(table, spec, k) * class_factor)


@step
def break_tie(votes: FloatArray, top: float, distance: FloatArray, label: IntArray) -> None:
    """Break a tie in favour of the class with the nearest row, and then of the first class."""
    lowest = top * (1 - VOTE_TOLERANCE)
    winner = len(votes)
    end = len(distance)
    for entry in range(len(distance)):
        if entry < end and label[entry] != _ABSTAINS and votes[label[entry]] >= lowest:
            end = min(end, end_of_tie(distance, entry))
            winner = min(winner, label[entry])
    if winner == len(votes):  # no tied class has a row among the neighbours
        winner = 0
        while votes[winner] < lowest:
            winner += 1
    for c in range(len(votes)):
        if votes[c] >= lowest:
            votes[c] = top * _TIE_BREAK_FACTOR if c == winner else top


@inlined
def _weigh_classes(votes: FloatArray, class_weight: FloatArray) -> tuple[float, float]:
    """Apply class weights, and return the sum and the maximum. Without votes, all classes tie."""
    total = top = 0.0
    for c in range(len(votes)):
        votes[c] = max(votes[c], 0.0) * class_weight[c]
        total += votes[c]
        top = votes[c] if votes[c] > top else top
    if total > 0.0:
        return total, top
    for c in range(len(votes)):
        votes[c] = 1.0
    return float(len(votes)), 1.0


@kernel
def _votes_to_probabilities(
    offsets: IntArray,
    distance: FloatArray,
    label: IntArray,
    voters: IntArray,
    class_weight: FloatArray,
    out: FloatArray,
) -> None:
    for query in range(out.shape[0]):
        for i in range(out.shape[1]):
            votes = out[query, i]
            total, top = _weigh_classes(votes, class_weight)
            tied = 0
            for c in range(len(votes)):
                tied += votes[c] >= top * (1 - VOTE_TOLERANCE)
            if tied > 1:
                span = slice(offsets[query], offsets[query] + voters[query, i])
                break_tie(votes, top, distance[span], label[span])
            for c in range(len(votes)):
                votes[c] /= total
