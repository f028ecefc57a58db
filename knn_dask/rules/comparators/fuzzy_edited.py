"""FENN (Yang and Chen 1998): fuzzy k-NN without the rows that it gets wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from knn_dask.common.checks import require_count
from knn_dask.rules.base import Learned, Training
from knn_dask.rules.comparators.base import FEW_KS, MembershipVote, misclassified
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS, learn_memberships


@dataclass(frozen=True)
class FuzzyEdited(MembershipVote):
    """Memberships come from `k_init` neighbours, and `k_edit` judge a row. None stands for k."""

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    k_init: int | None = None
    k_edit: int | None = None

    def __post_init__(self) -> None:
        if self.k_init is not None:
            require_count("k_init", self.k_init)
        if self.k_edit is not None:
            require_count("k_edit", self.k_edit)

    def fit(self, training: Training, k: int) -> Learned:
        memberships = learn_memberships(training, self.k_init or k)
        kept = ~misclassified(training, memberships, self.k_edit or k)
        return Learned(row_data={MEMBERSHIPS: memberships}, kept=kept if kept.any() else None)
