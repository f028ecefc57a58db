"""The base class of everything that is fitted to rows and stored as arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows


@dataclass(frozen=True)
class Transform(ABC):
    """A fitted map of rows. Its fields are stored: numeric arrays, transforms, or tuples of them.

    A row's result must not depend on the block that it comes in, or a query would miss the
    training row that it equals. A BLAS product does not promise that.
    """

    @abstractmethod
    def __call__(self, values: FloatArray) -> FloatArray:
        """Transform the rows of a C-ordered matrix, which is left as it is."""

    @abstractmethod
    def layout(self, given: Layout) -> Layout:
        """Return the layout of the result, or raise ValueError if the fields do not fit `given`.

        Kernels do not check bounds, so this must validate every stored shape and index.
        """

    def apply(self, rows: Rows) -> Rows:
        return rows.with_values(self(np.require(rows.values, np.float64, ["C", "W"])))

    def parts(self) -> dict[str, Any]:
        """The fields that are stored."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.compare}


def apply_in_turn(transforms: Sequence[Transform], values: FloatArray) -> FloatArray:
    for transform in transforms:
        values = transform(values)
    return values


@dataclass(frozen=True)
class Pipeline(Transform):
    """Several transforms as one."""

    steps: Sequence[Transform]

    def __call__(self, values: FloatArray) -> FloatArray:
        return apply_in_turn(self.steps, values)

    def layout(self, given: Layout) -> Layout:
        return layout_after(self.steps, given)


def layout_after(transforms: Sequence[Transform], layout: Layout) -> Layout:
    for transform in transforms:
        layout = transform.layout(layout)
    return layout


def normalize_rows(values: FloatArray) -> FloatArray:
    """Divide each row by its sum, added up in one order whatever the block's shape."""
    return np.asarray(values / np.cumsum(values, axis=1)[:, -1:])


def require_shape(shape: tuple[int, ...], *arrays: NDArray[Any]) -> None:
    """Raise ValueError unless all the stored arrays have this shape."""
    if any(array.shape != shape for array in arrays):
        raise ValueError("a learned array does not fit the columns")


def require_indices(indices: NDArray[Any], start: int, stop: int) -> None:
    """Raise ValueError unless all the stored indices are integers in `range(start, stop)`."""
    if indices.dtype.kind not in "iu" or ((indices < start) | (indices >= stop)).any():
        raise ValueError("a learned array points outside its bounds")


def require_offsets(starts: IntArray, sizes: IntArray, total: int) -> None:
    """Raise ValueError unless slices with these starts and sizes tile `range(total)` in order."""
    require_indices(starts, 0, total)
    if not np.array_equal(np.append(starts, total), np.cumsum([0, *sizes])):
        raise ValueError("a learned array does not fit the categories")
