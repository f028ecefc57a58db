"""Running tasks on the current scheduler: a few at a time, with progress and a deadline."""

import queue
from collections.abc import Callable, Generator, Iterable, Sequence, Sized
from contextlib import suppress
from typing import Any

from knn_dask.parallel.progress import progress
from knn_dask.parallel.runners import InProcess, KilledWorkersError, OnCluster
from knn_dask.parallel.scheduler import current_client
from knn_dask.parallel.tasks import Task, task, value

_WAIT_SECONDS = 0.5


class _Window:
    """The tasks that are under way or waiting to be taken, by their position."""

    def __init__(self, runner: InProcess | OnCluster, tasks: Iterable[Task], size: int | None):
        self._runner = runner
        self._waiting = enumerate(tasks)
        self._size = size
        self._announced = queue.SimpleQueue[int]()
        self._finished = set[int]()
        self.futures = dict[int, Any]()

    def next_finished(self, in_order: bool) -> int | None:
        """Keep the window full until a result can be taken. None when all have been."""
        while True:
            self._runner.check()
            self._fill()
            if not self.futures:
                return None
            if self._finished and (not in_order or min(self.futures) in self._finished):
                return min(self._finished)
            with suppress(queue.Empty):
                self._finished.add(self._announced.get(timeout=_WAIT_SECONDS))

    def take(self, place: int) -> Any:
        self._finished.remove(place)
        return self._runner.result(self.futures.pop(place), self.futures.values())

    def _fill(self) -> None:
        while len(self.futures) < (self._size or self._runner.window):
            if (drawn := next(self._waiting, None)) is None:
                return
            self._start(*drawn)
            del drawn  # or its data would be held while the next task's are read

    def _start(self, place: int, work: Task) -> None:
        announce = self._announced.put  # A callback that held the window would keep its results.
        self.futures[place] = self._runner.submit(work, place)
        self.futures[place].add_done_callback(lambda _: announce(place))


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
    waiting to be taken, which bounds memory. By default the window follows the number of threads.
    Leaving the loop cancels the rest. A task that kills its workers even when it runs alone ends
    the job, unless `on_killed` gives a result for its position.
    """
    client = current_client()
    runner = OnCluster(client) if client else InProcess()
    under_way = _Window(runner, tasks, window)
    with progress(label, len(tasks) if isinstance(tasks, Sized) else total) as advance:
        try:
            while (place := under_way.next_finished(in_order)) is not None:
                try:
                    result = under_way.take(place)
                except KilledWorkersError:
                    if on_killed is None:
                        raise
                    result = on_killed(place)
                yield place, result
                advance()
            runner.check(last=True)
        finally:
            runner.close(list(under_way.futures.values()))


def gather(tasks: Sequence[Task], label: str | None = None, window: int | None = None) -> list[Any]:
    """The results of all the tasks."""
    results = dict(stream(tasks, label, window=window))
    return [results[place] for place in range(len(tasks))]


def broadcast(item: Any) -> Any:
    """A stand-in for a large argument of many tasks, which is sent to a cluster only once."""
    return persist(task(value, item), wait=False) if current_client() else item


def persist(work: Task, wait: bool = True) -> Any:
    """A stand-in for a task's result, computed once. A cluster keeps it on its workers."""
    client = current_client()
    if client is None:
        return gather([work])[0]
    (held,) = OnCluster(client).persist([work])
    if wait:
        gather([task(_nothing, held)])
    return held


def _nothing(_: Any) -> None:
    """Finishes when its argument has."""
