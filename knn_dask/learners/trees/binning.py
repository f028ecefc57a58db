"""Binning: trees see each feature as one byte a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.base import Examples
from knn_dask.learners.categories import MAX_LOW_CARDINALITY, mean_targets
from knn_dask.learners.transform import Transform, require_indices, require_offsets, require_shape
from knn_dask.neighbors.kernels.vectors import lowest_bit
from knn_dask.neighbors.layout import Layout

BinArray: TypeAlias = NDArray[np.uint8]

BINS = 256
#: The first and last bins are for missing values, which leaves room for this many edges.
MAX_EDGES = BINS - 3
#: An edge lies this share of the way from one value to the next.
EDGE_POSITION = 0.5007
#: A nominal column gives a feature for each of up to this many outputs.
MAX_CATEGORY_ORDERS = 2
#: This many numbers of a column are binned together, so that the processor overlaps their searches.
_SEARCH_ROWS = 128


@dataclass(frozen=True)
class BinMapper(Transform):
    """Maps columns to features of ordered bins.

    A numeric column with missing values gives two features, with those values first and last, so
    that a split can send them either way. Categories are ordered by their mean target or, if there
    are many, by their frequency.
    """

    #: The column of each feature. Numeric features come first.
    source: IntArray
    #: For each numeric feature, `BINS` ascending edges, padded with infinity.
    edges: FloatArray
    #: For each numeric feature, the bin of missing values.
    missing_bin: IntArray
    #: For each nominal feature, where its categories start in `code_bin`, which holds their bins.
    starts: IntArray
    code_bin: BinArray

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        source, edges, missing_bins = [], [], []
        for column, numbers in enumerate(examples.values.T[: examples.numeric]):
            finite = _bin_edges(numbers)
            padded = np.pad(finite, (0, BINS - len(finite)), constant_values=np.inf)
            for missing_bin in [0, len(finite) + 2] if np.isnan(numbers).any() else [0]:
                source.append(column)
                edges.append(padded)
                missing_bins.append(missing_bin)
        category_bins = []
        for column, levels in enumerate(examples.levels, examples.numeric):
            codes = examples.values[:, column].astype(np.int64)
            for order in _category_orders(codes, levels, examples):
                source.append(column)
                category_bins.append(order)
        return cls(
            np.array(source, np.int64),
            np.reshape(edges, (-1, BINS)),
            np.array(missing_bins, np.int64),
            *_concatenated(category_bins),
        )

    def select(self, features: IntArray) -> "BinMapper":
        """The mapper of some of the features, which are given in ascending order."""
        numeric = features[features < len(self.edges)]
        nominal = features[len(numeric) :] - len(self.edges)
        category_bins = np.split(self.code_bin, self.starts[1:])
        return BinMapper(
            self.source[features],
            self.edges[numeric],
            self.missing_bin[numeric],
            *_concatenated([category_bins[feature] for feature in nominal]),
        )

    def __call__(self, values: FloatArray) -> FloatArray:
        return self.to_bins(values).astype(np.float64)

    def to_bins(self, values: FloatArray) -> BinArray:
        bins = np.empty((len(values), len(self.source)), np.uint8)
        rows = np.require(values, np.float64, ["C", "W"])
        buffers = np.empty(_SEARCH_ROWS), np.empty(_SEARCH_ROWS, np.uint8)
        _find_bins(
            rows,
            self.source,
            self.edges,
            self.missing_bin,
            self.starts,
            self.code_bin,
            *buffers,
            bins,
        )
        return bins

    def layout(self, given: Layout) -> Layout:
        numeric_columns, nominal_columns = np.split(self.source, [len(self.edges)])
        require_shape((len(numeric_columns), BINS), self.edges)
        require_shape(numeric_columns.shape, self.missing_bin)
        require_indices(numeric_columns, 0, given.numeric)
        require_indices(nominal_columns, given.numeric, given.width)
        levels = np.array(given.levels, np.int64)[nominal_columns - given.numeric]
        require_offsets(self.starts, levels, len(self.code_bin))
        return Layout(len(self.source))


def _concatenated(category_bins: Sequence[NDArray[Any]]) -> tuple[IntArray, BinArray]:
    """Return the `starts` and the `code_bin` of a mapper."""
    starts = np.cumsum([0, *map(len, category_bins)], dtype=np.int64)[:-1]
    return starts, np.concatenate([np.empty(0), *category_bins]).astype(np.uint8)


def _bin_edges(numbers: FloatArray) -> FloatArray:
    """Return edges between distinct values: all if they are few, or those near quantiles."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    lower = np.arange(len(distinct) - 1)
    if len(lower) > MAX_EDGES:
        # Counts are capped, because a frequent value still needs only one bin.
        cumulative = np.cumsum(np.minimum(counts, counts.sum() / MAX_EDGES))[:-1]
        lower = np.unique(np.searchsorted(cumulative, np.linspace(0, cumulative[-1], MAX_EDGES)))
    return between(distinct[lower], distinct[lower + 1])


def between(lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Near the midpoints, but not on them: rounded numbers often are, and would be at an edge."""
    return np.asarray((1 - EDGE_POSITION) * lower + EDGE_POSITION * upper)


def _category_orders(codes: IntArray, levels: int, examples: Examples) -> list[IntArray]:
    """Return the bin of each category, for each feature that a nominal column gives."""
    if levels > MAX_LOW_CARDINALITY:
        rank = np.argsort(np.argsort(-np.bincount(codes, minlength=levels), kind="stable"))
        return [np.minimum(rank, BINS - 1)]
    means = mean_targets(codes, levels, examples, MAX_CATEGORY_ORDERS)
    return [np.argsort(np.argsort(mean, kind="stable")) for mean in means.T]


@kernel
def _find_bins(
    values: FloatArray,
    source: IntArray,
    edges: FloatArray,
    missing_bin: IntArray,
    starts: IntArray,
    code_bin: BinArray,
    numbers: FloatArray,
    below: BinArray,
    out: BinArray,
) -> None:
    """Fill `out`. `numbers` and `below` are buffers of `_SEARCH_ROWS`."""
    for start in range(0, len(values), _SEARCH_ROWS):
        block = values[start : start + _SEARCH_ROWS]
        bins = out[start:]
        for j in range(len(edges)):
            column = np.uint64(source[j])
            for i in range(len(block)):
                numbers[i] = block[i, column]
            count_edges_below(edges[j], numbers[: len(block)], below)
            for i in range(len(block)):
                bins[i, j] = missing_bin[j] if np.isnan(numbers[i]) else below[i] + 1
        for j in range(len(edges), len(source)):
            for i in range(len(block)):
                bins[i, j] = code_bin[starts[j - len(edges)] + int(block[i, source[j]])]


@step
def count_edges_below(edges: FloatArray, numbers: FloatArray, below: NDArray[Any]) -> None:
    """Write each number's count of smaller edges to `below`: a binary search without branches.

    The edges are padded with infinity, at least once, to a power of 2.
    """
    for i in range(len(numbers)):
        below[i] = 0
    for level in range(lowest_bit(len(edges)) - 1, -1, -1):
        probes = edges[(1 << level) - 1 :]
        if probes[0] == np.inf:  # there are too few edges for this level
            continue
        for i in range(len(numbers)):
            below[i] += (probes[below[i]] < numbers[i]) << level
