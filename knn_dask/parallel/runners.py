"""The two places where a task can be started: this process, and a cluster."""

import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from knn_dask.common.errors import RunError
from knn_dask.parallel.cluster import ClusterWatch
from knn_dask.parallel.disks import serve_reads
from knn_dask.parallel.scheduler import local_scheduler, thread_count
from knn_dask.parallel.tasks import PersistedTask, Task, value

if TYPE_CHECKING:
    from distributed import Client

_TASKS_PER_THREAD = 2
#: An adaptive cluster grows only while it has more than five seconds of work for each thread.
_TASKS_PER_ADAPTIVE_THREAD = 16
#: A worker can die for reasons of its own, so one death alone does not convict a task.
_TRIES_ALONE = 3
_POLL_SECONDS = 0.05


class KilledWorkersError(RunError):
    """A task kills its worker even when it runs alone."""

    def __init__(self) -> None:
        super().__init__(
            "One task killed every worker that ran it, most likely for lack of memory: "
            "use smaller chunks or shards, or larger workers."
        )


class InProcess:
    """Hands each task to Dask's configured local scheduler as soon as a thread is free."""

    def __init__(self) -> None:
        self._threads = thread_count()
        self._pool = ThreadPoolExecutor(self._threads)
        self._scheduler = local_scheduler()

    @property
    def window(self) -> int:
        return _TASKS_PER_THREAD * self._threads + 1

    def submit(self, work: Task, place: int) -> Any:
        return self._pool.submit(work.compute, scheduler=self._scheduler)

    def result(self, future: Any, others: Collection[Any]) -> Any:
        return future.result()

    def check(self, last: bool = False) -> None:
        """Threads cannot be lost."""

    def close(self, unfinished: list[Any]) -> None:
        self._pool.shutdown(cancel_futures=True)


class OnCluster:
    """Submits to a client, even one with no workers yet, and follows the cluster's size."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._watch = ClusterWatch(client)
        # Seen by its address alone, an adaptive cluster shows only by being empty.
        adaptive = getattr(client.cluster, "_adaptive", None) or not self._watch.threads
        self._per_thread = _TASKS_PER_ADAPTIVE_THREAD if adaptive else _TASKS_PER_THREAD
        serve_reads(client)

    @property
    def window(self) -> int:
        """How many tasks should be under way, on the cluster as it is now."""
        return self._per_thread * max(self._watch.threads, 1) + 1

    def submit(self, work: Task, place: int) -> Any:
        with _large_graphs_allowed():
            return self._client.compute(work, priority=-place)

    def persist(self, tasks: Sequence[Task]) -> list[PersistedTask]:
        with _large_graphs_allowed():
            return list(map(PersistedTask, self._client.persist(list(tasks))))

    def result(self, future: Any, others: Collection[Any]) -> Any:
        """Dask blames a death on every task that the worker held, so suspects run again alone."""
        from distributed import KilledWorker

        with suppress(KilledWorker):
            return self._await(future)
        for _ in range(_TRIES_ALONE):
            while not all(other.done() for other in others):
                time.sleep(_POLL_SECONDS)
                self.check()
            # Not `future.retry`, which fails if the task that died was one of its inputs, and can
            # miss a result that comes at once.
            scheduler: Any = self._client.scheduler
            self._client.sync(scheduler.retry, keys=[future.key])
            follower = self._client.submit(value, future, pure=False)
            with suppress(KilledWorker):
                return self._await(follower)
        raise KilledWorkersError

    def _await(self, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:  # its worker died, and it is being computed again
                if future.status == "error" and isinstance(future.exception(), TimeoutError):
                    raise
                self.check()
            except CancelledError as error:
                raise RunError(
                    "The cluster cancelled the job, or its scheduler is gone."
                ) from error
            except (ImportError, AttributeError, TypeError):
                self.check(last=True)  # A newcomer with another version is the likelier cause.
                raise

    def check(self, last: bool = False) -> None:
        """The `last` check is never skipped, so that no newcomer's result is used unchecked."""
        if last:
            self._watch.look()
        else:
            self._watch.glance()

    def close(self, unfinished: list[Any]) -> None:
        if unfinished and self._client.status == "running":
            self._client.cancel(unfinished)


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """Data travel in graphs on purpose: scattered data would be lost with their workers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
