"""Filling gaps and scaling numeric columns, learned exactly from rows that may be in shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from knn_dask.common.arrays import Floats
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.base import Space, Step, require_shape
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.summary import Summary, bracket_medians, medians_within, values_between


@dataclass(frozen=True)
class Scaler(Step):
    """Maps a number x, or the median for a gap, to (x - shift) / spread; with no spread, to 0."""

    median: Floats
    shift: Floats
    spread: Floats

    def __call__(self, values: Floats) -> Floats:
        scaled = np.empty(values.shape)
        spread = np.where(self.spread > 0, self.spread, np.inf)
        _fill_and_scale(values, self.median, self.shift, spread, scaled)
        return scaled

    def layout(self, given: Layout) -> Layout:
        require_shape((given.numeric,), self.median, self.shift, self.spread)
        return given


def scaled_space(
    rows: ShardedRows, levels: tuple[int, ...], scale: str | None, metric: str
) -> Space:
    """The space of the plain rules under one of the `SCALES`."""
    check_scale(scale)
    Metric(metric, (1.0,) * len(levels))
    return SCALES[scale](rows, levels, metric)


def check_scale(scale: object) -> None:
    if scale not in list(SCALES):
        choices = ", ".join(str(name).lower() for name in SCALES)
        raise InputError(f"Unknown scale {scale!r}: choose from {choices}.")


def _by_column(scale: str | None, rows: ShardedRows, levels: tuple[int, ...], metric: str) -> Space:
    """A column that is constant in `rows` has no effect."""
    summaries = rows.shards.map(partial(Summary.of, len(levels))).gather()
    scaler = _scaler(summaries, _medians(rows, summaries), scale, shifts=metric != "cosine")
    least = np.min([summary.least_code for summary in summaries], axis=0)
    varies = np.max([summary.greatest_code for summary in summaries], axis=0) > least
    steps = (scaler, Ranks(scaler.spread)) if scale == "rank" else (scaler,)
    measured = Metric(metric, tuple(map(float, varies)), levels)
    return Space(str(scale).lower(), steps, measured).attached(rows)


#: How each `scale` is learned, from the rows, their nominal columns' levels and a metric's name.
SCALES: dict[str | None, Callable[[ShardedRows, tuple[int, ...], str], Space]] = {
    scale: partial(_by_column, scale) for scale in ("minmax", "standard", "rank", None)
}


def _medians(rows: ShardedRows, summaries: Sequence[Summary]) -> Floats:
    """Several shards need a second pass, which reads only the values inside brackets."""
    if len(summaries) == 1:
        return summaries[0].median
    low, high = bracket_medians(summaries)
    between = rows.shards.map(partial(values_between, low, high)).gather()
    return medians_within(between, np.sum([summary.count for summary in summaries], axis=0))


def _scaler(
    summaries: Sequence[Summary], medians: Floats, scale: str | None, shifts: bool
) -> Scaler:
    low = np.fmin.reduce([summary.landmarks[:, 0] for summary in summaries])
    extent = np.fmax.reduce([summary.landmarks[:, -1] for summary in summaries]) - low
    varies = extent > 0
    if scale == "minmax":
        shift, spread = low, extent
    elif scale == "standard":
        shift, spread = _moments(summaries, medians, np.where(varies, extent, 1.0))
    else:
        shift, spread = np.zeros(len(low)), np.ones(len(low))
    shift = np.where(varies & shifts, shift, 0.0)
    return Scaler(np.nan_to_num(medians), shift, np.where(varies, spread, 0.0))


def _moments(summaries: Sequence[Summary], medians: Floats, unit: Floats) -> tuple[Floats, Floats]:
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
    values: Floats, median: Floats, shift: Floats, spread: Floats, out: Floats
) -> None:
    for i in range(len(values)):
        row, scaled = values[i], out[i]
        for j in range(len(median)):
            scaled[j] = ((median[j] if np.isnan(row[j]) else row[j]) - shift[j]) / spread[j]
        for j in range(len(median), len(row)):
            scaled[j] = row[j]
