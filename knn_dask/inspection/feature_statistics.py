"""Statistics of the training features, and detecting columns of new rows that have shifted."""

from dataclasses import dataclass, replace
from math import exp, lgamma
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.wording import amount, counted, quoted
from knn_dask.engine.model import Model
from knn_dask.engine.row_hashes import RowHashes, row_keys
from knn_dask.engine.statistics import N_QUANTILES, FeatureStatistics
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.tables.columns.nominal import FIRST_CATEGORY, MISSING, UNSEEN

#: The chance of a false alarm that one check of one batch may have.
FALSE_ALARM_RATE = 1e-4
MIN_SAMPLED_ROWS = 1000
MAX_SAMPLED_ROWS = 20_000
MAX_SAMPLED_CELLS = 4_000_000
#: A column counts as used if it has this share of the mean importance.
MIN_IMPORTANCE = 0.05
#: The bulk of a column leaves out this share at either end, where a few outliers may lie.
TAIL_SHARE = 0.005
#: A value is far outside a range if it misses it by this share of the range's width.
FENCE_MARGIN = 0.5
#: Margins around the bulks are doubled until at most this share of the training rows is outside.
MAX_OUTSIDE_SHARE = 0.0075
MAX_DOUBLINGS = 40
#: In a column of positive amounts, a value this many times under the least is far outside too.
MAX_TIMES_UNDER = 10
#: A column is binned at this many of its training values, each of which is also a bin by itself.
N_DECILES = 9
#: Missing values and unseen categories have bins of their own too.
SPECIAL_CODES = (MISSING, UNSEEN)
#: A column has shifted if its total variation distance from training is above this, and above
#: (NOISE_MEAN * sqrt(bins) + NOISE_MARGIN) / sqrt(rows), which sampling noise rarely reaches.
MIN_SHIFT = 0.15
NOISE_MEAN = 0.4
NOISE_MARGIN = 1.8
#: A column has collapsed if the rows outside one bin have fallen to this part of their old share.
COLLAPSE_RATIO = 0.2
#: A column is out of range if this share of its rows is outside, or some are far outside.
MIN_OUT_OF_RANGE_SHARE = 0.02
#: Either way, they must be this many times as many as would set a new extreme by chance.
MIN_TIMES_CHANCE = 5


def hypergeometric_probability(
    new_hits: float, new_rows: float, old_hits: float, old_rows: float
) -> float:
    """The chance that the hits fall into two samples like this, if both are drawn alike.

    Far from the expected counts it is close to the p-value of Fisher's exact test.
    """
    return exp(
        _log_binomial(new_rows, new_hits)
        + _log_binomial(old_rows, old_hits)
        - _log_binomial(new_rows + old_rows, new_hits + old_hits)
    )


def _log_binomial(n: float, k: float) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def with_feature_statistics(model: Model) -> Model:
    """Describe the features of the model's rows, unless that has been done."""
    if model.feature_statistics is not None:
        return model
    sample = sample_rows(model).values
    ranks = (2 * np.arange(N_QUANTILES) + 1) * len(sample) // (2 * N_QUANTILES)
    extremes = feature_extremes(model.rows)
    importances = _feature_importances(model, varies=extremes[:, 1] > extremes[:, 0])
    is_fenced = _is_plain_number(model) & (importances > 0)
    fences = np.tile([-np.inf, np.inf], (model.schema.width, 1))
    fences[is_fenced] = _fences(sample[:, is_fenced], extremes[is_fenced])
    statistics = FeatureStatistics(
        n_sampled=len(sample),
        quantiles=np.sort(sample.T, axis=1)[:, ranks],
        extremes=extremes,
        fences=fences,
        importances=importances,
        category_counts=model.count_categories(),
    )
    return replace(model, feature_statistics=statistics)


