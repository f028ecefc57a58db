"""The dates that the training rows cover. New rows are later, which alone makes none unfamiliar."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.model import Model
from knn_dask.inspection.ranges import extremes_of
from knn_dask.neighbors.rows import Rows

#: Held-out rows are tried at so many times the period's length after its end.
HORIZONS: FloatArray = np.array([0, 1 / 32, 1 / 8, 1 / 2, 2, 8, 32])


@dataclass(frozen=True)
class Period:
    """For each feature that is a date and varies: its first and last value, and their distance.

    Attributes:
        lengths: As they were in fitting, however far the ends have moved since.
    """

    features: IntArray
    ends: FloatArray
    lengths: FloatArray

    @classmethod
    def of(cls, model: Model, time_feature: int | None) -> Self:
        """The `time_feature` counts as a date even if it is a plain number."""
        features = enumerate(model.schema.features)
        dates = np.flatnonzero([one.role == "moment" or j == time_feature for j, one in features])
        ends = extremes_of(model.rows)[dates] if len(dates) else np.empty((0, 2))
        lengths = ends[:, 1] - ends[:, 0]
        return cls(dates[lengths > 0], ends[lengths > 0], lengths[lengths > 0])

    def including(self, values: FloatArray) -> Self:
        dates = np.vstack([self.ends.T, values[:, self.features]])
        return replace(self, ends=np.column_stack([np.fmin.reduce(dates), np.fmax.reduce(dates)]))

    def covers(self, values: FloatArray, feature: int) -> BoolArray:
        """Whether each encoded row's date, in one of the `features`, lies within the period."""
        ((first, last),) = self.ends[self.features == feature]
        return np.asarray((first <= values[:, feature]) & (values[:, feature] <= last))

    def horizon(self, values: FloatArray) -> FloatArray:
        """How many lengths each encoded row lies outside the period: 0 if it is inside."""
        dates = values[:, self.features]
        outside = np.maximum(dates - self.ends[:, 1], self.ends[:, 0] - dates) / self.lengths
        horizon: FloatArray = np.fmax.reduce(outside, axis=1, initial=0.0)
        return horizon

    def at_each_horizon(self, rows: Rows) -> Rows:
        """The first row dated at each of the `HORIZONS`, then the second, and so on."""
        moved = rows[np.repeat(np.arange(len(rows)), len(HORIZONS))].values
        horizon = np.tile(HORIZONS, len(rows))[:, None]
        moved[:, self.features] = self.ends[:, 1] + horizon * self.lengths
        return Rows.unlabelled(moved)
