"""A labelled table, encoded once for everything that learns from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, repeat
from operator import attrgetter, getitem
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
    text_features,
)
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.duplicates import salted_hashes
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import computed, is_lazy, partitions
from knn_dask.parallel.progress import progress
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import in_task
from knn_dask.parallel.shards import ShardedRows, Shards, may_collect
from knn_dask.parallel.tasks import task
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.tables.frames import as_table
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import ClassificationTarget, Target, require_classes, target_kind

_T = TypeVar("_T")

#: A table of up to this many cells is sent whole to each task that works on it.
MAX_BROADCAST_CELLS = 5_000_000


@dataclass(frozen=True)
class _RawTable:
    """A table before it is encoded, with the summary of each shard that a schema is fitted to."""

    #: The shards are still the user's arrays or DataFrames, so they have no width yet.
    rows: ShardedRows
    surveys: tuple[Any, ...]
    #: Whether it came as a Dask collection, and not as shards that were cut to suit the workers.
    is_collection: bool = False

    @classmethod
    def survey(cls, X: Any) -> Self:
        """Read an array, a DataFrame, their Dask forms, or `Shards` of tables."""
        is_collection = is_lazy(X)
        if not isinstance(X, Shards):
            X = partitions(X) if is_collection else Shards.whole(as_table(X))
        surveys, sizes = zip(*X.map(_survey).gather("Reading shards"), strict=True)
        nonempty = Shards[Any](list(compress(X.items, sizes)), X.lazy)
        rows = ShardedRows(nonempty, list(filter(None, sizes)), width=0)
        return cls(rows, surveys, is_collection)

    def where(self, chosen: BoolArray) -> Self:
        selected = self.survey(self.rows.shards.map(getitem, self.rows.split(chosen)))
        return replace(selected, is_collection=self.is_collection)

    def fit_schema(self, all_features: bool) -> Schema:
        schema = Schema.fit(self.surveys, plain=not all_features)
        n_rows, n_columns = len(self.rows), len(schema.columns)
        if not n_rows or not n_columns:
            raise InputError(
                f"X has {n_rows} sample(s) and {n_columns} feature(s) "
                f"(shape=({n_rows}, {n_columns})) while a minimum of 1 is required."
            )
        return schema

    def encode(
        self, schema: Schema, labels: NDArray[Any], numbers: IntArray, weights: FloatArray | None
    ) -> ShardedRows:
        tables, split = self.rows.shards, self.rows.split
        shard_weights = repeat(None) if weights is None else split(weights)
        packed = list(map(_PackedLabels.pack, split(labels), split(numbers), shard_weights))
        shared = broadcast(schema) if tables.lazy else schema
        shards = tables.map(_encode, [shared] * len(packed), packed)
        rows = ShardedRows(shards, self.rows.sizes, schema.width)
        if self.is_collection and may_collect(rows.nbytes):
            return ShardedRows.whole(rows.collected())
        return replace(rows, shards=shards.persisted(rows.nbytes))


def _survey(table: Any) -> tuple[Any, int]:
    return Schema.survey(table), len(table)


class _PackedLabels(NamedTuple):
    """A shard's labels and row numbers in few bytes, since every task on it carries them."""

    labels: NDArray[Any]
    first_number: int
    number_increments: NDArray[Any]
    weights: FloatArray | None

    @classmethod
    def pack(cls, labels: NDArray[Any], numbers: IntArray, weights: FloatArray | None) -> Self:
        labels = labels if labels.dtype.kind == "f" else _downcast(labels)
        increments = _downcast(np.diff(numbers, prepend=numbers[0]))
        return cls(labels, int(numbers[0]), increments, weights)


def _downcast(counts: IntArray) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(counts.max()))


def _encode(table: Any, schema: Schema, packed: _PackedLabels) -> Rows:
    labels = packed.labels.astype(float if packed.labels.dtype.kind == "f" else np.int64)
    numbers = packed.first_number + np.cumsum(packed.number_increments, dtype=np.int64)
    return Rows(schema.encode(table), labels, numbers, packed.weights)


