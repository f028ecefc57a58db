"""The linear trend of a regression target, for queries beyond the range of the training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.model import Model
from knn_dask.inspection.feature_statistics import sample_rows
from knn_dask.spaces.transforms import ClipColumns, inlier_range

#: The trend is fitted in at most this many features, the most important first.
MAX_FEATURES = 100
#: The ridge penalty on standardised features, as a number of rows.
PENALTY = 1.0


@dataclass(frozen=True)
class LinearTrend:
    """A ridge regression on the numbers and dates. Neighbours cannot follow it beyond the range."""

    features: IntArray
    training_range: ClipColumns
    slopes: FloatArray

    @classmethod
    def fit(cls, model: Model) -> Self:
        features = _ordered_features(model)
        sample = sample_rows(model)
        training_range = ClipColumns.fit(sample.values[:, features])
        values = np.ma.masked_invalid(training_range(sample.values[:, features]))
        centred = values.anom(axis=0).filled(0.0)
        largest = np.abs(centred).max(axis=0, initial=0.0)
        scale = np.where(largest > 0, largest, 1.0)
        scaled = centred / scale  # so that no square overflows
        gram = scaled.T @ scaled
        variances = np.where(largest > 0, np.diag(gram) / len(scaled), 1.0)
        labels = sample.label.clip(*inlier_range(sample.label))
        covariances = scaled.T @ (labels - labels.mean())
        slopes = np.linalg.solve(gram + np.diag(PENALTY * variances), covariances)
        return cls(features, training_range, slopes / scale)

    def change_beyond_range(self, queries: FloatArray) -> FloatArray:
        """How much the target changes between the end of the range and each encoded query."""
        values = queries[:, self.features]
        excess = np.nan_to_num(values - self.training_range(values))
        return np.asarray((excess * self.slopes).sum(axis=1))


def _ordered_features(model: Model) -> IntArray:
    """The plain numbers and the dates that the model uses."""
    numeric = model.schema.features[: model.layout.numeric]
    importances = model.statistics.importances[: len(numeric)]
    is_ordered = np.array([feature.role in ("value", "moment") for feature in numeric], bool)
    features = np.flatnonzero(is_ordered & (importances > 0))
    return features[np.argsort(-importances[features], kind="stable")[:MAX_FEATURES]]
