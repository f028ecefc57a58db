"""Counting and keeping the scores that are not above a gate, a line at a time.

These read and write whole lines, so every array needs LANES entries to spare at its end.
"""

from numba.core import cgutils

from knn_dask.neighbors.kernels.tile import TILE_POINTS
from knn_dask.neighbors.kernels.vectors import (
    HAS_WIDE_REGISTERS,
    I64,
    LANES,
    LINE,
    Array,
    Builder,
    Value,
    call,
    count_true,
    emitted,
    load,
    spread,
    store,
)


def _numbered_from(builder: Builder, first: Value) -> Value:
    return builder.add(spread(builder, first), LINE(list(range(LANES))))


def _passes(builder: Builder, line: Value, gate: Value, places: Value, stop: Value) -> Value:
    present = builder.icmp_signed("<", places, spread(builder, stop))
    return builder.and_(present, builder.icmp_signed("<=", line, spread(builder, gate)))


def _append(builder: Builder, line: Value, passes: Value, out: Array, size: Value) -> None:
    if HAS_WIDE_REGISTERS:
        packed = call(builder, "llvm.x86.avx512.mask.compress.v16i32", LINE, line, line, passes)
        store(builder, packed, out.data, size)
        return
    for lane in map(I64, range(LANES)):
        store(builder, builder.extract_element(line, lane), out.data, size)
        size = builder.add(size, builder.zext(builder.extract_element(passes, lane), I64))


@emitted
def count_passing(builder: Builder, scores: Array, size: Value, gate: Value) -> Value:
    """How many of the first `size` scores pass."""
    count = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), size, I64(LANES)) as (at, _):
        line = load(builder, scores.data, at, LINE)
        passes = _passes(builder, line, gate, _numbered_from(builder, at), size)
        builder.store(builder.add(builder.load(count), count_true(builder, passes)), count)
    return builder.load(count)


@emitted
def keep_passing(builder: Builder, scores: Array, points: Array, size: Value, gate: Value) -> Value:
    """Move those of the first `size` candidates that pass to the front, and count them."""
    count = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), size, I64(LANES)) as (at, _):
        line = load(builder, scores.data, at, LINE)
        passes = _passes(builder, line, gate, _numbered_from(builder, at), size)
        kept = builder.load(count)
        numbers = load(builder, points.data, at, LINE)
        _append(builder, line, passes, scores, kept)
        _append(builder, numbers, passes, points, kept)
        builder.store(builder.add(kept, count_true(builder, passes)), count)
    return builder.load(count)


@emitted
def append_passing(
    builder: Builder,
    tile_scores: Array,
    first: Value,
    stop: Value,
    gate: Value,
    scores: Array,
    points: Array,
    size: Value,
) -> Value:
    """Add to `size` candidates those of a tile's points that pass, and return the new size.

    The tile starts at point `first`. Points from `stop` on are padding.
    """
    starts = [I64(at) for at in range(0, TILE_POINTS, LANES)]
    lines = [load(builder, tile_scores.data, at, LINE) for at in starts]
    for at, line in zip(starts, lines, strict=True):
        numbers = _numbered_from(builder, builder.add(first, at))
        passes = _passes(builder, line, gate, numbers, stop)
        _append(builder, line, passes, scores, size)
        _append(builder, numbers, passes, points, size)
        size = builder.add(size, count_true(builder, passes))
    return size
