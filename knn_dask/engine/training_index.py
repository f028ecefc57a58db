"""The training rows, scaled and indexed, whole or in shards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from knn_dask.common.arrays import Floats
from knn_dask.engine.plans import Replicated, Sharded
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search_request import Answer, SearchRequest, Space, join
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.parallel.running import persist
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import task
from knn_dask.spaces.sharded import ShardedRanks, rank_shards

_T = TypeVar("_T")

#: Sharded queries up to this size are collected, so that few blocks serve all their shards.
_COLLECTED_BYTES = 1 << 25


@dataclass(frozen=True)
class TrainingIndex:
    """What queries are compared with. It is the `Training` that rules learn from."""

    rows: ShardedRows
    space: Space | ShardedRanks
    n_classes: int
    indexes: Shards[Index]
    #: What rules have learned about each row.
    notes: Mapping[str, Shards[Floats]] = field(default_factory=dict)
    _ranked: Shards[Rows] | None = None

    @classmethod
    def build(cls, rows: ShardedRows, space: Space | ShardedRanks, n_classes: int) -> Self:
        ranked = rank_shards(space, rows) if isinstance(space, ShardedRanks) else None
        reference = cls(rows, space, n_classes, Shards([], False), {}, ranked)
        indexes = reference._scaled().map(partial(Index, metric=space.metric))
        return replace(reference, indexes=indexes)

    @property
    def metric(self) -> Metric:
        return self.space.metric

    @property
    def sharded(self) -> bool:
        return self.rows.shards.lazy

    def persisted(self, copies: int = 1) -> Self:
        """With the shards' indexes held by the workers, if there is room for so many."""
        return replace(self, indexes=self.indexes.persisted(2 * copies * self.rows.nbytes))

    def plan(self, request: SearchRequest) -> Replicated | Sharded:
        if self.sharded or isinstance(self.space, ShardedRanks):
            shape = max(self.rows.sizes), self._scaled_width()
            return Sharded(self.space, self.indexes, self.n_classes, request, *shape)
        return Replicated(self.space, self.indexes.gather()[0], self.n_classes, request)

    def ask(self, request: SearchRequest, queries: ShardedRows, label: str | None = None) -> Answer:
        """The answer for encoded rows, in their order."""
        if queries.shards.lazy and (not self.sharded or queries.nbytes <= _COLLECTED_BYTES):
            queries = ShardedRows.whole(queries.collected())
        predictor = Predictor([self.plan(request)])
        shards = queries.blocks(predictor.block_rows(len(queries), fixed=request.summed))
        blocks = [block for shard in shards for block in shard]
        return join(predictor.run(blocks, label), request.summed)

    def each(self, function: Callable[[Rows], _T]) -> list[_T]:
        return self._scaled().map(function).gather()

    def noted(self, key: str, function: Callable[[Rows], Floats]) -> Self:
        return self if key in self.notes else self.with_note(key, self._scaled().map(function))

    def noted_from_neighbors(
        self, key: str, k: int, function: Callable[[NeighborTable, Rows], Floats]
    ) -> Self:
        if key in self.notes:
            return self
        request = SearchRequest(k, partial(_as_note, function), leave_one_out=True)
        if not self.sharded:
            note = self.ask(request, self.rows, "Memberships")["note"]
            return self.with_note(key, Shards.whole(note))
        predictor = Predictor([self.plan(request)])
        notes = [
            persist(task(_joined_note, *(persist(predictor.task(block)) for block in blocks)))
            for blocks in self.rows.blocks(predictor.block_rows(len(self.rows)))
        ]
        return self.with_note(key, Shards(notes, lazy=True))

    def with_note(self, key: str, note: Shards[Floats]) -> Self:
        indexes = self.indexes.map(partial(Index.noted, key=key), note)
        return replace(self, indexes=indexes, notes={**self.notes, key: note})

    def _scaled_width(self) -> int:
        if isinstance(self.space, ShardedRanks):
            return self.rows.width
        return int(self.space(Rows.unlabelled(np.zeros((1, self.rows.width)))).values.shape[1]) or 1

    def _scaled(self) -> Shards[Rows]:
        if isinstance(self.space, ShardedRanks):
            assert self._ranked is not None
            return self._ranked
        return self.rows.shards.map(self.space)


def _as_note(
    function: Callable[[NeighborTable, Rows], Floats], table: NeighborTable, rows: Rows, _: Any
) -> Answer:
    return {"note": function(table, rows)}


def _joined_note(*answers: Answer) -> Floats:
    return np.concatenate([answer["note"] for answer in answers])