@dataclass(frozen=True)
class Dataset:
    """Encoded training rows. Shards stay with the workers; the client has a few numbers per row."""

    schema: Schema
    target: Target
    labels: NDArray[Any]
    #: The row numbers, in ascending order.
    numbers: IntArray
    rows: ShardedRows
    metadata: RowMetadata = field(default_factory=RowMetadata)
    #: Equal for duplicates of one record, once `mark_duplicates` has looked for them.
    duplicate_groups: IntArray | None = None
    #: The columns in which those duplicates may differ.
    incidental_columns: tuple[str, ...] = ()
    #: Fixes `keys` when duplicates are marked, so that subsets keep the same keys.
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
        table = _RawTable.survey(X)
        schema = table.fit_schema(all_features)
        y = computed(y)
        target, labels = target_kind(task).encode(y)
        if len(labels) != len(table.rows):
            raise InputError(f"X has {len(table.rows):,} rows but y has {len(labels):,} labels.")
        numbers = np.arange(len(labels)) if numbers is None else numbers
        metadata = RowMetadata.from_arguments(len(labels), weights, groups, time)
        if metadata.weights is not None and not (used := metadata.weights > 0).all():
            table, numbers, metadata = table.where(used), numbers[used], metadata[used]
            schema = table.fit_schema(all_features)
            target, labels = target.encode(target.decode(labels[used]))
        if text_features(schema):
            text_hashes = table.rows.shards.map(partial(hash_texts, schema)).gather()
            metadata = replace(metadata, text_hashes=np.concatenate(text_hashes))
        rows = table.encode(schema, labels, numbers, metadata.weights)
        return cls(schema, target, labels, numbers, rows, metadata)

    @classmethod
    def without_labels(cls, X: Any) -> "Dataset":
        """As `from_table`, with all the rows in one class."""
        table = _RawTable.survey(X)
        schema = table.fit_schema(all_features=False)
        numbers = np.arange(len(table.rows))
        labels = np.zeros_like(numbers)
        target = ClassificationTarget(np.zeros(1, np.int64), class_weight=np.ones(1))
        return cls(schema, target, labels, numbers, table.encode(schema, labels, numbers, None))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sharded(self) -> bool:
        return self.rows.shards.lazy

    @property
    def layout(self) -> Layout:
        return self.schema.layout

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
        tie_breakers = (self.metadata.weights, self.metadata.time, group)
        return row_keys(self.hashes.record, *(array for array in tie_breakers if array is not None))

    @cached_property
    def n_tied_pairs(self) -> int:
        """The number of distinct records that have a row's features, summed over the rows."""
        features, records = self.hashes
        _, point, n_rows = np.unique(features, return_inverse=True, return_counts=True)
        first_of_record = np.unique(records, return_index=True)[1]
        return int(n_rows @ np.bincount(point[first_of_record]))

    @property
    def group_keys(self) -> HashArray:
        """For each row, a hash of its whole group."""
        assert self.metadata.groups is not None
        sums = np.zeros(self.metadata.groups.max() + 1, np.uint64)
        np.add.at(sums, self.metadata.groups, self.hashes.record)
        return sums[self.metadata.groups]

    def missing_counts(self) -> list[int]:
        """The number of missing cells in each column, in the table's order."""
        values = self.rows.shards.map(attrgetter("values"))
        by_shard = values.map(self.schema.count_missing).gather()
        return [int(count) for count in np.sum(by_shard, axis=0)]

    def where(self, chosen: BoolArray) -> Self:
        """Some of the rows, with the same columns and target."""
        if chosen.all():
            return self
        groups = self.duplicate_groups
        return replace(
            self,
            labels=self.labels[chosen],
            numbers=self.numbers[chosen],
            rows=self.rows.where(chosen),
            metadata=self.metadata[chosen],
            duplicate_groups=None if groups is None else groups[chosen],
            _keys=None if self._keys is None else self._keys[chosen],
        )

    def with_duplicate_groups(self, groups: IntArray) -> Self:
        rows = self.rows.with_field("duplicate_group", groups)
        return replace(self, rows=rows, duplicate_groups=groups, _keys=self.keys)

    def with_rows(self, rows: ShardedRows) -> Self:
        """The same rows with more fields. Their hashes are not computed again."""
        dataset = replace(self, rows=rows)
        vars(dataset)["hashes"] = self.hashes
        return dataset

    def with_time(self, time: FloatArray | None) -> Self:
        return replace(self, metadata=replace(self.metadata, time=time))

    def with_weights(self, weights: FloatArray) -> Self:
        rows = self.rows.with_field("weight", weights)
        return replace(self, rows=rows, metadata=replace(self.metadata, weights=weights))

    def with_class_weight(self, class_weight: Any) -> Self:
        """Weight the classes. `class_weight` is None, "balanced" or a dict."""
        target = self.target.weighted(class_weight, self.labels, self.metadata.weights)
        return replace(self, target=target)

    def sample(
        self,
        max_rows: int | None,
        seed: int = 0,
        min_per_stratum: int = 1,
        among: BoolArray | None = None,
    ) -> BoolArray:
        """The mask of a stratified sample of the rows, or of those that `among` flags."""
        allowed = np.ones(len(self), bool) if among is None else among
        if max_rows is None or max_rows >= allowed.sum():
            return allowed
        positions = np.flatnonzero(allowed)
        keys = salted_hashes(self.keys[positions], seed)
        order = stratified_order(keys, self.strata[positions], min_per_stratum)
        chosen = np.zeros(len(self), bool)
        chosen[positions[order[:max_rows]]] = True
        return chosen

    def take(self, chosen: BoolArray) -> Rows:
        """The chosen rows, in hash order."""
        return self.rows.take(self.in_hash_order(chosen))

    def in_hash_order(self, chosen: BoolArray) -> IntArray:
        """The positions of the chosen rows, in an order that only their content decides."""
        positions = np.flatnonzero(chosen)
        return positions[np.argsort(self.keys[positions])]

    def map_tasks(
        self, function: Callable[[Any, Any], _T], common: Any, items: Sequence[Any], label: str
    ) -> list[_T]:
        """Compute ``function(common, item)`` for each item, such as the folds of these rows.

        On a small table each item is a task. On a large one the items run in turn, which bounds
        memory, and each parallelises its own search.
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

    def build_index(self, space: Space) -> TrainingIndex:
        return TrainingIndex.build(self.rows, self.layout, space, self.target)

    def indexed(self, scale: str | None, metric: str) -> TrainingIndex:
        """The rows scaled and indexed, with everything learned from them alone."""
        space = scaled_space(self.rows, self.schema.levels, scale, metric)
        return self.build_index(space).persisted()
