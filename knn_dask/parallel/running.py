"""Running tasks in this process or on a cluster, a few at a time and with progress."""

import io
import queue
import time
import warnings
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import cloudpickle

from knn_dask.common.errors import RunError
from knn_dask.parallel.cluster import ClusterMonitor, retry_with_inputs
from knn_dask.parallel.progress import progress
from knn_dask.parallel.scheduler import current_client, local_scheduler, thread_count
from knn_dask.parallel.tasks import PersistedTask, Task, task, value
from knn_dask.parallel.worker_files import serve_reads

if TYPE_CHECKING:
    from distributed import Client

_TASKS_PER_THREAD = 2
#: An adaptive cluster grows only while it has more than five seconds of work for each thread.
_TASKS_PER_ADAPTIVE_THREAD = 16
#: A worker can die for reasons of its own, so a task is retried before it is blamed.
_MAX_ISOLATED_RETRIES = 3
_POLL_SECONDS = 0.05
_WAIT_SECONDS = 0.5


class _KilledWorkersError(RunError):
    """A task kills its worker even when it runs alone."""

    def __init__(self) -> None:
        super().__init__(
            "One task killed every worker that ran it, most likely for lack of memory: "
            "use smaller chunks or shards, or larger workers."
        )


class _LocalRunner:
    """Hands each task to Dask's configured local scheduler as soon as a thread is free."""

    def __init__(self) -> None:
        threads = thread_count()
        self.window = _TASKS_PER_THREAD * threads + 1
        self._pool = ThreadPoolExecutor(threads)
        self._scheduler = local_scheduler()

    def submit(self, work: Task, position: int) -> Any:
        return self._pool.submit(work.compute, scheduler=self._scheduler)

    def result(self, future: Any, others: Collection[Any]) -> Any:
        return future.result()

    def check(self, force: bool = False) -> None:
        """Do nothing, since threads cannot be lost."""

    def close(self, unfinished: list[Any]) -> None:
        self._pool.shutdown(cancel_futures=True)


