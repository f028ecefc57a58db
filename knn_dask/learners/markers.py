"""Rare values that settle the class, which a model of a large table would take for noise."""

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.learners.categories import FEW_LEVELS

#: A marker has at least so many rows, and at most this share of them.
_FEWEST_ROWS = 6
_RARE_SHARE = 0.001
#: The most that the chance may be of any rare value's rows sharing a class by accident.
_SIGNIFICANCE = 0.01
#: The marked rows together count for this share of the table.
_EMPHASIS = 0.01
_GLANCED_ROWS = 1000


def emphasis(values: FloatArray, labels: IntArray) -> FloatArray:
    """What each row's weight is multiplied by in learning: 1, unless it has a marker."""
    marked = _marked(values, labels)
    return np.where(marked, max(_EMPHASIS * len(labels) / max(marked.sum(), 1), 1.0), 1.0)


def _marked(values: FloatArray, labels: IntArray) -> BoolArray:
    rare = [rows for column in values.T for rows in _rows_of_rare_values(column)]
    class_share = np.bincount(labels) / len(labels)
    marked = np.zeros(len(labels), bool)
    for rows in rare:
        first = labels[rows[0]]
        by_accident = len(rare) * class_share[first] ** len(rows)
        if by_accident < _SIGNIFICANCE and (labels[rows] == first).all():
            marked[rows] = True
    return marked


def _rows_of_rare_values(column: FloatArray) -> list[IntArray]:
    """Of a column of few values; in any other, most values are rare."""
    most_rows = _RARE_SHARE * len(column)
    if most_rows < _FEWEST_ROWS or len(np.unique(column[:_GLANCED_ROWS])) > FEW_LEVELS:
        return []
    _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(counts) > FEW_LEVELS:
        return []
    rare = np.flatnonzero((counts >= _FEWEST_ROWS) & (counts <= most_rows))
    return [np.flatnonzero(value == one) for one in rare]
