"""The training rows, embedded and indexed, whole or in shards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self, TypeVar, cast

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, FloatArray, IntArray
from knn_dask.engine.blocks import BlockRunner, Run, Searcher
from knn_dask.engine.placement import Placement
from knn_dask.engine.row_hashes import RowHashes, row_keys
from knn_dask.engine.search import (
    LeaveOut,
    LocalSearcher,
    SearchRequest,
    SearchResult,
    join,
    map_batches,
)
from knn_dask.engine.sharded_search import ShardedSearcher
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.parallel.running import persist
from knn_dask.parallel.shards import ShardedRows, Shards, workers_have_room
from knn_dask.parallel.tasks import task, value
from knn_dask.rules.base import RowData
from knn_dask.spaces.space import Space
from knn_dask.tables.targets import Target

_T = TypeVar("_T")

#: An index takes about this many times the memory of its rows.
INDEX_COPIES = 2
#: Sharded queries up to this size are collected, so that few blocks serve all their shards.
MAX_COLLECTED_BYTES = 1 << 25
LEARNING_LABEL = "Learning from neighbours"


@dataclass(frozen=True)
class TrainingIndex:
    """What queries are compared with. It is also the training set that rules learn from."""

    #: As encoded, before they are embedded.
    rows: ShardedRows
    space: Space
    target: Target
    #: Of an embedded row.
    layout: Layout
    indexes: Shards[Index]
    #: What rules have learned about each row.
    row_data: Mapping[str, Shards[FloatArray]] = field(default_factory=dict)
    placement: Placement | None = None
    #: The embedded shards, as calls. A whole table is embedded again instead of being held twice.
    _lazy_embedding: Shards[Rows] | None = None
    _cache: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def build(cls, rows: ShardedRows, layout: Layout, space: Space, target: Target) -> Self:
        """Index encoded rows of this layout."""
        embedded = space.embed_shards(rows.shards)
        return cls._from_embedded(rows, space, target, space.layout(layout), embedded)

    @classmethod
    def _from_embedded(
        cls, rows: ShardedRows, space: Space, target: Target, layout: Layout, embedded: Shards[Rows]
    ) -> Self:
        indexes = embedded.map(target.clip_outliers).map(partial(Index, metric=space.metric))
        lazy = embedded if embedded.lazy else None
        return cls(rows, space, target, layout, indexes, _lazy_embedding=lazy)

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    @property
    def metric(self) -> Metric:
        return self.space.metric

    @property
    def n_classes(self) -> int:
        return self.target.n_classes

    @property
    def sharded(self) -> bool:
        return self.rows.shards.lazy

    @property
    def nbytes(self) -> int:
        """The size of the embedded rows."""
        return replace(self.rows, width=self.layout.width).nbytes

    def persisted(self, n_indexes: int = 1) -> Self:
        """Have the workers hold the shards' indexes, if there is room for so many like this one.

        They are then laid out by place, where that lets queries skip shards.
        """
        if not self.sharded or self.placement:
            return self
        size = INDEX_COPIES * n_indexes * self.nbytes
        if not workers_have_room(size):
            return self
        voters = self._embedded().map(self.target.clip_outliers)
        embed = self.space.embed_shards
        placement = Placement.fit(self.rows, embed, voters, self.layout.width, self.metric)
        if placement is None:
            return replace(self, indexes=self.indexes.persisted(size))
        for name, data in self.row_data.items():
            placement = placement.with_row_data(name, data)
        return replace(self, placement=placement)

    def without_cache(self) -> Self:
        return replace(self, _cache={})

    def searcher(self, request: SearchRequest) -> Searcher:
        if not self.sharded:
            return LocalSearcher(self.indexes.gather()[0], self.target, request)
        return ShardedSearcher(
            indexes=self.placement.indexes if self.placement else self.indexes,
            target=self.target,
            metric=self.metric,
            request=request,
            shard_shape=(max(self.rows.sizes), self.layout.width or 1),
            placement=self.placement,
        )

    def map_results(
        self,
        function: Callable[[SearchResult], Answer],
        queries: ShardedRows,
        request: SearchRequest,
        summed: bool = False,
        label: str | None = None,
    ) -> Answer:
        """Apply a function to the neighbours of encoded queries, a batch at a time.

        Its arrays have a row for each query, or are `summed` over the batches.
        """
        if queries.shards.lazy and (not self.sharded or queries.nbytes <= MAX_COLLECTED_BYTES):
            queries = ShardedRows.whole(queries.collected())
        runner = self._runner(function, request, summed)
        by_shard = queries.blocks(runner.block_rows(len(queries), fixed=summed))
        return join(runner.run([block for blocks in by_shard for block in blocks], label), summed)

    def _runner(
        self, function: Callable[[SearchResult], Answer], request: SearchRequest, summed: bool
    ) -> BlockRunner:
        searcher = self.searcher(request)
        reduce = partial(map_batches, function, summed=summed)
        search = partial(_search_block, self.space, searcher, reduce)
        return BlockRunner(search, [searcher])

    # The methods below are those of the protocol in rules/base.py, which describes them.

    def map_shards(self, function: Callable[[Rows], _T]) -> list[_T]:
        return self._embedded().map(function).gather()

    def map_rows(self, function: Callable[[Rows], FloatArray]) -> Shards[FloatArray]:
        return self._embedded().map(function)

    def map_neighbors(
        self, k: int, function: Callable[[NeighborTable, Rows], FloatArray]
    ) -> Shards[FloatArray]:
        request = SearchRequest(k, leave_out=LeaveOut.ROW)
        per_query = partial(_values_per_query, function)
        if not self.sharded:
            answer = self.map_results(per_query, self.rows, request, label=LEARNING_LABEL)
            return Shards.whole(answer["values"])
        runner = self._runner(per_query, request, summed=False)
        shards = [
            persist(task(_joined_values, *(persist(runner.task(block)) for block in blocks)))
            for blocks in self.rows.blocks(runner.block_rows(len(self.rows)))
        ]
        return Shards(shards, lazy=True)

    def map_neighbor_tables(
        self,
        k: int,
        function: Callable[[NeighborTable, Rows], _T],
        asking: BoolArray | None = None,
        among: BoolArray | None = None,
    ) -> list[_T]:
        searched = self if among is None else self.where(among)
        answer = searched.map_results(
            partial(_result_in_list, function),
            self.rows if asking is None else self.rows.where(asking),
            SearchRequest(k, leave_out=LeaveOut.ROW),
            summed=True,
            label=LEARNING_LABEL,
        )
        return list(answer["results"][0])

    def map_row_data(
        self, data: RowData, function: Callable[[FloatArray], FloatArray]
    ) -> Shards[FloatArray]:
        results = self.rows.alongside(data).map(function)
        if not results.lazy:
            return results
        # As calls, they would keep `data` on the workers for as long as the model lives.
        return Shards([persist(work) for work in results.tasks()], lazy=True)

    def collect(self, data: RowData) -> FloatArray:
        return data if isinstance(data, np.ndarray) else np.concatenate(data.gather())

    def with_row_data(self, name: str, data: RowData) -> Self:
        shards = self.rows.alongside(data)
        indexes = self.indexes.map(partial(Index.with_row_data, name=name), shards)
        placement = self.placement and self.placement.with_row_data(name, shards)
        row_data = {**self.row_data, name: shards}
        return replace(self, indexes=indexes, row_data=row_data, placement=placement)

    def where(self, chosen: BoolArray) -> Self:
        embedded = self.rows.select(self._embedded(), chosen)
        subset = self._from_embedded(
            self.rows.where(chosen), self.space, self.target, self.layout, embedded
        )
        for name, data in self.row_data.items():
            subset = subset.with_row_data(name, self.rows.select(data, chosen))
        return subset

    def sample(self, most: int) -> IntArray:
        return self._hash_order[:most]

    def take(self, positions: IntArray) -> Rows:
        return replace(self.rows, shards=self._embedded()).take(positions)

    def cached(self, name: str, make: Callable[[], _T]) -> _T:
        if name not in self._cache:
            self._cache[name] = make()
        return cast(_T, self._cache[name])

    @cached_property
    def _hash_order(self) -> IntArray:
        weights = np.concatenate(self.rows.shards.map(attrgetter("weight_or_ones")).gather())
        return np.argsort(row_keys(RowHashes.from_rows(self.rows).record, weights))

    def _embedded(self) -> Shards[Rows]:
        return self._lazy_embedding or self.space.embed_shards(self.rows.shards)


def _search_block(
    space: Space, searcher: Searcher, reduce: Callable[..., Answer], block: Any, run: Run
) -> Any:
    return run(reduce, searcher.search(space.embed(run(value, block))))


def _values_per_query(
    function: Callable[[NeighborTable, Rows], FloatArray], result: SearchResult
) -> Answer:
    return {"values": function(_with_mean_weights(result), result.queries)}


def _joined_values(*answers: Answer) -> FloatArray:
    return np.concatenate([answer["values"] for answer in answers])


def _result_in_list(
    function: Callable[[NeighborTable, Rows], object], result: SearchResult
) -> Answer:
    """An array that holds one list, so that summing the batches' answers joins their lists."""
    results = np.empty(1, object)
    results[0] = [function(_with_mean_weights(result), result.queries)]
    return {"results": results}


def _with_mean_weights(result: SearchResult) -> NeighborTable:
    """Give the rows that equal a left-out training row, class included, the mean weight of all.

    Identical rows share their row data, which must not depend on which of them was left out.
    """
    table, rows = result.table, result.queries
    if rows.weight is None or not rows.has_classes:
        return table
    query = table.query
    is_equal = (table.distance == 0) & (table.label == rows.label[query])
    total = rows.weight + np.bincount(query, table.weight * is_equal, len(rows))
    mean = total / (1 + np.bincount(query, table.count * is_equal, len(rows)))
    return replace(table, sums=np.where(is_equal, table.count * mean[query], table.weight)[None])
