"""Learned arrays, and the transforms and spaces that consist of them.

All of a model's arrays are in one Parquet file. Its description refers to them by their row.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import Arrays, FloatArray
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.metric import Metric
from knn_dask.spaces.registry import STEPS, name_of_step
from knn_dask.spaces.space import Space

FILE_SCHEMA = pa.schema(
    {"type": pa.string(), "shape": pa.list_(pa.int64()), "bytes": pa.large_binary()}
)


class ArrayStore:
    """`add_` methods take arrays and return their description; `get_` methods do the reverse."""

    def __init__(self) -> None:
        self._arrays: list[NDArray[Any]] = []
        self._positions: dict[int, int] = {}

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        store = cls()
        for row in table.to_pylist():
            flat = np.frombuffer(row["bytes"], row["type"])
            store.add(flat.reshape(row["shape"]).astype(flat.dtype.newbyteorder("=")))
        return store

    def to_table(self) -> pa.Table:
        rows = [
            {"type": array.dtype.str, "shape": array.shape, "bytes": array.tobytes()}
            for array in self._arrays
        ]
        return pa.Table.from_pylist(rows, FILE_SCHEMA)

    def add(self, array: Any) -> int:
        """To save space, an array that is added twice is stored once."""
        array = np.asarray(array)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"only arrays of numbers are stored, not of {array.dtype}")
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self._arrays)
            self._arrays.append(array)
        return self._positions[id(array)]

    def get(self, position: int) -> NDArray[Any]:
        return self._arrays[position]

    def add_named(self, arrays: Arrays) -> dict[str, int]:
        return {name: self.add(array) for name, array in arrays.items()}

    def get_named(self, positions: Mapping[str, int]) -> dict[str, Any]:
        return {name: self.get(position) for name, position in positions.items()}

    def add_transforms(self, value: Any) -> Any:
        """Describe a transform, or any of its fields: an array, or a sequence of either."""
        if isinstance(value, tuple | list):
            return [self.add_transforms(item) for item in value]
        if not isinstance(value, Transform):
            return self.add(value)
        parts = {name: self.add_transforms(part) for name, part in value.parts().items()}
        return {"step": name_of_step(value), "parts": parts}

    def get_transforms(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return tuple(self.get_transforms(item) for item in stored)
        if not isinstance(stored, dict):
            return self.get(stored)
        parts = {name: self.get_transforms(part) for name, part in stored["parts"].items()}
        return STEPS[stored["step"]](**parts)

    def add_space(self, space: Space) -> dict[str, Any]:
        return {
            "name": space.name,
            "steps": self.add_transforms(space.steps),
            "metric": space.metric.name,
            "mismatch": space.metric.mismatch,
            "levels": space.metric.levels,
            "same": space.same,
        }

    def get_space(self, stored: Any) -> Space:
        levels = tuple(map(int, stored["levels"]))
        mismatch = abs(finite_array(stored["mismatch"], len(levels)))
        return Space(
            name=str(stored["name"]),
            steps=self.get_transforms(list(stored["steps"])),
            metric=Metric(stored["metric"], tuple(mismatch.tolist()), levels),
            same=tuple(map(int, stored["same"])),
        )


def finite_array(stored: Any, *shape: int) -> FloatArray:
    """Finite numbers in the given shape, or a ValueError."""
    array = np.array(stored, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array
