"""The training rows, scaled and indexed, whole or in shards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar, cast

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, FloatArray, IntArray
from knn_dask.engine.content import Content, row_keys
from knn_dask.engine.placement import Placement
from knn_dask.engine.plans import Replicated, Sharded
from knn_dask.engine.predictor import Predictor
from knn_dask.engine.search_request import Found, LeaveOut, SearchRequest, Setting, join
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.parallel.running import persist
from knn_dask.parallel.shards import ShardedRows, Shards, has_room
from knn_dask.parallel.tasks import task
from knn_dask.rules.base import RowData
from knn_dask.spaces.base import Beside, Space, apply_to_shards, images_in
from knn_dask.tables.targets.base import Target

_T = TypeVar("_T")

#: Sharded queries up to this size are collected, so that few blocks serve all their shards.
_COLLECTED_BYTES = 1 << 25
_LEARNING = "Learning from neighbours"


@dataclass(frozen=True)
class TrainingIndex:
    """What queries are compared with. It is the `Training` that rules learn from.

    Attributes:
        rows: As encoded, before the space.
        layout: Of a row in the space.
        row_data: What rules have learned about each row.
    """

    rows: ShardedRows
    space: Space
    target: Target
    layout: Layout
    indexes: Shards[Index]
    row_data: Mapping[str, Shards[FloatArray]]
    #: The shards in the space, as recipes. A whole table is mapped again instead of being held.
    _images: Shards[Rows] | None
    placement: Placement | None = None
    _remembered: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def build(cls, rows: ShardedRows, given: Layout, space: Space, target: Target) -> Self:
        """From encoded rows of the `given` layout."""
        return cls.build_all(rows, given, [space], target)[0]

    @classmethod
    def build_all(
        cls, rows: ShardedRows, given: Layout, spaces: Sequence[Space], target: Target
    ) -> list[Self]:
        """As `build`, for spaces that may begin with the same steps."""
        layouts = [space.layout(given) for space in spaces]
        images = images_in(spaces, rows.shards, apply_to_shards)
        return [
            cls._of_images(rows, space, target, layout, image)
            for space, layout, image in zip(spaces, layouts, images, strict=True)
        ]

    @classmethod
    def _of_images(
        cls, rows: ShardedRows, space: Space, target: Target, layout: Layout, images: Shards[Rows]
    ) -> Self:
        indexes = images.map(target.as_voters).map(partial(Index, metric=space.metric))
        return cls(rows, space, target, layout, indexes, {}, images if images.lazy else None)

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remembered": {}}

    @property
    def metric(self) -> Metric:
        return self.space.metric

    @property
    def n_classes(self) -> int:
        return self.target.n_classes

    @property
    def sharded(self) -> bool:
        return self.rows.shards.lazy

    def persisted(self, copies: int = 1) -> Self:
        """With the shards' indexes held by the workers, if there is room for so many.

        They are then laid out by place, where that pays.
        """
        size = 2 * copies * replace(self.rows, width=self.layout.width).nbytes
        if not self.sharded or self.placement:
            return self
        if not has_room(size):
            dear = any(isinstance(step, Beside) for step in self.space.steps)
            return replace(self, indexes=self.indexes.spilled()) if dear else self
        voters = self._scaled().map(self.target.as_voters)
        placement = Placement.of(self.rows, self.space, voters, self.layout.width)
        if placement is None:
            return replace(self, indexes=self.indexes.persisted(size))
        for name, data in self.row_data.items():
            placement = placement.with_row_data(name, data)
        return replace(self, placement=placement)

    def forgetful(self) -> Self:
        """Without what `once` has remembered."""
        return replace(self, _remembered={})

    def plan(self, request: SearchRequest) -> Replicated | Sharded:
        setting = Setting(self.target, self.metric)
        if self.sharded:
            shape = max(self.rows.sizes), self.layout.width or 1
            indexes = self.placement.indexes if self.placement else self.indexes
            return Sharded(self.space, indexes, setting, request, *shape, self.placement)
        return Replicated(self.space, self.indexes.gather()[0], setting, request)

    def ask(self, request: SearchRequest, queries: ShardedRows, label: str | None = None) -> Answer:
        """The answer for encoded rows, in their order."""
        if queries.shards.lazy and (not self.sharded or queries.nbytes <= _COLLECTED_BYTES):
            queries = ShardedRows.whole(queries.collected())
        predictor = Predictor([self.plan(request)])
        shards = queries.blocks(predictor.block_rows(len(queries), fixed=request.summed))
        blocks = [block for shard in shards for block in shard]
        return join(predictor.run(blocks, label), request.summed)

    # The rest is `Training`, where it is described.

    def each(self, function: Callable[[Rows], _T]) -> list[_T]:
        return self._scaled().map(function).gather()

    def per_row(self, function: Callable[[Rows], FloatArray]) -> Shards[FloatArray]:
        return self._scaled().map(function)

    def from_neighbors(
        self, k: int, function: Callable[[NeighborTable, Rows], FloatArray]
    ) -> Shards[FloatArray]:
        request = SearchRequest(k, partial(_lines_from, function), leave_out=LeaveOut.ROW)
        if not self.sharded:
            return Shards.whole(self.ask(request, self.rows, _LEARNING)["lines"])
        predictor = Predictor([self.plan(request)])
        shards = [
            persist(task(_joined_lines, *(persist(predictor.task(block)) for block in blocks)))
            for blocks in self.rows.blocks(predictor.block_rows(len(self.rows)))
        ]
        return Shards(shards, lazy=True)

    def each_table(
        self,
        k: int,
        function: Callable[[NeighborTable, Rows], _T],
        asking: BoolArray | None = None,
        among: BoolArray | None = None,
    ) -> list[_T]:
        searched = self if among is None else self.where(among)
        queries = self.rows if asking is None else self.rows.where(asking)
        answer = partial(_listed_result, function)
        request = SearchRequest(k, answer, leave_out=LeaveOut.ROW, summed=True)
        return list(searched.ask(request, queries, _LEARNING)["results"][0])

    def derived(
        self, data: RowData, function: Callable[[FloatArray], FloatArray]
    ) -> Shards[FloatArray]:
        lines = self.rows.alongside(data).map(function)
        if not lines.lazy:
            return lines
        # As recipes, they would keep `data` on the workers for as long as the model lives.
        return Shards([persist(work) for work in lines.tasks()], lazy=True)

    def collect(self, data: RowData) -> FloatArray:
        return data if isinstance(data, np.ndarray) else np.concatenate(data.gather())

    def with_row_data(self, name: str, data: RowData) -> Self:
        shards = self.rows.alongside(data)
        indexes = self.indexes.map(partial(Index.with_row_data, name=name), shards)
        placement = self.placement and self.placement.with_row_data(name, shards)
        row_data = {**self.row_data, name: shards}
        return replace(self, indexes=indexes, row_data=row_data, placement=placement)

    def where(self, chosen: BoolArray) -> Self:
        images = self.rows.select(self._scaled(), chosen)
        some = self._of_images(
            self.rows.where(chosen), self.space, self.target, self.layout, images
        )
        for name, data in self.row_data.items():
            some = some.with_row_data(name, self.rows.select(data, chosen))
        return some

    def sample(self, most: int) -> IntArray:
        return self._content_order[:most]

    def take(self, positions: IntArray) -> Rows:
        return replace(self.rows, shards=self._scaled()).take(positions)

    def once(self, name: str, make: Callable[[], _T]) -> _T:
        if name not in self._remembered:
            self._remembered[name] = make()
        return cast(_T, self._remembered[name])

    @cached_property
    def _content_order(self) -> IntArray:
        masses = np.concatenate(self.rows.shards.map(_mass).gather())
        return np.argsort(row_keys(Content.of(self.rows).record, masses))

    def _scaled(self) -> Shards[Rows]:
        return self._images or self.space.of_shards(self.rows.shards)


def _mass(rows: Rows) -> FloatArray:
    return rows.mass


def _lines_from(function: Callable[[NeighborTable, Rows], FloatArray], found: Found) -> Answer:
    return {"lines": function(_with_twins_alike(found.table, found.queries), found.queries)}


def _listed_result(function: Callable[[NeighborTable, Rows], object], found: Found) -> Answer:
    """An array that holds one list, so that summing the blocks' answers joins their lists."""
    results = np.empty(1, object)
    results[0] = [function(_with_twins_alike(found.table, found.queries), found.queries)]
    return {"results": results}


def _with_twins_alike(table: NeighborTable, rows: Rows) -> NeighborTable:
    """The table of some training rows, in which each one's twins have their mean weight.

    Twins are identical rows of one class. They share one line of row data, which must not depend
    on which of them was left out.
    """
    if rows.weight is None or not rows.has_classes:
        return table
    query = table.query
    twin = (table.distance == 0) & (table.label == rows.label[query])
    total = rows.weight + np.bincount(query, table.mass * twin, len(rows))
    mean = total / (1 + np.bincount(query, table.count * twin, len(rows)))
    return replace(table, sums=np.where(twin, table.count * mean[query], table.mass)[None])


def _joined_lines(*answers: Answer) -> FloatArray:
    return np.concatenate([answer["lines"] for answer in answers])
