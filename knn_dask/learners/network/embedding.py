"""The network's first layer: a piecewise-linear embedding (Gorishniy and others, 2022).

The embedding table has a *slot*, a row that holds a vector, for each category, for each knot of a
numeric column and for its missing values. A number interpolates between the slots of the two
knots around it. A row's embedding is the sum over its columns.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.base import Examples
from knn_dask.learners.transform import Transform, require_indices, require_shape
from knn_dask.learners.vectors import FLOAT_LANES, WIDE_LANES, embed_columns, embed_wide_columns
from knn_dask.neighbors.kernels.vectors import add_multiple
from knn_dask.neighbors.layout import Layout

MIN_KNOTS = 3
MAX_KNOTS = 32
#: Knots get about this many slots in all, and so do categories.
_SLOT_BUDGET = 800
#: A column's categories with fewer rows than this share one slot.
MIN_CATEGORY_ROWS = 5
#: In placing knots, no value counts for more than this share of the rows.
MAX_VALUE_SHARE = 0.125
#: Z-scores level off smoothly towards this.
MAX_Z_SCORE = 3.0
MIN_DEVIATION = 0.3
MAX_COUNTED_ROWS = 50_000
#: The categories of a column with more slots get a lower gain, or they would be memorised.
MAX_FULL_GAIN_SLOTS = 25
_REDUCED_GAIN = 0.5
#: This many numbers of a column are compared with each knot together, in vector instructions.
_SEARCH_ROWS = 128


class EmbeddingIndices(NamedTuple):
    """Each value's slot, and its fraction of the way to the next slot: both (rows, columns)."""

    slot: Int32Array
    fraction: Float32Array

    def take(self, rows: IntArray) -> "EmbeddingIndices":
        return EmbeddingIndices(self.slot.take(rows, axis=0), self.fraction.take(rows, axis=0))

    def embed(self, table: Float32Array) -> Float32Array:
        """Return each row's embedding, (rows, width)."""
        sums = np.empty((len(self.slot), table.shape[1]), np.float32)
        embed(self.slot, self.fraction, np.ascontiguousarray(table, np.float32), sums)
        return sums


