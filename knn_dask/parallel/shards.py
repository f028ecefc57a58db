"""Values that are either one in hand or many shards put off, behind the same few operations.

Fitting is written once against these, and so gives the same answers with and without shards.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.memory import process_memory
from knn_dask.parallel.runners import OnCluster
from knn_dask.parallel.running import gather
from knn_dask.parallel.scheduler import current_client, worker_memories
from knn_dask.parallel.tasks import Call, Task, task, value

_T = TypeVar("_T")
_U = TypeVar("_U")

#: The share of the workers' memory that one set of shards may occupy between tasks.
_KEPT_SHARE = 0.15
#: A worker needs about this many copies of a shard to search it.
_COPIES_OF_SHARD = 32
_LARGEST_SHARD_BYTES = 1 << 27


@dataclass(frozen=True)
class Shards(Generic[_T]):
    """If `lazy`, each item is a value, a `Call` or a task; otherwise there is one, a value."""

    items: Sequence[Any]
    lazy: bool

    @classmethod
    def whole(cls, item: _T) -> "Shards[_T]":
        return cls([item], lazy=False)

    def map(
        self, function: Callable[..., _U], *others: "Shards[Any] | Sequence[Any]"
    ) -> "Shards[_U]":
        """``function(item, *the others' items)`` for each shard."""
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
        """The shards computed once and held, if the workers have room for `size` bytes.

        Otherwise they stay recipes, and each task that needs one makes it again.
        """
        if not self.lazy or not has_room(size):
            return self
        if current_client() is None:
            return replace(self, items=self.gather())
        return self.spilled()

    def spilled(self) -> "Shards[_T]":
        """Held by a cluster whatever their size: Dask moves what does not fit to their disks.

        Threads have no such place, so there they stay recipes.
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

    @classmethod
    def whole(cls, rows: Rows) -> "ShardedRows":
        return cls(Shards.whole(rows), [len(rows)], rows.values.shape[1])

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def nbytes(self) -> int:
        return 8 * len(self) * (self.width + 2)

    def split(self, lines: NDArray[Any]) -> list[NDArray[Any]]:
        """An array with a line a row, cut as the shards are."""
        return np.split(lines, np.cumsum(self.sizes)[:-1])

    def alongside(self, lines: Any) -> Shards[FloatArray]:
        """A matrix with a line a row, sharded like these rows if it is not yet."""
        if isinstance(lines, Shards):
            return lines
        return Shards(self.split(np.asarray(lines, float)), self.shards.lazy)

    def select(self, shards: Shards[_T], chosen: BoolArray) -> Shards[_T]:
        """The chosen lines of anything that is sharded like these rows."""
        flags = self.split(chosen)
        picked: Shards[Any] = shards.map(getitem, flags)
        used = (item for item, some in zip(picked.items, flags, strict=True) if some.any())
        return replace(picked, items=list(used)) if picked.lazy else picked

    def where(self, chosen: BoolArray) -> "ShardedRows":
        """The rows picked by a flag for each, across all shards."""
        sizes = [int(some.sum()) for some in self.split(chosen)]
        sizes = list(filter(None, sizes)) if self.shards.lazy else sizes
        return ShardedRows(self.select(self.shards, chosen), sizes, self.width)

    def with_field(self, name: str, lines: NDArray[Any]) -> "ShardedRows":
        """The same rows with another `label`, `weight` or `duplicate_group`."""
        return replace(self, shards=self.shards.map(partial(_with_field, name), self.split(lines)))

    def take(self, positions: IntArray) -> Rows:
        """A few distinct rows on the client, in the order given."""
        chosen = np.zeros(len(self), bool)
        chosen[positions] = True
        return self.where(chosen).collected()[np.argsort(np.argsort(positions))]

    def collected(self) -> Rows:
        """All the rows on the client: for samples."""
        return (
            Rows.concatenate(self.shards.gather()) if self.shards.lazy else self.shards.gather()[0]
        )

    def blocks(self, most: int) -> list[list[Any]]:
        """For each shard, its rows in blocks of equal size up to `most`."""
        cut = partial(Call, Rows.__getitem__) if self.shards.lazy else Rows.__getitem__
        return [
            [cut(item, span) for span in even_spans(size, most)]
            for item, size in zip(self.shards.items, self.sizes, strict=True)
        ]


def persist_together(tasks: Sequence[Task]) -> list[Any]:
    """Stand-ins for the results of tasks that may have work in common, which is done once."""
    if client := current_client():
        return OnCluster(client).persist(tasks)
    return list(gather([task(_together, *tasks)])[0])


def _together(*results: Any) -> tuple[Any, ...]:
    return results


def largest_shard_bytes() -> float:
    return min(min(worker_memories()) / _COPIES_OF_SHARD, _LARGEST_SHARD_BYTES)


def has_room(size: float) -> bool:
    """Whether the workers can hold so many bytes of shards between tasks."""
    return size <= _KEPT_SHARE * sum(worker_memories())


def has_room_here(size: float) -> bool:
    """Whether this process can hold so many bytes of shards."""
    return size <= _KEPT_SHARE * process_memory()


def _with_field(name: str, rows: Rows, lines: Any) -> Rows:
    return replace(rows, **{name: lines})


def even_spans(size: int, most: int) -> list[slice]:
    """The fewest equal slices of at most `most` rows; one, if there are no rows."""
    count = max(-(-size // most), 1)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
