"""Normal scores: ranks on the scale of a standard normal."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.jit import kernel
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.ranks import SortedColumns

KNOTS = 64


@dataclass(frozen=True)
class NormalScores(Transform):
    """Maps each numeric column, keeping its order, to about a standard normal one.

    That tames skew and outliers as ranks do, but keeps the tails apart. The map is linear
    between `KNOTS` values a column, and level beyond them.
    """

    values: FloatArray  # (numeric columns, KNOTS), ascending
    scores: FloatArray

    @classmethod
    def learn(cls, numeric: int, filled: Rows) -> "NormalScores":
        from scipy.special import ndtr, ndtri

        ranks = SortedColumns.from_rows(numeric, filled)
        edge = ndtri(0.5 / len(filled))
        places = (ndtr(np.linspace(edge, -edge, KNOTS)) * len(filled)).astype(np.int64)
        values = np.ascontiguousarray(ranks.columns[:, places])
        counts = ranks.count(values.T)
        return cls(values, np.ascontiguousarray(ndtri(counts.T / (2 * len(filled)))))

    def __call__(self, values: FloatArray) -> FloatArray:
        return _interpolate(self.values, self.scores, values)

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric, KNOTS), self.values, self.scores)
        return given


@kernel
def _interpolate(values: FloatArray, scores: FloatArray, rows: FloatArray) -> FloatArray:
    out = rows.copy()
    for i in range(len(rows)):
        for j in range(len(values)):
            knots, at = values[j], 0
            x = min(max(rows[i, j], knots[0]), knots[KNOTS - 1])
            for stride in (32, 16, 8, 4, 2, 1):  # a binary search without branches
                at += stride * (knots[at + stride] <= x)
            out[i, j] = scores[j, at]
            if x > knots[at] and at + 1 < KNOTS:
                along = (x - knots[at]) / (knots[at + 1] - knots[at])
                out[i, j] += along * (scores[j, at + 1] - scores[j, at])
    return out
