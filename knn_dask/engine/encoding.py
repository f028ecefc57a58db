"""From a user's tables, whole or in shards, to encoded rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.collections import is_lazy, partitions
from knn_dask.parallel.running import broadcast
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.tables.schema import Schema, as_table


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
        schema = Schema.learn(self.surveys, plain=not all_features)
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
