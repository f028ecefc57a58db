"""PFKNN (Arif, Akram and Minhas 2010): fuzzy k-NN among the rows near a class boundary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.rules.base import Learned, Training, one_hot
from knn_dask.rules.comparators.base import FEW_KS, MembershipVote, misclassified
from knn_dask.rules.comparators.places import UNLISTED, Roster, best_places
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS, learn_memberships


@dataclass(frozen=True)
class FuzzyPruned(MembershipVote):
    """Misclassified rows join the boundary all at once, where KEEL adds them in row order."""

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    def fit(self, training: Training, k: int) -> Learned:
        depth = max(k, FEW_KS[-1])
        places = training.once(f"rivals-{depth}", lambda: _places_as_rival(training, depth))
        boundary = places <= k
        wrong = misclassified(training, _memberships_within(training, boundary, k), k)
        kept = _without_twins(Roster.of(training), boundary | wrong)
        return Learned(row_data={MEMBERSHIPS: _memberships_within(training, kept, k)}, kept=kept)


def _places_as_rival(training: Training, depth: int) -> IntArray:
    """Each row's best place in any row's list of the nearest rows of other classes."""
    labels = Roster.of(training).label
    present = np.unique(labels)
    if len(present) == 1:
        return np.ones(len(labels), np.int64)
    best = np.full(len(labels), UNLISTED)
    for label in present:
        own = labels == label
        best = np.minimum(best, best_places(training, depth, asking=own, among=~own))
    return best


def _memberships_within(training: Training, members: BoolArray, k: int) -> FloatArray:
    """Keller's memberships for the members, from members alone; crisp ones for other rows."""
    lines = one_hot(Roster.of(training).label, training.n_classes)
    lines[members] = training.collect(learn_memberships(training.where(members), k))
    return lines


def _without_twins(roster: Roster, members: BoolArray) -> BoolArray:
    """Of identical members of one class, the heaviest stays."""
    positions = np.flatnonzero(members)
    heaviest_first = positions[np.argsort(-roster.mass[positions], kind="stable")]
    _, firsts = np.unique(roster.twins[heaviest_first], return_index=True)
    kept = np.zeros(len(members), bool)
    kept[heaviest_first[firsts]] = True
    return kept
