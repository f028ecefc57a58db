"""The members that share one search, and fitting them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from knn_dask.engine.member import Member
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.rules.base import Learned


@dataclass(frozen=True)
class Search:
    """Fitted members, what each has learned, and the index of the training rows that they kept."""

    index: TrainingIndex
    members: Sequence[Member]
    learned: Sequence[Learned]

    @classmethod
    def fit(cls, index: TrainingIndex, members: Sequence[Member]) -> "Search":
        """Several members must all keep every row."""
        return cls.of(index, members, [member.rule.fit(index, member.k) for member in members])

    @classmethod
    def of(
        cls, index: TrainingIndex, members: Sequence[Member], learned: Sequence[Learned]
    ) -> "Search":
        """From what each member has learned on the `index`."""
        fitted = []
        for number, (member, own) in enumerate(zip(members, learned, strict=True)):
            fitted.append(replace(member, learned=own.arrays, prefix=member_prefix(number)))
            for name, data in own.row_data.items():
                index = index.with_row_data(member_prefix(number) + name, data)
        if all(own.kept is None for own in learned):
            return cls(index.forgetful(), fitted, learned)
        (kept,) = (own.kept for own in learned)
        assert kept is not None
        return cls(index.where(kept), fitted, learned)

    @property
    def depth(self) -> int:
        return max(member.depth for member in self.members)


def member_prefix(number: int) -> str:
    return f"{number}."
