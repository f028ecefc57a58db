"""What is asked of a search: the step from a neighbour table to an answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, FloatArray, IntArray
from knn_dask.engine.member import Member
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import COORDINATES, Neighborhood
from knn_dask.rules.vote import Ks
from knn_dask.tables.targets.base import Target

_NO_SURVEY = np.empty((0, 0))


class LeaveOut(Enum):
    """Which rows are not the neighbours of a query that is itself a training row."""

    NOTHING = auto()
    ROW = auto()
    #: The row, and the others of its unit if it has one.
    COPIES = auto()


class Setting(NamedTuple):
    """What all the searches of one training index have in common."""

    target: Target
    metric: Metric


@dataclass(frozen=True)
class Found:
    """The neighbours of some scaled queries, and how the request's members vote on them."""

    table: NeighborTable
    queries: Rows
    setting: Setting
    members: Sequence[Member]
    surveyed: Sequence[FloatArray]

    @property
    def target(self) -> Target:
        return self.setting.target

    @property
    def depth(self) -> int:
        return max(member.depth for member in self.members)

    def answers(self, member: Member, ks: Ks | None = None) -> FloatArray:
        """The member's answers, (queries, ks, width): by default, at its own k."""
        ks = [member.k] if ks is None else ks
        if not member.rule.ballot_ignores_k and len(ks) > 1:
            return np.hstack([self.answers(member, [k]) for k in ks])
        seen, _ = self._at_depth(member, int(ks[-1]))
        return self.target.combine(seen.table, member.rule.ballot(seen, int(ks[-1])), ks)

    def influence(self, member: Member) -> FloatArray:
        """Each entry's part in the member's answer."""
        seen, within = self._at_depth(member, member.k)
        parts = np.zeros(len(self.table.distance))
        ballot = member.rule.ballot(seen, member.k)
        parts[within] = self.target.influence(seen.table, ballot, member.k)
        return parts

    def neighborhood(self, member: Member) -> Neighborhood:
        """The whole table, as the member's rule sees it."""
        surveyed = self.surveyed[self.members.index(member)]
        known = self.setting.metric, self.target.n_classes, member.learned
        return Neighborhood(self.table, self.queries, *known, surveyed, member.prefix)

    def __getitem__(self, span: slice) -> "Found":
        """Some consecutive queries."""
        entries = slice(self.table.offsets[span.start], self.table.offsets[span.stop])
        return replace(
            self,
            table=self.table.queries(span.start, span.stop),
            queries=self.queries[span],
            surveyed=[lines[entries] for lines in self.surveyed],
        )

    def _at_depth(self, member: Member, k: int) -> tuple[Neighborhood, BoolArray | slice]:
        """What a search for this member alone would have shown it, and which entries those are."""
        whole = self.neighborhood(member)
        if member.rule.ballot_ignores_k:
            return whole, slice(None)
        within = self.table.within(member.rule.depth(k, member.learned))
        surveyed = whole.surveyed[within] if member.rule.surveys else whole.surveyed
        return replace(whole, table=self.table.only(within), surveyed=surveyed), within


@dataclass(frozen=True)
class SearchRequest:
    """Search for the k nearest rows, and give what was found to `answer`."""

    k: int
    answer: Callable[[Found], Answer]
    members: Sequence[Member] = ()
    leave_out: LeaveOut = LeaveOut.NOTHING
    #: Give this many of each point's duplicate rows an entry of their own.
    itemise: int = 0
    #: The answers of blocks add up, instead of having a line a query.
    summed: bool = False
    #: `answer` reads the points' coordinates, whether or not a rule does.
    coordinates: bool = False

    @property
    def surveys(self) -> bool:
        return any(member.rule.surveys for member in self.members)

    @property
    def reads_coordinates(self) -> bool:
        return self.coordinates or any(member.rule.reads_coordinates for member in self.members)

    def coordinates_sent(self, width: int) -> int:
        """How many of a point's coordinates must travel with a shard's table."""
        read = [member.rule.leading_coordinates for member in self.members]
        if self.coordinates or None in read:
            return width
        return max(filter(None, read), default=0)

    def prepare(self, index: Index, table: NeighborTable) -> NeighborTable:
        """A table fresh from an index, with what the later steps need of that index."""
        if self.reads_coordinates:
            data = {**table.points.data, COORDINATES: index.coordinates}
            table = replace(table, points=replace(table.points, data=data))
        return index.itemised(table, self.itemise) if self.itemise else table

    def survey(
        self, setting: Setting, index: Index, queries: Rows, table: NeighborTable
    ) -> list[FloatArray]:
        found = Found(table, queries, setting, self.members, [_NO_SURVEY] * len(self.members))
        return [member.rule.survey(index, found.neighborhood(member)) for member in self.members]

    def finish(
        self, setting: Setting, queries: Rows, table: NeighborTable, surveyed: list[FloatArray]
    ) -> Answer:
        return self.answer(Found(table, queries, setting, self.members, surveyed))


def join(
    answers: Sequence[Answer], summed: bool = False, positions: IntArray | None = None
) -> Answer:
    """One answer from those of several blocks, whose rows stood at `positions` if given."""
    if summed:
        return {key: np.sum([answer[key] for answer in answers], axis=0) for key in answers[0]}
    joined = {key: np.concatenate([answer[key] for answer in answers]) for key in answers[0]}
    if positions is None:
        return joined
    source = np.empty_like(positions)
    source[positions] = np.arange(len(positions))
    return {key: rows.take(source, axis=0) for key, rows in joined.items()}
