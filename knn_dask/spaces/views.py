"""The spaces in which the automatic rule searches."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.jit import kernel
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.scaling import Ranks, Scaler

KNOTS = 64


@dataclass(frozen=True)
class NormalScores:
    """Maps each numeric column, keeping its order, to about a standard normal one.

    That tames skew and outliers as ranks do, but keeps the tails apart. The map is linear
    between `KNOTS` values a column, and level beyond them.
    """

    values: Floats  # (numeric columns, KNOTS), ascending
    scores: Floats

    @classmethod
    def learn(cls, numeric: int, filled: Rows) -> "NormalScores":
        ranks, edge = Ranks.of(numeric, filled), ndtri(0.5 / len(filled))
        places = (ndtr(np.linspace(edge, -edge, KNOTS)) * len(filled)).astype(np.int64)
        values = np.ascontiguousarray(ranks.columns[:, places])
        counts = ranks.count(Rows.unlabelled(values.T))
        return cls(values, np.ascontiguousarray(ndtri(counts.T / (2 * len(filled)))))

    def __call__(self, filled: Rows) -> Rows:
        return filled.with_values(_interpolate(self.values, self.scores, filled.values))


@kernel
def _interpolate(values: Floats, scores: Floats, rows: Floats) -> Floats:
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


@dataclass(frozen=True)
class View:
    """Standard scaling, perhaps normal scores, and then column weights or a projection.

    Attributes:
        linear: A weight for each numeric column. Or a matrix, with a row for each numeric column
            and then for each category in use.
        axes: For a matrix: the row of each code of each nominal column, or -1.
    """

    name: str
    scaler: Scaler
    curve: NormalScores | None
    linear: Floats
    axes: Ints
    metric: Metric

    def __call__(self, rows: Rows) -> Rows:
        filled = self.scaler(rows)
        return self.finish(filled if self.curve is None else self.curve(filled))

    def finish(self, rows: Rows) -> Rows:
        """The last step alone, for rows that have been through the scaler and the curve."""
        if self.linear.ndim == 1:
            codes = np.ones(len(self.metric.mismatch))
            return rows.with_values(rows.values * np.concatenate([self.linear, codes]))
        first_axes = self.scaler.metric.first_axes
        return rows.with_values(_project(rows.values, self.linear, first_axes, self.axes))


@kernel
def _project(rows: Floats, matrix: Floats, first_axes: Ints, axes: Ints) -> Floats:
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
