"""Neutrosophic k-NN: neighbours vote with their truth, indeterminacy and falsity."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from knn_dask.common.arrays import Floats
from knn_dask.common.checks import require_number
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import AnyTraining, Rule, one_hot
from knn_dask.rules.neutrosophic.centres import Centres, class_sums
from knn_dask.rules.vote import Ballot, influence
from knn_dask.rules.weights import INVERSE_POWER

#: With delta="auto", falsity exceeds 0.5 on the rest of the training rows.
_ORDINARY_SHARE = 0.95


def _inverse_powers(squared: Floats, m: float) -> tuple[Floats, Floats]:
    """Each distance to the power -2/(m-1), relative to the least's; and that least, squared."""
    least = squared.min(axis=1, keepdims=True)
    ratio = np.divide(least, squared, out=np.ones_like(squared), where=squared > least)
    return ratio ** (1 / (m - 1)), least[:, 0]


def triples(centres: Centres, delta: float, m: float, values: Floats) -> Floats:
    """Eq. 3 to 5: T for each class, then I, then F. Shape (rows, classes + 2); rows sum to 1."""
    squared = np.column_stack([centres.squared_distances(values), np.full(len(values), delta**2)])
    terms, _ = _inverse_powers(squared, m)
    terms /= terms.sum(axis=1, keepdims=True)
    return terms


def _break_even_delta(centres: Centres, m: float, rows: Rows) -> Floats:
    """The delta at which each row's falsity is 0.5."""
    terms, least = _inverse_powers(centres.squared_distances(rows.values), m)
    delta: Floats = np.sqrt(least) * terms.sum(axis=1) ** (-(m - 1) / 2)
    return delta


@dataclass(frozen=True)
class Neutrosophic(Rule):
    """Eq. 6 and 7, with `label_weight` of each vote going to the neighbour's own class."""

    euclidean_only: ClassVar[bool] = True

    label_weight: float = 0.75
    delta: float | str = "auto"
    m: float = 2
    q: float = 2
    centres: Centres | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        require_number("label_weight", self.label_weight, "from 0 to 1", lambda w: 0 <= w <= 1)
        if self.delta != "auto":
            require_number("delta", self.delta, 'above 0 or "auto"', lambda delta: delta > 0)
        require_number("m", self.m, "above 1", lambda m: m > 1)
        require_number("q", self.q, "above 1", lambda q: q > 1)

    @property
    def learns_from_labels(self) -> bool:
        return True

    @property
    def _key(self) -> str:
        return f"triples-{float(self.m)!r}-{float(self.delta)!r}"

    def learn(self, training: AnyTraining) -> tuple[Self, AnyTraining]:
        sums = training.each(partial(class_sums, training.metric, training.n_classes))
        centres = Centres(training.metric, np.sum(sums, axis=0))
        delta = self.delta
        if delta == "auto":
            evens = np.concatenate(training.each(partial(_break_even_delta, centres, self.m)))
            delta = float(np.quantile(evens, _ORDINARY_SHARE) or evens.max() or 1.0)
        rule = replace(self, delta=delta, centres=centres)
        return rule, training.noted(rule._key, rule.triples)

    def triples(self, rows: Rows) -> Floats:
        """T, I and F of scaled rows, from the learned rule."""
        assert self.centres is not None
        return triples(self.centres, float(self.delta), self.m, rows.values)

    def ballot(self, table: NeighborTable, classes: int, surveyed: Floats) -> Ballot:
        truth, w = table.note(self._key)[:, :classes], self.label_weight
        grades = w * one_hot(table.label, classes) + (1 - w) * truth
        return Ballot(INVERSE_POWER, 2 / (self.q - 1), grades)

    def memberships(self, table: NeighborTable, k: int, classes: int) -> Floats:
        """Eq. 6 itself: the votes with I - F, which is the same for every class, left in."""
        ballot = self.ballot(table, classes, np.empty((0, 0)))
        doubt = table.note(self._key)[:, classes:] @ [1.0, -1.0]
        grades = ballot.grades + (1 - self.label_weight) * doubt[:, None]
        weight = influence(table, Ballot(INVERSE_POWER, ballot.power), k, np.ones(classes))
        return np.add.reduceat(weight[:, None] * grades, table.offsets[:-1], axis=0)
