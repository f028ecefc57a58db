"""Finding a column, or a pair of them, in which rows that are very near share their residuals.

Such are a subject's identifier and the coordinates of a map. Gradient descent on column weights
misses them, because rows that are near in all the columns are far apart in those.
"""

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step

#: The grids that are tried have about so many rows in a cell.
ROWS_PER_CELL = (1, 6)
#: Pairs are formed from this many columns, those with the most values.
MAX_PAIRED_COLUMNS = 48
MAX_OUTPUTS = 3
#: Residuals are clipped to this many times their root mean square, so that no two rows decide.
MAX_RESIDUAL = 3.0
#: Chance does not reach this among a few thousand candidates.
MIN_Z_SCORE = 5.0


def columns_with_local_structure(values: FloatArray, residuals: Float32Array) -> IntArray:
    """The one or two columns whose cells have the most correlated residuals; none if by chance."""
    outputs = np.argsort(-residuals.var(axis=0), kind="stable")[:MAX_OUTPUTS]
    residuals = residuals[:, outputs] - residuals[:, outputs].mean(axis=0)
    size = np.sqrt((residuals**2).sum(axis=1).mean())
    if not size:
        return np.empty(0, np.int64)
    standardised = np.ascontiguousarray((residuals / size).clip(-MAX_RESIDUAL, MAX_RESIDUAL), float)
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in values.T])
    n_values = ranks.max(axis=1) + 1
    paired = np.argsort(-n_values, kind="stable")[:MAX_PAIRED_COLUMNS]
    pairs = paired[np.column_stack(np.triu_indices(len(paired), 1))]
    singles = np.repeat(np.arange(len(ranks)), 2).reshape(-1, 2)
    best, best_score = np.empty(0, np.int64), MIN_Z_SCORE
    for rows_per_cell in ROWS_PER_CELL:
        n_cells = max(len(values) // rows_per_cell, 1)
        for candidates, n_bins in (singles, n_cells), (pairs, int(np.sqrt(n_cells))):
            bins = (ranks * np.minimum(n_bins / n_values, 1)[:, None]).astype(np.int32)
            scores = np.zeros(len(candidates))
            cells = np.empty((n_cells, standardised.shape[1] + 1))
            _z_scores(bins, n_bins, candidates, standardised, cells, scores)
            if scores.max(initial=0) > best_score:
                best, best_score = np.unique(candidates[scores.argmax()]), scores.max()
    return best


@kernel
def _z_scores(
    bins: Int32Array,
    n_bins: int,
    candidates: IntArray,
    residuals: FloatArray,
    cells: FloatArray,
    out: FloatArray,
) -> None:
    for i in range(len(candidates)):
        first, second = candidates[i, 0], candidates[i, 1]
        stride = 0 if first == second else n_bins
        out[i] = _z_score(bins[first], stride, bins[second], residuals, cells)


@step
def _z_score(
    first: Int32Array, stride: int, second: Int32Array, residuals: FloatArray, cells: FloatArray
) -> float:
    """The sum of the products of residuals that share a cell, over its standard deviation.

    A row of `cells` holds the sum of the cell's residuals so far, and then of their squares.
    """
    for cell in range(len(cells)):
        for j in range(cells.shape[1]):
            cells[cell, j] = 0.0
    n_outputs = residuals.shape[1]
    products = variance = 0.0
    for i in range(len(residuals)):
        cell = first[i] * stride + second[i]
        square = 0.0
        for j in range(n_outputs):
            products += residuals[i, j] * cells[cell, j]
            cells[cell, j] += residuals[i, j]
            square += residuals[i, j] * residuals[i, j]
        variance += square * cells[cell, n_outputs]
        cells[cell, n_outputs] += square
    return float(products / np.sqrt(variance + 1.0))
