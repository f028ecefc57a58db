"""Median imputation and scaling of numeric columns, fitted exactly on rows in shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.column_statistics import ColumnSummary, column_ranges, exact_medians
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.space import Space


@dataclass(frozen=True)
class Scaler(Transform):
    """Fills missing values with the median, and maps x to (x - shift) / spread, or 0 if constant.

    Medians take longer to find than the rest of a fit, so `median` may be a function. It is called
    at the first missing value, or when the scaler is pickled or saved.
    """

    median: FloatArray | Callable[[], FloatArray]
    shift: FloatArray
    spread: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        has_missing = np.isnan(values.min(initial=0.0))
        if not has_missing and not self.shift.any() and (self.spread == 1).all():
            return values
        scaled = np.empty(values.shape)
        spread = np.where(self.spread > 0, self.spread, np.inf)
        fill = self._medians if has_missing else self.shift  # unused if nothing is missing
        _fill_and_scale(values, fill, self.shift, spread, scaled)
        return scaled

    def layout(self, given: Layout) -> Layout:
        known = [] if callable(self.median) else [self.median]
        require_shape((given.numeric,), *known, self.shift, self.spread)
        return given

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"median": self._medians}

    def __getstate__(self) -> dict[str, Any]:
        return self.parts()

    @cached_property
    def _medians(self) -> FloatArray:
        return self.median() if callable(self.median) else self.median


def scaled_space(
    rows: ShardedRows, levels: tuple[int, ...], scale: str | None, metric: str
) -> Space:
    """Fit the space that `scale`, a key of `SCALES`, and `metric` name."""
    check_scale(scale)
    Metric(metric, (1.0,) * len(levels))  # refuses a bad metric before any pass over the rows
    return SCALES[_scale_key(scale)](rows, levels, metric)


def check_scale(scale: object) -> None:
    if _scale_key(scale) not in list(SCALES):
        choices = ", ".join(str(name).lower() for name in SCALES)
        raise InputError(f"Unknown scale {scale!r}: choose from {choices}.")


def _scale_key(scale: Any) -> Any:
    """Accept the string "none", as messages and commands spell it, for None."""
    return None if isinstance(scale, str) and scale.lower() == "none" else scale


def _fit_scale(scale: str | None, rows: ShardedRows, levels: tuple[int, ...], metric: str) -> Space:
    """Fit one of the built-in scales. A column that is constant in `rows` gets no weight."""
    numeric = rows.width - len(levels)
    medians: FloatArray | Callable[[], FloatArray]
    if rows.shards.lazy or scale == "standard":
        bounds, summaries = zip(
            *rows.shards.map(partial(_ranges_and_summary, numeric)).gather(), strict=True
        )
        medians = exact_medians(rows, summaries)
    else:
        bounds, summaries = tuple(rows.shards.map(column_ranges).gather()), ()
        medians = partial(_medians_in_memory, rows, numeric)
    low = np.min(bounds, axis=0)[0]
    extent = np.max(bounds, axis=0)[1] - low
    varies = extent > 0
    if scale == "minmax":
        shift, spread = low[:numeric], extent[:numeric]
    elif scale == "standard" and not callable(medians):
        shift, spread = _moments(summaries, medians, np.where(varies, extent, 1.0)[:numeric])
    else:
        shift, spread = np.zeros(numeric), np.ones(numeric)
    shift = np.where(varies[:numeric] & (metric != "cosine"), shift, 0.0)
    scaler = Scaler(medians, shift, np.where(varies[:numeric], spread, 0.0))
    steps = (scaler, Ranks(scaler.spread)) if scale == "rank" else (scaler,)
    mismatch = tuple(map(float, varies[numeric:]))
    return Space(str(scale).lower(), steps, Metric(metric, mismatch, levels)).attached(rows)


#: How each `scale` is fitted, from the rows, their nominal columns' levels and a metric's name.
SCALES: dict[str | None, Callable[[ShardedRows, tuple[int, ...], str], Space]] = {
    scale: partial(_fit_scale, scale) for scale in ("minmax", "standard", "rank", None)
}


def _ranges_and_summary(numeric: int, rows: Rows) -> tuple[FloatArray, ColumnSummary]:
    return column_ranges(rows), ColumnSummary.from_rows(numeric, rows)


def _medians_in_memory(rows: ShardedRows, numeric: int) -> FloatArray:
    return exact_medians(rows, [ColumnSummary.from_rows(numeric, rows.collected())])


def _moments(
    summaries: Sequence[ColumnSummary], medians: FloatArray, unit: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and standard deviation after imputation, computed in `unit`s."""
    rows = sum(summary.rows for summary in summaries)
    share = np.array([summary.count for summary in summaries]) / rows
    offset = np.nan_to_num([(summary.mean - medians) / unit for summary in summaries])
    deviation = np.nan_to_num([summary.deviation / unit for summary in summaries])
    mean = (share * offset).sum(axis=0)
    square = (share * (deviation**2 + offset**2)).sum(axis=0)
    return medians + unit * mean, unit * np.sqrt(square - mean**2)


@kernel
def _fill_and_scale(
    values: FloatArray, median: FloatArray, shift: FloatArray, spread: FloatArray, out: FloatArray
) -> None:
    for i in range(len(values)):
        row = values[i]
        scaled = out[i]
        for j in range(len(median)):
            scaled[j] = ((median[j] if np.isnan(row[j]) else row[j]) - shift[j]) / spread[j]
        for j in range(len(median), len(row)):
            scaled[j] = row[j]
