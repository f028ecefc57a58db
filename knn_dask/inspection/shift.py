"""Which columns of new rows have shifted, or left the range that they had in training."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.wording import amount, counted, quoted
from knn_dask.engine.model import Model
from knn_dask.engine.statistics import N_QUANTILES
from knn_dask.inspection.ranges import plain_numbers, widened
from knn_dask.inspection.significance import FALSE_ALARM_RATE, hypergeometric_probability
from knn_dask.tables.columns.nominal import FIRST_CATEGORY, MISSING, UNSEEN

#: A column is cut at so many of its training values, each of which is also a bin by itself.
_DECILES = 9
#: Gaps and unseen categories have bins of their own too.
_SPECIAL_CODES = (MISSING, UNSEEN)
_MARKS = _DECILES + len(_SPECIAL_CODES)
#: A column has shifted if this share of its rows has changed bins, and more than chance moves.
_SHIFTED = 0.15
#: Chance moves this times the root of bins over rows on average, and rarely that much more.
_CHANCE, _RARELY_MORE = 0.4, 1.8
#: A column has collapsed if the rows outside one bin have fallen to this part of their old share.
_COLLAPSED = 0.2
#: A column has left its range if this share of its rows has, or some by far; and in either case
#: so many times as many as would set a new least or greatest value by chance.
_LEFT, _TIMES_CHANCE = 0.02, 5


class Histograms(NamedTuple):
    """Counts that add up over blocks of rows, with a line for each column.

    Attributes:
        bins: Under and at each mark; then above the last, and gaps.
        outside: The numbers outside the training range, and those that are far outside it.
        extremes: The least and the greatest value.
    """

    bins: IntArray
    outside: IntArray
    extremes: FloatArray

    def plus(self, other: "Histograms") -> "Histograms":
        low = np.fmin(self.extremes[:, 0], other.extremes[:, 0])
        high = np.fmax(self.extremes[:, 1], other.extremes[:, 1])
        extremes = np.column_stack([low, high])
        return Histograms(self.bins + other.bins, self.outside + other.outside, extremes)


@dataclass(frozen=True)
class Shift:
    """A column that is unlike itself in training.

    Attributes:
        moved: The share of its rows that would have to change for it to look as it did.
        outside: The rows outside the training range, if it has left that range.
        seen, trained: The least and greatest numbers, now and in training.
    """

    column: str
    moved: float
    outside: int
    seen: tuple[float, float] | None
    trained: tuple[float, float] | None

    def __str__(self) -> str:
        if not (self.outside and self.seen and self.trained):
            return (
                f"Column {quoted(self.column)} has shifted: {self.moved:.0%} of its values would "
                "have to change for it to look as it did in training."
            )
        seen, trained = (" to ".join(map(amount, ends)) for ends in (self.seen, self.trained))
        return (
            f"Column {quoted(self.column)} is out of range in {counted(self.outside, 'row')}: it "
            f"runs from {seen}, but from {trained} in training."
        )


@dataclass(frozen=True)
class ShiftCheck:
    """Counts blocks of encoded rows, and judges the counts. It can be sent to workers."""

    names: list[str]
    features: IntArray
    marks: FloatArray
    trained_shares: FloatArray
    #: How far each column's `trained_shares` may be off through rounding.
    resolution: FloatArray
    #: Infinite for all but numbers.
    extremes: FloatArray
    sampled: int
    trained_rows: int

    @classmethod
    def from_model(cls, model: Model) -> Self:
        statistics = model.statistics
        """Of dates, text and lists only the gaps are watched."""
        schema = model.schema
        pairs = zip(schema.columns, schema.feature_indices, strict=True)
        features = np.array([places[-1 if column.coded else 0] for column, places in pairs])
        is_number = plain_numbers(model)[features]
        landmarks = statistics.quantiles[features]
        marks = np.full((len(features), _MARKS), np.inf)
        for j in np.flatnonzero(is_number):
            marks[j, :_DECILES] = _deciles(landmarks[j])
        shares = _bins(landmarks, marks) / N_QUANTILES
        resolution = np.full(len(features), 1 / N_QUANTILES)
        nominal = np.flatnonzero([column.coded for column in schema.columns])
        each_counts = np.split(statistics.category_counts, np.cumsum(schema.levels))[:-1]
        for j, counts in zip(nominal, each_counts, strict=True):
            marks[j] = [*_SPECIAL_CODES, *_deciles(landmarks[j])]
            shares[j] = _category_shares(counts, marks[j])
            resolution[j] = 0
        return cls(
            names=[column.name for column in schema.columns],
            features=features,
            marks=marks,
            trained_shares=shares,
            resolution=resolution,
            extremes=np.where(is_number[:, None], statistics.extremes[features], [-np.inf, np.inf]),
            sampled=statistics.n_sampled,
            trained_rows=model.n_rows,
        )

    def count(self, values: FloatArray) -> Histograms:
        columns = np.ascontiguousarray(values.T[self.features])
        columns.sort(axis=1)
        bins = _bins(columns, self.marks)
        present = len(values) - bins[:, -1]
        outside = np.zeros((len(columns), 2), np.int64)
        extremes = np.full((len(columns), 2), np.nan)
        far = self._far_outside()
        for j in np.flatnonzero(present):
            column = columns[j, : present[j]]
            extremes[j] = column[0], column[-1]
            outside[j] = _beyond(column, self.extremes[j]), _beyond(column, far[j])
        return Histograms(bins, outside, extremes)

    def shifts(self, counts: Histograms) -> list[Shift]:
        """Those that have left their range first, then the most changed."""
        rows = int(counts.bins[:1].sum())
        if not rows:
            return []
        moved = np.abs(counts.bins / rows - self.trained_shares).sum(axis=1) / 2
        bins = np.count_nonzero(self.trained_shares, axis=1)
        noise = np.sqrt(1 / rows + 1 / self.sampled)
        shifted = moved > np.maximum(_SHIFTED, (_CHANCE * np.sqrt(bins) + _RARELY_MORE) * noise)
        shifted |= self._collapsed(counts.bins, rows)
        outside, far = counts.outside.T
        left = self._left_range(outside, far, rows)
        found = [
            self._shift(j, float(moved[j]), int(outside[j]) if left[j] else 0, counts.extremes[j])
            for j in np.flatnonzero(shifted | left).tolist()
        ]
        return sorted(found, key=lambda shift: (-shift.outside, -shift.moved))

    def _collapsed(self, bins: IntArray, rows: int) -> BoolArray:
        """The columns that have all but lost their variety, however few values had to change."""
        fullest = bins.argmax(axis=1)
        others = rows - bins.max(axis=1)
        trained_others = 1 - self.trained_shares[np.arange(len(bins)), fullest] - self.resolution
        collapsed: BoolArray = others < _COLLAPSED * trained_others * rows
        for j in np.flatnonzero(collapsed):
            chance = hypergeometric_probability(
                others[j], rows, trained_others[j] * self.sampled, self.sampled
            )
            collapsed[j] = chance * np.count_nonzero(self.trained_shares) < FALSE_ALARM_RATE
        return collapsed

    def _left_range(self, outside: IntArray, far: IntArray, rows: int) -> BoolArray:
        """A heavy tail puts a lone value far outside now and then, so those are not enough."""
        by_chance = _TIMES_CHANCE * 2 * rows / (self.trained_rows + 1)
        left: BoolArray = (far > by_chance) | (
            outside > max(_LEFT * rows, _TIMES_CHANCE + by_chance)
        )
        for j in np.flatnonzero(left & (far < rows)):
            chance = hypergeometric_probability(outside[j], rows, 0, self.trained_rows)
            left[j] = chance * 2 * len(left) < FALSE_ALARM_RATE
        return left

    def _far_outside(self) -> FloatArray:
        """A constant column has no width to measure that by."""
        low, high = self.extremes.T
        has_width = np.isfinite(low) & (high > low)
        far = np.tile([-np.inf, np.inf], (len(low), 1))
        far[has_width] = widened(self.extremes[has_width])
        return far

    def _shift(self, j: int, moved: float, outside: int, seen: FloatArray) -> Shift:
        if not np.isfinite([*self.extremes[j], *seen]).all():
            return Shift(self.names[j], moved, 0, None, None)
        low, high = self.extremes[j].tolist()
        return Shift(self.names[j], moved, outside, (float(seen[0]), float(seen[1])), (low, high))


def _deciles(landmarks: FloatArray) -> FloatArray:
    """Among category codes they fall on the commonest categories."""
    present = landmarks[~np.isnan(landmarks)]
    if not len(present):
        return np.zeros(_DECILES)
    return present[np.arange(1, _DECILES + 1) * len(present) // (_DECILES + 1)]


def _category_shares(counts: IntArray, marks: FloatArray) -> FloatArray:
    """The share of new rows to expect in each bin, from the training rows with each code.

    New rows have an unseen category as often as training rows have one that no other row has
    (the Good-Turing estimate).
    """
    codes = np.arange(len(counts))
    codes[(counts == 1) & (codes >= FIRST_CATEGORY)] = UNSEEN
    edges = _edges(marks[None])[0]
    in_bins = np.bincount(np.searchsorted(edges, codes, "right"), counts, len(edges) + 1)
    return np.asarray(in_bins / counts.sum())


def _edges(marks: FloatArray) -> FloatArray:
    last = np.full((len(marks), 1), np.inf)
    return np.sort(np.hstack([marks, np.nextafter(marks, np.inf), last]), axis=1)


def _bins(columns: FloatArray, marks: FloatArray) -> IntArray:
    """For sorted columns, whose gaps come last."""
    edges = _edges(marks)
    under = np.array(list(map(np.searchsorted, columns, edges)), np.int64).reshape(edges.shape)
    return np.diff(under, prepend=0, append=columns.shape[1])


def _beyond(ordered: FloatArray, ends: FloatArray) -> int:
    if np.isnan(ends).any():
        return 0
    inside = ordered.searchsorted(ends[1], "right") - ordered.searchsorted(ends[0])
    return len(ordered) - int(inside)