def _feature_importances(model: Model, varies: BoolArray) -> FloatArray:
    """Each feature has its column's share. If none were learned, the columns count alike."""
    importances = model.importances
    if importances is None or not importances.any():
        importances = np.ones(len(model.schema.columns))
    is_used = importances >= MIN_IMPORTANCE * importances.mean()
    columns = model.schema.column_of_feature
    return np.where(varies & is_used[columns], importances[columns] / importances.sum(), 0.0)


def _is_plain_number(model: Model) -> BoolArray:
    """The features that are a column's own number. Dates are not: new ones are always later."""
    is_value = np.array([feature.role == "value" for feature in model.schema.features])
    is_value[model.schema.layout.numeric :] = False
    return is_value


def _widened(ranges: FloatArray, margin: float = FENCE_MARGIN) -> FloatArray:
    """Widen each (min, max) row to the limits beyond which a value is far outside it."""
    low, high = ranges.T
    room = margin * (high - low)
    is_amount = (low > 0) & (low * MAX_TIMES_UNDER**2 > high)
    floor = np.where(is_amount, low * FENCE_MARGIN / (margin * MAX_TIMES_UNDER), -np.inf)
    return np.column_stack([np.maximum(low - room, floor), high + room])


def sample_rows(model: Model) -> Rows:
    """Sample rows by their hashes, so that neither order nor shards matter."""
    size = int(np.clip(MAX_SAMPLED_CELLS // model.rows.width, MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS))
    if model.n_rows <= size:
        return model.rows.collected()
    keys = row_keys(RowHashes.from_rows(model.rows).features)
    return model.rows.take(np.argpartition(keys, size)[:size])


def feature_extremes(rows: ShardedRows) -> FloatArray:
    """The least and the greatest value of each feature."""
    ends = np.array(rows.shards.map(_extremes).gather())
    return np.column_stack([np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])])


def _extremes(rows: Rows) -> FloatArray:
    return np.array([np.fmin.reduce(rows.values), np.fmax.reduce(rows.values)])


def _fences(sample: FloatArray, extremes: FloatArray) -> FloatArray:
    """Outlier limits around each column's bulk, so that a training outlier hides no new ones."""
    bulks = np.array(list(map(_bulk, sample.T, extremes))).reshape(-1, 2)
    widest = _widened(extremes)
    for doubling in range(MAX_DOUBLINGS):
        fences = np.clip(_widened(bulks, FENCE_MARGIN * 2**doubling), widest[:, :1], widest[:, 1:])
        if is_outside(sample, fences).mean() <= MAX_OUTSIDE_SHARE:
            return fences
    return widest


