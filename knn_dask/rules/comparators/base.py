"""What the comparators that vote with learned memberships have in common."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Neighborhood, RowData, Rule, Shapes, Training
from knn_dask.rules.class_vote import probabilities
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import INVERSE_POWER

#: The values of k in the geometric paper's Table 7, for rules that pay for every k that they try.
FEW_KS = (3, 5, 7, 9)
#: For rules that ignore k.
ANY_K = (1,)
_INVERSE_SQUARE = 2


@dataclass(frozen=True)
class MembershipVote(Rule):
    """Neighbours vote with the memberships that `fit` gave them, weighted by 1 / d^2."""

    ballot_ignores_k: ClassVar[bool] = True

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        return Shapes(row_data={MEMBERSHIPS: classes})

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        return Ballot(INVERSE_POWER, _INVERSE_SQUARE, found.row_data(MEMBERSHIPS))


def misclassified(training: Training, memberships: RowData, k: int) -> BoolArray:
    """The rows that a `MembershipVote` of their k nearest other rows gets wrong."""
    voters = training.with_row_data(MEMBERSHIPS, memberships)
    errors = voters.from_neighbors(k, partial(_errors, k, training.n_classes))
    return training.collect(errors)[:, 0].astype(bool)


def _errors(k: int, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    ballot = Ballot(INVERSE_POWER, _INVERSE_SQUARE, table.row_data(MEMBERSHIPS))
    return 1 - hits(probabilities(table, ballot, [k], np.ones(classes)), rows)


def hits(proba: FloatArray, rows: Rows) -> FloatArray:
    """From probabilities of shape (rows, ks, classes): 1 where the row's class wins, else 0."""
    return np.where(proba.argmax(axis=2) == rows.label[:, None], 1.0, 0.0)
