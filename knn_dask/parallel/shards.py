"""Data that is either one value in memory or many lazy shards, behind the same operations.

Fitting is written once against these classes, and so gives the same answers with and without
shards.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem, itemgetter
from typing import Any, Generic, TypeVar

import dask
import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import gather, persist_together
from knn_dask.parallel.scheduler import as_task, current_client, process_memory, worker_memories
from knn_dask.parallel.tasks import Call, Task, task, value

_T = TypeVar("_T")
_U = TypeVar("_U")

#: The share of the workers' memory that one set of shards may occupy between tasks.
_MAX_MEMORY_SHARE = 0.15
#: A worker needs about this many copies of a shard to search it.
_SHARD_COPIES_PER_SEARCH = 32
_MAX_SHARD_BYTES = 1 << 27
#: A worker needs about this many copies of a table to fit it whole.
_COPIES_TO_FIT = 8
_BYTES_PER_VALUE = 8
#: Beside its features, a row has a label and a number.
_EXTRA_VALUES_PER_ROW = 2
KEEP_PARTITIONS_KEY = "knn-dask.keep-partitions"


@dataclass(frozen=True)
class Shards(Generic[_T]):
    """If `lazy`, each item is a value, a `Call` or a task. Otherwise there is a single value."""

    items: Sequence[Any]
    lazy: bool

    @classmethod
    def whole(cls, item: _T) -> "Shards[_T]":
        return cls([item], lazy=False)

    def map(
        self, function: Callable[..., _U], *others: "Shards[Any] | Sequence[Any]"
    ) -> "Shards[_U]":
        """Apply `function` to each shard and the corresponding item of each of the `others`."""
        columns = [other.items if isinstance(other, Shards) else other for other in others]
        apply = partial(Call, function) if self.lazy else function
        return Shards([apply(*row) for row in zip(self.items, *columns, strict=True)], self.lazy)

    def first(self) -> "Shards[_T]":
        return replace(self, items=self.items[:1])

    def tasks(self) -> list[Task]:
        return [task(value, item) for item in self.items]

    def gather(self, label: str | None = None) -> list[_T]:
        """Every shard's value, on the client."""
        return gather(self.tasks(), label) if self.lazy else list(self.items)

    def persisted(self, size: float) -> "Shards[_T]":
        """Compute the shards once and keep them, if the workers have room for `size` bytes.

        Otherwise they stay deferred, and each task that needs a shard computes it again.
        """
        if not self.lazy or not workers_have_room(size):
            return self
        if current_client() is None:
            return replace(self, items=self.gather())
        return self.spilled()

    def spilled(self) -> "Shards[_T]":
        """Keep the shards on a cluster whatever their size, since Dask can spill them to disk.

        Threads cannot spill, so without a cluster the shards stay deferred.
        """
        if not self.lazy or current_client() is None:
            return self
        return replace(self, items=persist_together(self.tasks()))


