"""Finding a column, or a pair of them, in which rows that are very near share their residuals.

Examples are a subject's identifier and the coordinates of a map. Gradient descent on column weights
misses them, because rows that are near over all the columns are far apart in these few.
"""

import math
from itertools import combinations
from operator import itemgetter

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.learners.screening import ResidualScreen

#: The grids that are tried have about so many rows in a cell.
ROWS_PER_CELL = (1, 6)
#: Pairs are formed from this many columns, those with the most values.
MAX_PAIRED_COLUMNS = 32
#: Chance does not reach this among a few thousand candidates.
MIN_Z_SCORE = 5.0


def columns_with_local_structure(values: FloatArray, residuals: Float32Array) -> IntArray:
    """The one or two columns whose cells have the most correlated residuals; none if by chance."""
    screen = ResidualScreen.from_residuals(residuals)
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in values.T])
    n_values = ranks.max(axis=1) + 1
    paired = np.argsort(-n_values, kind="stable")[:MAX_PAIRED_COLUMNS].tolist()
    scores: list[tuple[float, tuple[int, ...]]] = [(MIN_Z_SCORE, ())]
    for rows_per_cell in ROWS_PER_CELL:
        n_cells = max(len(values) // rows_per_cell, 1)
        for column, cell in enumerate(_binned(ranks, n_cells)):
            scores.append((screen.z_scores(cell, cell.max() + 1)[-1], (column,)))
        n_bins = math.isqrt(n_cells)
        bins = _binned(ranks, n_bins)
        for first, second in combinations(sorted(paired), 2):
            cell = bins[first] * n_bins + bins[second]
            scores.append((screen.z_scores(cell, cell.max() + 1)[-1], (first, second)))
    return np.array(max(scores, key=itemgetter(0))[1], np.int64)


def _binned(ranks: IntArray, n_bins: int) -> IntArray:
    """At most so many bins in each row of `ranks`. Equal values share a bin."""
    n_values = ranks.max(axis=1, keepdims=True) + 1
    return np.asarray(ranks * np.minimum(n_bins, n_values) // n_values)
