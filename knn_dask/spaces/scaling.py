"""Filling gaps and scaling numeric columns, as learned from training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.summary import Summary, sorted_columns

SCALES = ("minmax", "standard", "rank", None)


def check_scale(scale: object) -> None:
    if scale not in SCALES:
        raise InputError(f"Unknown scale {scale!r}: choose minmax, standard, rank or none.")


@dataclass(frozen=True)
class Scaler:
    """Maps a number x, or the median for a gap, to (x - shift) / spread.

    A column that was constant has an infinite spread, or no mismatch cost, and so no effect.
    With rank scaling this only fills the gaps, and `Ranked` does the rest.
    """

    scale: str | None
    median: Floats
    shift: Floats
    spread: Floats
    metric: Metric

    @classmethod
    def learn(
        cls,
        summaries: Sequence[Summary],
        medians: Floats,
        levels: tuple[int, ...],
        scale: str | None,
        metric: str,
    ) -> "Scaler":
        low = np.fmin.reduce([summary.landmarks[:, 0] for summary in summaries])
        extent = np.fmax.reduce([summary.landmarks[:, -1] for summary in summaries]) - low
        varies = extent > 0
        shift, spread = np.zeros(len(low)), np.ones(len(low))
        if scale == "minmax":
            shift, spread = low, extent
        elif scale == "standard":
            shift, spread = _moments(summaries, medians, np.where(varies, extent, 1.0))
        least = np.min([summary.least_code for summary in summaries], axis=0)
        mismatch = np.max([summary.greatest_code for summary in summaries], axis=0) > least
        return cls(
            scale,
            np.nan_to_num(medians),
            np.where(varies & (metric != "cosine"), shift, 0.0),
            np.where(varies, spread, np.inf),
            Metric(metric, tuple(map(float, mismatch)), levels),
        )

    def __call__(self, rows: Rows) -> Rows:
        values, scaled = (
            np.require(rows.values, np.float64, ["C", "W"]),
            np.empty(rows.values.shape),
        )
        _fill_and_scale(values, self.median, self.shift, self.spread, scaled)
        return rows.with_values(scaled)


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


@dataclass(frozen=True)
class Ranks:
    """Sorted training values with no gaps, (numeric columns, rows)."""

    columns: Floats

    @classmethod
    def of(cls, numeric: int, filled: Rows) -> "Ranks":
        return cls(np.concatenate(list(sorted_columns(filled.values[:, :numeric]))))

    def __sizeof__(self) -> int:
        return self.columns.nbytes

    def count(self, filled: Rows) -> Floats:
        """For each number, the training values below it plus those at or below it."""
        counts = np.empty((len(self.columns), len(filled)))
        asked = filled.values[:, : len(self.columns)].T.copy()
        _count_in_order(self.columns, asked, np.argsort(asked, axis=1), counts)
        return counts.T


@kernel
def _count_in_order(columns: Floats, asked: Floats, order: Ints, counts: Floats) -> None:
    for j in range(len(columns)):
        column, below, through = columns[j], 0, 0
        for i in order[j]:
            while below + 64 < len(column) and column[below + 64] < asked[j, i]:
                below += 64
            while below < len(column) and column[below] < asked[j, i]:
                below += 1
            through = max(through, below)
            while through < len(column) and column[through] <= asked[j, i]:
                through += 1
            counts[j, i] = below + through


@dataclass(frozen=True)
class Ranked:
    """Maps a number to the mean of the shares of training values below, and at or below, it."""

    scaler: Scaler
    ranks: Ranks

    @property
    def metric(self) -> Metric:
        return self.scaler.metric

    def __call__(self, rows: Rows) -> Rows:
        filled, size = self.scaler(rows), self.ranks.columns.shape[1]
        return self.from_counts(self.scaler, size, filled, self.ranks.count(filled))

    @staticmethod
    def from_counts(scaler: Scaler, size: int, filled: Rows, counts: Floats) -> Rows:
        values = filled.values.copy()
        values[:, : counts.shape[1]] = counts / (2 * size * scaler.spread)
        return filled.with_values(values)
