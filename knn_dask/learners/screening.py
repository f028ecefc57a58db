"""Scoring a partition of the rows by how much the rows of one cell share their residuals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.common.jit import kernel

#: Only this many outputs are screened, those whose residuals vary most.
MAX_OUTPUTS = 3
#: Residuals are clipped to this many times their root mean square, so that no two rows decide.
MAX_RESIDUAL = 3.5


@dataclass(frozen=True)
class ResidualScreen:
    """Residuals against which partitions of their rows are scored.

    A partition's z-score is the sum of the products of the residuals that share a cell, over the
    standard deviation that this sum has if the residuals are independent.
    """

    #: (rows, outputs), standardised.
    residuals: FloatArray
    fold: IntArray
    n_folds: int

    @classmethod
    def from_residuals(cls, residuals: Float32Array, fold: IntArray | None = None) -> Self:
        outputs = np.argsort(-residuals.var(axis=0), kind="stable")[:MAX_OUTPUTS]
        centred = residuals[:, outputs] - residuals[:, outputs].mean(axis=0)
        size = np.sqrt((centred**2).sum(axis=1).mean()) or 1.0
        clipped = np.ascontiguousarray((centred / size).clip(-MAX_RESIDUAL, MAX_RESIDUAL), float)
        fold = np.zeros(len(clipped), np.int64) if fold is None else fold
        return cls(clipped, fold, int(fold.max()) + 1)

    def z_scores(self, cell: IntArray, n_cells: int) -> FloatArray:
        """The partition's z-score without each fold in turn, and last with all the rows."""
        sums = np.zeros((n_cells, self.n_folds + 1, self.residuals.shape[1] + 1))
        totals = np.zeros((self.n_folds + 1, 3))
        _add_up(cell, self.fold, self.residuals, sums, totals)
        products, squared_sums, fourth_powers = totals.T
        other_fourth_powers = fourth_powers.sum() - fourth_powers
        variance = 2 * (squared_sums - other_fourth_powers)
        return np.asarray(products / np.sqrt(np.maximum(variance, 0) + 1))


@kernel
def _add_up(
    cell: IntArray, fold: IntArray, residuals: FloatArray, sums: FloatArray, totals: FloatArray
) -> None:
    """Fill `totals`, which like the buffer `sums` has a row for each fold and for an empty fold.

    Its three columns are sums. Without the fold: of the products of two rows in one cell, and of
    the square of each cell's sum of squares. Within the fold: of the rows' fourth powers.
    """
    n_outputs, n_folds = residuals.shape[1], len(totals) - 1
    for i in range(len(cell)):
        square = 0.0
        for j in range(n_outputs):
            sums[cell[i], fold[i], j] += residuals[i, j]
            square += residuals[i, j] * residuals[i, j]
        sums[cell[i], fold[i], n_outputs] += square
        totals[fold[i], 2] += square * square
    for c in range(len(sums)):
        for j in range(n_outputs + 1):
            whole = 0.0
            for f in range(n_folds):
                whole += sums[c, f, j]
            for f in range(n_folds + 1):
                rest = whole - sums[c, f, j]
                if j < n_outputs:
                    totals[f, 0] += rest * rest
                else:
                    totals[f, 0] -= rest
                    totals[f, 1] += rest * rest
