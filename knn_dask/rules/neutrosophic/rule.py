"""Neutrosophic k-NN: neighbours vote with their truth, indeterminacy and falsity."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.checks import require_number
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.base import Learned, Neighborhood, Rule, Shapes, Training, one_hot
from knn_dask.rules.class_vote import influence
from knn_dask.rules.neutrosophic.centres import Centres, class_sums
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import INVERSE_POWER

#: With delta="auto", falsity exceeds 0.5 on the rest of the training rows.
_ORDINARY_SHARE = 0.95
TRIPLES, CLASS_SUMS, DELTA = "triples", "class_sums", "delta"


def _inverse_powers(squared: FloatArray, m: float) -> tuple[FloatArray, FloatArray]:
    """Each distance to the power -2/(m-1), relative to the least's; and that least, squared."""
    least = squared.min(axis=1, keepdims=True)
    ratio = np.divide(least, squared, out=np.ones_like(squared), where=squared > least)
    return ratio ** (1 / (m - 1)), least[:, 0]


def _triples(centres: Centres, delta: float, m: float, rows: Rows) -> FloatArray:
    """Eq. 3 to 5: T for each class, then I, then F. Shape (rows, classes + 2); rows sum to 1."""
    to_centres = centres.squared_distances(rows.values)
    squared = np.column_stack([to_centres, np.full(len(rows), delta**2)])
    terms, _ = _inverse_powers(squared, m)
    terms /= terms.sum(axis=1, keepdims=True)
    return terms


def _break_even_delta(centres: Centres, m: float, rows: Rows) -> FloatArray:
    """The delta at which each row's falsity is 0.5."""
    terms, least = _inverse_powers(centres.squared_distances(rows.values), m)
    delta: FloatArray = np.sqrt(least) * terms.sum(axis=1) ** (-(m - 1) / 2)
    return delta


@dataclass(frozen=True)
class Neutrosophic(Rule):
    """Eq. 6 and 7, with `label_weight` of each vote going to the neighbour's own class."""

    euclidean_only: ClassVar[bool] = True
    fit_ignores_k: ClassVar[bool] = True
    ballot_ignores_k: ClassVar[bool] = True

    label_weight: float = 0.75
    delta: float | str = "auto"
    m: float = 2
    q: float = 2

    def __post_init__(self) -> None:
        require_number("label_weight", self.label_weight, "from 0 to 1", lambda w: 0 <= w <= 1)
        if self.delta != "auto":
            require_number("delta", self.delta, 'above 0 or "auto"', lambda delta: delta > 0)
        require_number("m", self.m, "above 1", lambda m: m > 1)
        require_number("q", self.q, "above 1", lambda q: q > 1)

    @property
    def learns_from_labels(self) -> bool:
        return True

    def fit(self, training: Training, k: int) -> Learned:
        sums = np.sum(training.each(partial(class_sums, training.metric, training.n_classes)), 0)
        centres = Centres(training.metric, sums)
        if self.delta == "auto":
            evens = np.concatenate(training.each(partial(_break_even_delta, centres, self.m)))
            delta = float(np.quantile(evens, _ORDINARY_SHARE) or evens.max() or 1.0)
        else:
            delta = float(self.delta)
        triples = training.per_row(partial(_triples, centres, delta, self.m))
        return Learned({CLASS_SUMS: sums, DELTA: np.array(delta)}, {TRIPLES: triples})

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        sums = classes, layout.numeric + sum(layout.levels) + 1
        return Shapes({CLASS_SUMS: sums, DELTA: ()}, {TRIPLES: classes + 2})

    def triples(self, found: Neighborhood) -> FloatArray:
        """T, I and F of the queries."""
        centres = Centres(found.metric, found.learned[CLASS_SUMS])
        return _triples(centres, float(found.learned[DELTA]), self.m, found.queries)

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        truth = found.row_data(TRIPLES)[:, : found.n_classes]
        crisp = one_hot(found.table.label, found.n_classes)
        grades = self.label_weight * crisp + (1 - self.label_weight) * truth
        return Ballot(INVERSE_POWER, 2 / (self.q - 1), grades)

    def memberships(self, found: Neighborhood, k: int) -> FloatArray:
        """Eq. 6 itself: the votes with I - F, which is the same for every class, left in."""
        table, classes = found.table, found.n_classes
        ballot = self.ballot(found, k)
        doubt = found.row_data(TRIPLES)[:, classes:] @ [1.0, -1.0]
        grades = ballot.grades + (1 - self.label_weight) * doubt[:, None]
        weight = influence(table, Ballot(INVERSE_POWER, ballot.power), k, np.ones(classes))
        return np.add.reduceat(weight[:, None] * grades, table.offsets[:-1], axis=0)
