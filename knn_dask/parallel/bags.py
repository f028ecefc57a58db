"""Dask Bags of expensive items, such as tables or folds."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import dask.threaded
from dask.bag.core import Bag as Bag
from dask.bag.core import from_delayed, from_sequence
from dask.delayed import Delayed
from dask.optimization import cull

from knn_dask.parallel.running import broadcast, stream
from knn_dask.parallel.scheduler import as_task
from knn_dask.parallel.tasks import Task, task, task_name, value


class _ThreadedBag(Bag):
    """A Bag that defaults to threads: the kernels release the GIL, and are slow to load."""

    __dask_scheduler__ = staticmethod(dask.threaded.get)


def bag_of(items: Bag | Iterable[Any]) -> Bag:
    """Wrap a Bag, or make one with one item per partition. Dask does not search or hash them."""
    if isinstance(items, Bag):
        return _ThreadedBag(items.dask, items.name, items.npartitions)
    partitions = [task(value, [item]) for item in items]
    return bag_of(from_delayed(partitions) if partitions else from_sequence([]))


def map_items(bag: Bag, function: Callable[..., Any], *shared: Any) -> Bag:
    """``bag.map(function, *shared)``, with each call limited to one thread.

    The `shared` arguments are sent to a cluster now, and only once.
    """
    shared_tasks = [task(value, broadcast(item)) for item in shared]
    return bag_of(bag.map(_SingleThreaded(function), *shared_tasks))


class _SingleThreaded:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__name__ = task_name(function)  # Dask names the tasks by it.

    def __call__(self, *arguments: Any) -> Any:
        with as_task():
            return self._function(*arguments)


def numbered(bag: Bag) -> Bag:
    """Pair each item with an ID: "3" for the first of partition 3, then "3.1", "3.2" and so on."""
    partitions = from_sequence(range(bag.npartitions), partition_size=1)
    return bag_of(bag.map_partitions(_number_items, partitions))


def _number_items(items: Iterable[Any], partition: Iterable[int]) -> list[tuple[str, Any]]:
    (number,) = partition
    return [
        (f"{number}.{position}" if position else str(number), item)
        for position, item in enumerate(items)
    ]


def stream_bags(
    bags: Iterable[Bag], label: str | None, total: int, on_killed: Callable[[int], Any]
) -> Generator[tuple[int, Any], None, None]:
    """Yield each item's overall position and value, for Bags with one item per partition.

    Unlike `compute`, this yields items as they finish, starts them in order and a few at a time,
    and takes the next Bag only when it is needed. If an item kills its workers, `on_killed`
    supplies its value and the other items go on.
    """
    tasks = (work for bag in bags for work in _partition_tasks(bag))
    results = stream(tasks, label, total=total, on_killed=lambda position: [on_killed(position)])
    for position, (item,) in results:
        yield position, item


def _partition_tasks(bag: Bag) -> Iterator[Task]:
    """Make a task per partition. The graph is culled, or each task would carry all the items."""
    keys = bag.__dask_keys__()
    graph = dict(bag.__dask_optimize__(bag.__dask_graph__(), keys))
    for key in keys:
        yield Delayed(key, cull(graph, key)[0])
