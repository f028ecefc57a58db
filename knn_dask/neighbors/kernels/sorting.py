"""Batcher's bitonic sort, in vectors. No branch depends on the data, so ties cost nothing."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import step
from knn_dask.neighbors.kernels.vectors import (
    I64,
    Array,
    Builder,
    Value,
    emitted,
    load,
    shuffled,
    store,
)

#: Entries in a vector. The arrays need room for a whole last one.
_WIDTH = 8
_KEYS = ir.VectorType(ir.DoubleType(), _WIDTH)
_TAGS = ir.VectorType(I64, _WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), _WIDTH)
# In a round, lane i meets lane i ^ partner.
_PARTNERS_TO_SORT = (1, 3, 1, 7, 2, 1)
_PARTNERS_TO_MERGE = (4, 2, 1)
_MIRROR = _WIDTH - 1


class _Entries(NamedTuple):
    """Emits the instructions for one vector of keys and their tags."""

    builder: Builder
    keys: Value
    tags: Value

    @classmethod
    def read(cls, builder: Builder, keys: Array, tags: Array, at: Value) -> "_Entries":
        return cls(
            builder, load(builder, keys.data, at, _KEYS), load(builder, tags.data, at, _TAGS)
        )

    def write(self, keys: Array, tags: Array, at: Value) -> None:
        store(self.builder, self.keys, keys.data, at)
        store(self.builder, self.tags, tags.data, at)

    def partners(self, partner: int) -> "_Entries":
        lanes = [lane ^ partner for lane in range(_WIDTH)]
        keys = shuffled(self.builder, self.keys, lanes)
        return self._replace(keys=keys, tags=shuffled(self.builder, self.tags, lanes))

    def precede(self, other: "_Entries") -> Value:
        builder = self.builder
        tied = builder.fcmp_ordered("==", self.keys, other.keys)
        by_tag = builder.and_(tied, builder.icmp_signed("<", self.tags, other.tags))
        return builder.or_(builder.fcmp_ordered("<", self.keys, other.keys), by_tag)

    def where(self, flags: Value, otherwise: "_Entries") -> "_Entries":
        keys = self.builder.select(flags, self.keys, otherwise.keys)
        return self._replace(keys=keys, tags=self.builder.select(flags, self.tags, otherwise.tags))

    def after_rounds(self, partners: tuple[int, ...]) -> "_Entries":
        entries = self
        for partner in partners:
            others = entries.partners(partner)
            takes_later = _FLAGS([int(lane > lane ^ partner) for lane in range(_WIDTH)])
            entries = entries.where(self.builder.xor(entries.precede(others), takes_later), others)
        return entries


def _order_pair(
    builder: Builder, keys: Array, tags: Array, low: Value, high: Value, partner: int
) -> None:
    first = _Entries.read(builder, keys, tags, low)
    second = _Entries.read(builder, keys, tags, high).partners(partner)
    in_order = first.precede(second)
    first.where(in_order, second).write(keys, tags, low)
    second.where(in_order, first).partners(partner).write(keys, tags, high)


@emitted
def _sort_vector(builder: Builder, keys: Array, tags: Array, at: Value) -> None:
    _Entries.read(builder, keys, tags, at).after_rounds(_PARTNERS_TO_SORT).write(keys, tags, at)


@emitted
def _merge_vector(builder: Builder, keys: Array, tags: Array, at: Value) -> None:
    _Entries.read(builder, keys, tags, at).after_rounds(_PARTNERS_TO_MERGE).write(keys, tags, at)


@emitted
def _order_mirrored(builder: Builder, keys: Array, tags: Array, low: Value, high: Value) -> None:
    _order_pair(builder, keys, tags, low, high, _MIRROR)


@emitted
def _order_alike(builder: Builder, keys: Array, tags: Array, low: Value, high: Value) -> None:
    _order_pair(builder, keys, tags, low, high, 0)


@step
def sort_tagged(keys: FloatArray, tags: IntArray, size: int) -> None:
    """Sort the first `size` entries by key, then tag.

    Every exchange puts the lesser entry first, so those that would reach past the end, where a
    network for a power of two has its padding, are left out.
    """
    while size % _WIDTH:
        keys[size] = np.inf
        tags[size] = np.iinfo(np.int64).max
        size += 1
    for at in range(0, size, _WIDTH):
        _sort_vector(keys, tags, at)
    run = _WIDTH
    while run < size:
        high = run
        while high < size:
            _order_mirrored(keys, tags, high ^ (2 * run - _WIDTH), high)
            high = (high + _WIDTH) | run
        gap = run // 2
        while gap >= _WIDTH:
            high = gap
            while high < size:
                _order_alike(keys, tags, high - gap, high)
                high = (high + _WIDTH) | gap
            gap //= 2
        for at in range(0, size, _WIDTH):
            _merge_vector(keys, tags, at)
        run *= 2
