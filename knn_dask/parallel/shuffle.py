"""Dealing the lines of shards out to other shards, by Dask's shuffle."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from knn_dask.common.arrays import IntArray
from knn_dask.parallel.scheduler import as_task
from knn_dask.parallel.shards import Shards, persist_together

_T = TypeVar("_T")


def shuffled(
    shards: Shards[Any], places: Shards[IntArray], count: int, join: Callable[[list[Any]], _T]
) -> Shards[_T]:
    """`count` held shards, no more than there are now. Each must receive a line.

    Line j of shard i goes to shard ``places[i][j]``, where `join` is given the pieces that arrive
    in the order of the shards that they come from.
    """
    from dask.bag.core import from_delayed, groupby_tasks

    pieces = shards.map(_cut, places, range(len(shards.items)))
    bag = from_delayed(pieces.tasks()).repartition(count)
    # `Bag.groupby` would hash the places, and so leave some workers idle.
    joined = groupby_tasks(bag, itemgetter(0), hash=int).map_partitions(partial(_joined, join))
    return Shards(persist_together(joined.to_delayed()[:count]), lazy=True).map(itemgetter(0))


def _cut(lines: Any, places: IntArray, source: int) -> list[tuple[int, int, Any]]:
    order = np.argsort(places.astype(np.min_scalar_type(places.max())), kind="stable")
    spans = np.split(order, np.cumsum(np.bincount(places))[:-1])
    return [(place, source, lines[span]) for place, span in enumerate(spans) if len(span)]


def _joined(join: Callable[[list[Any]], _T], groups: Iterable[Any]) -> list[_T]:
    with as_task():
        return [
            join([piece[2] for piece in sorted(pieces, key=itemgetter(1))]) for _, pieces in groups
        ]
