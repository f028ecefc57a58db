"""The innermost loop: six queries against a tile of points, in integer vector registers.

A matrix product would write every score to memory for a second loop to read. Here the
scores stay in registers, and only one bit a pair leaves: whether the point may be near
enough to measure exactly. Numba cannot express that, so the loop is written as portable
LLVM vector instructions, which LLVM lowers to whatever the processor has.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

#: Points in a panel. A panel stores 64-byte lines, a 32-bit word a point, on every processor.
PANEL = 16
#: Queries in a tile.
TILE_QUERIES = 6


def _has_wide_registers() -> bool:
    features = vars(numba.config).get("CPU_FEATURES")
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return "+avx512bw" in features


#: Points in a tile: as many as leave all 6 x TILE_POINTS sums in registers. Numba keys its
#: cache by processor features, so a shared cache never mixes the two widths.
TILE_POINTS = 4 * PANEL if _has_wide_registers() else PANEL

_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_LINE = ir.VectorType(_I32, PANEL)
_HALVES = ir.VectorType(_I16, 2 * PANEL)


class _Tile:
    """Emits the instructions that sum one tile's scores."""

    def __init__(self, builder: Any, panel: Any, columns: Any, queries: list[Any]) -> None:
        self.builder, self.queries = builder, queries
        lines = builder.add(columns, _I64(1))
        first = builder.bitcast(panel, _LINE.as_pointer())
        self.panels = [
            builder.gep(first, [builder.mul(lines, _I64(i))]) for i in range(TILE_POINTS // PANEL)
        ]
        biases = self.lines(columns)
        self.sums = [[cgutils.alloca_once_value(builder, b) for b in biases] for _ in queries]

    def lines(self, column: Any) -> list[Any]:
        return [self.builder.load(self.builder.gep(p, [column]), align=4) for p in self.panels]

    def broadcast(self, values: Any, position: Any) -> Any:
        value = self.builder.load(self.builder.gep(values, [position]))
        line = self.builder.insert_element(_LINE(ir.Undefined), value, _I32(0))
        return self.builder.shuffle_vector(line, line, ir.VectorType(_I32, PANEL)(None))

    def accumulate(self, column: Any, term: Callable[[Any, Any, Any], Any]) -> None:
        lines = self.lines(column)
        for query, sums in zip(self.queries, self.sums, strict=True):
            value = self.broadcast(query, column)
            for line, total in zip(lines, sums, strict=True):
                self.builder.store(term(self.builder.load(total), value, line), total)

    def add_products(self, total: Any, value: Any, line: Any) -> Any:
        """Multiply the 16-bit halves and add each word's two products: one instruction on x86."""
        builder, wide = self.builder, ir.VectorType(_I32, 2 * PANEL)
        a, b = (builder.sext(builder.bitcast(words, _HALVES), wide) for words in (value, line))
        products = builder.mul(a, b)
        even, odd = (
            builder.shuffle_vector(products, products, _LINE(list(range(first, 2 * PANEL, 2))))
            for first in (0, 1)
        )
        return builder.add(total, builder.add(even, odd))

    def add_larger(self, factor: Any) -> Callable[[Any, Any, Any], Any]:
        """LLVM would turn a constant `factor` into shifts and shuffles, which are slower."""
        builder = self.builder
        factors = builder.insert_element(_HALVES(None), builder.trunc(factor, _I16), _I32(0))
        factors = builder.shuffle_vector(factors, factors, ir.VectorType(_I32, 2 * PANEL)(None))

        def term(total: Any, value: Any, line: Any) -> Any:
            a, b = (builder.bitcast(words, _HALVES) for words in (value, line))
            larger = builder.select(builder.icmp_signed(">", a, b), a, b)
            return self.add_products(total, larger, factors)

        return term

    def add_if_different(self, cost: Any) -> Callable[[Any, Any, Any], Any]:
        def term(total: Any, value: Any, line: Any) -> Any:
            differs = self.builder.icmp_signed("!=", value, line)
            return self.builder.select(differs, self.builder.add(total, cost), total)

        return term

    def passing(self, query: int, gate: Any) -> Any:
        """One bit for each point whose score is not above the gate."""
        builder, bits = self.builder, _I64(0)
        for i, total in enumerate(self.sums[query]):
            passes = builder.icmp_signed("<=", builder.load(total), gate)
            word = builder.zext(builder.bitcast(passes, ir.IntType(PANEL)), _I64)
            bits = builder.or_(bits, builder.shl(word, _I64(i * PANEL)))
        return bits


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    panel, queries, chosen, gates, mismatch, masks = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:6], arguments, strict=False)
    )
    columns = builder.extract_value(queries.shape, 1)
    numeric = builder.sub(columns, mismatch.nitems)
    ids = [builder.load(builder.gep(chosen.data, [_I64(i)])) for i in range(TILE_QUERIES)]
    rows = [builder.gep(queries.data, [builder.mul(i, columns)]) for i in ids]
    tile = _Tile(builder, panel.data, columns, rows)
    terms = tile.add_larger(arguments[6]), tile.add_products
    with builder.if_else(builder.icmp_signed("!=", arguments[6], _I64(0))) as branches:
        for branch, term in zip(branches, terms, strict=True):
            with branch, cgutils.for_range(builder, numeric) as loop:
                tile.accumulate(loop.index, term)
    with cgutils.for_range(builder, mismatch.nitems) as loop:
        cost = tile.broadcast(mismatch.data, loop.index)
        tile.accumulate(builder.add(numeric, loop.index), tile.add_if_different(cost))
    found = _I64(0)
    for i, query in enumerate(ids):
        bits = tile.passing(i, tile.broadcast(gates.data, query))
        builder.store(bits, builder.gep(masks.data, [_I64(i)]))
        found = builder.or_(found, bits)
    return builder.icmp_unsigned("!=", found, _I64(0))


def _type_tile(
    _: Any, panel: Any, queries: Any, chosen: Any, gates: Any, costs: Any, masks: Any, larger: Any
) -> Any:
    """Score ``queries[chosen[:6]]`` against the tile that starts at `panel`.

    A score is the panel's bias, plus each numeric column's product (or, unless `larger` is 0,
    that many times its larger value), plus `costs` for each differing nominal column. `masks`
    gets a bit for every score not above its query's gate. Returns whether any bit is set.
    """
    return types.boolean(panel, queries, chosen, gates, costs, masks, types.int64), _emit_tile


def _type_lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


filter_tile: Callable[..., bool] = intrinsic(_type_tile)
lowest_bit: Callable[[int], int] = intrinsic(_type_lowest_bit)
