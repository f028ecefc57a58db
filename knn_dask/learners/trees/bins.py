"""Rows as bytes, which is all that trees need to see."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.categories import FEW_LEVELS, main_outputs, mean_targets
from knn_dask.learners.checks import require_places, require_stretches
from knn_dask.learners.examples import Examples
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout

Bytes: TypeAlias = NDArray[np.uint8]

_BITS = 8
BINS = 1 << _BITS
#: Bin 0 and the last are for gaps, which leaves room for this many edges.
_MOST_EDGES = BINS - 3
_MOST_ORDERS = 2


@dataclass(frozen=True)
class Bins(Transform):
    """Features, each of which puts one column's values in order.

    A number with gaps gives two, with the gaps first and last, so a split can send them either
    way. Few categories are ordered by their mean target, and many by how common they are.

    Attributes:
        source: The column of each feature; those of numbers come first.
        edges: For each feature of a number, `BINS` ascending values, padded with infinity.
        gap_bin: For each feature of a number.
        starts: For each feature of categories, where its codes start in `code_bin`.
    """

    source: IntArray
    edges: FloatArray
    gap_bin: IntArray
    starts: IntArray
    code_bin: Bytes

    @classmethod
    def learn(cls, examples: Examples) -> Self:
        source, edges, gap_bin = [], [], []
        for column in range(examples.numeric):
            numbers = examples.values[:, column]
            between = _edges(numbers)
            ends = [0, len(between) + 2] if np.isnan(numbers).any() else [0]
            source += [column] * len(ends)
            edges += [np.pad(between, (0, BINS - len(between)), constant_values=np.inf)] * len(ends)
            gap_bin += ends
        orders = []
        for column, levels in enumerate(examples.levels, examples.numeric):
            own = _orders(examples.values[:, column].astype(np.int64), levels, examples)
            source += [column] * len(own)
            orders += own
        return cls(
            np.array(source, np.int64),
            np.reshape(edges, (-1, BINS)),
            np.array(gap_bin, np.int64),
            np.cumsum([0, *map(len, orders)], dtype=np.int64)[:-1],
            np.concatenate([np.empty(0), *orders]).astype(np.uint8),
        )

    def __call__(self, values: FloatArray) -> FloatArray:
        return self.as_bytes(values).astype(np.float64)

    def as_bytes(self, values: FloatArray) -> Bytes:
        bins = np.empty((len(values), len(self.source)), np.uint8)
        rows = np.require(values, np.float64, ["C", "W"])
        _find_bins(rows, self.source, self.edges, self.gap_bin, self.starts, self.code_bin, bins)
        return bins

    def layout(self, given: Layout) -> Layout:
        of_numbers, of_codes = np.split(self.source, [len(self.edges)])
        require_shape((len(of_numbers), BINS), self.edges)
        require_shape(of_numbers.shape, self.gap_bin)
        require_places(of_numbers, 0, given.numeric)
        require_places(of_codes, given.numeric, given.width)
        levels = np.array(given.levels, np.int64)[of_codes - given.numeric]
        require_stretches(self.starts, levels, len(self.code_bin))
        return Layout(len(self.source))


def _edges(numbers: FloatArray) -> FloatArray:
    """Midway between values: all of them if they are few, and otherwise near the quantiles."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    after = np.arange(len(distinct) - 1)
    if len(after) > _MOST_EDGES:
        # A value that fills many rows still needs one bin only.
        through = np.cumsum(np.minimum(counts, counts.sum() / _MOST_EDGES))[:-1]
        after = np.unique(np.searchsorted(through, np.linspace(0, through[-1], _MOST_EDGES)))
    middles: FloatArray = distinct[after] / 2 + distinct[after + 1] / 2
    return middles


def _orders(codes: IntArray, levels: int, examples: Examples) -> list[IntArray]:
    if levels > FEW_LEVELS:
        rank = np.argsort(np.argsort(-np.bincount(codes, minlength=levels), kind="stable"))
        return [np.minimum(rank, BINS - 1)]
    means = mean_targets(codes, levels, examples, main_outputs(examples, _MOST_ORDERS))
    return [np.argsort(np.argsort(mean, kind="stable")) for mean in means.T]


@kernel
def _find_bins(
    values: FloatArray,
    source: IntArray,
    edges: FloatArray,
    gap_bin: IntArray,
    starts: IntArray,
    code_bin: Bytes,
    out: Bytes,
) -> None:
    for i in range(len(values)):
        for j in range(len(edges)):
            value = values[i, source[j]]
            below = 0
            for level in range(_BITS):  # a binary search without branches
                stride = BINS >> (level + 1)
                below += stride if edges[j, below + stride - 1] < value else 0
            out[i, j] = gap_bin[j] if np.isnan(value) else below + 1
        for j in range(len(edges), len(source)):
            out[i, j] = code_bin[starts[j - len(edges)] + int(values[i, source[j]])]
