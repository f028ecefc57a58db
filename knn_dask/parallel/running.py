"""Running tasks on the current scheduler: a few at a time, with progress and a deadline."""

import queue
import time
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import dask

from knn_dask.common.errors import RunError
from knn_dask.parallel.progress import progress
from knn_dask.parallel.scheduler import (
    current_client,
    in_task,
    patience,
    thread_count,
    worker_reports,
)
from knn_dask.parallel.tasks import Task, task, value
from knn_dask.parallel.versions import check_versions

if TYPE_CHECKING:
    from distributed import Client

_CHECKED: "weakref.WeakKeyDictionary[Client, set[str]]" = weakref.WeakKeyDictionary()


class _KilledWorkersError(RunError):
    """Dask gave up on a task."""


class _InProcess:
    """Hands each task to Dask's configured local scheduler as soon as a thread is free."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads)
        # Always named: left to choose, Dask would import distributed to look for a client.
        self._scheduler = "sync" if in_task() else dask.config.get("scheduler", None) or "threads"

    def submit(self, work: Task, place: int) -> Any:
        return self._pool.submit(work.compute, scheduler=self._scheduler)

    def result(self, future: Any) -> Any:
        return future.result()

    def check(self) -> None:
        """Threads cannot be lost."""

    def close(self, unfinished: list[Any]) -> None:
        self._pool.shutdown(cancel_futures=True)


class _OnCluster:
    """Submits to a client, and gives up when the scheduler or all workers are gone for good."""

    def __init__(self, client: "Client") -> None:
        self._client, self._last_seen = client, time.monotonic()
        while not (workers := self.check()):
            time.sleep(0.2)
        if not workers <= _CHECKED.setdefault(client, set()):
            check_versions(client)
            _CHECKED[client] |= workers

    def submit(self, work: Task, place: int) -> Any:
        with _large_graphs_allowed():
            return self._client.compute(work, priority=-place)

    def result(self, future: Any) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:  # its worker died, and it is being computed again
                if future.status == "error":
                    raise
                self.check()
            except KilledWorker as error:
                raise _KilledWorkersError(
                    "One task killed every worker that ran it, most likely for lack of memory: "
                    "use smaller chunks or shards, or larger workers."
                ) from error
            except CancelledError as error:
                raise RunError(
                    "The cluster cancelled the job, or its scheduler is gone."
                ) from error

    def check(self) -> set[str]:
        """The addresses of the workers."""
        try:
            workers = set(self._client.nthreads()) if self._client.status == "running" else None
        except (OSError, AttributeError):
            workers = None
        if workers is None:
            raise RunError("The connection to the Dask scheduler is lost.")
        if workers and not self._all_stalled():
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > patience():
            if workers:
                raise RunError(
                    f"Every worker has been paused for lack of memory for {patience():g} seconds: "
                    "use smaller chunks or shards, or larger workers."
                )
            raise RunError(
                f"The cluster has had no workers for {patience():g} seconds: "
                "start some, or raise --patience."
            )
        return workers

    def _all_stalled(self) -> bool:
        """Dask pauses a worker that is short of memory, and waits for ever if none comes free."""
        if time.monotonic() - self._last_seen < 0.5:  # spares short jobs the question
            return False
        return all(
            worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")
            for worker in worker_reports(self._client)
        )

    def close(self, unfinished: list[Any]) -> None:
        if unfinished and self._client.status == "running":
            self._client.cancel(unfinished)


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """Data travel in graphs on purpose: scattered data would be lost with their workers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def stream(
    tasks: Iterable[Task],
    label: str | None = None,
    *,
    total: int | None = None,
    window: int | None = None,
    in_order: bool = False,
    on_killed: Callable[[int], Any] | None = None,
) -> Generator[tuple[int, Any], None, None]:
    """Each task's position and result, as it finishes or `in_order`.

    Tasks are drawn and started in the order given, and at most `window` are under way or
    waiting to be taken, which bounds memory. Leaving the loop cancels the rest. A task that
    kills its workers ends the job, unless `on_killed` gives a result for its position.
    """
    client = current_client()
    runner = _OnCluster(client) if client else _InProcess(thread_count())
    window = window or 2 * thread_count() + 1
    waiting, pending = enumerate(tasks), dict[int, Any]()
    finished, ready = queue.SimpleQueue[int](), list[int]()
    with progress(label, len(tasks) if isinstance(tasks, Sized) else total) as advance:
        try:
            while True:
                while len(pending) < window and (drawn := next(waiting, None)):
                    place = drawn[0]
                    pending[place] = runner.submit(drawn[1], place)
                    pending[place].add_done_callback(lambda _, place=place: finished.put(place))
                    del drawn
                if not pending:
                    return
                while not ready or (in_order and min(pending) not in ready):
                    try:
                        ready.append(finished.get(timeout=1))
                    except queue.Empty:
                        runner.check()
                ready.remove(place := min(ready))
                try:
                    result = runner.result(pending.pop(place))
                except _KilledWorkersError:
                    if on_killed is None:
                        raise
                    result = on_killed(place)
                yield place, result
                advance()
        finally:
            runner.close(list(pending.values()))


def gather(tasks: Sequence[Task], label: str | None = None, window: int | None = None) -> list[Any]:
    """The results of all the tasks."""
    results = dict(stream(tasks, label, window=window))
    return [results[place] for place in range(len(tasks))]


def map_bag(
    function: Callable[[Any, Any], Any],
    items: Sequence[Any],
    costs: Sequence[float],
    label: str | None,
    attach: Callable[[Any], Any],
    on_killed: Callable[[Any], Any],
) -> Iterator[tuple[int, Any]]:
    """Each item's position and ``function(item, attach(item))``, as they finish.

    The bag has one item a partition. It knows nothing of cost, so its partitions are started
    from the dearest down. `attach` runs on the client when an item's turn comes, so only a few
    attachments are in memory at once.
    """
    from dask.bag.core import from_sequence

    if not items:
        return
    partitions = from_sequence(items, partition_size=1).to_delayed()
    order = sorted(range(len(items)), key=lambda item: -costs[item])
    tasks = (task(_on_only_item, function, partitions[i], attach(items[i])) for i in order)
    results = stream(tasks, label, total=len(items), on_killed=lambda i: on_killed(items[order[i]]))
    for place, result in results:
        yield order[place], result


def _on_only_item(function: Callable[[Any, Any], Any], partition: Iterable[Any], extra: Any) -> Any:
    return function(next(iter(partition)), extra)


def broadcast(item: Any) -> Any:
    """A stand-in for a large argument of many tasks, which is sent to a cluster only once."""
    return persist(task(value, item), wait=False) if current_client() else item


def persist(work: Task, wait: bool = True) -> Any:
    """A stand-in for a task's result, computed once. A cluster keeps it on its workers."""
    client = current_client()
    if client is None:
        return gather([work])[0]
    _OnCluster(client)
    with _large_graphs_allowed():
        held = client.persist(work)
    if wait:
        gather([task(_nothing, held)])
    return held


def _nothing(_: Any) -> None:
    """Finishes when its argument has."""
