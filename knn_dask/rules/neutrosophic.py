"""Neutrosophic k-NN: neighbours vote with their truth, indeterminacy and falsity."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import require_number
from knn_dask.common.jit import kernel
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE
from knn_dask.rules.base import Learned, LearnedShapes, Neighborhood, Rule, RuleTrainingSet, one_hot
from knn_dask.rules.vote import INVERSE_POWER, VoteSpec, influence

#: With delta="auto", falsity is at most 0.5 for this share of the training rows.
_DELTA_QUANTILE = 0.95
TRIPLES = "triples"
CLASS_SUMS = "class_sums"
DELTA = "delta"


@dataclass(frozen=True)
class Neutrosophic(Rule):
    """Eq. 6 and 7, with `label_weight` of each vote going to the neighbour's own class."""

    euclidean_only: ClassVar[bool] = True
    fit_ignores_k: ClassVar[bool] = True
    vote_ignores_k: ClassVar[bool] = True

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

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        shard_sums = training.map_shards(partial(class_sums, training.metric, training.n_classes))
        sums = np.sum(shard_sums, axis=0)
        centres = ClassCentres(training.metric, sums)
        if self.delta == "auto":
            break_even = np.concatenate(
                training.map_shards(partial(_break_even_delta, centres, self.m))
            )
            delta = float(np.quantile(break_even, _DELTA_QUANTILE) or break_even.max() or 1.0)
        else:
            delta = float(self.delta)
        triples = training.map_rows(partial(_triples, centres, delta, self.m))
        return Learned({CLASS_SUMS: sums, DELTA: np.array(delta)}, {TRIPLES: triples})

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        sums = classes, layout.numeric + sum(layout.levels) + 1
        return LearnedShapes({CLASS_SUMS: sums, DELTA: ()}, {TRIPLES: classes + 2})

    def triples(self, found: Neighborhood) -> FloatArray:
        """T, I and F of the queries."""
        centres = ClassCentres(found.metric, found.learned[CLASS_SUMS])
        return _triples(centres, float(found.learned[DELTA]), self.m, found.queries)

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        truth = found.row_data(TRIPLES)[:, : found.n_classes]
        crisp = one_hot(found.table.label, found.n_classes)
        memberships = self.label_weight * crisp + (1 - self.label_weight) * truth
        return VoteSpec(INVERSE_POWER, 2 / (self.q - 1), memberships)

    def memberships(self, found: Neighborhood, k: int) -> FloatArray:
        """Eq. 6 itself: the votes with I - F, which is the same for every class, left in."""
        table, classes = found.table, found.n_classes
        spec = self.vote_spec(found, k)
        offset = found.row_data(TRIPLES)[:, classes:] @ [1.0, -1.0]
        memberships = spec.memberships + (1 - self.label_weight) * offset[:, None]
        weight = influence(table, VoteSpec(INVERSE_POWER, spec.power), k, np.ones(classes))
        return np.add.reduceat(weight[:, None] * memberships, table.offsets[:-1], axis=0)


def class_sums(metric: Metric, classes: int, rows: Rows) -> FloatArray:
    """For each class, the weighted sums of the numeric and one-hot columns, then of weights."""
    numeric = rows.values.shape[1] - len(metric.mismatch)
    weight = rows.weight_or_ones
    sums = np.zeros((classes, numeric + metric.one_hot_offsets[-1] + 1))
    for j in range(numeric):
        sums[:, j] = np.bincount(rows.label, rows.values[:, j] * weight, classes)
    axes = numeric + metric.one_hot_offsets[:-1] + rows.values[:, numeric:].astype(np.int64)
    np.add.at(sums, (rows.label[:, None], axes), weight[:, None])
    sums[:, -1] = np.bincount(rows.label, weight, classes)
    return sums


