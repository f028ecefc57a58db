"""Values that are either one in hand or many put off, behind the same few operations.

Fitting is written once against these, and so gives the same answers with and without shards.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from knn_dask.common.arrays import Flags
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import gather, persist
from knn_dask.parallel.scheduler import current_client, worker_memories
from knn_dask.parallel.tasks import Call, Task, task, value

_T = TypeVar("_T")
_U = TypeVar("_U")

#: The share of the workers' memory that one set of shards may occupy between tasks.
_KEPT_SHARE = 0.15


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
        """``function(item, *the others' items)`` for each part."""
        columns = [other.items if isinstance(other, Shards) else other for other in others]
        apply = partial(Call, function) if self.lazy else function
        return Shards([apply(*row) for row in zip(self.items, *columns, strict=True)], self.lazy)

    def first(self) -> "Shards[_T]":
        return replace(self, items=self.items[:1])

    def tasks(self) -> list[Task]:
        return [task(value, item) for item in self.items]

    def gather(self, label: str | None = None) -> list[_T]:
        """Every part's value, on the client."""
        return gather(self.tasks(), label) if self.lazy else list(self.items)

    def persisted(self, size: float) -> "Shards[_T]":
        """The parts computed once and held, if the workers have room for `size` bytes.

        Otherwise they stay recipes, and each task that needs one makes it again.
        """
        if not self.lazy or size > _KEPT_SHARE * sum(worker_memories()):
            return self
        if current_client() is None:
            return replace(self, items=self.gather())
        return replace(self, items=[persist(work, wait=False) for work in self.tasks()])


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

    def where(self, chosen: Flags) -> "ShardedRows":
        """The rows picked by a flag for each, across all shards."""
        flags = np.split(chosen, np.cumsum(self.sizes)[:-1])
        picked = self.shards.map(Rows.__getitem__, flags)
        used = [i for i, some in enumerate(flags) if some.any() or not self.shards.lazy]
        parts = replace(picked, items=[picked.items[i] for i in used])
        return ShardedRows(parts, [int(flags[i].sum()) for i in used], self.width)

    def collected(self) -> Rows:
        """All the rows on the client: for samples."""
        return Rows.joined(self.shards.gather()) if self.shards.lazy else self.shards.gather()[0]

    def blocks(self, most: int) -> list[list[Any]]:
        """For each shard, its rows in blocks of equal size up to `most`."""
        cut = partial(Call, Rows.__getitem__) if self.shards.lazy else Rows.__getitem__
        return [
            [cut(item, span) for span in even_spans(size, most)]
            for item, size in zip(self.shards.items, self.sizes, strict=True)
        ]


def even_spans(size: int, most: int) -> list[slice]:
    """The fewest equal slices of at most `most` rows; one, if there are no rows."""
    count = max(-(-size // most), 1)
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]
