"""The two ways in which a block of queries meets the training set."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knn_dask.neighbors.compiled import Floats, Ints
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, merge
from knn_dask.parallel.graph import Task, task, tree_reduce
from knn_dask.parallel.parts import Parts, even_spans
from knn_dask.parallel.question import Answer, Question, Space, join
from knn_dask.parallel.scaling import ShardedRanks
from knn_dask.parallel.scheduler import thread_count

#: Rules may hold a value for every entry and class; a block has about this many at most.
_CELLS = 1 << 24
#: Shards' tables cross the network and wait to be merged, so they are kept smaller.
_SHARD_ENTRIES = 1 << 19


def _pieces(
    index: Index, question: Question, queries: Rows, bounds: Floats | None = None
) -> Iterator[tuple[Ints, NeighborTable]]:
    leave_out = queries.number if question.leave_one_out else None
    for positions, table in index.search(queries.values, question.k, leave_out, bounds):
        yield positions, question.prepare(index, table)


@dataclass(frozen=True)
class Replicated:
    """Every worker has the whole index, and answers a block of queries by itself."""

    space: Space
    index: Index
    classes: int
    question: Question

    def __call__(self, queries: Rows) -> Answer:
        question, answers, order = self.question, list[Answer](), list[Ints]()
        for span in even_spans(len(queries), max(_CELLS // (question.k * self.classes), 1)):
            block = self.space(queries[span])
            for positions, table in _pieces(self.index, question, block):
                asked = block[positions]
                surveyed = question.survey(self.classes, self.index, asked, table)
                answers.append(question.finish(self.classes, asked, table, surveyed))
                order.append(positions + span.start)
        return join(answers, question.summed, np.concatenate(order))


@dataclass(frozen=True)
class Sharded:
    """Queries go to every shard, and the shards' tables merge in a tree on the workers."""

    space: Space | ShardedRanks
    indexes: Parts[Index]
    classes: int
    question: Question

    @property
    def block_rows(self) -> int:
        """The most queries that one `task` should be given."""
        return max(min(_SHARD_ENTRIES, _CELLS // self.classes) // self.question.k, 1)

    def task(self, queries: Any) -> Task:
        """The answer to a block of rows, given as a value, a call or a task."""
        question, space = self.question, self.space
        block = space.task(queries) if isinstance(space, ShardedRanks) else task(space, queries)
        table = self._search(block)
        surveyed: Any = [np.empty((0, 0))] * len(question.rules)
        if question.surveys:
            survey = partial(question.survey, self.classes)
            surveys = [task(survey, index, block, table) for index in self.indexes.items]
            surveyed = tree_reduce(_least, surveys)
        return task(question.finish, self.classes, block, table, surveyed)

    def _search(self, block: Task) -> Task:
        """About one shard a thread goes first, and what those find bounds the search of the rest.

        Unbounded, every shard would collect and send k rows of its own.
        """
        question, indexes = self.question, self.indexes.items
        merged = partial(tree_reduce, partial(_merge_shards, question.k))
        firsts = {
            span.start for span in even_spans(len(indexes), -(-len(indexes) // thread_count()))
        }
        table = merged([task(_search_shard, indexes[i], question, block) for i in sorted(firsts)])
        bounds = task(NeighborTable.bounds, table, question.k)
        rest = [index for i, index in enumerate(indexes) if i not in firsts]
        return merged([*(task(_search_shard, one, question, block, bounds) for one in rest), table])


def _search_shard(
    index: Index, question: Question, queries: Rows, bounds: Floats | None = None
) -> NeighborTable:
    pieces = [(at, table.detached()) for at, table in _pieces(index, question, queries, bounds)]
    return merge(pieces, len(queries), question.k)


def _merge_shards(k: int, *tables: NeighborTable) -> NeighborTable:
    everyone = np.arange(len(tables[0]))
    return merge([(everyone, table) for table in tables], len(everyone), k)


def _least(*surveys: list[Floats]) -> list[Floats]:
    return [np.minimum.reduce(of_one_rule) for of_one_rule in zip(*surveys, strict=True)]
