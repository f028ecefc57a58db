"""A labelled table, encoded once for everything that learns from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.content import (
    Content,
    hash_texts,
    reproducible_features,
    row_keys,
    stratified_order,
)
from knn_dask.engine.encoding import SurveyedTables, layout_of
from knn_dask.engine.row_facts import RowFacts
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.duplicates import scrambled
from knn_dask.neighbors.layout import Layout
from knn_dask.parallel.collections import computed
from knn_dask.parallel.progress import progress
from knn_dask.parallel.running import broadcast, gather
from knn_dask.parallel.scheduler import in_task
from knn_dask.parallel.shards import ShardedRows
from knn_dask.parallel.tasks import task
from knn_dask.spaces.base import Space
from knn_dask.spaces.scaling import scaled_space
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets.base import Target
from knn_dask.tables.targets.classes import Classes, require_classes
from knn_dask.tables.targets.registry import target_kind

_T = TypeVar("_T")
_SMALL_CELLS = 5_000_000


@dataclass(frozen=True)
class Dataset:
    """The rows stay in their shards, if they came in any; the client holds a few numbers a row.

    Attributes:
        units: Equal for copies of one record, once those have been looked for.
        incidental_columns: The columns in which those copies may differ.
    """

    schema: Schema
    target: Target
    labels: NDArray[Any]
    rows: ShardedRows
    facts: RowFacts = field(default_factory=RowFacts)
    units: IntArray | None = None
    incidental_columns: tuple[str, ...] = ()
    _keys: HashArray | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        numbers: IntArray | None = None,
        *,
        task: str = Classes.task,
        weights: Any = None,
        groups: Any = None,
        time: Any = None,
        all_features: bool = False,
    ) -> "Dataset":
        """From arrays, DataFrames, their Dask forms or `Shards`. Rows of weight 0 are left out.

        Args:
            numbers: Rising numbers for the rows; by default, their positions.
            all_features: Also derive the features that only the automatic rule uses.
        """
        tables = SurveyedTables.of(X)
        schema = tables.schema(all_features)
        y = computed(y)
        target, labels = target_kind(task).encode(y)
        if len(labels) != len(tables):
            raise InputError(f"X has {len(tables):,} rows but y has {len(labels):,} labels.")
        numbers = np.arange(len(labels)) if numbers is None else numbers
        facts = RowFacts.of(len(labels), weights, groups, time)
        if facts.weights is not None and not (used := facts.weights > 0).all():
            tables, numbers, facts = tables.where(used), numbers[used], facts[used]
            schema = tables.schema(all_features)
            target, labels = target.encode(target.decode(labels[used]))
        if any(column.kind == "text" for column in schema.columns):
            text_hashes = tables.tables.map(partial(hash_texts, schema)).gather()
            facts = replace(facts, text_hashes=np.concatenate(text_hashes))
        rows = tables.encode(schema, labels, numbers, facts.weights)
        return cls(schema, target, labels, rows, facts)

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
    def mass(self) -> FloatArray:
        """The rows' weights, spelled out."""
        return np.ones(len(self)) if self.facts.weights is None else self.facts.weights

    @cached_property
    def strata(self) -> IntArray:
        return self.target.strata(self.labels)

    @cached_property
    def content(self) -> Content:
        return Content.of(self.rows, reproducible_features(self.schema), self.facts.text_hashes)

    @cached_property
    def keys(self) -> HashArray:
        """Distinct for each row, and independent of the rows' order and sharding."""
        if self._keys is not None:
            return self._keys
        group = None if self.facts.groups is None else self.group_keys
        apart = (self.facts.weights, self.facts.time, group)
        return row_keys(self.content.record, *(fact for fact in apart if fact is not None))

    @property
    def group_keys(self) -> HashArray:
        """For each row, a hash of its whole group."""
        assert self.facts.groups is not None
        sums = np.zeros(self.facts.groups.max() + 1, np.uint64)
        np.add.at(sums, self.facts.groups, self.content.record)
        return sums[self.facts.groups]

    def gaps(self) -> list[int]:
        """The number of missing cells in each column, in the table's order."""
        values = self.rows.shards.map(attrgetter("values"))
        return [int(count) for count in np.sum(values.map(self.schema.gaps).gather(), axis=0)]

    def where(self, chosen: BoolArray) -> Self:
        """Some of the rows, with the same columns and target."""
        if chosen.all():
            return self
        return replace(
            self,
            labels=self.labels[chosen],
            rows=self.rows.where(chosen),
            facts=self.facts[chosen],
            units=None if self.units is None else self.units[chosen],
            _keys=None if self._keys is None else self._keys[chosen],
        )

    def with_units(self, units: IntArray) -> Self:
        rows = self.rows.with_field("unit", units)
        return replace(self, rows=rows, units=units, _keys=self.keys)

    def with_time(self, time: FloatArray | None) -> Self:
        return replace(self, facts=replace(self.facts, time=time))

    def with_weights(self, weights: FloatArray) -> Self:
        rows = self.rows.with_field("weight", weights)
        return replace(self, rows=rows, facts=replace(self.facts, weights=weights))

    def with_class_weight(self, class_weight: Any) -> Self:
        """With the target weighted as None, "balanced" or a dict means for these rows."""
        target = self.target.weighted(class_weight, self.labels, self.facts.weights)
        return replace(self, target=target)

    def sample(
        self, most: int | None, seed: int = 0, least: int = 1, among: BoolArray | None = None
    ) -> BoolArray:
        """At most so many rows, stratified, with `least` of each stratum if it has them."""
        allowed = np.ones(len(self), bool) if among is None else among
        if most is None or most >= allowed.sum():
            return allowed
        places = np.flatnonzero(allowed)
        order = stratified_order(scrambled(self.keys[places], seed), self.strata[places], least)
        chosen = np.zeros(len(self), bool)
        chosen[places[order[:most]]] = True
        return chosen

    def in_order(self, chosen: BoolArray) -> IntArray:
        """The positions of the chosen rows, in an order that only their content decides."""
        places = np.flatnonzero(chosen)
        return places[np.argsort(self.keys[places])]

    def spread(
        self, function: Callable[[Any, Any], _T], common: Any, items: Sequence[Any], label: str
    ) -> list[_T]:
        """``function(common, item)`` for several pieces of work on these rows.

        On a small table each is a task. On a large one they take turns, which bounds memory, and
        each spreads its own queries.
        """
        large = self.sharded or len(self) * self.rows.width > _SMALL_CELLS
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

    def index_in(self, space: Space) -> TrainingIndex:
        return TrainingIndex.build(self.rows, self.layout, space, self.target)

    def indexed(self, scale: str | None, metric: str) -> TrainingIndex:
        """The rows scaled and indexed, with everything learned from them alone."""
        return self.index_in(scaled_space(self.rows, self.schema.levels, scale, metric)).persisted()
