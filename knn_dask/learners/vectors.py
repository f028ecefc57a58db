"""Sums of short float32 rows, written as portable LLVM instructions.

Numba's loops are slow on rows of a few numbers, and cannot keep sums in registers. The lanes of a
vector never mix here, so each number is summed in the order that a plain loop would use. All
matrices must be C-ordered.
"""

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from knn_dask.neighbors.kernels.vectors import (
    HAS_WIDE_REGISTERS,
    I32,
    I64,
    Array,
    Builder,
    Value,
    call,
    llvm_intrinsic,
    load,
    repeated,
    store,
)

#: The float32 numbers in a vector: one register of AVX-512 or of AVX2.
FLOAT_LANES = 16 if HAS_WIDE_REGISTERS else 8
#: A tile of a product has this many rows, whose independent sums hide each other's latency.
TILE_ROWS = 8
#: An embedding is summed this many columns at a time, which share the work on their slots.
WIDE_LANES = 4 * FLOAT_LANES
_FLOATS = ir.VectorType(ir.FloatType(), FLOAT_LANES)
_INTEGERS = ir.VectorType(I32, FLOAT_LANES)
_FLOAT_BYTES = I32(4)


def _n_columns(builder: Builder, matrix: Array) -> Value:
    return builder.extract_value(matrix.shape, 1)


def _offset(builder: Builder, matrix: Array, row: Value, column: Value) -> Value:
    return builder.add(builder.mul(row, _n_columns(builder, matrix)), column)


def _columns(builder: Builder, matrix: Array, row: Value, column: Value) -> tuple[Value, ...]:
    """The pointer, alignment and mask of ``matrix[row, column : column + FLOAT_LANES]``."""
    remaining = builder.trunc(builder.sub(_n_columns(builder, matrix), column), I32)
    lanes = _INTEGERS(list(range(FLOAT_LANES)))
    mask = builder.icmp_signed("<", lanes, repeated(builder, remaining, FLOAT_LANES))
    first = builder.gep(matrix.data, [_offset(builder, matrix, row, column)])
    return builder.bitcast(first, _FLOATS.as_pointer()), _FLOAT_BYTES, mask


def _load_columns(builder: Builder, matrix: Array, row: Value, column: Value) -> Value:
    """Read a vector from `column` on, with zeros past the row's end."""
    name = f"llvm.masked.load.v{FLOAT_LANES}f32.p0"
    return call(builder, name, _FLOATS, *_columns(builder, matrix, row, column), _FLOATS(None))


def _store_columns(
    builder: Builder, vector: Value, matrix: Array, row: Value, column: Value
) -> None:
    """Write a vector from `column` on, up to the row's end."""
    name = f"llvm.masked.store.v{FLOAT_LANES}f32.p0"
    call(builder, name, ir.VoidType(), vector, *_columns(builder, matrix, row, column))


def padded_width(n_columns: int) -> int:
    """Round up to whole vectors."""
    return n_columns + -n_columns % FLOAT_LANES


@llvm_intrinsic
def add_columns(
    builder: Builder, sums: Array, i: Value, terms: Array, j: Value, column: Value
) -> None:
    """``sums[i] += terms[j]`` in `FLOAT_LANES` columns from `column` on.

    `sums` has the `padded_width` of `terms`, because a masked store is slow to read back.
    """
    at = _offset(builder, sums, i, column)
    total = load(builder, sums.data, at, _FLOATS)
    store(builder, builder.fadd(total, _load_columns(builder, terms, j, column)), sums.data, at)


@llvm_intrinsic
def add_element(builder: Builder, sums: Array, i: Value, terms: Array, j: Value) -> None:
    """``sums[i, 0] += terms[j, 0]`` for matrices of one column, without their strides."""
    total = builder.fadd(load(builder, sums.data, i), load(builder, terms.data, j))
    store(builder, total, sums.data, i)


@llvm_intrinsic
def multiply_tile(
    builder: Builder, left: Array, right: Array, out: Array, first_row: Value, column: Value
) -> None:
    """Write up to `TILE_ROWS` rows and `FLOAT_LANES` columns of ``left @ right`` to `out`."""
    last_row = builder.sub(builder.extract_value(left.shape, 0), I64(1))
    rows = [builder.add(first_row, I64(i)) for i in range(TILE_ROWS)]
    # A tile that is not full repeats the last row.
    rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
    totals = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in rows]
    multiply_add = f"llvm.fmuladd.v{FLOAT_LANES}f32"
    with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as loop:
        vector = _load_columns(builder, right, loop.index, column)
        for row, total in zip(rows, totals, strict=True):
            factor = load(builder, left.data, _offset(builder, left, row, loop.index))
            terms = (repeated(builder, factor, FLOAT_LANES), vector, builder.load(total))
            builder.store(call(builder, multiply_add, _FLOATS, *terms), total)
    for row, total in zip(rows, totals, strict=True):
        _store_columns(builder, builder.load(total), out, row, column)


def _sum_interpolated(
    builder: Builder, slots: Array, fractions: Array, row: Value, read: Callable[[Value], Value]
) -> Value:
    """Sum a term for each of the row's slots, which lies its fraction of the way to the next slot.

    ``read(slot)`` gives a slot's vector.
    """
    kind = read(I64(0)).type
    total = cgutils.alloca_once_value(builder, kind(None))
    with cgutils.for_range(builder, _n_columns(builder, slots)) as loop:
        at = _offset(builder, slots, row, loop.index)
        slot = builder.sext(load(builder, slots.data, at), I64)
        fraction = load(builder, fractions.data, at)
        # The last slot has no next one, and its fraction is always 0.
        has_fraction = builder.fcmp_unordered("!=", fraction, fraction.type(0))
        lower, upper = read(slot), read(builder.add(slot, builder.zext(has_fraction, I64)))
        rise = builder.fmul(repeated(builder, fraction, kind.count), builder.fsub(upper, lower))
        builder.store(builder.fadd(builder.load(total), builder.fadd(lower, rise)), total)
    return builder.load(total)


@llvm_intrinsic
def embed_columns(
    builder: Builder,
    slots: Array,
    fractions: Array,
    table: Array,
    out: Array,
    row: Value,
    column: Value,
) -> None:
    """Write up to `FLOAT_LANES` columns of the embedding ``out[row]``, from `column` on."""
    total = _sum_interpolated(
        builder, slots, fractions, row, lambda slot: _load_columns(builder, table, slot, column)
    )
    _store_columns(builder, total, out, row, column)


@llvm_intrinsic
def embed_wide_columns(
    builder: Builder,
    slots: Array,
    fractions: Array,
    table: Array,
    out: Array,
    row: Value,
    column: Value,
) -> None:
    """As `embed_columns`, for exactly `WIDE_LANES` columns."""
    kind = ir.VectorType(ir.FloatType(), WIDE_LANES)

    def read(slot: Value) -> Value:
        return load(builder, table.data, _offset(builder, table, slot, column), kind)

    total = _sum_interpolated(builder, slots, fractions, row, read)
    store(builder, total, out.data, _offset(builder, out, row, column))
