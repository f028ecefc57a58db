"""The innermost loops: integer scores of six queries against a tile of points, in registers.

A matrix product would write every score to memory for a second loop to read. Here scores are
compared with each query's threshold while in registers, and read only if one of them passes.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from knn_dask.neighbors.kernels.vectors import (
    HAS_AVX2,
    HAS_BYTE_PRODUCTS,
    HAS_WIDE_REGISTERS,
    I32,
    I64,
    LANES,
    VECTOR,
    Array,
    Builder,
    Value,
    as_bits,
    broadcast,
    call,
    count_true,
    halves,
    llvm_intrinsic,
    load,
    shuffled,
    store,
)

#: Points in a panel. On every processor, a panel is a series of vectors with a word for each point.
PANEL = LANES
#: Queries in a tile.
TILE_QUERIES = 6
#: Queries scored in one call. Each needs a bit of the int64 that is returned.
GROUP_QUERIES = 10 * TILE_QUERIES
#: Points in a tile: as many as leave all 6 x TILE_POINTS sums in registers.
TILE_POINTS = 4 * PANEL if HAS_WIDE_REGISTERS else PANEL

_INT16_VECTOR = ir.VectorType(ir.IntType(16), 2 * PANEL)
_INT8_VECTOR = ir.VectorType(ir.IntType(8), 4 * PANEL)
#: Adds to a vector of sums the contribution of a query's word and a vector of points' words.
_Term = Callable[[Value, Value, Value], Value]


class _Tile:
    """Emits the instructions that sum one tile's scores."""

    def __init__(self, builder: Builder, panels: list[Value], queries: list[Value], bias: Value):
        self.builder = builder
        self.panels = panels
        self.queries = queries
        biases = self.vectors(bias)
        self.sums = [[cgutils.alloca_once_value(builder, b) for b in biases] for _ in queries]

    def vectors(self, word: Value) -> list[Value]:
        at = self.builder.mul(word, I64(PANEL))
        return [load(self.builder, panel, at, VECTOR) for panel in self.panels]

    def accumulate(self, word: Value, term: _Term) -> None:
        builder = self.builder
        vectors = self.vectors(word)
        for query, sums in zip(self.queries, self.sums, strict=True):
            value = broadcast(builder, load(builder, query, word))
            for vector, total in zip(vectors, sums, strict=True):
                builder.store(term(builder.load(total), value, vector), total)

    def add_numbers(self, words: Value, manhattan: Value, in_bytes: Value) -> None:
        builder = self.builder
        widths: list[tuple[ir.VectorType, _Term, Value]] = [
            (_INT16_VECTOR, self.add_int16_products, builder.not_(in_bytes))
        ]
        if HAS_BYTE_PRODUCTS:
            widths.append((_INT8_VECTOR, self.add_int8_products, in_bytes))
        for kind, add_products, is_width in widths:
            add_maximum = self.add_maximum(kind, add_products)
            with builder.if_then(is_width), builder.if_else(manhattan) as branches:
                for branch, term in zip(branches, (add_maximum, add_products), strict=True):
                    with branch, cgutils.for_range(builder, words) as loop:
                        self.accumulate(loop.index, term)

    def add_int16_products(self, total: Value, value: Value, vector: Value) -> Value:
        """Multiply 16-bit integers, and add each word's two products."""
        builder = self.builder
        if HAS_BYTE_PRODUCTS:
            return self.call_vnni("vpdpwssd", total, value, vector)
        wide = ir.VectorType(I32, 2 * PANEL)
        a, b = (
            builder.sext(builder.bitcast(words, _INT16_VECTOR), wide) for words in (value, vector)
        )
        products = builder.mul(a, b)
        even, odd = (shuffled(builder, products, range(first, 2 * PANEL, 2)) for first in (0, 1))
        return builder.add(total, builder.add(even, odd))

    def add_int8_products(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """Multiply the bytes, and add each word's four products."""
        return self.call_vnni("vpdpbusd", total, unsigned, signed)

    def call_vnni(self, instruction: str, *vectors: Value) -> Value:
        builder, name = self.builder, f"llvm.x86.avx512.{instruction}"
        if HAS_WIDE_REGISTERS:
            return call(builder, f"{name}.512", VECTOR, *vectors)
        by_half = zip(*(halves(builder, vector) for vector in vectors), strict=True)
        low, high = (call(builder, f"{name}.256", half[0].type, *half) for half in by_half)
        return builder.shuffle_vector(low, high, VECTOR(list(range(LANES))))

    def add_maximum(self, kind: ir.VectorType, add_products: _Term) -> _Term:
        builder = self.builder
        # LLVM would turn products with a plain constant into shuffles, which are slower.
        ones = cgutils.alloca_once_value(builder, builder.bitcast(kind([1] * kind.count), VECTOR))
        hidden = builder.load_atomic(builder.bitcast(ones, I32.as_pointer()), "seq_cst", align=4)
        factors = broadcast(builder, hidden)

        def term(total: Value, value: Value, vector: Value) -> Value:
            a, b = (builder.bitcast(words, kind) for words in (value, vector))
            larger = builder.select(builder.icmp_signed(">", a, b), a, b)
            return add_products(total, factors, builder.bitcast(larger, VECTOR))

        return term

    def add_mismatches(self, first_word: Value, costs: Array) -> None:
        builder = self.builder
        with cgutils.for_range(builder, costs.nitems) as loop:
            cost = broadcast(builder, load(builder, costs.data, loop.index))

            def term(total: Value, value: Value, vector: Value) -> Value:
                differs = builder.icmp_signed("!=", value, vector)
                return builder.select(differs, builder.add(total, cost), total)

            self.accumulate(builder.add(first_word, loop.index), term)

    def write_scores(self, query: int, threshold: Value, scores: Value) -> Value:
        """Store a query's scores. Return 1 if any is at most the threshold, and otherwise 0."""
        builder = self.builder
        vectors = [builder.load(total) for total in self.sums[query]]
        for i, vector in enumerate(vectors):
            store(builder, vector, scores, I64(i * PANEL))
        minimum = reduce(lambda a, b: builder.select(builder.icmp_signed("<", a, b), a, b), vectors)
        passes = builder.icmp_signed("<=", minimum, broadcast(builder, threshold))
        return builder.zext(builder.icmp_unsigned("!=", as_bits(builder, passes), I64(0)), I64)


def _row(builder: Builder, array: Array, row: Value, length: Value) -> Value:
    return builder.gep(array.data, [builder.mul(row, length)])


@llvm_intrinsic
def filter_tile(
    builder: Builder,
    panel: Array,
    queries: Array,
    chosen: Array,
    thresholds: Array,
    costs: Array,
    manhattan: Value,
    in_bytes: Value,
    scores: Array,
) -> Value:
    """Score ``queries[chosen]``, a multiple of six, against the tile that starts at `panel`.

    A score is the point's bias, plus each numeric column's product (with `manhattan`, the larger
    value), plus `costs` for each differing nominal column. `scores` gets a row for each chosen
    query. The result has a bit for each, which is set if it has a score at most its threshold.
    """
    words = builder.extract_value(queries.shape, 1)
    numeric = builder.sub(words, costs.nitems)
    panels = [_row(builder, panel, I64(i), panel.nitems) for i in range(TILE_POINTS // PANEL)]
    flags = [builder.icmp_signed("!=", flag, I64(0)) for flag in (manhattan, in_bytes)]
    hits = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), chosen.nitems, I64(TILE_QUERIES)) as (at, _):
        tile_queries = [
            load(builder, chosen.data, builder.add(at, I64(i))) for i in range(TILE_QUERIES)
        ]
        tile = _Tile(
            builder, panels, [_row(builder, queries, i, words) for i in tile_queries], words
        )
        tile.add_numbers(numeric, *flags)
        tile.add_mismatches(numeric, costs)
        for i, query in enumerate(tile_queries):
            position = builder.add(at, I64(i))
            row = _row(builder, scores, position, I64(TILE_POINTS))
            passes = tile.write_scores(i, load(builder, thresholds.data, query), row)
            builder.store(builder.or_(builder.load(hits), builder.shl(passes, position)), hits)
    return builder.load(hits)


# The functions below read and write whole vectors, so their arrays need LANES spare entries.


def _numbered_from(builder: Builder, first: Value) -> Value:
    return builder.add(broadcast(builder, first), VECTOR(list(range(LANES))))


def _passes(
    builder: Builder, vector: Value, threshold: Value, positions: Value, stop: Value
) -> Value:
    present = builder.icmp_signed("<", positions, broadcast(builder, stop))
    return builder.and_(present, builder.icmp_signed("<=", vector, broadcast(builder, threshold)))


def _append(builder: Builder, vector: Value, passes: Value, out: Array, size: Value) -> None:
    """Write the lanes that pass from ``out[size]`` on."""
    if HAS_WIDE_REGISTERS:
        packed = call(
            builder, "llvm.x86.avx512.mask.compress.v16i32", VECTOR, vector, vector, passes
        )
        store(builder, packed, out.data, size)
    elif HAS_AVX2:
        for half, flags in zip(halves(builder, vector), halves(builder, passes), strict=True):
            order = _flagged_lanes_first(builder, flags)
            packed = call(builder, "llvm.x86.avx2.permd", half.type, half, order)
            store(builder, packed, out.data, size)
            size = builder.add(size, count_true(builder, flags))
    else:
        for lane in map(I64, range(LANES)):
            store(builder, builder.extract_element(vector, lane), out.data, size)
            size = builder.add(size, builder.zext(builder.extract_element(passes, lane), I64))


def _flagged_lanes_first(builder: Builder, flags: Value) -> Value:
    """The order of the lanes that puts the flagged ones first, from a table of all patterns."""
    n_lanes = flags.type.count
    is_flagged = np.arange(1 << n_lanes)[:, None] >> np.arange(n_lanes) & 1
    orders = np.argsort(-is_flagged, axis=1, kind="stable").astype(np.uint8)
    table = cgutils.global_constant(builder, "orders", cgutils.make_bytearray(orders.tobytes()))
    start = builder.mul(as_bits(builder, flags), I64(n_lanes))
    byte = ir.IntType(8)
    data = builder.bitcast(table, byte.as_pointer())
    order = load(builder, data, start, ir.VectorType(byte, n_lanes))
    return builder.zext(order, ir.VectorType(I32, n_lanes))


@llvm_intrinsic
def count_passing(builder: Builder, scores: Array, size: Value, threshold: Value) -> Value:
    """Count how many of the first `size` scores are at most the threshold."""
    count = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), size, I64(LANES)) as (at, _):
        vector = load(builder, scores.data, at, VECTOR)
        passes = _passes(builder, vector, threshold, _numbered_from(builder, at), size)
        builder.store(builder.add(builder.load(count), count_true(builder, passes)), count)
    return builder.load(count)


