"""Comparators whose neighbours vote with learned class memberships."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import require_count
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
from knn_dask.rules.comparators.ranks import NO_RANK, TrainingRowSummary, best_ranks
from knn_dask.rules.fuzzy import MEMBERSHIPS, keller_memberships, learn_memberships
from knn_dask.rules.vote import INVERSE_POWER, UNIFORM, VoteSpec, probabilities

#: The values of k in the geometric paper's Table 7, for rules that must refit for each k.
FEW_KS = (3, 5, 7, 9)
#: For rules that ignore k.
ANY_K = (1,)
_INVERSE_SQUARE = 2


@dataclass(frozen=True)
class MembershipVote(Rule):
    """Neighbours vote with the memberships that `fit` gave them, weighted by 1 / d^2."""

    vote_ignores_k: ClassVar[bool] = True

    def shapes(self, layout: Layout, classes: int) -> LearnedShapes:
        return LearnedShapes(row_data={MEMBERSHIPS: classes})

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        return VoteSpec(INVERSE_POWER, _INVERSE_SQUARE, found.row_data(MEMBERSHIPS))


def misclassified(training: RuleTrainingSet, memberships: RowData, k: int) -> BoolArray:
    """The rows that a `MembershipVote` of their k nearest other rows gets wrong."""
    voters = training.with_row_data(MEMBERSHIPS, memberships)
    errors = voters.map_neighbors(k, partial(_errors, k, training.n_classes))
    return training.collect(errors)[:, 0].astype(bool)


def _errors(k: int, classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    spec = VoteSpec(INVERSE_POWER, _INVERSE_SQUARE, table.row_data(MEMBERSHIPS))
    return 1 - is_correct(probabilities(table, spec, [k], np.ones(classes)), rows)


def is_correct(proba: FloatArray, rows: Rows) -> FloatArray:
    """From probabilities of shape (rows, ks, classes), 1 where the prediction is right, else 0."""
    return np.where(proba.argmax(axis=2) == rows.label[:, None], 1.0, 0.0)


_K_INIT = 5
_ACCEPTED_FROM = 0.6
_REJECTED_BELOW = 0.3
#: A membership that lies on a threshold must not cross it by the order of a sum.
_DECIMALS = 12


@dataclass(frozen=True)
class Intuitionistic(MembershipVote):
    """IF-KNN (Kuncheva 1995): a neighbour votes for a class, against it, or not at all.

    Votes are not weighted by distance.
    """

    fit_ignores_k: ClassVar[bool] = True

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        memberships = training.map_row_data(
            learn_memberships(training, _K_INIT), _thresholded_votes
        )
        return Learned(row_data={MEMBERSHIPS: memberships})

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        return VoteSpec(UNIFORM, memberships=found.row_data(MEMBERSHIPS))


def _thresholded_votes(memberships: FloatArray) -> FloatArray:
    """Votes from -1 to 1, moved to the range 0 to 1."""
    rounded = memberships.round(_DECIMALS)
    conditions = [rounded >= _ACCEPTED_FROM, rounded < _REJECTED_BELOW]
    votes: FloatArray = np.select(conditions, [memberships, memberships - 1], default=0.0)
    return (1 + votes) / 2


_TYPE2_SIZES = (1, 3, 5, 7, 9)


@dataclass(frozen=True)
class IntervalType2(MembershipVote):
    """IT2FKNN (Rhee and Hwang 2003): memberships averaged over several neighbourhood sizes.

    KEEL's type reduction is the mean, so no interval reaches the vote.
    """

    fit_ignores_k: ClassVar[bool] = True

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        means = training.map_neighbors(
            _TYPE2_SIZES[-1], partial(_mean_memberships, training.n_classes)
        )
        return Learned(row_data={MEMBERSHIPS: means})


def _mean_memberships(classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    means: FloatArray = keller_memberships(_TYPE2_SIZES, classes, table, rows).mean(axis=1)
    return means


@dataclass(frozen=True)
class FuzzyEdited(MembershipVote):
    """FENN (Yang and Chen 1998): fuzzy k-NN without the training rows that it misclassifies.

    Memberships come from `k_init` neighbours, and rows are classified by `k_edit`. None means k.
    """

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    k_init: int | None = None
    k_edit: int | None = None

    def __post_init__(self) -> None:
        if self.k_init is not None:
            require_count("k_init", self.k_init)
        if self.k_edit is not None:
            require_count("k_edit", self.k_edit)

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        memberships = learn_memberships(training, self.k_init or k)
        kept = ~misclassified(training, memberships, self.k_edit or k)
        return Learned(row_data={MEMBERSHIPS: memberships}, kept=kept if kept.any() else None)


@dataclass(frozen=True)
class FuzzyPruned(MembershipVote):
    """PFKNN (Arif, Akram and Minhas 2010): fuzzy k-NN among the rows near a class boundary.

    Misclassified rows join the boundary all at once, where KEEL adds them in row order.
    """

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    def fit(self, training: RuleTrainingSet, k: int) -> Learned:
        depth = max(k, FEW_KS[-1])
        ranks = training.cached(
            f"other-class-ranks-{depth}", lambda: _ranks_for_other_classes(training, depth)
        )
        boundary = ranks <= k
        wrong = misclassified(training, _memberships_within(training, boundary, k), k)
        kept = _drop_duplicates(TrainingRowSummary.from_training(training), boundary | wrong)
        return Learned(row_data={MEMBERSHIPS: _memberships_within(training, kept, k)}, kept=kept)


def _ranks_for_other_classes(training: RuleTrainingSet, depth: int) -> IntArray:
    """Each row's best rank in any row's list of the nearest rows of other classes."""
    labels = TrainingRowSummary.from_training(training).label
    present = np.unique(labels)
    if len(present) == 1:
        return np.ones(len(labels), np.int64)
    best = np.full(len(labels), NO_RANK)
    for label in present:
        own = labels == label
        best = np.minimum(best, best_ranks(training, depth, asking=own, among=~own))
    return best


def _memberships_within(training: RuleTrainingSet, members: BoolArray, k: int) -> FloatArray:
    """Keller's memberships for the members, from members alone; crisp ones for other rows."""
    memberships = one_hot(TrainingRowSummary.from_training(training).label, training.n_classes)
    memberships[members] = training.collect(learn_memberships(training.where(members), k))
    return memberships


def _drop_duplicates(summary: TrainingRowSummary, members: BoolArray) -> BoolArray:
    """Among identical members of one class, keep only the one with the largest weight."""
    positions = np.flatnonzero(members)
    heaviest_first = positions[np.argsort(-summary.weight[positions], kind="stable")]
    _, firsts = np.unique(summary.point[heaviest_first], return_index=True)
    kept = np.zeros(len(members), bool)
    kept[heaviest_first[firsts]] = True
    return kept
