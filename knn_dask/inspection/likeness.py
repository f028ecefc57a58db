"""The columns that most make a neighbour near."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.encoding import layout_of
from knn_dask.engine.model import Model
from knn_dask.inspection.ranges import LANDMARKS, Ranges

_NAMED = 3
#: Two random rows are this far apart in rank on average.
_USUAL_GAP = 1 / 3


@dataclass(frozen=True)
class Likeness:
    """Judges by the table's own columns, so it serves whatever space a model has learned.

    A column counts by its importance, times how much more alike the two rows are in it than the
    query and a random training row would be.
    """

    names: list[str]
    column_of_feature: IntArray
    numeric: int
    ranges: Ranges

    @classmethod
    def of(cls, model: Model, ranges: Ranges) -> Self:
        schema = model.schema
        columns = np.array([feature.column for feature in schema.features])
        return cls(
            [column.name for column in schema.columns], columns, layout_of(schema).numeric, ranges
        )

    def near_in(self, queries: FloatArray, neighbors: FloatArray) -> NDArray[np.object_]:
        """For each pair of encoded rows, the names of up to three columns, as one text."""
        gains = np.zeros((len(queries), len(self.names)))
        features = np.bincount(self.column_of_feature)
        for j in np.flatnonzero(self.ranges.importances):
            gain = _gain_in_rank if j < self.numeric else _gain_in_category
            column = self.column_of_feature[j]
            weight = self.ranges.importances[j] / features[column]
            gains[:, column] += weight * gain(
                self.ranges.landmarks[j], queries[:, j], neighbors[:, j]
            )
        best = np.argsort(-gains.round(12), axis=1, kind="stable")[:, :_NAMED]
        best[np.take_along_axis(gains, best, 1) <= 0] = -1
        choices, choice = np.unique(best, axis=0, return_inverse=True)
        texts = [", ".join(self.names[j] for j in line if j >= 0) for line in choices.tolist()]
        return np.array(texts, object)[choice.ravel()]


def _gain_in_rank(landmarks: FloatArray, query: FloatArray, neighbor: FloatArray) -> FloatArray:
    """A gap is like no number, and tells nothing."""
    present = landmarks[~np.isnan(landmarks)]
    if not len(present):
        return np.zeros(len(query))
    distinct, counts = np.unique(present, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(present)
    usual = np.abs(ranks[:, None] - ranks) @ counts / len(present)
    gap = np.abs(np.interp(query, distinct, ranks) - np.interp(neighbor, distinct, ranks))
    gain = (np.interp(query, distinct, usual) - gap) / _USUAL_GAP
    return np.where(np.isnan(query) | np.isnan(neighbor), 0.0, gain)


def _gain_in_category(landmarks: FloatArray, query: FloatArray, neighbor: FloatArray) -> FloatArray:
    alike = np.searchsorted(landmarks, query, "right") - np.searchsorted(landmarks, query)
    return np.where(query == neighbor, 1 - alike / LANDMARKS, 0.0)
