"""Filling gaps and scaling numeric columns, learned exactly from rows that may be in shards."""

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
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.space import Space
from knn_dask.spaces.summary import (
    Summary,
    bracket_medians,
    extremes,
    medians_within,
    values_between,
)


@dataclass(frozen=True)
class Scaler(Transform):
    """Maps a number x, or the median for a gap, to (x - shift) / spread; with no spread, to 0.

    Medians take longer to find than the rest of a fit, so they may be put off until a gap is met
    or the step leaves the process.
    """

    median: FloatArray | Callable[[], FloatArray]
    shift: FloatArray
    spread: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        has_gaps = np.isnan(values.min(initial=0.0))
        if not has_gaps and not self.shift.any() and (self.spread == 1).all():
            return values
        scaled = np.empty(values.shape)
        spread = np.where(self.spread > 0, self.spread, np.inf)
        _fill_and_scale(
            values, self._medians if has_gaps else self.shift, self.shift, spread, scaled
        )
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
    """The space of the plain rules under one of the `SCALES`."""
    check_scale(scale)
    Metric(metric, (1.0,) * len(levels))
    return SCALES[_scale_key(scale)](rows, levels, metric)


def check_scale(scale: object) -> None:
    if _scale_key(scale) not in list(SCALES):
        choices = ", ".join(str(name).lower() for name in SCALES)
        raise InputError(f"Unknown scale {scale!r}: choose from {choices}.")


def _scale_key(scale: Any) -> Any:
    """None may also be spelled as in messages and commands."""
    return None if isinstance(scale, str) and scale.lower() == "none" else scale


def _by_column(scale: str | None, rows: ShardedRows, levels: tuple[int, ...], metric: str) -> Space:
    """A column that is constant in `rows` has no effect."""
    numeric = rows.width - len(levels)
    medians: FloatArray | Callable[[], FloatArray]
    if rows.shards.lazy or scale == "standard":
        bounds, summaries = zip(*rows.shards.map(partial(_survey, numeric)).gather(), strict=True)
        medians = _medians(rows, summaries)
    else:
        bounds, summaries = tuple(rows.shards.map(extremes).gather()), ()
        medians = partial(_medians_of_whole, rows, numeric)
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
    measured = Metric(metric, tuple(map(float, varies[numeric:])), levels)
    return Space(str(scale).lower(), steps, measured).attached(rows)


#: How each `scale` is learned, from the rows, their nominal columns' levels and a metric's name.
SCALES: dict[str | None, Callable[[ShardedRows, tuple[int, ...], str], Space]] = {
    scale: partial(_by_column, scale) for scale in ("minmax", "standard", "rank", None)
}


def _survey(numeric: int, rows: Rows) -> tuple[FloatArray, Summary]:
    return extremes(rows), Summary.of(numeric, rows)


def _medians_of_whole(rows: ShardedRows, numeric: int) -> FloatArray:
    return _medians(rows, [Summary.of(numeric, rows.collected())])


def _medians(rows: ShardedRows, summaries: Sequence[Summary]) -> FloatArray:
    """Several shards need a second pass, which reads only the values inside brackets."""
    if len(summaries) == 1:
        return np.nan_to_num(summaries[0].median)
    low, high = bracket_medians(summaries)
    between = rows.shards.map(partial(values_between, low, high)).gather()
    counts = np.sum([summary.count for summary in summaries], axis=0)
    return np.nan_to_num(medians_within(between, counts))


def _moments(
    summaries: Sequence[Summary], medians: FloatArray, unit: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The mean and standard deviation over all shards, with gaps at the median."""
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
        row, scaled = values[i], out[i]
        for j in range(len(median)):
            scaled[j] = ((median[j] if np.isnan(row[j]) else row[j]) - shift[j]) / spread[j]
        for j in range(len(median), len(row)):
            scaled[j] = row[j]
