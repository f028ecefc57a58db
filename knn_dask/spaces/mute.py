"""Taking columns out of a distance."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout


@dataclass(frozen=True)
class Mute(Transform):
    """Sets the flagged columns to 0, which is a number and a category code alike."""

    muted: BoolArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.where(self.muted, 0.0, values)

    def layout(self, given: Layout) -> Layout:
        require_shape((given.width,), self.muted)
        return given
