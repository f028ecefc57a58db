"""What a model keeps about its training and held-out rows, to judge new rows by.

`validation` computes the estimate, and `inspection` the rest.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.table import TIE_TOLERANCE

N_QUANTILES = 200
#: Held-out rows are also tried at so many times the period's length after its end.
HORIZONS: FloatArray = np.array([0, 1 / 32, 1 / 8, 1 / 2, 2, 8, 32])
#: A row is unfamiliar if it is more remote than this share of the held-out rows.
FAMILIAR_SHARE = 0.99


@dataclass(frozen=True)
class FeatureStatistics:
    """Each matrix has a row for each feature. A feature that is always missing has NaN."""

    #: How many rows the `quantiles` come from.
    n_sampled: int
    #: (features, N_QUANTILES): evenly spaced order statistics, with missing values last.
    quantiles: FloatArray
    #: The least and the greatest value of all the rows.
    extremes: FloatArray
    #: A number beyond these is far outside what the model has seen. They are infinite for a
    #: feature that is no plain number, or that the model does not use.
    fences: FloatArray
    #: The importance of the feature's column, as a share, or 0 if the model does not use it.
    importances: FloatArray
    #: The number of rows with each code of each nominal column, one column after another.
    category_counts: IntArray


@dataclass(frozen=True)
class Period:
    """The dates that the training rows cover, in each date feature that varies."""

    features: IntArray
    #: (features, 2): the first and the last date.
    ends: FloatArray
    #: As they were in fitting, however far `update` has moved the ends since.
    lengths: FloatArray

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


@dataclass(frozen=True)
class Neighborhoods:
    """How near the neighbours of held-out rows were, and how much their labels disagreed.

    A row's *remoteness* is its distance to the nearest training row, relative to the mean of the
    held-out rows, and averaged over the views.
    """

    #: The positions, among the held-out rows, of those that were measured.
    subset: IntArray
    #: (rows, views).
    nearest_distance: FloatArray
    #: 0 where classes are predicted.
    disagreement: FloatArray
    period: Period
    #: (rows, horizons, views): `nearest_distance` for some rows, had they been dated after the
    #: period. It has no rows if the table has no dates.
    later_distance: FloatArray

    @cached_property
    def held_out_remoteness(self) -> FloatArray:
        return self._relative(self.nearest_distance)

    @cached_property
    def max_familiar_remoteness(self) -> float:
        return float(_median_and_limit(self.held_out_remoteness)[1]) * (1 + TIE_TOLERANCE)

    def remoteness(self, values: FloatArray, nearest_distance: FloatArray) -> FloatArray:
        """Of encoded rows, on the scale of `held_out_remoteness`.

        New rows are later than the training rows, which alone must make none remote. So a row from
        outside the period is compared with held-out rows that were dated as far outside.
        """
        remoteness = self._relative(nearest_distance)
        horizon = self.period.horizon(values)
        is_outside = horizon > 0
        if not is_outside.any():
            return remoteness
        median, limit = _median_and_limit(self.held_out_remoteness)
        later_median, later_limit = (
            np.interp(horizon[is_outside], HORIZONS, by_horizon)
            for by_horizon in _median_and_limit(self._relative(self.later_distance))
        )
        scale = np.ones(len(later_limit))
        has_spread = (later_limit > later_median) & (limit > median)
        np.divide(limit - median, later_limit - later_median, out=scale, where=has_spread)
        excess = remoteness[is_outside] - later_limit * (1 + TIE_TOLERANCE)
        remoteness[is_outside] = np.maximum(limit + excess * scale, 0)
        return remoteness

    def _relative(self, distance: FloatArray) -> FloatArray:
        mean = self.nearest_distance.mean(axis=0)
        relative: FloatArray = (distance / np.where(mean > 0, mean, 1.0)).mean(axis=-1)
        return relative


def _median_and_limit(remoteness: FloatArray) -> FloatArray:
    """Along the first axis: the median, and the conformal quantile for `FAMILIAR_SHARE`."""
    n_rows = len(remoteness)
    rank = min(math.ceil(FAMILIAR_SHARE * (n_rows + 1)), n_rows)
    return np.sort(remoteness, axis=0)[[n_rows // 2, rank - 1]]


@dataclass(frozen=True)
class HeldOut:
    """Answers for some training rows, from a model like the final one that had not seen them."""

    row_numbers: IntArray
    labels: NDArray[Any]
    #: (rows, width).
    answers: FloatArray
    #: A row's own weight, times the number of rows that it stands for in a sample.
    weights: FloatArray
    neighborhoods: Neighborhoods | None = None


@dataclass(frozen=True)
class Estimate:
    """The scores on held-out rows. Measures that those rows leave undefined are absent."""

    scores: Mapping[str, float]
    #: The scores of always answering the commonest class, or the mean.
    constant_scores: Mapping[str, float]
    rows: int
    #: How the rows were held out, in words.
    method: str
    #: The number of training rows that duplicate others, and the columns in which they may differ.
    copies: int = 0
    incidental_columns: tuple[str, ...] = ()
    #: The date column by which later rows were found clearly harder, if no time was given.
    drifts_with: str | None = None
    #: None in a model of knn-dask 0.1.
    held_out: HeldOut | None = None
    #: If this estimate is for later rows, and those are clearly harder: the estimate for rows of
    #: the training period, and the feature that says of which kind a query is.
    same_period: "Estimate | None" = None
    time_feature: int | None = None

    def in_period(self, values: FloatArray) -> BoolArray:
        """Whether each encoded row is one of those that `same_period` stands for."""
        held_out = self.same_period and self.same_period.held_out
        if not (held_out and held_out.neighborhoods) or self.time_feature is None:
            return np.zeros(len(values), bool)
        return held_out.neighborhoods.period.covers(values, self.time_feature)

    def for_queries(self, in_period_share: float) -> "Estimate":
        """The estimate that suits queries of which this share lies in the training period."""
        return self.same_period if self.same_period and in_period_share > 0.5 else self

    def map_held_out(self, function: Callable[[HeldOut], HeldOut | None]) -> Self:
        """Change the held-out rows of this estimate and of that for the same period."""
        return replace(
            self,
            held_out=self.held_out and function(self.held_out),
            same_period=self.same_period and self.same_period.map_held_out(function),
        )
