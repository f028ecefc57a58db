"""From summed votes to class probabilities, with tied votes settled."""

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.table import NeighborTable, end_of_tie
from knn_dask.rules.vote import Ballot, Ks, as_parts, entry_weights, sum_votes
from knn_dask.rules.weights import GIVEN

#: Votes this close, relative to the larger, are tied.
VOTE_TOLERANCE = 1e-12
_A_ROUNDING_MORE = 1 + 1e-15
#: In place of the class of a neighbour that is given no weight, and so settles no tie.
_ABSTAINS = -1


def probabilities(
    table: NeighborTable, ballot: Ballot, ks: Ks, class_weight: FloatArray
) -> FloatArray:
    """Class probabilities, (queries, len(ks), classes). A class's negative total counts as 0.

    The largest is always the predicted class: the winner of a tied vote is raised by a rounding.
    """
    votes, voters, _ = sum_votes(table, ballot, ks, len(class_weight))
    label = table.label
    if ballot.weighting == GIVEN:
        label = np.where(ballot.given == 0, _ABSTAINS, label)
    _decide(table.offsets, table.distance, label, voters, np.array(class_weight, float), votes)
    return votes


def influence(table: NeighborTable, ballot: Ballot, k: int, class_weight: FloatArray) -> FloatArray:
    """Each entry's part in its query's vote; a query's parts sum to 1."""
    worth = ballot.grades @ class_weight if len(ballot.grades) else class_weight[table.label]
    return as_parts(table, entry_weights(table, ballot, k) * worth)


@step
def settle_tie(votes: FloatArray, top: float, distance: FloatArray, label: IntArray) -> None:
    """A tie goes to the class with the nearest row, then to the first."""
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
            votes[c] = top * _A_ROUNDING_MORE if c == winner else top


@inlined
def _weigh_classes(votes: FloatArray, class_weight: FloatArray) -> tuple[float, float]:
    """The total and the top of the weighted votes. With no votes at all, each class gets one."""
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
def _decide(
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
                settle_tie(votes, top, distance[span], label[span])
            for c in range(len(votes)):
                votes[c] /= total
