"""D-SKNN (Denoeux 1995): each neighbour is evidence for its class, joined by Dempster's rule."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError, require_number
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Learned, LearnedShapes, Neighborhood, Rule, RuleTrainingSet, one_hot
from knn_dask.rules.comparators.ranks import TrainingRowSummary
from knn_dask.rules.vote import GIVEN, VoteSpec, entry_shares, normalize_per_query

#: The distances within a larger class are estimated from a sample of this many of its rows.
MAX_PAIRED_ROWS = 1000
#: For each class, the distance at which a neighbour's evidence has fallen by a factor of e.
_CLASS_DISTANCE = "reach"


@dataclass(frozen=True)
class Evidential(Rule):
    """A neighbour at distance d gives its class the mass ``alpha * exp(-(d / T) ** beta)``.

    T is the "mean" `pair_distance` within that class, as in Denoeux, or the "sum", as in KEEL.
    """

    fit_ignores_k: ClassVar[bool] = True

    alpha: float = 0.95
    beta: float = 1
    pair_distance: str = "mean"

    def __post_init__(self) -> None:
        require_number("alpha", self.alpha, "between 0 and 1", lambda alpha: 0 < alpha < 1)
        require_number("beta", self.beta, "above 0", lambda beta: beta > 0)
        if self.pair_distance not in ("mean", "sum"):
            raise InputError(f"Unknown pair_distance {self.pair_distance!r}: choose mean or sum.")

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        summary = TrainingRowSummary.from_training(training)
        order = training.sample(len(training))
        class_distance = np.zeros(training.n_classes)
        for label in np.unique(summary.label):
            members = order[summary.label[order] == label]
            class_distance[label] = _mean_distance(
                training.take(members[:MAX_PAIRED_ROWS]), training.metric
            )
            if self.pair_distance == "sum":
                class_distance[label] *= _pair_weight(summary.weight[members])
        return Learned({_CLASS_DISTANCE: np.where(class_distance > 0, class_distance, 1.0)})

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        return LearnedShapes({_CLASS_DISTANCE: (classes,)})

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        table = found.table
        shares = entry_shares(table, k)
        class_distance = found.learned[_CLASS_DISTANCE][table.label]
        with np.errstate(over="ignore"):
            scaled_distance = (table.distance / class_distance) ** self.beta
        evidence = -shares * np.log1p(-self.alpha * np.exp(-scaled_distance))
        belief, ignorance = _dempster(table, evidence, found.n_classes)
        # The pignistic probability: ignorance goes to all classes alike.
        undecided = normalize_per_query(table, shares) * ignorance[table.query] / found.n_classes
        memberships = belief[:, None] * one_hot(table.label, found.n_classes) + undecided[:, None]
        return VoteSpec(GIVEN, memberships=memberships, given=np.ones(len(memberships)))


def _dempster(
    table: NeighborTable, evidence: FloatArray, classes: int
) -> tuple[FloatArray, FloatArray]:
    """Each entry's part of its class's mass, and each query's ignorance, up to a factor for each.

    With E the sum of a class's `evidence`, its mass is to the ignorance as exp(E) - 1 is to 1.
    """
    cell = table.query * classes + table.label
    totals = np.bincount(cell, evidence, len(table) * classes).reshape(len(table), classes)
    top = totals.max(axis=1, keepdims=True)  # divided out, so that nothing overflows
    masses = np.exp(totals - top) * -np.expm1(-totals)
    per_evidence = masses / np.where(totals > 0, totals, 1.0)
    return evidence * per_evidence.ravel()[cell], np.exp(-top[:, 0])


def _pair_weight(weight: FloatArray) -> float:
    """The number of unordered pairs, each counted as the product of its rows' weights."""
    return float(weight[1:] @ np.cumsum(weight)[:-1])


def _mean_distance(rows: Rows, metric: Metric) -> float:
    """Over all pairs of the rows; 0 if there is none."""
    if len(rows) < 2:
        return 0.0
    numbers = np.arange(len(rows))
    index = Index(replace(rows, number=numbers), metric)
    both_ways = sum(
        float(rows.weight_or_ones[positions][table.query] @ (table.weight * table.distance))
        for positions, table in index.search(rows.values, len(rows), leave_out=numbers)
    )
    return both_ways / 2 / _pair_weight(rows.weight_or_ones)
