"""Keeping numbers within the range that the training rows have shown."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout

#: The bulk of the values leaves out this share at each end, and at least this many values.
_TAIL_SHARE, _FEWEST_IN_TAIL = 0.002, 2
#: A value is wild if it lies beyond the bulk by this many times the bulk's extent.
_WILD = 5.0
_FEWEST_VALUES = 10


def tame_range(values: FloatArray) -> tuple[float, float]:
    """The least and the greatest of the values that are not wild, gaps aside."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) == 0:
        return 0.0, 0.0
    if len(ordered) >= _FEWEST_VALUES:
        tail = max(int(_TAIL_SHARE * len(ordered)), _FEWEST_IN_TAIL)
        low, high = ordered[tail], ordered[-1 - tail]
        if high > low:  # otherwise the rare values are all that there is to see
            reach = _WILD * (high - low)
            ordered = ordered[(ordered >= low - reach) & (ordered <= high + reach)]
    return float(ordered[0]), float(ordered[-1])


@dataclass(frozen=True)
class Clamp(Transform):
    """Moves each number into its column's range. Gaps stay."""

    low: FloatArray
    high: FloatArray

    @classmethod
    def learn(cls, numbers: FloatArray) -> "Clamp":
        """One wild cell would otherwise squeeze all the others of its column into a point."""
        ranges = np.reshape([tame_range(column) for column in numbers.T], (-1, 2))
        return cls(ranges[:, 0].copy(), ranges[:, 1].copy())

    def __call__(self, values: FloatArray) -> FloatArray:
        clamped = values.copy()
        numbers = clamped[:, : len(self.low)]
        np.clip(numbers, self.low, self.high, out=numbers)
        return clamped

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.low, self.high)
        return given
