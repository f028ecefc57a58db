"""Natural neighbours (Zhu, Feng and Huang 2016): rows that are in each other's lists.

The search follows public implementations. The vote is a reading, not a published definition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Arrays, FloatArray
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable
from knn_dask.rules.base import Learned, Neighborhood, Rule, Shapes, Training
from knn_dask.rules.comparators.base import ANY_K
from knn_dask.rules.comparators.places import TieGroups, best_places
from knn_dask.rules.vote import Ballot, entry_shares
from knn_dask.rules.weights import GIVEN

#: The paper's lambda.
_LIST_LENGTH = "list_length"
#: The distance at which a row's list ends, and the share that a query at that distance would get.
_LIST_END = "list_end"
_FIRST_DEPTH = 16


@dataclass(frozen=True)
class Natural(Rule):
    """A neighbour votes as far as the query would be in its own list. k is ignored."""

    fit_ignores_k: ClassVar[bool] = True
    ballot_ignores_k: ClassVar[bool] = True
    ks_to_try: ClassVar[Sequence[int]] = ANY_K

    def fit(self, training: Training, k: int) -> Learned:
        length = _stable_length(training)
        ends = training.from_neighbors(length, partial(_list_ends, length))
        return Learned({_LIST_LENGTH: np.array([length])}, {_LIST_END: ends})

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        return Shapes({_LIST_LENGTH: (1,)}, {_LIST_END: 2})

    def depth(self, k: int, learned: Arrays) -> int:
        return int(learned[_LIST_LENGTH][0])

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        table = found.table
        length = self.depth(k, found.learned)
        radius, share_if_tied = found.row_data(_LIST_END).T
        tied = np.abs(table.distance - radius) <= TIE_TOLERANCE * radius
        shares = entry_shares(table, length)
        mutual = shares * np.select([tied, table.distance < radius], [share_if_tied, 1.0])
        lonely = np.bincount(table.query, mutual, len(table)) == 0
        weights = np.where(lonely[table.query], shares, mutual)
        return Ballot(GIVEN, given=weights, own_k=np.full(len(table), length))


def _stable_length(training: Training) -> int:
    """The least length of the lists at which every row is in one, or no further row joins one."""
    depth = _FIRST_DEPTH
    while True:
        places = best_places(training, depth)
        joining = np.bincount(places[places <= depth], minlength=depth + 1)[1:]
        stable = (joining == 0) | (np.cumsum(joining) == len(training))
        if stable.any():
            return int(stable.argmax()) + 1
        depth *= 2


def _list_ends(length: int, table: NeighborTable, rows: Rows) -> FloatArray:
    if not len(table.distance):  # the only row has no list
        return np.zeros((len(rows), 2))
    groups = TieGroups.of(table)
    last = groups.offsets[1:] - 1
    share_if_tied = (length - groups.nearer[last]) / (groups.rows[last] + 1)
    return np.column_stack([groups.distance[last], share_if_tied])
