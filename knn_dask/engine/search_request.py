"""What is asked of a search: the step from a neighbour table to an answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Floats, Ints
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import COORDINATES, Rule
from knn_dask.rules.vote import Ballot

#: Named arrays, each with a row a query, or summed over the queries.
Answer: TypeAlias = dict[str, NDArray[Any]]


class Space(Protocol):
    """Where distances are measured: a map from encoded values, and a metric."""

    @property
    def metric(self) -> Metric: ...

    def __call__(self, rows: Rows) -> Rows: ...


@dataclass(frozen=True)
class SearchRequest:
    """`answer` gets a table for k, its queries, and a ballot for each of the `rules`."""

    k: int
    answer: Callable[[NeighborTable, Rows, list[Ballot]], Answer]
    rules: Sequence[Rule] = ()
    #: The queries are training rows, and are not their own neighbours.
    leave_one_out: bool = False
    #: Give this many of each point's duplicate rows an entry of their own.
    itemise: int = 0
    summed: bool = False
    #: `answer` reads the points' coordinates, whether or not a rule does.
    coordinates: bool = False

    @property
    def surveys(self) -> bool:
        return any(rule.surveys for rule in self.rules)

    @property
    def reads_coordinates(self) -> bool:
        return self.coordinates or any(rule.reads_coordinates for rule in self.rules)

    def prepare(self, index: Index, table: NeighborTable) -> NeighborTable:
        """A table fresh from an index, with what the later steps need of that index."""
        if self.reads_coordinates:
            notes = {**table.points.notes, COORDINATES: index.coordinates}
            table = replace(table, points=replace(table.points, notes=notes))
        return index.itemised(table, self.itemise) if self.itemise else table

    def survey(
        self, classes: int, index: Index, queries: Rows, table: NeighborTable
    ) -> list[Floats]:
        return [rule.survey(index, queries.values, table, classes) for rule in self.rules]

    def finish(
        self, classes: int, queries: Rows, table: NeighborTable, surveyed: list[Floats]
    ) -> Answer:
        pairs = zip(self.rules, surveyed, strict=True)
        return self.answer(table, queries, [rule.ballot(table, classes, s) for rule, s in pairs])


def join(answers: Sequence[Answer], summed: bool = False, positions: Ints | None = None) -> Answer:
    """One answer from those of several blocks, whose rows stood at `positions` if given."""
    if summed:
        return {key: np.sum([answer[key] for answer in answers], axis=0) for key in answers[0]}
    joined = {key: np.concatenate([answer[key] for answer in answers]) for key in answers[0]}
    if positions is None:
        return joined
    source = np.empty_like(positions)
    source[positions] = np.arange(len(positions))
    return {key: rows.take(source, axis=0) for key, rows in joined.items()}
