"""The innermost loop: six queries against a tile of points, in integer vector registers.

A matrix product would write every score to memory for a second loop to read. Here scores are
compared with their gates while in registers, and only those of a query that has a hit are read.
"""

from collections.abc import Callable
from functools import reduce

from llvmlite import ir
from numba.core import cgutils

from knn_dask.neighbors.kernels.vectors import (
    HAS_BYTE_PRODUCTS,
    HAS_WIDE_REGISTERS,
    I32,
    I64,
    LANES,
    LINE,
    Array,
    Builder,
    Value,
    call,
    emitted,
    load,
    shuffled,
    spread,
    store,
)

#: Points in a panel. A panel stores 64-byte lines, a 32-bit word a point, on every processor.
PANEL = LANES
#: Queries in a tile.
TILE_QUERIES = 6
#: Queries that meet a tile in one call: whole tiles, a bit for each in an int64.
GROUP_QUERIES = 10 * TILE_QUERIES
#: Points in a tile: as many as leave all 6 x TILE_POINTS sums in registers.
TILE_POINTS = 4 * PANEL if HAS_WIDE_REGISTERS else PANEL

_HALVES = ir.VectorType(ir.IntType(16), 2 * PANEL)
_BYTES = ir.VectorType(ir.IntType(8), 4 * PANEL)
#: Adds to a line of sums what a query's word and a line of points contribute.
_Term = Callable[[Value, Value, Value], Value]


class _Tile:
    """Emits the instructions that sum one tile's scores."""

    def __init__(self, builder: Builder, panels: list[Value], queries: list[Value], bias: Value):
        self.builder = builder
        self.panels = panels
        self.queries = queries
        biases = self.lines(bias)
        self.sums = [[cgutils.alloca_once_value(builder, b) for b in biases] for _ in queries]

    def lines(self, word: Value) -> list[Value]:
        at = self.builder.mul(word, I64(PANEL))
        return [load(self.builder, panel, at, LINE) for panel in self.panels]

    def accumulate(self, word: Value, term: _Term) -> None:
        builder = self.builder
        lines = self.lines(word)
        for query, sums in zip(self.queries, self.sums, strict=True):
            value = spread(builder, load(builder, query, word))
            for line, total in zip(lines, sums, strict=True):
                builder.store(term(builder.load(total), value, line), total)

    def add_numbers(self, words: Value, manhattan: Value, in_bytes: Value) -> None:
        builder = self.builder
        widths: list[tuple[ir.VectorType, _Term, Value]] = [
            (_HALVES, self.add_half_products, builder.not_(in_bytes))
        ]
        if HAS_BYTE_PRODUCTS:
            widths.append((_BYTES, self.add_byte_products, in_bytes))
        for kind, add_products, is_width in widths:
            add_larger = self.add_larger(kind, add_products)
            with builder.if_then(is_width), builder.if_else(manhattan) as branches:
                for branch, term in zip(branches, (add_larger, add_products), strict=True):
                    with branch, cgutils.for_range(builder, words) as loop:
                        self.accumulate(loop.index, term)

    def add_half_products(self, total: Value, value: Value, line: Value) -> Value:
        """Multiply the 16-bit halves, and add each word's two products."""
        builder = self.builder
        if HAS_BYTE_PRODUCTS:
            return call(builder, "llvm.x86.avx512.vpdpwssd.512", LINE, total, value, line)
        wide = ir.VectorType(I32, 2 * PANEL)
        a, b = (builder.sext(builder.bitcast(words, _HALVES), wide) for words in (value, line))
        products = builder.mul(a, b)
        even, odd = (shuffled(builder, products, range(first, 2 * PANEL, 2)) for first in (0, 1))
        return builder.add(total, builder.add(even, odd))

    def add_byte_products(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """Multiply the bytes, and add each word's four products."""
        return call(self.builder, "llvm.x86.avx512.vpdpbusd.512", LINE, total, unsigned, signed)

    def add_larger(self, kind: ir.VectorType, add_products: _Term) -> _Term:
        builder = self.builder
        # LLVM would turn products with a plain constant into shuffles, which are slower.
        ones = cgutils.alloca_once_value(builder, builder.bitcast(kind([1] * kind.count), LINE))
        hidden = builder.load_atomic(builder.bitcast(ones, I32.as_pointer()), "seq_cst", align=4)
        factors = spread(builder, hidden)

        def term(total: Value, value: Value, line: Value) -> Value:
            a, b = (builder.bitcast(words, kind) for words in (value, line))
            larger = builder.select(builder.icmp_signed(">", a, b), a, b)
            return add_products(total, factors, builder.bitcast(larger, LINE))

        return term

    def add_mismatches(self, first_word: Value, costs: Array) -> None:
        builder = self.builder
        with cgutils.for_range(builder, costs.nitems) as loop:
            cost = spread(builder, load(builder, costs.data, loop.index))

            def term(total: Value, value: Value, line: Value) -> Value:
                differs = builder.icmp_signed("!=", value, line)
                return builder.select(differs, builder.add(total, cost), total)

            self.accumulate(builder.add(first_word, loop.index), term)

    def write_scores(self, query: int, gate: Value, scores: Value) -> Value:
        """Returns 1 if any of the query's scores is not above the gate, and otherwise 0."""
        builder = self.builder
        lines = [builder.load(total) for total in self.sums[query]]
        for i, line in enumerate(lines):
            store(builder, line, scores, I64(i * PANEL))
        least = reduce(lambda a, b: builder.select(builder.icmp_signed("<", a, b), a, b), lines)
        passes = builder.icmp_signed("<=", least, spread(builder, gate))
        bits = builder.bitcast(passes, ir.IntType(PANEL))
        return builder.zext(builder.icmp_unsigned("!=", bits, bits.type(0)), I64)


def _row(builder: Builder, array: Array, row: Value, length: Value) -> Value:
    return builder.gep(array.data, [builder.mul(row, length)])


@emitted
def filter_tile(
    builder: Builder,
    panel: Array,
    queries: Array,
    chosen: Array,
    gates: Array,
    costs: Array,
    manhattan: Value,
    in_bytes: Value,
    scores: Array,
) -> Value:
    """Score ``queries[chosen]``, a multiple of six, against the tile that starts at `panel`.

    A score is the panel's bias, plus each numeric column's product (with `manhattan`, its larger
    value), plus `costs` for each differing nominal column. `scores` gets a row for each chosen
    query. Returns a bit for each, which is set if it has a score not above its gate.
    """
    words = builder.extract_value(queries.shape, 1)
    numeric = builder.sub(words, costs.nitems)
    panels = [_row(builder, panel, I64(i), panel.nitems) for i in range(TILE_POINTS // PANEL)]
    flags = [builder.icmp_signed("!=", flag, I64(0)) for flag in (manhattan, in_bytes)]
    hits = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), chosen.nitems, I64(TILE_QUERIES)) as (at, _):
        six = [load(builder, chosen.data, builder.add(at, I64(i))) for i in range(TILE_QUERIES)]
        tile = _Tile(builder, panels, [_row(builder, queries, i, words) for i in six], words)
        tile.add_numbers(numeric, *flags)
        tile.add_mismatches(numeric, costs)
        for i, query in enumerate(six):
            place = builder.add(at, I64(i))
            row = _row(builder, scores, place, I64(TILE_POINTS))
            passes = tile.write_scores(i, load(builder, gates.data, query), row)
            builder.store(builder.or_(builder.load(hits), builder.shl(passes, place)), hits)
    return builder.load(hits)
