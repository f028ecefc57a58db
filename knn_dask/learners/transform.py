"""The base class of everything that is fitted to rows and stored as arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray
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
        """The layout of the result. Kernels trust their input: raise ValueError on a misfit."""

    def apply(self, rows: Rows) -> Rows:
        return rows.with_values(self(np.require(rows.values, np.float64, ["C", "W"])))

    def parts(self) -> dict[str, Any]:
        """The fields that are stored."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.compare}


def apply_in_turn(transforms: Sequence[Transform], values: FloatArray) -> FloatArray:
    for transform in transforms:
        values = transform(values)
    return values


def layout_after(transforms: Sequence[Transform], layout: Layout) -> Layout:
    for transform in transforms:
        layout = transform.layout(layout)
    return layout


def require_shape(shape: tuple[int, ...], *arrays: NDArray[Any]) -> None:
    """For `Transform.layout`."""
    if any(array.shape != shape for array in arrays):
        raise ValueError("a learned array does not fit the columns")
