"""What is asked of a search, what it returns, and the search of an index in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self, TypeAlias

import numpy as np

from knn_dask.common.arrays import Answer, Arrays, BoolArray, FloatArray, IntArray
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.parallel.shards import even_slices
from knn_dask.rules.base import COORDINATES, Neighborhood, Rule, ShardMap
from knn_dask.rules.correction import Correction
from knn_dask.rules.vote import Ks
from knn_dask.tables.targets import Target

#: A rule may hold a value for every neighbour and class. One table has about this many at most.
MAX_TABLE_CELLS = 1 << 24


@dataclass(frozen=True, eq=False)
class Member:
    """A rule at some k, with its `weight` in an ensemble and, once fitted, what it `learned`.

    The training index holds what it learned about each row, under names that start with `prefix`.
    """

    rule: Rule
    k: int
    weight: float = 1.0
    learned: Arrays = field(default_factory=dict)
    prefix: str = ""

    @property
    def depth(self) -> int:
        """How many of the nearest rows it reads."""
        return self.rule.depth(self.k, self.learned)


class LeaveOut(Enum):
    """Which rows are not the neighbours of a query that is itself a training row."""

    NOTHING = auto()
    ROW = auto()
    #: The row and its duplicates, if those have been marked.
    DUPLICATES = auto()


@dataclass(frozen=True)
class SearchRequest:
    """Find the k nearest rows, with all that the `members` need to vote on them."""

    k: int
    members: Sequence[Member] = ()
    leave_out: LeaveOut = LeaveOut.NOTHING
    #: Identical rows share an entry of the table. Give this many of them one of their own.
    n_separate_rows: int = 0

    @property
    def needs_second_pass(self) -> bool:
        return any(member.rule.needs_second_pass for member in self.members)

    @property
    def iterates_over_shards(self) -> bool:
        return any(member.rule.iterates_over_shards for member in self.members)

    @property
    def reads_coordinates(self) -> bool:
        return any(member.rule.reads_coordinates for member in self.members)

    def n_coordinates(self, width: int) -> int:
        """How many of a neighbour's coordinates the members read."""
        counts = [member.rule.leading_coordinates for member in self.members]
        return width if None in counts else max(filter(None, counts), default=0)


@dataclass(frozen=True)
class SearchResult:
    """The neighbours of some embedded queries, and the members' weights and votes on them."""

    table: NeighborTable
    queries: Rows
    target: Target
    metric: Metric
    members: Sequence[Member]
    #: For each member, what `second_pass` gave. It is empty if no member needs one.
    second_pass_values: Sequence[FloatArray] = ()

    def weights(self) -> FloatArray:
        """Each entry's weight in its query's answer, summed over the members."""
        weights = np.zeros(len(self.table.distance))
        for member in self.members:
            visible, within = self._at_depth(member, member.k)
            weights[within] += member.weight * self._member_weights(member, visible)
        return weights

    def _member_weights(self, member: Member, visible: Neighborhood) -> FloatArray:
        """A vote's weights sum to 1, and a correction's leave the rest to the baseline."""
        rule, table = member.rule, visible.table
        if isinstance(rule, Correction):
            return rule.weights(table, member.k, self.target.label_weights(table.label))
        return self.target.neighbor_weights(table, rule.vote_spec(visible, member.k), member.k)

    def comparables(self, weights: FloatArray) -> BoolArray:
        """Flag the entries that explain the answer: a correction's even if they have no weight."""
        member = self.members[0]
        return self.table.within(member.k) if isinstance(member.rule, Correction) else weights != 0

    def answers(self, member: Member, ks: Ks | None = None) -> FloatArray:
        """The member's answers, (queries, ks, width): by default, at its own k."""
        ks = [member.k] if ks is None else ks
        if not member.rule.vote_ignores_k and len(ks) > 1:
            return np.hstack([self.answers(member, [k]) for k in ks])
        visible, _ = self._at_depth(member, int(ks[-1]))
        return self.target.combine(visible.table, member.rule.vote_spec(visible, int(ks[-1])), ks)

    def neighborhood(self, member: Member) -> Neighborhood:
        """The whole table, as the member's rule sees it."""
        second_pass_values = (
            self.second_pass_values[self.members.index(member)]
            if self.second_pass_values
            else np.empty((0, 0))
        )
        return Neighborhood(
            table=self.table,
            queries=self.queries,
            metric=self.metric,
            n_classes=self.target.n_classes,
            learned=member.learned,
            second_pass_values=second_pass_values,
            prefix=member.prefix,
        )

    def bound_second_pass(self, map_shards: ShardMap) -> list[FloatArray]:
        return [
            member.rule.bound_second_pass(map_shards, self.neighborhood(member))
            for member in self.members
        ]

    def second_pass(self, index: Index) -> list[FloatArray]:
        """For each member, what its rule computes from all the rows of one index."""
        return [
            member.rule.second_pass(index, self.neighborhood(member)) for member in self.members
        ]

    def with_second_pass(self, second_pass_values: Sequence[FloatArray]) -> Self:
        return replace(self, second_pass_values=second_pass_values)

    def __getitem__(self, span: slice) -> Self:
        """The result for some consecutive queries."""
        entries = slice(self.table.offsets[span.start], self.table.offsets[span.stop])
        return replace(
            self,
            table=self.table.queries(span.start, span.stop),
            queries=self.queries[span],
            second_pass_values=[values[entries] for values in self.second_pass_values],
        )

    def _at_depth(self, member: Member, k: int) -> tuple[Neighborhood, BoolArray | slice]:
        """What a search for this member alone would have found, and which entries those are."""
        whole = self.neighborhood(member)
        if member.rule.vote_ignores_k:
            return whole, slice(None)
        within = self.table.within(member.rule.depth(k, member.learned))
        visible = replace(whole, table=self.table.only(within))
        if member.rule.needs_second_pass:
            visible = replace(visible, second_pass_values=whole.second_pass_values[within])
        return visible, within


