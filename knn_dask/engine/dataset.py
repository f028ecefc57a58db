"""A labelled table, encoded once for everything that learns from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.row_hashes import (
    RowHashes,
    hash_texts,
    reproducible_features,
    row_keys,
    stratified_order,
)
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.duplicates import salted_hashes
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, is_lazy, partitions
from knn_dask.parallel.progress import progress
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import in_task
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import task
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.tables.frames import as_table
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import ClassificationTarget, Target, require_classes, target_kind


@dataclass(frozen=True)
class SurveyedTables:
    """The shards of a table, with their lengths and what each shows of the columns."""

    tables: Shards[Any]
    sizes: tuple[int, ...]
    surveys: tuple[Any, ...]

    @classmethod
    def of(cls, X: Any) -> "SurveyedTables":
        """From an array, a DataFrame, their Dask forms, or `Shards` of tables."""
        if not isinstance(X, Shards):
            X = partitions(X) if is_lazy(X) else Shards.whole(as_table(X))
        surveys, sizes = zip(*X.map(_survey).gather("Reading shards"), strict=True)
        return cls(X, sizes, surveys)

    def __len__(self) -> int:
        return sum(self.sizes)

    def where(self, chosen: BoolArray) -> "SurveyedTables":
        return self.of(self.tables.map(_take, self._split(chosen)))

    def schema(self, all_features: bool) -> Schema:
        schema = Schema.fit(self.surveys, plain=not all_features)
        if not len(self) or not schema.columns:
            raise InputError(
                f"X has {len(self)} sample(s) and {len(schema.columns)} feature(s) "
                f"(shape=({len(self)}, {len(schema.columns)})) while a minimum of 1 is required."
            )
        return schema

    def encode(
        self, schema: Schema, labels: NDArray[Any], numbers: IntArray, weights: FloatArray | None
    ) -> ShardedRows:
        """The rows of the shards that have any."""
        each_weights = [None] * len(self.sizes) if weights is None else self._split(weights)
        packed = list(map(_Packed.of, self._split(labels), self._split(numbers), each_weights))
        shared = broadcast(schema) if self.tables.lazy else schema
        shards = self.tables.map(_encode, [shared] * len(packed), packed)
        used = [item for item, size in zip(shards.items, self.sizes, strict=True) if size]
        rows = ShardedRows(Shards(used, shards.lazy), list(filter(None, self.sizes)), schema.width)
        return replace(rows, shards=rows.shards.persisted(rows.nbytes))

    def _split(self, lines: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(lines, np.cumsum(self.sizes)[:-1])


def _survey(table: Any) -> tuple[Any, int]:
    return Schema.survey(table), len(table)


def _take(table: Any, chosen: BoolArray) -> Any:
    return table[chosen]


class _Packed(NamedTuple):
    """A shard's labels and row numbers in few bytes, since every task on it carries them."""

    labels: NDArray[Any]
    first: int
    steps: NDArray[Any]
    weights: FloatArray | None

    @classmethod
    def of(cls, labels: NDArray[Any], numbers: IntArray, weights: FloatArray | None) -> "_Packed":
        first = int(numbers[0]) if len(numbers) else 0
        labels = labels if labels.dtype.kind == "f" else _narrowed(labels)
        return cls(labels, first, _narrowed(np.diff(numbers, prepend=first)), weights)

    def rows(self, values: FloatArray) -> Rows:
        labels = self.labels.astype(float if self.labels.dtype.kind == "f" else np.int64)
        return Rows(
            values, labels, self.first + np.cumsum(self.steps, dtype=np.int64), self.weights
        )


def _narrowed(counts: IntArray) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def _encode(table: Any, schema: Schema, packed: _Packed) -> Rows:
    return packed.rows(schema.encode(table))


def layout_of(schema: Schema) -> Layout:
    return Layout(schema.width - len(schema.levels), schema.levels)


_T = TypeVar("_T")
#: A table of up to this many cells is sent whole to each task that works on it.
MAX_BROADCAST_CELLS = 5_000_000