@dataclass(frozen=True)
class ShardedRows:
    """Encoded rows, whole or in shards, none of which is empty."""

    shards: Shards[Rows]
    sizes: Sequence[int]
    width: int
    #: The width of the rows' `baseline`, or 0 if they have none.
    n_outputs: int = 0

    @classmethod
    def whole(cls, rows: Rows) -> "ShardedRows":
        n_outputs = rows.baseline_or_empty.shape[1]
        return cls(Shards.whole(rows), [len(rows)], rows.values.shape[1], n_outputs)

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def nbytes(self) -> int:
        return len(self) * bytes_per_row(self.width + self.n_outputs)

    def split(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        """Split an array with one entry per row at the shard boundaries."""
        return np.split(array, np.cumsum(self.sizes)[:-1])

    def alongside(self, array: Any) -> Shards[FloatArray]:
        """Shard a matrix like these rows, unless it is sharded already."""
        if isinstance(array, Shards):
            return array
        return Shards(self.split(np.asarray(array, float)), self.shards.lazy)

    def select(self, shards: Shards[_T], chosen: BoolArray) -> Shards[_T]:
        """Apply the mask `chosen` to anything that is sharded like these rows."""
        masks = self.split(chosen)
        picked: Shards[Any] = shards.map(getitem, masks)
        used = (item for item, mask in zip(picked.items, masks, strict=True) if mask.any())
        return replace(picked, items=list(used)) if picked.lazy else picked

    def where(self, chosen: BoolArray) -> "ShardedRows":
        """Select rows by a mask that spans all the shards."""
        sizes = [int(mask.sum()) for mask in self.split(chosen)]
        sizes = list(filter(None, sizes)) if self.shards.lazy else sizes
        return replace(self, shards=self.select(self.shards, chosen), sizes=sizes)

    def with_field(self, name: str, array: NDArray[Any]) -> "ShardedRows":
        """The same rows with another `label`, `weight` or `duplicate_group`."""
        return replace(self, shards=self.shards.map(partial(_with_field, name), self.split(array)))

    def with_baseline(self, outputs: Shards[FloatArray], n_outputs: int) -> "ShardedRows":
        return replace(
            self, shards=self.shards.map(Rows.with_baseline, outputs), n_outputs=n_outputs
        )

    def without_baseline(self) -> "ShardedRows":
        if not self.n_outputs:
            return self
        shards = self.shards.map(partial(Rows.with_baseline, baseline=None))
        return replace(self, shards=shards, n_outputs=0)

    def take(self, positions: IntArray) -> Rows:
        """Fetch a few distinct rows to the client, in the order given."""
        chosen = np.zeros(len(self), bool)
        chosen[positions] = True
        return self.where(chosen).collected()[np.argsort(np.argsort(positions))]

    def collected(self) -> Rows:
        """Fetch all the rows to the client. This is meant for samples."""
        shards = self.shards.gather()
        return Rows.concatenate(shards) if self.shards.lazy else shards[0]

    def blocks(self, max_rows: int) -> list[list[Any]]:
        """Split each shard evenly into blocks of at most `max_rows` rows."""
        cut = partial(Call, Rows.__getitem__) if self.shards.lazy else Rows.__getitem__
        return [
            [cut(item, block) for block in even_slices(size, max_rows)]
            for item, size in zip(self.shards.items, self.sizes, strict=True)
        ]


def bytes_per_row(width: int) -> int:
    return _BYTES_PER_VALUE * (width + _EXTRA_VALUES_PER_ROW)


def max_shard_bytes() -> float:
    return min(min(worker_memories()) / _SHARD_COPIES_PER_SEARCH, _MAX_SHARD_BYTES)


def max_whole_bytes() -> float:
    """The largest table that every worker, and this process, can fit without shards."""
    return min(*worker_memories(), process_memory()) / _COPIES_TO_FIT


def may_collect(size: float) -> bool:
    """Whether a Dask collection of `size` bytes is fitted whole."""
    return not dask.config.get(KEEP_PARTITIONS_KEY, False) and size <= max_whole_bytes()


def workers_have_room(size: float) -> bool:
    """Whether the workers can keep `size` bytes of shards between tasks."""
    return size <= _MAX_MEMORY_SHARE * sum(worker_memories())


def process_has_room(size: float) -> bool:
    """Whether this process can keep `size` bytes of shards."""
    return size <= _MAX_MEMORY_SHARE * process_memory()


def _with_field(name: str, rows: Rows, values: Any) -> Rows:
    return replace(rows, **{name: values})


def even_slices(size: int, max_rows: int) -> list[slice]:
    """Split `size` rows evenly into the fewest slices of at most `max_rows`, and at least one."""
    count = max(math.ceil(size / max_rows), 1)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def shuffled(
    shards: Shards[Any], destinations: Shards[IntArray], count: int, join: Callable[[list[Any]], _T]
) -> Shards[_T]:
    """Redistribute rows into `count` persisted shards, with Dask's shuffle.

    Row j of shard i goes to shard ``destinations[i][j]``, where `join` gets the pieces in the order
    of their source shards. `count` is at most the current number of shards, and each new shard must
    receive a row.
    """
    from dask.bag.core import from_delayed, groupby_tasks

    pieces = shards.map(_split_by_destination, destinations, range(len(shards.items)))
    bag = from_delayed(pieces.tasks()).repartition(count)
    # `Bag.groupby` would hash the destinations, and so leave some workers idle.
    joined = groupby_tasks(bag, itemgetter(0), hash=int).map_partitions(partial(_join_pieces, join))
    return Shards(persist_together(joined.to_delayed()[:count]), lazy=True).map(itemgetter(0))


def _split_by_destination(
    shard: Any, destinations: IntArray, source: int
) -> list[tuple[int, int, Any]]:
    order = np.argsort(destinations.astype(np.min_scalar_type(destinations.max())), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(destinations))[:-1])
    return [
        (destination, source, shard[rows]) for destination, rows in enumerate(groups) if len(rows)
    ]


def _join_pieces(join: Callable[[list[Any]], _T], groups: Iterable[Any]) -> list[_T]:
    with as_task():
        return [
            join([piece[2] for piece in sorted(pieces, key=itemgetter(1))]) for _, pieces in groups
        ]
