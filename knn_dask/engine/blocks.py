"""Running a function of one block of queries on many blocks, here or as Dask tasks."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import call
from typing import Any, TypeAlias

from knn_dask.common.arrays import Answer
from knn_dask.engine.search import LocalSearcher
from knn_dask.engine.sharded_search import ShardedSearcher
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import in_task, thread_count
from knn_dask.parallel.tasks import Task, task, value

Searcher: TypeAlias = LocalSearcher | ShardedSearcher
#: ``run(function, *arguments)`` takes one step: `operator.call` at once, or `task` lazily.
Run: TypeAlias = Callable[..., Any]

MAX_BLOCK_ROWS = 1 << 15
#: Queries are divided into up to `MAX_BLOCKS` of at least this many rows, or into more blocks if
#: those would exceed `MAX_BLOCK_ROWS`.
MIN_BLOCK_ROWS = 480
MAX_BLOCKS = 16
#: Under this many (query, row, column) triples, tasks would cost more than they save.
MIN_PARALLEL_WORK = 1e8
#: A query takes about as long in the baseline's models as so many of those triples.
MODEL_WORK = 2e4
#: A sharded block is a whole graph of tasks, so this many at once keep the workers busy.
SHARDED_WINDOW = 2


class BlockRunner:
    """Wraps ``function(block, run)``, which takes each of its steps through `run`.

    With whole indexes a block is one task, in which the steps are plain calls. With shards each
    step is a task of its own, since the search must visit other workers.
    """

    def __init__(
        self,
        function: Callable[[Any, Run], Any],
        searchers: Sequence[Searcher],
        runs_models: bool = False,
    ) -> None:
        self._function = function
        self._runs_models = runs_models
        self._local = [one for one in searchers if isinstance(one, LocalSearcher)]
        self._sharded = [one for one in searchers if isinstance(one, ShardedSearcher)]

    @property
    def window(self) -> int | None:
        """How many blocks `stream` should run at once, if not its default."""
        return SHARDED_WINDOW if self._sharded else None

    @property
    def max_block_rows(self) -> int | None:
        """The largest block that keeps a task's memory bounded, if there is such a limit."""
        return min((searcher.max_queries for searcher in self._sharded), default=None)

    @property
    def shard_cells(self) -> int:
        """The size of a shard, which a worker has room for. It is 0 without shards."""
        return min((math.prod(searcher.shard_shape) for searcher in self._sharded), default=0)

    def block_rows(self, n_queries: int, fixed: bool = True) -> int:
        """A block size for this many queries.

        A `fixed` size ignores the scheduler, so that sums over blocks are the same to the last
        bit on all of them, and a job can resume on another.
        """
        if self.max_block_rows:
            return self.max_block_rows
        search_work = sum(searcher.index.coordinates.size for searcher in self._local)
        work = n_queries * (search_work + MODEL_WORK * self._runs_models)
        n_blocks = 1
        if work >= MIN_PARALLEL_WORK and (fixed or thread_count() > 1):
            n_pairs = max(n_queries // (2 * MIN_BLOCK_ROWS), 1)  # Two threads finish together.
            n_blocks = min(2 * n_pairs, MAX_BLOCKS)
        return min(max(math.ceil(n_queries / n_blocks), 1), MAX_BLOCK_ROWS)

    def run(self, blocks: Sequence[Any], label: str | None = None) -> list[Answer]:
        """The answer to each block."""
        if not self._sharded and (len(blocks) == 1 or in_task()):
            return [self._function(block, call) for block in blocks]
        return gather([self.task(block) for block in blocks], label, self.window)

    def task(self, block: Any, lazy: bool = False) -> Task:
        """The answer to a block that is given as a value, a call or a task.

        If `lazy`, nothing is sent to a cluster until the task is computed.
        """
        if self._sharded:
            answer: Task = self._function(block, task)
            return answer
        return task(call, self._function_task if lazy else self._broadcast_function, block, call)

    @cached_property
    def _broadcast_function(self) -> Any:
        return broadcast(self._function)

    @cached_property
    def _function_task(self) -> Task:
        return task(value, self._function)