def _bulk(column: FloatArray, extremes: FloatArray) -> FloatArray:
    """A column's range without its tails. The median, which fills a sparse column, is skipped."""
    present = np.sort(column[~np.isnan(column)])
    if not len(present) or present[0] == present[-1]:
        return extremes
    median = present[len(present) // 2]
    others = present[present != median]
    tail = int(TAIL_SHARE * len(others))
    if not tail:
        return extremes
    return np.array([min(others[tail], median), max(others[-1 - tail], median)])


def is_outside(values: FloatArray, fences: FloatArray) -> BoolArray:
    flags = np.zeros(len(values), bool)
    beyond = (values < fences[:, 0]) | (values > fences[:, 1])
    flags[np.flatnonzero(beyond) // max(values.shape[1], 1)] = True
    return flags


class Histograms(NamedTuple):
    """Counts that add up over blocks of queries, with a row for each column."""

    #: Under and at each cut point; then above the last, and missing.
    bins: IntArray
    #: The numbers of values outside the training range, and far outside it.
    outside: IntArray
    #: The minimum and the maximum.
    extremes: FloatArray

    def plus(self, other: "Histograms") -> "Histograms":
        low = np.fmin(self.extremes[:, 0], other.extremes[:, 0])
        high = np.fmax(self.extremes[:, 1], other.extremes[:, 1])
        extremes = np.column_stack([low, high])
        return Histograms(self.bins + other.bins, self.outside + other.outside, extremes)


@dataclass(frozen=True)
class Shift:
    """A column whose distribution differs from that in training."""

    column: str
    #: The total variation distance: the share of rows that would have to change bins.
    moved: float
    #: The rows outside the training range, if the column has left that range.
    outside: int
    #: The minimum and the maximum, in the new rows and in training.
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
    """Bins blocks of encoded rows, and tests the counts for shift. It can be sent to workers."""

    names: list[str]
    features: IntArray
    cuts: FloatArray
    trained_shares: FloatArray
    #: How far each column's `trained_shares` may be off through rounding.
    resolution: FloatArray
    #: Infinite for all but numbers.
    extremes: FloatArray
    n_sampled: int
    trained_rows: int

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Bin the training rows. In dates, text and lists only missing values are counted."""
        schema, statistics = model.schema, model.statistics
        pairs = zip(schema.columns, schema.feature_indices, strict=True)
        features = np.array([indices[-1 if column.coded else 0] for column, indices in pairs])
        is_number = _is_plain_number(model)[features]
        quantiles = statistics.quantiles[features]
        cuts = np.full((len(features), N_DECILES + len(SPECIAL_CODES)), np.inf)
        for j in np.flatnonzero(is_number):
            cuts[j, :N_DECILES] = _deciles(quantiles[j])
        shares = _bin_counts(quantiles, cuts) / N_QUANTILES
        resolution = np.full(len(features), 1 / N_QUANTILES)
        nominal = np.flatnonzero([column.coded for column in schema.columns])
        counts_by_column = np.split(statistics.category_counts, np.cumsum(schema.levels))[:-1]
        for j, counts in zip(nominal, counts_by_column, strict=True):
            cuts[j] = [*SPECIAL_CODES, *_deciles(quantiles[j])]
            shares[j] = _category_shares(counts, cuts[j])
            resolution[j] = 0
        return cls(
            names=schema.names,
            features=features,
            cuts=cuts,
            trained_shares=shares,
            resolution=resolution,
            extremes=np.where(is_number[:, None], statistics.extremes[features], [-np.inf, np.inf]),
            n_sampled=statistics.n_sampled,
            trained_rows=model.n_rows,
        )

    def count(self, values: FloatArray) -> Histograms:
        columns = np.ascontiguousarray(values.T[self.features])
        columns.sort(axis=1)
        bins = _bin_counts(columns, self.cuts)
        present = len(values) - bins[:, -1]
        outside = np.zeros((len(columns), 2), np.int64)
        extremes = np.full((len(columns), 2), np.nan)
        far = self._far_outside()
        for j in np.flatnonzero(present):
            column = columns[j, : present[j]]
            extremes[j] = column[0], column[-1]
            outside[j] = _count_outside(column, self.extremes[j]), _count_outside(column, far[j])
        return Histograms(bins, outside, extremes)

    def shifts(self, counts: Histograms) -> list[Shift]:
        """The shifted columns: those that are out of range first, then the most changed."""
        rows = int(counts.bins[:1].sum())
        if not rows:
            return []
        moved = np.abs(counts.bins / rows - self.trained_shares).sum(axis=1) / 2
        n_bins = np.count_nonzero(self.trained_shares, axis=1)
        noise = np.sqrt(1 / rows + 1 / self.n_sampled)
        by_chance = (NOISE_MEAN * np.sqrt(n_bins) + NOISE_MARGIN) * noise
        shifted = (moved > np.maximum(MIN_SHIFT, by_chance)) | self._collapsed(counts.bins, rows)
        outside, far = counts.outside.T
        out_of_range = self._out_of_range(outside, far, rows)
        n_outside = np.where(out_of_range, outside, 0)
        shifts = [
            self._shift(j, float(moved[j]), int(n_outside[j]), counts.extremes[j])
            for j in np.flatnonzero(shifted | out_of_range).tolist()
        ]
        return sorted(shifts, key=lambda shift: (-shift.outside, -shift.moved))

    def _collapsed(self, bins: IntArray, rows: int) -> BoolArray:
        """Flag the columns that have become nearly constant, however few values changed."""
        fullest = bins.argmax(axis=1)
        others = rows - bins.max(axis=1)
        trained_others = 1 - self.trained_shares[np.arange(len(bins)), fullest] - self.resolution
        collapsed: BoolArray = others < COLLAPSE_RATIO * trained_others * rows
        for j in np.flatnonzero(collapsed):
            chance = hypergeometric_probability(
                others[j], rows, trained_others[j] * self.n_sampled, self.n_sampled
            )
            collapsed[j] = chance * np.count_nonzero(self.trained_shares) < FALSE_ALARM_RATE
        return collapsed

    def _out_of_range(self, outside: IntArray, far: IntArray, rows: int) -> BoolArray:
        """Flag out-of-range columns. One far value, as heavy tails give, is not enough."""
        by_chance = MIN_TIMES_CHANCE * 2 * rows / (self.trained_rows + 1)
        min_outside = max(MIN_OUT_OF_RANGE_SHARE * rows, MIN_TIMES_CHANCE + by_chance)
        flags: BoolArray = (far > by_chance) | (outside > min_outside)
        for j in np.flatnonzero(flags & (far < rows)):
            chance = hypergeometric_probability(outside[j], rows, 0, self.trained_rows)
            flags[j] = chance * 2 * len(flags) < FALSE_ALARM_RATE
        return flags

    def _far_outside(self) -> FloatArray:
        """The limits beyond which a value is far outside. A constant column has none."""
        low, high = self.extremes.T
        has_width = np.isfinite(low) & (high > low)
        far = np.tile([-np.inf, np.inf], (len(low), 1))
        far[has_width] = _widened(self.extremes[has_width])
        return far

    def _shift(self, j: int, moved: float, outside: int, seen: FloatArray) -> Shift:
        if not np.isfinite([*self.extremes[j], *seen]).all():
            return Shift(self.names[j], moved, 0, None, None)
        low, high = self.extremes[j].tolist()
        return Shift(self.names[j], moved, outside, (float(seen[0]), float(seen[1])), (low, high))


def _deciles(quantiles: FloatArray) -> FloatArray:
    """The deciles of a column. Among category codes they fall on the commonest categories."""
    present = quantiles[~np.isnan(quantiles)]
    if not len(present):
        return np.zeros(N_DECILES)
    return present[np.arange(1, N_DECILES + 1) * len(present) // (N_DECILES + 1)]


def _category_shares(counts: IntArray, cuts: FloatArray) -> FloatArray:
    """The share of new rows to expect in each bin, from the training rows with each code.

    New rows have an unseen category as often as training rows have one that no other row has
    (the Good-Turing estimate).
    """
    codes = np.arange(len(counts))
    codes[(counts == 1) & (codes >= FIRST_CATEGORY)] = UNSEEN
    edges = _edges(cuts[None])[0]
    in_bins = np.bincount(np.searchsorted(edges, codes, "right"), counts, len(edges) + 1)
    return np.asarray(in_bins / counts.sum())


def _edges(cuts: FloatArray) -> FloatArray:
    last = np.full((len(cuts), 1), np.inf)
    return np.sort(np.hstack([cuts, np.nextafter(cuts, np.inf), last]), axis=1)


def _bin_counts(columns: FloatArray, cuts: FloatArray) -> IntArray:
    """Count the values in each bin. The columns are sorted, with missing values last."""
    edges = _edges(cuts)
    under = np.array(list(map(np.searchsorted, columns, edges)), np.int64).reshape(edges.shape)
    return np.diff(under, prepend=0, append=columns.shape[1])


def _count_outside(ordered: FloatArray, ends: FloatArray) -> int:
    if np.isnan(ends).any():
        return 0
    inside = ordered.searchsorted(ends[1], "right") - ordered.searchsorted(ends[0])
    return len(ordered) - int(inside)