#: Ties can make a table very large, so a block's result comes in batches of bounded size, each
#: with the positions of its queries in the block.
Batches: TypeAlias = Iterable[tuple[IntArray, SearchResult]]


@dataclass(frozen=True)
class LocalSearcher:
    """Searches a whole index. On a cluster, every worker has a copy."""

    index: Index
    target: Target
    request: SearchRequest

    def search(self, queries: Rows) -> Batches:
        """The neighbours of embedded queries."""
        request = self.request
        max_queries = max(MAX_TABLE_CELLS // (request.k * self.target.width), 1)
        for span in even_slices(len(queries), max_queries):
            block = queries[span]
            for positions, table in search_index(self.index, request, block):
                result = SearchResult(
                    table, block[positions], self.target, self.index.metric, request.members
                )
                if request.needs_second_pass:
                    result = result.with_second_pass(result.second_pass(self.index))
                yield span.start + positions, result


def search_index(
    index: Index, request: SearchRequest, queries: Rows, bounds: FloatArray | None = None
) -> Iterator[tuple[IntArray, NeighborTable]]:
    """Tables of bounded size, each with the positions of its queries."""
    by_group = request.leave_out is LeaveOut.DUPLICATES and queries.duplicate_group is not None
    own = queries.duplicate_group if by_group else queries.number
    leave_out = None if request.leave_out is LeaveOut.NOTHING else own
    tables = index.search(queries.values, request.k, leave_out, bounds, by_group, queries.match_key)
    for positions, table in tables:
        if request.reads_coordinates:
            table = with_coordinates(table, index.coordinates)
        if request.n_separate_rows:
            table = index.expand_duplicates(table, request.n_separate_rows)
        yield positions, table


def with_coordinates(table: NeighborTable, coordinates: FloatArray) -> NeighborTable:
    data = {**table.points.data, COORDINATES: coordinates}
    return replace(table, points=replace(table.points, data=data))


def map_batches(
    function: Callable[[SearchResult], Answer], batches: Batches, summed: bool = False
) -> Answer:
    """The function's arrays for all the queries of a block: in their order, or `summed`."""
    positions, answers = zip(*((own, function(result)) for own, result in batches), strict=True)
    joined = join(answers, summed)
    if summed:
        return joined
    order = np.concatenate(positions)
    source = np.empty_like(order)
    source[order] = np.arange(len(order))
    return {name: array.take(source, axis=0) for name, array in joined.items()}


def join(answers: Sequence[Answer], summed: bool = False) -> Answer:
    """One answer from those of consecutive blocks."""
    if summed:
        return {name: np.sum([answer[name] for answer in answers], axis=0) for name in answers[0]}
    return {name: np.concatenate([answer[name] for answer in answers]) for name in answers[0]}