@dataclass(frozen=True)
class Dataset:
    """The rows stay in their shards, if they came in any; the client holds a few numbers a row."""

    schema: Schema
    target: Target
    labels: NDArray[Any]
    #: The rows' own numbers, which ascend.
    numbers: IntArray
    rows: ShardedRows
    metadata: RowMetadata = field(default_factory=RowMetadata)
    #: Equal for duplicates of one record, once `mark_duplicates` has looked for them.
    duplicate_groups: IntArray | None = None
    #: The columns in which those duplicates may differ.
    incidental_columns: tuple[str, ...] = ()
    _keys: HashArray | None = None

    @classmethod
    def from_table(
        cls,
        X: Any,
        y: Any,
        numbers: IntArray | None = None,
        *,
        task: str = ClassificationTarget.task,
        weights: Any = None,
        groups: Any = None,
        time: Any = None,
        all_features: bool = False,
    ) -> "Dataset":
        """From arrays, DataFrames, their Dask forms or `Shards`. Rows of weight 0 are left out.

        The rows' `numbers` default to their positions. With `all_features`, the features that only
        the automatic rule uses are derived too.
        """
        tables = SurveyedTables.of(X)
        schema = tables.schema(all_features)
        y = computed(y)
        target, labels = target_kind(task).encode(y)
        if len(labels) != len(tables):
            raise InputError(f"X has {len(tables):,} rows but y has {len(labels):,} labels.")
        numbers = np.arange(len(labels)) if numbers is None else numbers
        metadata = RowMetadata.from_arguments(len(labels), weights, groups, time)
        if metadata.weights is not None and not (used := metadata.weights > 0).all():
            tables, numbers, metadata = tables.where(used), numbers[used], metadata[used]
            schema = tables.schema(all_features)
            target, labels = target.encode(target.decode(labels[used]))
        if any(column.kind == "text" for column in schema.columns):
            text_hashes = tables.tables.map(partial(hash_texts, schema)).gather()
            metadata = replace(metadata, text_hashes=np.concatenate(text_hashes))
        rows = tables.encode(schema, labels, numbers, metadata.weights)
        return cls(schema, target, labels, numbers, rows, metadata)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sharded(self) -> bool:
        return self.rows.shards.lazy

    @property
    def layout(self) -> Layout:
        return layout_of(self.schema)

    @property
    def classes(self) -> NDArray[Any]:
        return require_classes(self.target).classes

    @property
    def class_counts(self) -> IntArray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @property
    def weights(self) -> FloatArray:
        """Each row's weight, which is 1 if none was given."""
        return np.ones(len(self)) if self.metadata.weights is None else self.metadata.weights

    @cached_property
    def strata(self) -> IntArray:
        return self.target.strata(self.labels)

    @cached_property
    def hashes(self) -> RowHashes:
        return RowHashes.from_rows(
            self.rows, reproducible_features(self.schema), self.metadata.text_hashes
        )

    @cached_property
    def keys(self) -> HashArray:
        """Distinct for each row, and independent of the rows' order and sharding."""
        if self._keys is not None:
            return self._keys
        group = None if self.metadata.groups is None else self.group_keys
        apart = (self.metadata.weights, self.metadata.time, group)
        return row_keys(self.hashes.record, *(fact for fact in apart if fact is not None))

    @property
    def group_keys(self) -> HashArray:
        """For each row, a hash of its whole group."""
        assert self.metadata.groups is not None
        sums = np.zeros(self.metadata.groups.max() + 1, np.uint64)
        np.add.at(sums, self.metadata.groups, self.hashes.record)
        return sums[self.metadata.groups]

    def gaps(self) -> list[int]:
        """The number of missing cells in each column, in the table's order."""
        values = self.rows.shards.map(attrgetter("values"))
        return [
            int(count) for count in np.sum(values.map(self.schema.count_missing).gather(), axis=0)
        ]

    def where(self, chosen: BoolArray) -> Self:
        """Some of the rows, with the same columns and target."""
        if chosen.all():
            return self
        return replace(
            self,
            labels=self.labels[chosen],
            numbers=self.numbers[chosen],
            rows=self.rows.where(chosen),
            metadata=self.metadata[chosen],
            duplicate_groups=None
            if self.duplicate_groups is None
            else self.duplicate_groups[chosen],
            _keys=None if self._keys is None else self._keys[chosen],
        )

    def with_duplicate_groups(self, groups: IntArray) -> Self:
        rows = self.rows.with_field("duplicate_group", groups)
        return replace(self, rows=rows, duplicate_groups=groups, _keys=self.keys)

    def with_time(self, time: FloatArray | None) -> Self:
        return replace(self, metadata=replace(self.metadata, time=time))

    def with_weights(self, weights: FloatArray) -> Self:
        rows = self.rows.with_field("weight", weights)
        return replace(self, rows=rows, metadata=replace(self.metadata, weights=weights))

    def with_class_weight(self, class_weight: Any) -> Self:
        """With the target weighted as None, "balanced" or a dict means for these rows."""
        target = self.target.weighted(class_weight, self.labels, self.metadata.weights)
        return replace(self, target=target)

    def sample(
        self, most: int | None, seed: int = 0, least: int = 1, among: BoolArray | None = None
    ) -> BoolArray:
        """At most so many rows, stratified, with `least` of each stratum if it has them."""
        allowed = np.ones(len(self), bool) if among is None else among
        if most is None or most >= allowed.sum():
            return allowed
        places = np.flatnonzero(allowed)
        order = stratified_order(salted_hashes(self.keys[places], seed), self.strata[places], least)
        chosen = np.zeros(len(self), bool)
        chosen[places[order[:most]]] = True
        return chosen

    def in_hash_order(self, chosen: BoolArray) -> IntArray:
        """The positions of the chosen rows, in an order that only their content decides."""
        places = np.flatnonzero(chosen)
        return places[np.argsort(self.keys[places])]

    def map_tasks(
        self, function: Callable[[Any, Any], _T], common: Any, items: Sequence[Any], label: str
    ) -> list[_T]:
        """``function(common, item)`` for several pieces of work on these rows.

        On a small table each is a task. On a large one they take turns, which bounds memory, and
        each spreads its own queries.
        """
        large = self.sharded or len(self) * self.rows.width > MAX_BROADCAST_CELLS
        if len(items) == 1:
            return [function(common, items[0])]
        if in_task() or large:
            with progress(label, len(items)) as advance:
                results = []
                for item in items:
                    results.append(function(common, item))
                    advance()
                return results
        shared = broadcast(common)
        return gather([task(function, shared, item) for item in items], label)

    def build_indexes(
        self, spaces: Sequence[Space], baseline: Sequence[Transform] = ()
    ) -> list[TrainingIndex]:
        return TrainingIndex.build(self.rows, self.layout, spaces, self.target, baseline)

    def indexed(self, scale: str | None, metric: str) -> TrainingIndex:
        """The rows scaled and indexed, with everything learned from them alone."""
        space = scaled_space(self.rows, self.schema.levels, scale, metric)
        return self.build_indexes([space])[0].persisted()
