"""Running many jobs on one input in memory."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import current_client, in_task, worker_memories
from knn_dask.parallel.tasks import task

_T = TypeVar("_T")

_IDLE_WORKER_BYTES = 500_000_000


class SharedInput:
    """Runs jobs as Dask tasks, or in this process if a worker lacks a job's `working_bytes`."""

    def __init__(self, data: Any, working_bytes: int) -> None:
        needed = _IDLE_WORKER_BYTES + working_bytes
        self._local = in_task() or (
            current_client() is not None and needed > min(worker_memories())
        )
        self._data = data if self._local else broadcast(data)

    def map(
        self, function: Callable[..., _T], jobs: Sequence[tuple[Any, ...]], label: str
    ) -> list[_T]:
        """Compute ``function(data, *job)`` for each job."""
        if self._local:
            return [function(self._data, *job) for job in jobs]
        return gather([task(function, self._data, *job) for job in jobs], label)
