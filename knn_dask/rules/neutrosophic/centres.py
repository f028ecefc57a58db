"""Class means, with each nominal column as its one-hot code times sqrt(mismatch / 2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE


def class_sums(metric: Metric, classes: int, rows: Rows) -> FloatArray:
    """For each class: its numeric sums, the count of each category, and last its size."""
    numeric = rows.values.shape[1] - len(metric.mismatch)
    mass = rows.mass
    sums = np.zeros((classes, numeric + metric.first_axes[-1] + 1))
    for j in range(numeric):
        sums[:, j] = np.bincount(rows.label, rows.values[:, j] * mass, classes)
    axes = numeric + metric.first_axes[:-1] + rows.values[:, numeric:].astype(np.int64)
    np.add.at(sums, (rows.label[:, None], axes), mass[:, None])
    sums[:, -1] = np.bincount(rows.label, mass, classes)
    return sums


@dataclass(frozen=True)
class Centres:
    """The centres that follow from `class_sums` over the whole training set."""

    metric: Metric
    sums: FloatArray

    @cached_property
    def _means(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The numeric means, the scaled one-hot means, and the length of each one-hot axis."""
        sizes = self.sums[:, -1:]
        means = self.sums[:, :-1] / np.where(sizes > 0, sizes, 1.0)
        legs = np.repeat(np.sqrt(np.array(self.metric.mismatch) / 2), self.metric.levels or 0)
        numeric = means.shape[1] - len(legs)
        return means[:, :numeric].copy(), means[:, numeric:] * legs, legs

    def squared_distances(self, values: FloatArray) -> FloatArray:
        """To each centre, then to the midpoint of the two nearest: (rows, classes + 1).

        A class with no rows is infinitely far.
        """
        numbers, shares, legs = self._means
        squared = _squared_distances(np.ascontiguousarray(values[:, : numbers.shape[1]]), numbers)
        squared += (shares**2).sum(axis=1) + sum(self.metric.mismatch) / 2
        for first, codes in zip(self.metric.first_axes, values.T[numbers.shape[1] :], strict=False):
            axis = first + codes.astype(np.int64)
            squared -= 2 * legs[first] * shares.T[axis]
        squared[:, self.sums[:, -1] == 0] = np.inf
        return np.maximum(np.column_stack([squared, self._to_midpoint(squared)]), 0.0)

    def _to_midpoint(self, squared: FloatArray) -> FloatArray:
        """By Apollonius's theorem, from the distances to the ends."""
        rows, first = np.arange(len(squared)), _first_least(squared)
        others = squared.copy()
        others[rows, first] = np.inf
        second = _first_least(others) if np.count_nonzero(self.sums[:, -1]) > 1 else first
        pairs, which = np.unique(first * len(self.sums) + second, return_inverse=True)
        whole = np.hstack(self._means[:2])
        ends = zip(*np.divmod(pairs, len(self.sums)), strict=True)
        between = np.array([((whole[a] - whole[b]) ** 2).sum() for a, b in ends])
        middle: FloatArray = (squared[rows, first] + squared[rows, second]) / 2 - between[which] / 4
        return middle


def _first_least(squared: FloatArray) -> IntArray:
    """The first of the nearest centres, so that rounding does not choose between tied ones."""
    least = squared.min(axis=1, keepdims=True)
    first: IntArray = np.argmax(squared <= least + np.abs(least) * TIE_TOLERANCE, axis=1)
    return first


@kernel
def _squared_distances(rows: FloatArray, centres: FloatArray) -> FloatArray:
    squared = np.zeros((len(rows), len(centres)))
    for i in range(len(rows)):
        for c in range(len(centres)):
            for j in range(rows.shape[1]):
                squared[i, c] += (rows[i, j] - centres[c, j]) ** 2
    return squared
