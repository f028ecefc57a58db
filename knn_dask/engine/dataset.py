"""A labelled table, encoded once for everything that learns from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Flags, Ints
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.data.schema import MISSING, UNSEEN, Schema, as_table
from knn_dask.data.targets.classes import encode_labels
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, is_lazy, partitions
from knn_dask.parallel.progress import progress
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import in_task
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import task
from knn_dask.spaces.scaling import check_scale
from knn_dask.spaces.sharded import learn_scaler, scaled_space

_T = TypeVar("_T")
_SMALL_CELLS = 5_000_000


@dataclass(frozen=True)
class Dataset:
    """The rows stay in their shards, if they came in any; the client holds only the labels."""

    schema: Schema
    classes: NDArray[Any]
    labels: Ints
    rows: ShardedRows

    @classmethod
    def of(cls, X: Any, y: Any, numbers: Ints | None = None) -> "Dataset":
        """From arrays, DataFrames or their Dask forms. Rows go by rising `numbers`, or place."""
        tables = partitions(X) if is_lazy(X) else Shards.whole(as_table(X))
        return cls.of_parts(tables, computed(y), numbers)

    @classmethod
    def of_parts(cls, tables: Shards[Any], y: Any, numbers: Ints | None = None) -> "Dataset":
        schemas, sizes = zip(*tables.map(_look).gather("Reading shards"), strict=True)
        schema, total = Schema.learn(schemas), sum(sizes)
        if not total or not schema.columns:
            raise InputError(
                f"X has {total} sample(s) and {len(schema.columns)} feature(s) "
                f"(shape=({total}, {len(schema.columns)})) while a minimum of 1 is required."
            )
        classes, labels = encode_labels(y)
        if len(labels) != total:
            raise InputError(f"X has {total:,} rows but y has {len(labels):,} labels.")
        numbers, ends = np.arange(total) if numbers is None else numbers, np.cumsum(sizes)[:-1]
        keys = list(map(_Keys.of, np.split(labels, ends), np.split(numbers, ends)))
        parts = tables.map(partial(_encode, schema), keys)
        used = [item for item, size in zip(parts.items, sizes, strict=True) if size]
        rows = ShardedRows(Shards(used, parts.lazy), [n for n in sizes if n], len(schema.columns))
        return cls(
            schema, classes, labels, replace(rows, shards=rows.shards.persisted(rows.nbytes))
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sharded(self) -> bool:
        return self.rows.shards.lazy

    @property
    def class_counts(self) -> Ints:
        return np.bincount(self.labels, minlength=len(self.classes))

    def gaps(self) -> list[int]:
        """The number of missing cells in each column, in the table's order."""
        counts = self.rows.shards.map(partial(_count_gaps, len(self.schema.levels))).gather()
        return [int(n) for n in np.sum(counts, axis=0)[np.argsort(self.schema.encoded_order)]]

    def where(self, chosen: Flags) -> Self:
        """Some of the rows, with the same columns and classes."""
        if chosen.all():
            return self
        return replace(self, labels=self.labels[chosen], rows=self.rows.where(chosen))

    def sample(self, most: int | None, seed: int = 0) -> Flags:
        """At most this many rows, drawn by position, so that shards do not change the draw."""
        if most is None or most >= len(self):
            return np.ones(len(self), bool)
        chosen = np.zeros(len(self), bool)
        chosen[np.random.default_rng(seed).choice(len(self), most, replace=False)] = True
        return chosen

    def spread(
        self, function: Callable[[Any, Any], _T], common: Any, items: Sequence[Any], label: str
    ) -> list[_T]:
        """``function(common, item)`` for several pieces of work on these rows.

        On a small table each is a task. On a large one they take turns, which bounds memory, and
        each spreads its own queries.
        """
        if in_task() or self.sharded or len(self) * self.rows.width > _SMALL_CELLS:
            with progress(label, len(items)) as advance:
                results = []
                for item in items:
                    results.append(function(common, item))
                    advance()
                return results
        shared = broadcast(common)
        return gather([task(function, shared, item) for item in items], label)

    def indexed(self, scale: str | None, metric: str) -> TrainingIndex:
        """The rows scaled and indexed, with everything learned from them alone."""
        check_scale(scale)
        Metric(metric, (1.0,) * len(self.schema.levels))
        scaler = learn_scaler(self.rows, self.schema.levels, scale, metric)
        return TrainingIndex.build(
            self.rows, scaled_space(scaler, self.rows), len(self.classes)
        ).persisted()


def _count_gaps(nominal: int, rows: Rows) -> Ints:
    numbers, codes = np.hsplit(rows.values, [rows.values.shape[1] - nominal])
    return np.concatenate([np.isnan(numbers).sum(axis=0), (codes == MISSING).sum(axis=0)])


def _look(table: Any) -> tuple[Schema, int]:
    return Schema.survey(table), len(table)


class _Keys(NamedTuple):
    """A shard's labels and row numbers in few bytes, since every task on it carries them."""

    labels: NDArray[Any]
    first: int
    steps: NDArray[Any]

    @classmethod
    def of(cls, labels: Ints, numbers: Ints) -> "_Keys":
        first = int(numbers[0]) if len(numbers) else 0
        return cls(_narrowed(labels), first, _narrowed(np.diff(numbers, prepend=first)))


def _narrowed(counts: Ints) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def _encode(schema: Schema, table: Any, keys: _Keys) -> Rows:
    values = schema.encode(table)
    numeric = values.shape[1] - len(schema.levels)
    for place in np.flatnonzero((values[:, numeric:] == UNSEEN).any(axis=0)):
        name = schema.columns[schema.encoded_order[numeric + place]].name
        raise InputError(
            f"Column {quoted(name)} holds only numbers in some partitions and text in others: "
            "use NaN for a gap, or make the whole column text."
        )
    numbers = keys.first + np.cumsum(keys.steps, dtype=np.int64)
    return Rows(values, keys.labels.astype(np.int64), numbers)
