"""Dask Bags of dear items, such as tables or folds, and their results as they arrive."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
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
    """With no client, a Bag starts processes. Our kernels release the GIL, and load slowly."""

    __dask_scheduler__ = staticmethod(dask.threaded.get)


def bag_of(items: Bag | Iterable[Any]) -> Bag:
    """A Bag as it is, or one with an item a partition, which Dask neither searches nor hashes."""
    if isinstance(items, Bag):
        return _ThreadedBag(items.dask, items.name, items.npartitions)
    partitions = [task(value, [item]) for item in items]
    return bag_of(from_delayed(partitions) if partitions else from_sequence([]))


def map_items(bag: Bag, function: Callable[..., Any], *shared: Any) -> Bag:
    """``bag.map(function, *shared)``, with each call kept to one thread.

    What is `shared` is sent to a cluster now, and only once.
    """
    held = [task(value, broadcast(item)) for item in shared]
    return bag_of(bag.map(_OneThread(function), *held))


class _OneThread:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__name__ = task_name(function)  # Dask names the tasks by it.

    def __call__(self, *arguments: Any) -> Any:
        with as_task():
            return self._function(*arguments)


def numbered(bag: Bag) -> Bag:
    """Each item after its number: its partition's, and then its own if it is not the first."""
    partitions = from_sequence(range(bag.npartitions), partition_size=1)
    return bag_of(bag.map_partitions(_number_items, partitions))


def _number_items(items: Iterable[Any], partition: Iterable[int]) -> list[tuple[str, Any]]:
    (number,) = partition
    return [
        (f"{number}.{place}" if place else str(number), item) for place, item in enumerate(items)
    ]


def stream_bags(
    bags: Iterable[Bag], label: str | None, total: int, on_killed: Callable[[int], Any]
) -> Generator[tuple[int, Any], None, None]:
    """For Bags with an item a partition: each item's position among all, and its value.

    Unlike `compute`, this gives items as they finish, starts them in order and a few at a time,
    and draws a Bag only when its turn comes. An item that kills its workers is given by
    `on_killed`, and takes no other with it.
    """
    tasks = (work for bag in bags for work in _partition_tasks(bag))
    killed = partial(_as_partition, on_killed)
    for place, (item,) in stream(tasks, label, total=total, on_killed=killed):
        yield place, item


def _as_partition(make: Callable[[int], Any], place: int) -> Sequence[Any]:
    return [make(place)]


def _partition_tasks(bag: Bag) -> Iterator[Task]:
    """Each with its own part of the graph only, or every one would carry all the items."""
    keys = bag.__dask_keys__()
    graph = dict(bag.__dask_optimize__(bag.__dask_graph__(), keys))
    for key in keys:
        yield Delayed(key, cull(graph, key)[0])
