"""All of a model's learned arrays, in one Parquet file. The description refers to them by place."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import Arrays, FloatArray

ARRAYS = "arrays.parquet"
_TYPES = pa.schema({"type": pa.string(), "shape": pa.list_(pa.int64()), "bytes": pa.large_binary()})
_NUMERIC_KINDS = "biuf"


class ArrayList:
    def __init__(self) -> None:
        self._arrays: list[NDArray[Any]] = []
        self._places: dict[int, int] = {}

    def add(self, array: Any) -> int:
        """An array that is added again keeps its place."""
        held = _numeric(np.asarray(array))
        if id(held) not in self._places:
            self._places[id(held)] = len(self._arrays)
            self._arrays.append(held)
        return self._places[id(held)]

    def add_named(self, arrays: Arrays) -> dict[str, int]:
        return {name: self.add(array) for name, array in arrays.items()}

    def __getitem__(self, place: int) -> NDArray[Any]:
        return self._arrays[place]

    def named(self, places: Mapping[str, int]) -> Arrays:
        return {name: self[place] for name, place in places.items()}

    def as_table(self) -> pa.Table:
        lines = [
            {"type": array.dtype.str, "shape": array.shape, "bytes": array.tobytes()}
            for array in self._arrays
        ]
        return pa.Table.from_pylist(lines, _TYPES)

    @classmethod
    def of_table(cls, table: pa.Table) -> Self:
        arrays = cls()
        for line in table.to_pylist():
            flat = np.frombuffer(line["bytes"], line["type"])
            arrays.add(flat.reshape(line["shape"]).astype(flat.dtype.newbyteorder("=")))
        return arrays


def numbers(stored: Any, *shape: int) -> FloatArray:
    """Finite numbers in the given shape, or a ValueError."""
    array = np.array(stored, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def _numeric(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in _NUMERIC_KINDS:
        raise ValueError(f"only arrays of numbers are stored, not of {array.dtype}")
    return array
