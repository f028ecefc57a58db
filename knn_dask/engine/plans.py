"""The two ways in which a block of queries meets the training set."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.engine.placement import Placement
from knn_dask.engine.search_request import SearchRequest, Setting, join
from knn_dask.engine.shard_search import pieces, search_all, search_by_place
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import Shards, even_spans
from knn_dask.parallel.tasks import Task, task, tree_reduce
from knn_dask.spaces.base import Space

#: Rules may hold a value for every entry and class; a block has about this many at most.
_CELLS = 1 << 24
#: Shards' tables cross the network and wait to be merged, so they are kept to the size of a
#: shard, or to this many 8-byte words if that is more.
_TABLE_WORDS = 1 << 21
_ENTRY_WORDS = 6


@dataclass(frozen=True)
class Replicated:
    """Every worker has the whole index, and answers a block of queries by itself."""

    space: Space
    index: Index
    setting: Setting
    request: SearchRequest

    def __call__(self, queries: Rows) -> Answer:
        """The answer to rows that are already in the space."""
        request, answers, order = self.request, list[Answer](), list[IntArray]()
        for span in even_spans(
            len(queries), max(_CELLS // (request.k * self.setting.target.width), 1)
        ):
            block = queries[span]
            for positions, table in pieces(self.index, request, block):
                asked = block[positions]
                surveyed = request.survey(self.setting, self.index, asked, table)
                answers.append(request.finish(self.setting, asked, table, surveyed))
                order.append(positions + span.start)
        return join(answers, request.summed, np.concatenate(order))


@dataclass(frozen=True)
class Sharded:
    """Queries go to the shards that may hold neighbours, whose tables merge on the workers."""

    space: Space
    indexes: Shards[Index]
    setting: Setting
    request: SearchRequest
    shard_rows: int  # of the largest
    width: int  # of a row in the space
    placement: Placement | None = None

    @property
    def block_rows(self) -> int:
        """The most queries that one `task` should be given."""
        request, words = self.request, max(_TABLE_WORDS, self.shard_rows * self.width)
        entry = _ENTRY_WORDS + request.coordinates_sent(self.width)
        by_table = min(words // entry, _CELLS // self.setting.target.width) // request.k
        return max(min(by_table, words // self.width), 1)

    def task(self, block: Task) -> Task:
        """The answer to rows that are already in the space."""
        request = self.request
        if self.placement:
            table = search_by_place(self.placement, request, block)
        else:
            table = search_all(self.indexes, request, block)
        surveyed: Any = [np.empty((0, 0))] * len(request.members)
        if request.surveys:
            survey = partial(request.survey, self.setting)
            surveys = [task(survey, index, block, table) for index in self.indexes.items]
            surveyed = tree_reduce(_least, surveys)
        return task(request.finish, self.setting, block, table, surveyed)


def _least(*surveys: list[FloatArray]) -> list[FloatArray]:
    return [np.minimum.reduce(of_one_rule) for of_one_rule in zip(*surveys, strict=True)]
