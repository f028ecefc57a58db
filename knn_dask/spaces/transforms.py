"""Small transforms: clipping, zeroing, selecting, weighting, projection and normal scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.transform import Transform, require_indices, require_shape
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.ranks import SortedColumns

#: The trimmed range leaves out this share of the values at each end, and at least MIN_TRIMMED.
_TRIMMED_SHARE = 0.002
MIN_TRIMMED = 2
#: An outlier lies outside the trimmed range by more than this many times that range's length.
_OUTLIER_FACTOR = 5.0
MIN_VALUES_FOR_OUTLIERS = 10
#: The number of knots of each column in `NormalScores`.
KNOTS = 64


def inlier_range(values: FloatArray) -> tuple[float, float]:
    """Return the minimum and maximum, ignoring extreme outliers and missing values."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) == 0:
        return 0.0, 0.0
    if len(ordered) >= MIN_VALUES_FOR_OUTLIERS:
        trimmed = max(int(_TRIMMED_SHARE * len(ordered)), MIN_TRIMMED)
        low, high = ordered[trimmed], ordered[-1 - trimmed]
        if high > low:  # otherwise the rare values are the column's only information
            margin = _OUTLIER_FACTOR * (high - low)
            ordered = ordered[(ordered >= low - margin) & (ordered <= high + margin)]
    return float(ordered[0]), float(ordered[-1])


@dataclass(frozen=True)
class ClipColumns(Transform):
    """Clips each numeric column to a range. Missing values stay missing."""

    low: FloatArray
    high: FloatArray

    @classmethod
    def fit(cls, numbers: FloatArray) -> Self:
        """Use the `inlier_range`, or scaling would let one outlier flatten its whole column."""
        ranges = np.reshape([inlier_range(column) for column in numbers.T], (-1, 2))
        return cls(ranges[:, 0].copy(), ranges[:, 1].copy())

    def __call__(self, values: FloatArray) -> FloatArray:
        clipped = values.copy()
        numbers = clipped[:, : len(self.low)]
        np.clip(numbers, self.low, self.high, out=numbers)
        return clipped

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.low, self.high)
        return given


@dataclass(frozen=True)
class ZeroColumns(Transform):
    """Takes the flagged columns out of distances by setting them to 0, also a valid category."""

    mask: BoolArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.where(self.mask, 0.0, values)

    def layout(self, given: Layout) -> Layout:
        require_shape((given.width,), self.mask)
        return given


@dataclass(frozen=True)
class SelectColumns(Transform):
    """Keeps some columns, which are given in ascending order."""

    columns: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return values.take(self.columns, axis=1)

    def layout(self, given: Layout) -> Layout:
        require_indices(self.columns, 0, given.width)
        require_indices(np.diff(self.columns), 1, given.width)
        nominal = self.columns[self.columns >= given.numeric] - given.numeric
        return Layout(len(self.columns) - len(nominal), tuple(given.levels[j] for j in nominal))


@dataclass(frozen=True)
class WeightColumns(Transform):
    """Multiplies each numeric column by its weight."""

    weights: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        nominal = values.shape[1] - len(self.weights)
        return np.asarray(values * np.concatenate([self.weights, np.ones(nominal)]))

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.weights)
        return given


@dataclass(frozen=True)
class Projection(Transform):
    """Multiplies the numeric columns and the one-hot encoded categories by a matrix."""

    #: A row for each numeric column, and then for each category in use.
    matrix: FloatArray
    #: Where each nominal column's categories start in `axes`, and where the last one's end.
    first_axes: IntArray
    #: The row of `matrix` for each category, or -1.
    axes: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return _project(values, self.matrix, self.first_axes, self.axes)

    def layout(self, given: Layout) -> Layout:
        require_shape((sum(given.levels),), self.axes)
        inputs, outputs = self.matrix.shape
        fits = np.array_equal(self.first_axes, given.one_hot_offsets) and (self.axes < inputs).all()
        if not fits or inputs < given.numeric or not outputs:
            raise ValueError("a projection does not fit the columns")
        return Layout(outputs)


@kernel
def _project(
    rows: FloatArray, matrix: FloatArray, first_axes: IntArray, axes: IntArray
) -> FloatArray:
    """A matrix product that, unlike BLAS, sums in one order whatever block a row comes in."""
    numeric = rows.shape[1] - (len(first_axes) - 1)
    out = np.zeros((len(rows), matrix.shape[1]))
    for i in range(len(rows)):
        total = out[i]
        for j in range(rows.shape[1]):
            axis = j if j < numeric else axes[first_axes[j - numeric] + int(rows[i, j])]
            if axis >= 0:
                factor = rows[i, j] if j < numeric else 1.0
                direction = matrix[axis]
                for m in range(len(total)):
                    total[m] += factor * direction[m]
    return out


@dataclass(frozen=True)
class NormalScores(Transform):
    """A quantile transform of each numeric column to about a standard normal distribution.

    Like ranks it removes skew and outliers, but it keeps the tails apart. The map is linear
    between the knots, and constant beyond them.
    """

    #: The ascending knots and their normal scores, both (numeric columns, KNOTS).
    knots: FloatArray
    scores: FloatArray

    @classmethod
    def fit(cls, numeric: int, filled: Rows) -> Self:
        from scipy.special import ndtr, ndtri

        ordered = SortedColumns.from_rows(numeric, filled)
        lowest = ndtri(0.5 / len(filled))
        positions = (ndtr(np.linspace(lowest, -lowest, KNOTS)) * len(filled)).astype(np.int64)
        knots = np.ascontiguousarray(ordered.columns[:, positions])
        quantiles = ordered.count(knots.T).T / (2 * len(filled))
        return cls(knots, np.ascontiguousarray(ndtri(quantiles)))

    def __call__(self, values: FloatArray) -> FloatArray:
        return _interpolate(self.knots, self.scores, values)

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric, KNOTS), self.knots, self.scores)
        return given


@kernel
def _interpolate(all_knots: FloatArray, scores: FloatArray, rows: FloatArray) -> FloatArray:
    out = rows.copy()
    for i in range(len(rows)):
        for j in range(len(all_knots)):
            knots = all_knots[j]
            x = min(max(rows[i, j], knots[0]), knots[KNOTS - 1])
            lower = 0
            for stride in (32, 16, 8, 4, 2, 1):  # a binary search without branches
                lower += stride * (knots[lower + stride] <= x)
            out[i, j] = scores[j, lower]
            if x > knots[lower] and lower + 1 < KNOTS:
                fraction = (x - knots[lower]) / (knots[lower + 1] - knots[lower])
                out[i, j] += fraction * (scores[j, lower + 1] - scores[j, lower])
    return out
