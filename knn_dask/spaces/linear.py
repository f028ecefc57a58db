"""Linear steps: a weight for each numeric column, or a projection of all the columns."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout


@dataclass(frozen=True)
class Stretch(Transform):
    """Multiplies each numeric column by its weight."""

    weights: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        codes = np.ones(values.shape[1] - len(self.weights))
        stretched: FloatArray = values * np.concatenate([self.weights, codes])
        return stretched

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.weights)
        return given


@dataclass(frozen=True)
class Projection(Transform):
    """Multiplies the numbers and the one-hot codes of the categories by a matrix.

    Attributes:
        matrix: A line for each numeric column, and then for each category in use.
        first_axes: Where each nominal column starts in `axes`, and where the last one ends.
        axes: The line of each code of each nominal column, or -1.
    """

    matrix: FloatArray
    first_axes: IntArray
    axes: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        return _project(values, self.matrix, self.first_axes, self.axes)

    def layout(self, given: Layout) -> Layout:
        require_shape((sum(given.levels),), self.axes)
        lines, width = self.matrix.shape
        fits = np.array_equal(self.first_axes, given.one_hot_offsets) and (self.axes < lines).all()
        if not fits or lines < given.numeric or not width:
            raise ValueError("a projection does not fit the columns")
        return Layout(width)


@kernel
def _project(
    rows: FloatArray, matrix: FloatArray, first_axes: IntArray, axes: IntArray
) -> FloatArray:
    """A product whose every row is summed in one order, which BLAS does not promise.

    So a query equal to a training row lands on it exactly, whatever block it came in.
    """
    numeric = rows.shape[1] - (len(first_axes) - 1)
    out = np.zeros((len(rows), matrix.shape[1]))
    for i in range(len(rows)):
        total = out[i]
        for j in range(rows.shape[1]):
            axis = j if j < numeric else axes[first_axes[j - numeric] + int(rows[i, j])]
            if axis >= 0:
                factor, direction = rows[i, j] if j < numeric else 1.0, matrix[axis]
                for m in range(len(total)):
                    total[m] += factor * direction[m]
    return out
