"""What the loops that are written as LLVM vector instructions share.

Numba cannot keep sums in registers across a tile, nor compress or shuffle a vector. These loops
are portable, and LLVM lowers them to whatever the processor has. The few instructions of one
processor that it would not find by itself are named, each beside a portable form.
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
#: An array as an emitter sees it, with `data`, `shape` and `nitems`.
Array: TypeAlias = Any

_Number = TypeVar("_Number", bound=np.number[Any])

LINE_BYTES = 64
_NUMBERS_IN_LINE = 8
ROWS_AHEAD = 8
#: The 32-bit words in a line.
LANES = 16
I32 = ir.IntType(32)
I64 = ir.IntType(64)
LINE = ir.VectorType(I32, LANES)
#: Turning off any of these turns off all that is built on it.
_DISABLE_AVX512 = ("-avx", "-avx2", "-fma", "-f16c", "-avx512f")


def _has_avx512_feature(name: str) -> bool:
    """Whether Numba compiles for it, which its settings may forbid on a processor that has it.

    Numba keys its cache by these features, so a shared cache never mixes two processors.
    """
    settings = vars(numba.config)
    features = settings.get("CPU_FEATURES")
    if features is None:
        try:
            features = binding.get_host_cpu_features().flatten() if settings["ENABLE_AVX"] else ""
        except RuntimeError:  # LLVM does not know this processor.
            features = ""
    listed = set(features.split(","))
    return f"+{name}" in listed and listed.isdisjoint(_DISABLE_AVX512)


HAS_WIDE_REGISTERS = _has_avx512_feature("avx512bw")
HAS_BYTE_PRODUCTS = HAS_WIDE_REGISTERS and _has_avx512_feature("avx512vnni")


def emitted(emit: Callable[..., Value]) -> Callable[..., int]:
    """Make ``emit(builder, ...)`` a function of arrays and integers that kernels can call.

    It returns the int64 that `emit` does, or 0.
    """

    def lower(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(builder, *arguments)
        return I64(0) if result is None else result

    @wraps(emit)
    def resolve(_: Any, *kinds: Any) -> Any:
        widened = (kind if isinstance(kind, types.Array) else types.int64 for kind in kinds)
        return types.int64(*widened), lower

    function: Callable[..., int] = intrinsic(resolve)
    return function


def call(builder: Builder, name: str, returns: Any, *arguments: Value) -> Value:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def load(builder: Builder, data: Value, at: Value, kind: Any = None) -> Value:
    """``data[at]``, or the vector of some kind that starts there."""
    place = builder.gep(data, [at])
    if kind is None:
        return builder.load(place)
    return builder.load(builder.bitcast(place, kind.as_pointer()), align=4)


def store(builder: Builder, value: Value, data: Value, at: Value) -> None:
    """Write a number or a vector at ``data[at]``."""
    place = builder.bitcast(builder.gep(data, [at]), value.type.as_pointer())
    builder.store(value, place, align=4)


def shuffled(builder: Builder, vector: Value, lanes: Iterable[int]) -> Value:
    """``vector[lanes]``."""
    chosen = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(chosen))(chosen))


def spread(builder: Builder, value: Value) -> Value:
    """A line with an integer in every lane."""
    word = value if value.type == I32 else builder.trunc(value, I32)
    line = builder.insert_element(LINE(ir.Undefined), word, I32(0))
    return builder.shuffle_vector(line, line, LINE(None))


def count_true(builder: Builder, flags: Value) -> Value:
    """How many of a line's flags are set."""
    return builder.ctpop(builder.zext(builder.bitcast(flags, ir.IntType(LANES)), I64))


@emitted
def lowest_bit(builder: Builder, bits: Value) -> Value:
    """The position of the lowest set bit."""
    return builder.cttz(bits, cgutils.true_bit)


@emitted
def _prefetch_line(builder: Builder, array: Array, at: Value) -> None:
    place = builder.bitcast(builder.gep(array.data, [at]), cgutils.voidptr_t)
    for_reading, to_nearest_cache, as_data = I32(0), I32(3), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), place, for_reading, to_nearest_cache, as_data)


@inlined
def prefetch(row: FloatArray) -> None:
    """Start to bring a row into the cache, ROWS_AHEAD rows before it is read."""
    for column in range(0, len(row), _NUMBERS_IN_LINE):
        _prefetch_line(row, column)


def aligned(shape: tuple[int, ...], kind: type[_Number]) -> NDArray[_Number]:
    """An empty array that starts on a cache line: loads that straddle two lines cost double."""
    size = math.prod(shape)
    memory = np.empty(size + LINE_BYTES, kind)
    skipped = -memory.ctypes.data % LINE_BYTES // memory.itemsize
    return memory[skipped : skipped + size].reshape(shape)
