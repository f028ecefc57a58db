"""Helpers for vectorised loops, and for those that are written as LLVM instructions.

Numba cannot keep sums in registers across a tile, nor compress or shuffle a vector, so those loops
are written in portable LLVM instructions. Where LLVM would not find an x86 instruction by
itself, it is called by name, with a portable fallback.
"""

import math
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray
from knn_dask.common.jit import inlined

#: llvmlite has no type annotations.
Builder: TypeAlias = Any
Value: TypeAlias = Any
#: An array as an intrinsic sees it, with `data`, `shape` and `nitems`.
Array: TypeAlias = Any

_Number = TypeVar("_Number", bound=np.number[Any])

CACHE_LINE_BYTES = 64
_FLOATS_PER_CACHE_LINE = 8
#: How many rows ahead of its use a row is prefetched.
ROWS_AHEAD = 8
#: The 32-bit words in a vector, which fills one cache line.
LANES = 16
I32 = ir.IntType(32)
I64 = ir.IntType(64)
VECTOR = ir.VectorType(I32, LANES)


def _enabled_features() -> set[str]:
    """The features that Numba compiles for, as +name, and those that it may not use, as -name.

    Its settings may disable one that the processor has. Numba keys its cache by these features, so
    a shared cache never mixes two processors.
    """
    settings = vars(numba.config)
    features = settings.get("CPU_FEATURES")
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten() if settings["ENABLE_AVX"] else ""
        except RuntimeError:  # LLVM does not know this processor.
            features = ""
    return set(features.split(","))


_FEATURES = _enabled_features()


def _has_feature(name: str, *prerequisites: str) -> bool:
    return f"+{name}" in _FEATURES and not any(f"-{other}" in _FEATURES for other in prerequisites)


HAS_AVX2 = _has_feature("avx2", "avx")
HAS_WIDE_REGISTERS = _has_feature("avx512bw", "avx", "avx2", "fma", "f16c", "avx512f")
#: Whether it has the VNNI instructions, at the width of its registers.
HAS_BYTE_PRODUCTS = _has_feature("avx512vnni" if HAS_WIDE_REGISTERS else "avxvnni", "avx", "avx2")


def llvm_intrinsic(emit: Callable[..., Value]) -> Callable[..., int]:
    """Make ``emit(builder, ...)`` a function of arrays and integers that kernels can call.

    It returns the int64 that `emit` does, or 0.
    """

    def lower(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        arguments = [
            context.make_array(dtype)(context, builder, value)
            if isinstance(dtype, types.Array)
            else value
            for dtype, value in zip(signature.args, values, strict=True)
        ]
        result = emit(builder, *arguments)
        return I64(0) if result is None else result

    @wraps(emit)
    def resolve(_: Any, *dtypes: Any) -> Any:
        widened = (dtype if isinstance(dtype, types.Array) else types.int64 for dtype in dtypes)
        return types.int64(*widened), lower

    function: Callable[..., int] = intrinsic(resolve)
    return function


def call(builder: Builder, name: str, returns: Any, *arguments: Value) -> Value:
    """Call one of LLVM's own functions."""
    dtype = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, dtype, name), arguments)


def load(builder: Builder, data: Value, at: Value, dtype: Any = None) -> Value:
    """``data[at]``, or the vector of type `dtype` that starts there."""
    pointer = builder.gep(data, [at])
    if dtype is None:
        return builder.load(pointer)
    return builder.load(builder.bitcast(pointer, dtype.as_pointer()), align=4)


def store(builder: Builder, value: Value, data: Value, at: Value) -> None:
    """Write a number or a vector at ``data[at]``."""
    pointer = builder.bitcast(builder.gep(data, [at]), value.type.as_pointer())
    builder.store(value, pointer, align=4)


def shuffled(builder: Builder, vector: Value, lanes: Iterable[int]) -> Value:
    """``vector[lanes]``."""
    chosen = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(chosen))(chosen))


def halves(builder: Builder, vector: Value) -> list[Value]:
    """The two halves of a vector, each of which fills an AVX2 register."""
    middle = LANES // 2
    return [shuffled(builder, vector, lanes) for lanes in (range(middle), range(middle, LANES))]


def repeated(builder: Builder, value: Value, lanes: int) -> Value:
    """A vector with `value` in every lane."""
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, lanes)(None))


def broadcast(builder: Builder, value: Value) -> Value:
    """A `VECTOR` with an integer, truncated to 32 bits, in every lane."""
    word = value if value.type == I32 else builder.trunc(value, I32)
    return repeated(builder, word, LANES)


def count_true(builder: Builder, flags: Value) -> Value:
    """Count the set flags of a vector."""
    return builder.ctpop(as_bits(builder, flags))


def as_bits(builder: Builder, flags: Value) -> Value:
    """An int64 with a bit for each flag of a vector."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), I64)


@llvm_intrinsic
def lowest_bit(builder: Builder, bits: Value) -> Value:
    """The position of the lowest set bit."""
    return builder.cttz(bits, cgutils.true_bit)


@llvm_intrinsic
def prefetch_line(builder: Builder, array: Array, at: Value) -> None:
    pointer = builder.bitcast(builder.gep(array.data, [at]), cgutils.voidptr_t)
    for_reading = I32(0)
    to_nearest_cache = I32(3)
    as_data = I32(1)
    call(
        builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, to_nearest_cache, as_data
    )


@inlined
def prefetch(row: FloatArray) -> None:
    """Start to bring a row into the cache, ROWS_AHEAD rows before it is read."""
    for column in range(0, len(row), _FLOATS_PER_CACHE_LINE):
        prefetch_line(row, column)


@inlined
def add_multiple(total: NDArray[Any], factor: Any, vector: NDArray[Any]) -> None:
    """``total += factor * vector`` without a temporary array, in float32 or float64."""
    for j in range(len(total)):
        total[j] += factor * vector[j]


def aligned(shape: tuple[int, ...], dtype: type[_Number]) -> NDArray[_Number]:
    """An empty array that starts on a cache line: loads that straddle two lines cost double."""
    size = math.prod(shape)
    memory = np.empty(size + CACHE_LINE_BYTES, dtype)
    skipped = -memory.ctypes.data % CACHE_LINE_BYTES // memory.itemsize
    return memory[skipped : skipped + size].reshape(shape)