class _ClusterRunner:
    """Submits to a client, even one with no workers yet, and follows the cluster's size."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._monitor = ClusterMonitor(client)
        # A client made from an address has no cluster object, so assume adaptive if it is empty.
        adaptive = getattr(client.cluster, "_adaptive", None) or not self._monitor.threads
        self._per_thread = _TASKS_PER_ADAPTIVE_THREAD if adaptive else _TASKS_PER_THREAD
        serve_reads(client)

    @property
    def window(self) -> int:
        """How many tasks should be in flight at the cluster's current size."""
        return self._per_thread * max(self._monitor.threads, 1) + 1

    def submit(self, work: Task, position: int) -> Any:
        with _large_graphs_allowed():
            return self._client.compute(work, priority=-position)

    def result(self, future: Any, others: Collection[Any]) -> Any:
        """Wait for a result. If its worker died, retry once the `others` have finished.

        Dask blames a death on every task that the worker held, so only a retry alone finds the
        cause.
        """
        from distributed import KilledWorker

        with suppress(KilledWorker):
            return self._await(future)
        for _ in range(_MAX_ISOLATED_RETRIES):
            while not all(other.done() for other in others):
                time.sleep(_POLL_SECONDS)
                self.check()
            self._client.run_on_scheduler(retry_with_inputs, future.key)
            # A new future, since the old one can miss a result that comes at once.
            retried = self._client.submit(value, future, pure=False)
            with suppress(KilledWorker):
                return self._await(retried)
        raise _KilledWorkersError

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
                self.check(force=True)  # A new worker with another version is a likely cause.
                raise

    def check(self, force: bool = False) -> None:
        """Raise if the cluster is lost, or if a new worker has another version."""
        self._monitor.refresh(force)

    def close(self, unfinished: list[Any]) -> None:
        if unfinished and self._client.status == "running":
            self._client.cancel(unfinished)


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """Silence Dask's warning. Data go in graphs because scattered data die with their worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


class _TaskWindow:
    """The tasks that are running, or finished but not yet consumed, by position."""

    def __init__(
        self, runner: _LocalRunner | _ClusterRunner, tasks: Iterable[Task], size: int | None
    ) -> None:
        self._runner = runner
        self._waiting = enumerate(tasks)
        self._size = size
        self._completions = queue.SimpleQueue[int]()
        self._finished = set[int]()
        self.futures = dict[int, Any]()

    def next_finished(self, in_order: bool) -> int | None:
        """Keep the window full until a result is ready. Return its position, or None at the end."""
        while True:
            self._runner.check()
            self._fill()
            if not self.futures:
                return None
            if self._finished and (not in_order or min(self.futures) in self._finished):
                return min(self._finished)
            with suppress(queue.Empty):
                self._finished.add(self._completions.get(timeout=_WAIT_SECONDS))

    def take(self, position: int) -> Any:
        self._finished.remove(position)
        return self._runner.result(self.futures.pop(position), self.futures.values())

    def _fill(self) -> None:
        while len(self.futures) < (self._size or self._runner.window):
            if (upcoming := next(self._waiting, None)) is None:
                return
            self._start(*upcoming)
            del upcoming  # Free its data before the next task's data are read.

    def _start(self, position: int, work: Task) -> None:
        notify = self._completions.put  # Holding `self` would keep the results alive.
        self.futures[position] = self._runner.submit(work, position)
        self.futures[position].add_done_callback(lambda _: notify(position))


def stream(
    tasks: Iterable[Task],
    label: str | None = None,
    *,
    total: int | None = None,
    window: int | None = None,
    in_order: bool = False,
    on_killed: Callable[[int], Any] | None = None,
) -> Generator[tuple[int, Any], None, None]:
    """Yield each task's position and result, as it finishes or `in_order`.

    Tasks are started in the order given, and at most `window` are running or waiting to be
    consumed, which bounds memory. By default the window follows the number of threads. Leaving the
    loop cancels the rest. A task that kills its workers even when it runs alone ends the job,
    unless `on_killed` gives a result for its position.
    """
    client = current_client()
    runner = _ClusterRunner(client) if client else _LocalRunner()
    in_flight = _TaskWindow(runner, tasks, window)
    with progress(label, len(tasks) if isinstance(tasks, Sized) else total) as advance:
        try:
            while (position := in_flight.next_finished(in_order)) is not None:
                try:
                    result = in_flight.take(position)
                except _KilledWorkersError:
                    if on_killed is None:
                        raise
                    result = on_killed(position)
                yield position, result
                advance()
            runner.check(force=True)  # A worker that has just joined may have another version.
        finally:
            runner.close(list(in_flight.futures.values()))


def gather(tasks: Sequence[Task], label: str | None = None, window: int | None = None) -> list[Any]:
    """Run the tasks, and return their results in order."""
    results = dict(stream(tasks, label, window=window))
    return [results[position] for position in range(len(tasks))]


def broadcast(item: Any) -> Any:
    """Send a large argument of many tasks to the cluster once. Pass the result in its place."""
    return persist(task(value, item), wait=False) if current_client() else item


def persist(work: Task, wait: bool = True) -> Any:
    """Compute a task once. Return its result, or on a cluster a task whose result workers keep."""
    if current_client() is None:
        return gather([work])[0]
    (persisted,) = persist_together([work])
    if wait:
        gather([task(_wait_for, persisted)])
    return persisted


def _wait_for(_: Any) -> None:
    """Do nothing. As a task, this finishes once its argument is computed."""


def persist_together(tasks: Sequence[Task]) -> list[Any]:
    """`persist` several tasks without waiting. Work that they have in common is done once."""
    client = current_client()
    if client is None:
        return list(gather([task(_as_tuple, *tasks)])[0])
    ClusterMonitor(client)  # This checks the connection and the workers' versions.
    serve_reads(client)
    with _large_graphs_allowed():
        return list(map(PersistedTask, client.persist(list(tasks))))


def _as_tuple(*results: Any) -> tuple[Any, ...]:
    return results


def dumps_with_results(item: Any) -> bytes:
    """Pickle with each task replaced by its result, so that the copy needs no cluster or files."""
    buffer = io.BytesIO()
    _ResultPickler(buffer).dump(item)
    return buffer.getvalue()


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Task):
            return value, (gather([task(value, item)])[0],)
        return super().reducer_override(item)
