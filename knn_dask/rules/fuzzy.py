"""Keller's fuzzy k-NN: neighbours vote with their memberships, weighted by d^-p."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError, require_count, require_number
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import (
    Learned,
    LearnedShapes,
    Neighborhood,
    RowData,
    Rule,
    RuleTrainingSet,
    one_hot,
)
from knn_dask.rules.vote import INVERSE_POWER, UNIFORM, Ks, VoteSpec, probabilities

MEMBERSHIPS = "memberships"
#: Keller's split of a row's membership, under which its own class always has the most.
_OWN_CLASS_SHARE = 0.51
_NEIGHBORS_SHARE = 0.49


def keller_memberships(ks: Ks, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    """0.51 for a row's own class, plus 0.49 times each class's share of its k neighbours.

    The shape is (rows, len(ks), classes).
    """
    memberships = probabilities(table, VoteSpec(UNIFORM), ks, np.ones(classes))
    memberships *= _NEIGHBORS_SHARE
    memberships[np.arange(len(rows)), :, rows.label] += _OWN_CLASS_SHARE
    return memberships


def flat_memberships(ks: Ks, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    """Keller's memberships as row data, of shape (rows, len(ks) * classes)."""
    return keller_memberships(ks, classes, table, rows).reshape(len(rows), len(ks) * classes)


def learn_memberships(training: RuleTrainingSet, k_init: int) -> RowData:
    """Every training row's Keller memberships."""
    memberships = partial(flat_memberships, [k_init], training.n_classes)
    return training.cached(f"keller-{k_init}", lambda: training.map_neighbors(k_init, memberships))


@dataclass(frozen=True)
class Fuzzy(Rule):
    """Eq. 1 of the geometric paper, with crisp or Keller memberships."""

    fit_ignores_k: ClassVar[bool] = True
    vote_ignores_k: ClassVar[bool] = True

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

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        if self.init == "crisp":
            return Learned()
        return Learned(row_data={MEMBERSHIPS: learn_memberships(training, self.k_init)})

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        return LearnedShapes(row_data={} if self.init == "crisp" else {MEMBERSHIPS: classes})

    def memberships(self, found: Neighborhood) -> FloatArray:
        """Each entry's membership of each class."""
        if self.init == "crisp":
            return one_hot(found.table.label, found.n_classes)
        return found.row_data(MEMBERSHIPS)

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        if self.init == "crisp":
            return VoteSpec(INVERSE_POWER, self.p)
        return VoteSpec(INVERSE_POWER, self.p, self.memberships(found))
