"""Taking columns out of a distance."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Flags, Floats
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.base import Step, require_shape


@dataclass(frozen=True)
class Mute(Step):
    """Sets the flagged columns to 0, which is a number and a category code alike."""

    muted: Flags

    def __call__(self, values: Floats) -> Floats:
        return np.where(self.muted, 0.0, values)

    def layout(self, given: Layout) -> Layout:
        require_shape((given.width,), self.muted)
        return given