@dataclass(frozen=True)
class ClassCentres:
    """Class means, computed from `class_sums` over the whole training set.

    A nominal column counts as its one-hot encoding times sqrt(mismatch / 2).
    """

    metric: Metric
    sums: FloatArray

    @cached_property
    def _means(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The numeric means, the scaled one-hot means, and the scale of each one-hot column."""
        sizes = self.sums[:, -1:]
        means = self.sums[:, :-1] / np.where(sizes > 0, sizes, 1.0)
        one_hot_scales = np.repeat(
            np.sqrt(np.array(self.metric.mismatch) / 2), self.metric.levels or 0
        )
        numeric = means.shape[1] - len(one_hot_scales)
        return means[:, :numeric].copy(), means[:, numeric:] * one_hot_scales, one_hot_scales

    def squared_distances(self, values: FloatArray) -> FloatArray:
        """To each centre, then to the midpoint of the two nearest: (rows, classes + 1).

        A class with no rows is infinitely far.
        """
        numbers, shares, one_hot_scales = self._means
        squared = _squared_distances(np.ascontiguousarray(values[:, : numbers.shape[1]]), numbers)
        squared += (shares**2).sum(axis=1) + sum(self.metric.mismatch) / 2
        for first, codes in zip(
            self.metric.one_hot_offsets, values.T[numbers.shape[1] :], strict=False
        ):
            axis = first + codes.astype(np.int64)
            squared -= 2 * one_hot_scales[first] * shares.T[axis]
        squared[:, self.sums[:, -1] == 0] = np.inf
        return np.maximum(np.column_stack([squared, self._to_midpoint(squared)]), 0.0)

    def _to_midpoint(self, squared: FloatArray) -> FloatArray:
        """The squared distance to the two nearest centres' midpoint, by Apollonius's theorem."""
        rows = np.arange(len(squared))
        first = _nearest_centre(squared)
        others = squared.copy()
        others[rows, first] = np.inf
        second = _nearest_centre(others) if np.count_nonzero(self.sums[:, -1]) > 1 else first
        pairs, which = np.unique(first * len(self.sums) + second, return_inverse=True)
        centres = np.hstack(self._means[:2])
        ends = zip(*np.divmod(pairs, len(self.sums)), strict=True)
        between = np.array([((centres[a] - centres[b]) ** 2).sum() for a, b in ends])
        middle: FloatArray = (squared[rows, first] + squared[rows, second]) / 2 - between[which] / 4
        return middle


def _nearest_centre(squared: FloatArray) -> IntArray:
    """The first of the nearest centres, so that rounding does not choose between tied ones."""
    minimum = squared.min(axis=1, keepdims=True)
    first: IntArray = np.argmax(squared <= minimum + np.abs(minimum) * TIE_TOLERANCE, axis=1)
    return first


@kernel
def _squared_distances(rows: FloatArray, centres: FloatArray) -> FloatArray:
    squared = np.zeros((len(rows), len(centres)))
    for i in range(len(rows)):
        for c in range(len(centres)):
            for j in range(rows.shape[1]):
                squared[i, c] += (rows[i, j] - centres[c, j]) ** 2
    return squared


def _inverse_powers(squared: FloatArray, m: float) -> tuple[FloatArray, FloatArray]:
    """Each distance over the smallest, to the power -2/(m-1); and the smallest, squared."""
    minimum = squared.min(axis=1, keepdims=True)
    ratio = np.divide(minimum, squared, out=np.ones_like(squared), where=squared > minimum)
    return ratio ** (1 / (m - 1)), minimum[:, 0]


def _triples(centres: ClassCentres, delta: float, m: float, rows: Rows) -> FloatArray:
    """Eq. 3 to 5: T for each class, then I, then F. Shape (rows, classes + 2); rows sum to 1."""
    to_centres = centres.squared_distances(rows.values)
    squared = np.column_stack([to_centres, np.full(len(rows), delta**2)])
    terms, _ = _inverse_powers(squared, m)
    terms /= terms.sum(axis=1, keepdims=True)
    return terms


def _break_even_delta(centres: ClassCentres, m: float, rows: Rows) -> FloatArray:
    """The delta at which each row's falsity is 0.5."""
    terms, minimum = _inverse_powers(centres.squared_distances(rows.values), m)
    delta: FloatArray = np.sqrt(minimum) * terms.sum(axis=1) ** (-(m - 1) / 2)
    return delta
