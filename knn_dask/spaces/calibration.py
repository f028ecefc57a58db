"""The step that turns a blend's shares of the vote into probabilities."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout


@dataclass(frozen=True)
class Calibration(Transform):
    """Makes each class's probability proportional to (its share + floor)^power.

    No class is then impossible, and the classes keep their order. Each array holds one number.
    """

    floor: FloatArray
    power: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        odds = (values + self.floor) ** self.power
        probabilities: FloatArray = odds / np.cumsum(odds, axis=1)[:, -1:]  # summed in one order
        # Rounding must not take the win from a class that won a tied vote.
        rows = np.arange(len(values))
        winner = values.argmax(axis=1)
        robbed = probabilities.argmax(axis=1) != winner
        probabilities[rows[robbed], winner[robbed]] = np.nextafter(
            probabilities[robbed].max(axis=1), 1
        )
        return probabilities

    def layout(self, given: Layout) -> Layout:
        require_shape((1,), self.floor, self.power)
        return given