@llvm_intrinsic
def keep_passing(
    builder: Builder, scores: Array, points: Array, size: Value, threshold: Value
) -> Value:
    """Move the candidates whose scores pass the threshold to the front, and count them."""
    count = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), size, I64(LANES)) as (at, _):
        vector = load(builder, scores.data, at, VECTOR)
        passes = _passes(builder, vector, threshold, _numbered_from(builder, at), size)
        kept = builder.load(count)
        numbers = load(builder, points.data, at, VECTOR)
        _append(builder, vector, passes, scores, kept)
        _append(builder, numbers, passes, points, kept)
        builder.store(builder.add(kept, count_true(builder, passes)), count)
    return builder.load(count)


@llvm_intrinsic
def append_passing(
    builder: Builder,
    tile_scores: Array,
    first: Value,
    start: Value,
    stop: Value,
    threshold: Value,
    scores: Array,
    points: Array,
    size: Value,
) -> Value:
    """Add to `size` candidates those of a tile's points that pass, and return the new size.

    The tile starts at point `first`. Only points in ``range(start, stop)`` can pass.
    """
    starts = [I64(at) for at in range(0, TILE_POINTS, LANES)]
    vectors = [load(builder, tile_scores.data, at, VECTOR) for at in starts]
    for at, vector in zip(starts, vectors, strict=True):
        numbers = _numbered_from(builder, builder.add(first, at))
        from_start = builder.icmp_signed(">=", numbers, broadcast(builder, start))
        passes = builder.and_(from_start, _passes(builder, vector, threshold, numbers, stop))
        _append(builder, vector, passes, scores, size)
        _append(builder, numbers, passes, points, size)
        size = builder.add(size, count_true(builder, passes))
    return size
