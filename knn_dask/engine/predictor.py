"""A model's whole answer to a block of input, as a function and as a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import call
from typing import Any

from knn_dask.common.arrays import Answer
from knn_dask.engine.plans import Replicated, Sharded
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import in_task, thread_count
from knn_dask.parallel.tasks import Task, task, value
from knn_dask.spaces.base import images_in
from knn_dask.spaces.ranks import Ranks

_LARGEST_BLOCK = 1 << 15
#: Under this many (query, row, column) triples, tasks would cost more than they save.
_WORTH_SPREADING = 1e8


@dataclass(frozen=True)
class _Steps:
    encode: Callable[[Any], Rows]
    plans: Sequence[Any]
    combine: Callable[..., Answer]

    def __call__(self, block: Any) -> Answer:
        spaces = [plan.space for plan in self.plans]
        images = images_in(spaces, self.encode(block), lambda step, rows: step.apply(rows))
        return self.combine(*map(call, self.plans, images))


def _lazily(step: Transform, rows: Task) -> Task:
    return step.lazily(rows) if isinstance(step, Ranks) else task(step.apply, rows)


class Predictor:
    """Encodes a block, asks each of the `plans`, and combines their answers."""

    def __init__(
        self,
        plans: Sequence[Replicated | Sharded],
        encode: Callable[[Any], Rows] = value,
        combine: Callable[..., Answer] = value,
    ) -> None:
        self._steps = _Steps(encode, plans, combine)
        self._sharded = [plan for plan in plans if isinstance(plan, Sharded)]

    @property
    def window(self) -> int | None:
        """For `stream`: a sharded task is a whole graph, so two at once keep every worker busy."""
        return 2 if self._sharded else None

    @property
    def most_rows(self) -> int | None:
        """The largest block that keeps a task's memory bounded, if there is such a limit."""
        return min((plan.block_rows for plan in self._sharded), default=None)

    def block_rows(self, queries: int, fixed: bool = True) -> int:
        """A block size for this many queries.

        A `fixed` size ignores the scheduler, so that sums over blocks are the same to the last
        bit on all, and a job can resume on another.
        """
        if self.most_rows:
            return self.most_rows
        width = sum(plan.index.coordinates.size for plan in self._steps.plans)
        alone = queries * width < _WORTH_SPREADING or (not fixed and thread_count() == 1)
        blocks = 1 if alone else min(max(queries // 960, 1) * 2, 16)
        return min(max(-(-queries // blocks), 1), _LARGEST_BLOCK)

    def task(self, block: Any) -> Task:
        """The answer to a block, given as a value, a call or a task."""
        return self._task(block, None if self._sharded else self._shared)

    def lazy_task(self, block: Any) -> Task:
        """Like `task`, but sends nothing to a cluster until the task is computed."""
        return self._task(block, None if self._sharded else self._in_graph)

    def run(self, blocks: Sequence[Any], label: str | None = None) -> list[Answer]:
        """The answer to each block."""
        if not self._sharded and (len(blocks) == 1 or in_task()):
            return [self._steps(block) for block in blocks]
        return gather([self.task(block) for block in blocks], label, self.window)

    def _task(self, block: Any, steps: Any) -> Task:
        if steps is not None:
            return task(call, steps, block)
        spaces = [plan.space for plan in self._sharded]
        images = images_in(spaces, task(self._steps.encode, block), _lazily)
        return task(self._steps.combine, *map(Sharded.task, self._sharded, images))

    @cached_property
    def _shared(self) -> Any:
        return broadcast(self._steps)

    @cached_property
    def _in_graph(self) -> Task:
        return task(value, self._steps)
