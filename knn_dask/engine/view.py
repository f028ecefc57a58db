"""A view: one index of the training rows, and the members that vote on what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from knn_dask.engine.search import Member
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.rules.base import Learned


@dataclass(frozen=True)
class View:
    """Fitted members, what each has learned, and the index of the training rows that they kept."""

    index: TrainingIndex
    members: Sequence[Member]
    learned: Sequence[Learned]

    @classmethod
    def fit(cls, index: TrainingIndex, members: Sequence[Member]) -> Self:
        """If there are several members, none may drop training rows."""
        learned = [member.rule.fit(index, member.k) for member in members]
        return cls.from_learned(index, members, learned)

    @classmethod
    def from_learned(
        cls, index: TrainingIndex, members: Sequence[Member], learned: Sequence[Learned]
    ) -> Self:
        fitted = []
        for number, (member, own) in enumerate(zip(members, learned, strict=True)):
            prefix = f"{number}."
            fitted.append(replace(member, learned=own.arrays, prefix=prefix))
            for name, data in own.row_data.items():
                index = index.with_row_data(prefix + name, data)
        if all(own.kept is None for own in learned):
            return cls(index.without_cache(), fitted, learned)
        (kept,) = (own.kept for own in learned)
        assert kept is not None
        return cls(index.where(kept), fitted, learned)

    @property
    def depth(self) -> int:
        """How many of the nearest rows its members read."""
        return max(member.depth for member in self.members)
