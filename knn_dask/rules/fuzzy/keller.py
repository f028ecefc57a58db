"""Keller's fuzzy k-NN: neighbours vote with their memberships, weighted by d^-p."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from knn_dask.common.arrays import Floats
from knn_dask.common.checks import require_count, require_number
from knn_dask.common.errors import InputError
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import AnyTraining, Rule, one_hot
from knn_dask.rules.vote import Ballot, probabilities
from knn_dask.rules.weights import INVERSE_POWER, UNIFORM


def keller_memberships(k_init: int, classes: int, table: NeighborTable, rows: Rows) -> Floats:
    """0.51 for a row's own class, plus 0.49 times each class's share of its k_init neighbours."""
    shares = probabilities(table, Ballot(UNIFORM), [k_init], np.ones(classes))[:, 0]
    return 0.51 * one_hot(rows.label, classes) + 0.49 * shares


@dataclass(frozen=True)
class Fuzzy(Rule):
    """Eq. 1 of the geometric paper, with crisp or Keller memberships."""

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

    @property
    def _key(self) -> str:
        return f"keller-{self.k_init}"

    def learn(self, training: AnyTraining) -> tuple[Self, AnyTraining]:
        if self.init == "crisp":
            return self, training
        memberships = partial(keller_memberships, self.k_init, training.n_classes)
        return self, training.noted_from_neighbors(self._key, self.k_init, memberships)

    def memberships(self, table: NeighborTable, classes: int) -> Floats:
        """Each entry's membership of each class."""
        return one_hot(table.label, classes) if self.init == "crisp" else table.note(self._key)

    def ballot(self, table: NeighborTable, classes: int, surveyed: Floats) -> Ballot:
        if self.init == "crisp":
            return Ballot(INVERSE_POWER, self.p)
        return Ballot(INVERSE_POWER, self.p, self.memberships(table, classes))
