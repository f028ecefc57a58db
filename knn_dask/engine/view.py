"""A view: one index of the training rows, and the members that vote on what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from knn_dask.engine.search import Member
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.layout import Layout
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.base import Learned
from knn_dask.spaces.space import Space
from knn_dask.tables.targets import Target


@dataclass(frozen=True)
class View:
    """Fitted members, what each has learned, and the index of the training rows that they kept."""

    index: TrainingIndex
    members: Sequence[Member]
    learned: Sequence[Learned]

    @staticmethod
    def searched_rows(rows: ShardedRows, members: Sequence[Member]) -> ShardedRows:
        """The rows to index. If they have no weight, identical ones can share an entry."""
        return rows if members[0].rule.has_weight else rows.without_baseline()

    @classmethod
    def build(
        cls,
        rows: ShardedRows,
        layout: Layout,
        space: Space,
        target: Target,
        members: Sequence[Member],
    ) -> Self:
        """Index encoded rows of this layout, and fit the members to them."""
        rows = cls.searched_rows(rows, members)
        return cls.fit(TrainingIndex.build(rows, layout, space, target).persisted(), members)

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
