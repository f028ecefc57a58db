"""Argmin, quickselect and sorting, written to avoid branches that depend on the data."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, step
from knn_dask.neighbors.kernels.vectors import (
    I64,
    Array,
    Builder,
    Value,
    llvm_intrinsic,
    load,
    shuffled,
    store,
)

#: Entries in a vector. The arrays need room for a whole last one.
_WIDTH = 8
_KEYS = ir.VectorType(ir.DoubleType(), _WIDTH)
_TAGS = ir.VectorType(I64, _WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), _WIDTH)
# In each round of the sorting network, lane i is compared with lane i ^ partner.
_PARTNERS_TO_SORT = (1, 3, 1, 7, 2, 1)
_PARTNERS_TO_MERGE = (4, 2, 1)
_MIRROR = _WIDTH - 1
_ARGMIN_CHUNK = 64


class _TaggedVector(NamedTuple):
    """Emits the instructions for one vector of keys and their tags."""

    builder: Builder
    keys: Value
    tags: Value

    @classmethod
    def read(cls, builder: Builder, keys: Array, tags: Array, at: Value) -> "_TaggedVector":
        return cls(
            builder, load(builder, keys.data, at, _KEYS), load(builder, tags.data, at, _TAGS)
        )

    def write(self, keys: Array, tags: Array, at: Value) -> None:
        store(self.builder, self.keys, keys.data, at)
        store(self.builder, self.tags, tags.data, at)

    def partners(self, partner: int) -> "_TaggedVector":
        lanes = [lane ^ partner for lane in range(_WIDTH)]
        keys = shuffled(self.builder, self.keys, lanes)
        return self._replace(keys=keys, tags=shuffled(self.builder, self.tags, lanes))

    def precede(self, other: "_TaggedVector") -> Value:
        builder = self.builder
        tied = builder.fcmp_ordered("==", self.keys, other.keys)
        by_tag = builder.and_(tied, builder.icmp_signed("<", self.tags, other.tags))
        return builder.or_(builder.fcmp_ordered("<", self.keys, other.keys), by_tag)

    def where(self, flags: Value, otherwise: "_TaggedVector") -> "_TaggedVector":
        keys = self.builder.select(flags, self.keys, otherwise.keys)
        return self._replace(keys=keys, tags=self.builder.select(flags, self.tags, otherwise.tags))

    def after_rounds(self, partners: tuple[int, ...]) -> "_TaggedVector":
        entries = self
        for partner in partners:
            others = entries.partners(partner)
            takes_later = _FLAGS([int(lane > lane ^ partner) for lane in range(_WIDTH)])
            entries = entries.where(self.builder.xor(entries.precede(others), takes_later), others)
        return entries


def _order_pair(
    builder: Builder, keys: Array, tags: Array, low: Value, high: Value, partner: int
) -> None:
    first = _TaggedVector.read(builder, keys, tags, low)
    second = _TaggedVector.read(builder, keys, tags, high).partners(partner)
    in_order = first.precede(second)
    first.where(in_order, second).write(keys, tags, low)
    second.where(in_order, first).partners(partner).write(keys, tags, high)


@llvm_intrinsic
def _sort_vector(builder: Builder, keys: Array, tags: Array, at: Value) -> None:
    _TaggedVector.read(builder, keys, tags, at).after_rounds(_PARTNERS_TO_SORT).write(
        keys, tags, at
    )


@llvm_intrinsic
def _merge_vector(builder: Builder, keys: Array, tags: Array, at: Value) -> None:
    _TaggedVector.read(builder, keys, tags, at).after_rounds(_PARTNERS_TO_MERGE).write(
        keys, tags, at
    )


@llvm_intrinsic
def _order_mirrored(builder: Builder, keys: Array, tags: Array, low: Value, high: Value) -> None:
    _order_pair(builder, keys, tags, low, high, _MIRROR)


@llvm_intrinsic
def _order_lanewise(builder: Builder, keys: Array, tags: Array, low: Value, high: Value) -> None:
    _order_pair(builder, keys, tags, low, high, 0)


@step
def sort_tagged(keys: FloatArray, tags: IntArray, size: int) -> None:
    """Sort the first `size` entries by key, then tag, with Batcher's bitonic network.

    Every exchange puts the smaller entry first, so the exchanges with the padding that would fill
    the network up to a power of two can be skipped.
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
                _order_lanewise(keys, tags, high - gap, high)
                high = (high + _WIDTH) | gap
            gap //= 2
        for at in range(0, size, _WIDTH):
            _merge_vector(keys, tags, at)
        run *= 2


@inlined
def argmin_below(values: FloatArray, bound: float) -> int:
    """The index of the first minimum, or -1 if no value is below `bound`.

    Chunks without a new minimum are skipped by a vectorised count.
    """
    index = -1
    for first in range(0, len(values), _ARGMIN_CHUNK):
        chunk = values[first : first + _ARGMIN_CHUNK]
        n_below = 0
        for i in range(len(chunk)):
            n_below += 1 if chunk[i] < bound else 0
        for i in range(len(chunk) if n_below else 0):
            if chunk[i] < bound:
                index = first + i
                bound = chunk[i]
    return index


@step
def _move_to_front(keys: FloatArray, order: IntArray, bound: float) -> int:
    """Put first the entries whose keys are under `bound`, and count them."""
    count = 0
    for i in range(len(keys)):
        key = keys[i]
        keys[i], keys[count] = keys[count], key
        order[i], order[count] = order[count], order[i]
        count += 1 if key < bound else 0
    return count


@step
def partition(keys: FloatArray, order: IntArray, rank: int) -> float:
    """Quickselect: move the `rank` smallest keys, and their `order`, to the front.

    Return the next key. The partition has no branch, since on distances a branch would be
    mispredicted half the time.
    """
    while True:
        size = len(keys)
        a, b, c = keys[size >> 2], keys[size >> 1], keys[(3 * size) >> 2]
        pivot = a if (a < b) != (a < c) else b if (b < a) != (b < c) else c
        n_below = _move_to_front(keys, order, pivot)
        if rank < n_below:
            keys, order = keys[:n_below], order[:n_below]
            continue
        if n_below == 0:  # the pivot is the minimum: remove its ties to make progress
            n_below = _move_to_front(keys, order, np.nextafter(pivot, np.inf))
            if rank < n_below or n_below == 0:
                return float(pivot)
        keys, order = keys[n_below:], order[n_below:]
        rank -= n_below
