"""The two ways in which a block of queries meets the training set."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knn_dask.common.arrays import Answer, Floats, Ints
from knn_dask.engine.search_request import LeaveOut, SearchRequest, Setting, join
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, merge
from knn_dask.parallel.scheduler import thread_count
from knn_dask.parallel.shards import Shards, even_spans
from knn_dask.parallel.tasks import Task, task, tree_reduce, value
from knn_dask.spaces.base import Space

#: Rules may hold a value for every entry and class; a block has about this many at most.
_CELLS = 1 << 24
#: Shards' tables cross the network and wait to be merged, so they are kept to the size of a
#: shard, or to this many 8-byte words if that is more.
_TABLE_WORDS = 1 << 21
_ENTRY_WORDS = 6
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def _pieces(
    index: Index, request: SearchRequest, queries: Rows, bounds: Floats | None = None
) -> Iterator[tuple[Ints, NeighborTable]]:
    by_unit = request.leave_out is LeaveOut.COPIES and queries.unit is not None
    own = queries.unit if by_unit else queries.number
    leave_out = None if request.leave_out is LeaveOut.NOTHING else own
    for positions, table in index.search(queries.values, request.k, leave_out, bounds, by_unit):
        yield positions, request.prepare(index, table)


@dataclass(frozen=True)
class Replicated:
    """Every worker has the whole index, and answers a block of queries by itself."""

    space: Space
    index: Index
    setting: Setting
    request: SearchRequest

    def __call__(self, queries: Rows) -> Answer:
        request, answers, order = self.request, list[Answer](), list[Ints]()
        for span in even_spans(
            len(queries), max(_CELLS // (request.k * self.setting.target.width), 1)
        ):
            block = self.space(queries[span])
            for positions, table in _pieces(self.index, request, block):
                asked = block[positions]
                surveyed = request.survey(self.setting, self.index, asked, table)
                answers.append(request.finish(self.setting, asked, table, surveyed))
                order.append(positions + span.start)
        return join(answers, request.summed, np.concatenate(order))


@dataclass(frozen=True)
class Sharded:
    """Queries go to every shard, and the shards' tables merge in a tree on the workers."""

    space: Space
    indexes: Shards[Index]
    setting: Setting
    request: SearchRequest
    shard_rows: int  # of the largest
    width: int  # of a row in the space

    @property
    def block_rows(self) -> int:
        """The most queries that one `task` should be given."""
        request, words = self.request, max(_TABLE_WORDS, self.shard_rows * self.width)
        entry = _ENTRY_WORDS + self.width * request.reads_coordinates
        by_table = min(words // entry, _CELLS // self.setting.target.width) // request.k
        return max(min(by_table, words // self.width), 1)

    def task(self, queries: Any) -> Task:
        """The answer to a block of rows, given as a value, a call or a task."""
        request = self.request
        block = task(value, self.space.lazily(queries))
        table = self._search(block)
        surveyed: Any = [np.empty((0, 0))] * len(request.members)
        if request.surveys:
            survey = partial(request.survey, self.setting)
            surveys = [task(survey, index, block, table) for index in self.indexes.items]
            surveyed = tree_reduce(_least, surveys)
        return task(request.finish, self.setting, block, table, surveyed)

    def _search(self, block: Task) -> Task:
        """Shards are searched in growing waves, each bounded by what the earlier ones found.

        Unbounded, every shard would collect and send k rows of its own.
        """
        request, indexes = self.request, self.indexes.items
        # Neighbouring shards often lie on one worker, and hold alike rows.
        order = np.argsort(np.arange(len(indexes)) * _GOLDEN_RATIO % 1)
        done, tables, bounds = 0, list[Task](), None
        while done < len(order):
            wave = order[done : done + max(3 * done, thread_count())]
            found = [task(_search_shard, indexes[i], request, block, bounds) for i in wave]
            tables = [tree_reduce(partial(_merge_shards, request.k), found + tables)]
            done, bounds = done + len(wave), task(NeighborTable.bounds, tables[0], request.k)
        return tables[0]


def _search_shard(
    index: Index, request: SearchRequest, queries: Rows, bounds: Floats | None = None
) -> NeighborTable:
    pieces = [(at, table.detached()) for at, table in _pieces(index, request, queries, bounds)]
    return merge(pieces, len(queries), request.k)


def _merge_shards(k: int, *tables: NeighborTable) -> NeighborTable:
    everyone = np.arange(len(tables[0]))
    return merge([(everyone, table) for table in tables], len(everyone), k)


def _least(*surveys: list[Floats]) -> list[Floats]:
    return [np.minimum.reduce(of_one_rule) for of_one_rule in zip(*surveys, strict=True)]