@dataclass(frozen=True)
class EmbeddingIndexer(Transform):
    """Maps each value to its slot, plus its fraction of the way to the next slot."""

    #: Each column's first slot, and then the number of slots.
    starts: IntArray
    #: For each numeric column, an unused entry for the missing value, and then ascending knots.
    knots: FloatArray
    #: Where each nominal column's categories start in `code_slot`, which holds their slots.
    code_starts: IntArray
    code_slot: IntArray

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        numbers, codes = np.hsplit(examples.values, [examples.numeric])
        n_knots = int(np.clip(_SLOT_BUDGET // max(examples.numeric, 1), MIN_KNOTS, MAX_KNOTS))
        knots = [np.append(0.0, _knots(column, n_knots)) for column in numbers.T]
        category_slots = _category_slots(codes.astype(np.int64), examples.levels)
        sizes = [*map(len, knots), *(slots.max() + 1 for slots in category_slots)]
        starts = np.cumsum([0, *sizes], dtype=np.int64)
        code_slot = map(np.add, category_slots, starts[examples.numeric :])
        return cls(
            starts=starts,
            knots=np.concatenate([np.empty(0), *knots]),
            code_starts=Layout(0, examples.levels).one_hot_offsets[:-1],
            code_slot=np.concatenate([np.empty(0, np.int64), *code_slot]),
        )

    @property
    def n_slots(self) -> int:
        return int(self.starts[-1])

    def __call__(self, values: FloatArray) -> FloatArray:
        indices = self.indices(values)
        return np.add(indices.slot, indices.fraction, dtype=np.float64)

    def indices(self, values: FloatArray) -> EmbeddingIndices:
        out = EmbeddingIndices(np.empty(values.shape, np.int32), np.zeros(values.shape, np.float32))
        buffers = np.empty(_SEARCH_ROWS), np.empty(_SEARCH_ROWS, np.int64)
        rows = np.require(values, np.float64, ["C", "W"])
        _find_slots(rows, self.starts, self.knots, self.code_starts, self.code_slot, *buffers, out)
        return out

    def layout(self, given: Layout) -> Layout:
        require_shape((given.width + 1,), self.starts)
        require_shape((self.starts[given.numeric],), self.knots)
        require_shape((sum(given.levels),), self.code_slot)
        require_indices(self.starts, 0, self.n_slots + 1)
        require_indices(np.diff(self.starts[: given.numeric + 1]), 2, self.n_slots + 1)
        require_indices(self.code_slot, 0, self.n_slots)
        if not np.array_equal(self.code_starts, given.one_hot_offsets[:-1]):
            raise ValueError("a network does not fit the columns")
        return Layout(given.width)


def _knots(column: FloatArray, n_knots: int) -> FloatArray:
    """Return values at quantiles, which lie closer together in the tails."""
    distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(distinct) <= n_knots:
        return distinct if len(distinct) else np.zeros(1)
    even = np.linspace(0, 1, n_knots)
    quantiles = (even + np.sin(even * np.pi / 2) ** 2) / 2
    cumulative = np.cumsum(np.minimum(counts, MAX_VALUE_SHARE * counts.sum()))
    return np.unique(distinct[np.searchsorted(cumulative[:-1], quantiles * cumulative[-1])])


def _category_slots(codes: IntArray, levels: tuple[int, ...]) -> list[IntArray]:
    """Return each category's slot within its column. Rare categories share slot 0."""
    counts = [np.bincount(codes[:, j], minlength=size) for j, size in enumerate(levels)]
    descending = -np.sort(-np.concatenate([np.zeros(_SLOT_BUDGET + 1), *counts]))
    min_rows = max(MIN_CATEGORY_ROWS, descending[_SLOT_BUDGET] + 1)
    return [np.where(rows >= min_rows, np.cumsum(rows >= min_rows), 0) for rows in counts]


@kernel
def _find_slots(
    values: FloatArray,
    starts: IntArray,
    all_knots: FloatArray,
    code_starts: IntArray,
    code_slot: IntArray,
    numbers: FloatArray,
    uppers: IntArray,
    out: EmbeddingIndices,
) -> None:
    """Fill `out`. `numbers` and `uppers` are buffers of `_SEARCH_ROWS`."""
    numeric = values.shape[1] - len(code_starts)
    for start in range(0, len(values), _SEARCH_ROWS):
        block = values[start : start + _SEARCH_ROWS]
        slot = out.slot[start:]
        fraction = out.fraction[start:]
        for j in range(numeric):
            knots = all_knots[starts[j] + 1 : starts[j + 1]]
            for i in range(len(block)):
                numbers[i] = block[i, j]
            _find_upper_knots(knots, numbers[: len(block)], uppers)
            for i in range(len(block)):
                value = numbers[i]
                upper = uppers[i]
                slot[i, j] = starts[j] + (0 if np.isnan(value) else upper)
                low = knots[np.uint32(upper - 1)]
                # Outside the knots there is no interval. Selecting is faster than branching.
                inside = (value > knots[0]) & (upper < len(knots))
                high = knots[np.uint32(upper if inside else 0)]
                share = (value - low) / (high - low)
                fraction[i, j] = share if inside else 0.0
        for j in range(numeric, values.shape[1]):
            for i in range(len(block)):
                slot[i, j] = code_slot[code_starts[j - numeric] + int(block[i, j])]


@step
def _find_upper_knots(knots: FloatArray, numbers: FloatArray, uppers: IntArray) -> None:
    """Write the index of the first knot above each number, and at least 1, to `uppers`."""
    for i in range(len(numbers)):
        uppers[i] = 1
    for k in range(1, len(knots)):
        knot = knots[k]
        for i in range(len(numbers)):
            uppers[i] += 1 if knot <= numbers[i] else 0


@kernel
def embed(
    slot: Int32Array, fraction: Float32Array, table: Float32Array, sums: Float32Array
) -> None:
    """Write the embeddings of as many rows as `sums` has."""
    n_wide = table.shape[1] - table.shape[1] % WIDE_LANES
    for i in range(len(sums)):
        for column in range(0, n_wide, WIDE_LANES):
            embed_wide_columns(slot, fraction, table, sums, i, column)
        for column in range(n_wide, table.shape[1], FLOAT_LANES):
            embed_columns(slot, fraction, table, sums, i, column)


class EmbeddingBasis(NamedTuple):
    """How the table is built from parameters that are easier to train than the table itself.

    A knot's vector is its z-score times a `linear` vector of the column, plus the cumulative sum
    of `increments` up to it, so that what one knot learns serves its neighbours. Each column is
    centred, and has a scale by which it can fade as a whole. All fields but `starts` are by slot.
    """

    starts: IntArray
    z_score: Float32Array
    #: The factor on the slot's increment.
    gain: Float32Array
    #: Whether the increment is added to the previous slot's vector.
    cumulative: BoolArray
    #: The share of the rows that use the slot.
    frequency: Float32Array

    @classmethod
    def fit(cls, indexer: EmbeddingIndexer, examples: Examples, knot_gain: float) -> Self:
        n_slots, starts = indexer.n_slots, indexer.starts
        slot, fraction = indexer.indices(examples.values[:MAX_COUNTED_ROWS])
        as_lower = np.bincount(slot.ravel(), 1 - fraction.ravel(), n_slots)
        as_upper = np.bincount(slot.ravel() + 1, fraction.ravel(), n_slots + 1)[:-1]
        frequency = (as_lower + as_upper) / len(slot)
        sizes = np.diff(starts)
        gain = np.ones(n_slots, np.float32)
        gain[np.repeat(sizes > MAX_FULL_GAIN_SLOTS, sizes)] = _REDUCED_GAIN
        z_score = np.zeros(n_slots, np.float32)
        cumulative = np.zeros(n_slots, bool)
        for missing, stop in pairwise(starts[: examples.numeric + 1]):
            first = missing + 1
            z_score[first:stop] = _robust_z_scores(indexer.knots[first:stop], frequency[first:stop])
            gain[missing] = 1.0
            gain[first] = 0.0
            gain[first + 1 : stop] = knot_gain
            cumulative[first + 1 : stop] = True
        gain[~cumulative & (frequency == 0)] = 0.0  # unseen values add nothing
        return cls(starts, z_score, gain, cumulative, frequency.astype(np.float32))


def _robust_z_scores(knots: FloatArray, frequency: FloatArray) -> FloatArray:
    share = (frequency + 1e-12) / (frequency + 1e-12).sum()
    low, median, high = np.interp([0.25, 0.5, 0.75], np.cumsum(share) - share / 2, knots)
    z = (knots - median) / ((high - low) or 1.0)
    z = z / np.hypot(1, z / MAX_Z_SCORE)
    z -= share @ z
    return np.asarray(z / max(np.sqrt(share @ z**2), MIN_DEVIATION))


@kernel
def build_table(
    basis: EmbeddingBasis,
    linear: Float32Array,
    increments: Float32Array,
    scales: Float32Array,
    table: Float32Array,
) -> None:
    """Fill `table` with the slots' vectors. It has one extra row, which is used as a buffer."""
    mean = table[len(increments)]
    for j in range(len(linear)):
        for m in range(len(mean)):
            mean[m] = 0
        for slot in range(basis.starts[j], basis.starts[j + 1]):
            for m in range(len(mean)):
                table[slot, m] = table[slot - 1, m] if basis.cumulative[slot] else 0
            add_multiple(table[slot], scales[j] * basis.gain[slot], increments[slot])
            add_multiple(mean, basis.frequency[slot], table[slot])
        for slot in range(basis.starts[j], basis.starts[j + 1]):
            add_multiple(table[slot], np.float32(-1), mean)
            add_multiple(table[slot], scales[j] * basis.z_score[slot], linear[j])


@kernel
def backpropagate_embedding(
    basis: EmbeddingBasis,
    indices: EmbeddingIndices,
    d_rows: Float32Array,
    scales: Float32Array,
    d_table: Float32Array,
    d_linear: Float32Array,
    d_increments: Float32Array,
) -> None:
    """From the gradient of the rows' embeddings, accumulate those of the other `d_` arrays.

    They must start at 0. `d_table` has an extra row, as in `build_table`.
    """
    for i in range(len(d_rows)):
        for j in range(len(d_linear)):
            fraction = indices.fraction[i, j]
            add_multiple(d_table[indices.slot[i, j]], np.float32(1) - fraction, d_rows[i])
            if fraction:
                add_multiple(d_table[indices.slot[i, j] + 1], fraction, d_rows[i])
    total = d_table[len(d_increments)]
    for i in range(len(d_rows)):
        add_multiple(total, np.float32(1), d_rows[i])
    for j in range(len(d_linear)):
        for slot in range(basis.starts[j], basis.starts[j + 1]):
            add_multiple(d_linear[j], scales[j] * basis.z_score[slot], d_table[slot])
            add_multiple(d_table[slot], -basis.frequency[slot], total)
        for slot in range(basis.starts[j + 1] - 1, basis.starts[j] - 1, -1):
            add_multiple(d_increments[slot], scales[j] * basis.gain[slot], d_table[slot])
            if basis.cumulative[slot]:
                add_multiple(d_table[slot - 1], np.float32(1), d_table[slot])
