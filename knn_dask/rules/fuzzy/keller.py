"""Keller's fuzzy k-NN: neighbours vote with their memberships, weighted by d^-p."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.checks import require_count, require_number
from knn_dask.common.errors import InputError
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Learned, Neighborhood, RowData, Rule, Shapes, Training, one_hot
from knn_dask.rules.class_vote import probabilities
from knn_dask.rules.vote import Ballot, Ks
from knn_dask.rules.weights import INVERSE_POWER, UNIFORM

MEMBERSHIPS = "memberships"


def keller_memberships(ks: Ks, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    """0.51 for a row's own class, plus 0.49 times each class's share of its k neighbours.

    The shape is (rows, len(ks), classes).
    """
    memberships = probabilities(table, Ballot(UNIFORM), ks, np.ones(classes))
    memberships *= 0.49
    memberships[np.arange(len(rows)), :, rows.label] += 0.51
    return memberships


def membership_lines(ks: Ks, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    """The memberships at each k, side by side."""
    return keller_memberships(ks, classes, table, rows).reshape(len(rows), len(ks) * classes)


def learn_memberships(training: Training, k_init: int) -> RowData:
    """Every training row's Keller memberships."""
    memberships = partial(membership_lines, [k_init], training.n_classes)
    return training.once(f"keller-{k_init}", lambda: training.from_neighbors(k_init, memberships))


@dataclass(frozen=True)
class Fuzzy(Rule):
    """Eq. 1 of the geometric paper, with crisp or Keller memberships."""

    fit_ignores_k: ClassVar[bool] = True
    ballot_ignores_k: ClassVar[bool] = True

    init: str = "crisp"
    k_init: int = 3
    p: float = 2

    def __post_init__(self) -> None:
        if self.init not in ("crisp", "keller"):
            raise InputError(f"Unknown init {self.init!r}: choose crisp or keller.")
        require_count("k_init", self.k_init)
        require_number("p", self.p, "above 0", lambda p: p > 0)

    @property
    def learns_from_labels(self) -> bool:
        return self.init == "keller"

    def fit(self, training: Training, k: int) -> Learned:
        if self.init == "crisp":
            return Learned()
        return Learned(row_data={MEMBERSHIPS: learn_memberships(training, self.k_init)})

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        return Shapes(row_data={} if self.init == "crisp" else {MEMBERSHIPS: classes})

    def memberships(self, found: Neighborhood) -> FloatArray:
        """Each entry's membership of each class."""
        if self.init == "crisp":
            return one_hot(found.table.label, found.n_classes)
        return found.row_data(MEMBERSHIPS)

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        if self.init == "crisp":
            return Ballot(INVERSE_POWER, self.p)
        return Ballot(INVERSE_POWER, self.p, self.memberships(found))
