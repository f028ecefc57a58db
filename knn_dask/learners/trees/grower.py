"""Growing one tree, best leaf first: histograms, split finding and the grower itself.

A gradient and a hessian are held as the real and imaginary parts of one complex number, so that
one addition sums both.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.learners.trees.binning import BinArray
from knn_dask.learners.trees.sums import FEATURE, LEAF_THRESHOLD, LEFT_CHILD, THRESHOLD
from knn_dask.neighbors.kernels.vectors import prefetch_line

GradientPairs: TypeAlias = NDArray[np.complex64]

MAX_DEPTH = 10
#: A large table's rows are fetched from memory this long before a histogram needs them.
_ROWS_AHEAD = 32
#: With more bins than this, adjacent thresholds differ little, so a coarse search comes first.
MAX_EXHAUSTIVE_BINS = 128
#: A bin whose hessian is under this share of `min_hessian` holds only rounding errors.
_EMPTY_BIN_SHARE = 0.01
#: The columns of a node's state during growth: its slice of the rows, its depth, its histogram.
_START, _STOP, _DEPTH, _HISTOGRAM = range(4)


class SplitSettings(NamedTuple):
    """How splits are regularised."""

    #: Added to a leaf's hessian, which shrinks leaves of few rows.
    l2_regularization: float
    min_hessian: float
    #: Try one random threshold for each feature, as extremely randomised trees do.
    random_splits: bool


class TreeSample(NamedTuple):
    """The data that one tree is grown on."""

    bins: BinArray
    gradient_pairs: GradientPairs
    #: The sampled features, and the number of bins of each.
    features: IntArray
    n_bins: IntArray
    #: The sampled rows, which are reordered as the tree grows.
    rows: Int32Array
    #: Uniform random numbers for random splits, (nodes, features).
    draws: Float32Array


def grow_tree(
    sample: TreeSample, settings: SplitSettings, histograms: GradientPairs
) -> tuple[Int32Array, int]:
    """Return a tree's nodes and depth. `histograms` is a buffer, (max leaves, features, BINS)."""
    max_nodes = 2 * len(histograms) - 1
    nodes = np.zeros((max_nodes, 3), np.int32)
    state = np.zeros((max_nodes, 4), np.int64)
    gains = np.zeros(max_nodes)
    n_nodes = _grow(sample, settings, histograms, nodes, state, gains, np.empty_like(sample.rows))
    return nodes[:n_nodes], int(state[:, _DEPTH].max())


@kernel
def _grow(
    sample: TreeSample,
    settings: SplitSettings,
    histograms: GradientPairs,
    nodes: Int32Array,
    state: IntArray,
    gains: FloatArray,
    row_buffer: Int32Array,
) -> int:
    """Fill `nodes`, and return how many are used."""
    rows = sample.rows
    state[0, _STOP] = len(rows)
    _build_histogram(histograms[0], sample, rows)
    n_nodes = 1
    n_evaluated = 0
    while n_nodes < len(nodes):
        for node in range(n_evaluated, n_nodes):
            if state[node, _DEPTH] < MAX_DEPTH:
                histogram = histograms[state[node, _HISTOGRAM]]
                gains[node] = _find_split(histogram, sample, settings, node, nodes[node])
        n_evaluated = n_nodes
        parent = 0
        for node in range(n_nodes):
            parent = node if gains[node] > gains[parent] else parent
        if gains[parent] <= 0:
            break
        gains[parent] = 0
        left = nodes[parent, LEFT_CHILD] = n_nodes
        n_nodes += 2
        parent_rows = rows[state[parent, _START] : state[parent, _STOP]]
        n_left = _partition(parent_rows, row_buffer, sample.bins, nodes[parent])
        _initialise_children(state[parent], state[left], state[left + 1], n_left)
        if n_nodes < len(nodes):
            # Only the smaller child's histogram is built. The larger gets the parent's minus that.
            smaller = state[left if 2 * n_left < len(parent_rows) else left + 1]
            smaller[_HISTOGRAM] = n_nodes // 2
            built = histograms[n_nodes // 2]
            _build_histogram(built, sample, rows[smaller[_START] : smaller[_STOP]])
            _subtract_histogram(histograms[state[parent, _HISTOGRAM]], built, sample.n_bins)
    for node in range(n_nodes):
        if nodes[node, LEFT_CHILD] == 0:
            nodes[node, THRESHOLD] = LEAF_THRESHOLD
            nodes[node, LEFT_CHILD] = node
    return n_nodes


@step
def _partition(rows: Int32Array, right_rows: Int32Array, bins: BinArray, node: Int32Array) -> int:
    """Move the left child's rows to the front, keeping their order, and return their number."""
    feature = np.uint32(node[FEATURE])
    threshold = node[THRESHOLD]
    n_left = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[np.uint32(n_left)] = row
        right_rows[np.uint32(i - n_left)] = row
        n_left += 1 if bins[np.uint32(row), feature] <= threshold else 0
    for i in range(len(rows) - n_left):
        rows[n_left + i] = right_rows[i]
    return n_left


@step
def _initialise_children(parent: IntArray, left: IntArray, right: IntArray, n_left: int) -> None:
    left[_START] = parent[_START]
    left[_STOP] = right[_START] = parent[_START] + n_left
    right[_STOP] = parent[_STOP]
    left[_DEPTH] = right[_DEPTH] = parent[_DEPTH] + 1
    left[_HISTOGRAM] = right[_HISTOGRAM] = parent[_HISTOGRAM]


@step
def _build_histogram(histogram: GradientPairs, sample: TreeSample, rows: Int32Array) -> None:
    features = sample.features
    for j in range(len(features)):
        for b in range(sample.n_bins[j]):
            histogram[j, b] = 0
    for i in range(len(rows)):  # unsigned indices spare Numba's test for negative ones
        upcoming = np.uint32(rows[min(i + _ROWS_AHEAD, len(rows) - 1)])
        prefetch_line(sample.gradient_pairs, upcoming)
        prefetch_line(sample.bins[upcoming], 0)
        bins = sample.bins[np.uint32(rows[i])]
        pair = sample.gradient_pairs[np.uint32(rows[i])]
        for j in range(len(features)):
            histogram[j, bins[np.uint64(features[j])]] += pair


@step
def _subtract_histogram(parent: GradientPairs, child: GradientPairs, n_bins: IntArray) -> None:
    for j in range(len(n_bins)):
        for b in range(n_bins[j]):
            parent[j, b] -= child[j, b]


@step
def _find_split(
    histogram: GradientPairs, sample: TreeSample, settings: SplitSettings, i: int, node: Int32Array
) -> float:
    """Write the best feature and threshold to `node`, the `i`-th node, and return their gain."""
    total = _sum(histogram[0, : sample.n_bins[0]])
    if total.imag < 2 * settings.min_hessian:
        return 0.0
    unsplit_score = total.real * total.real / (total.imag + settings.l2_regularization)
    best_score = unsplit_score
    for j in range(len(sample.features)):
        sums = histogram[j, : sample.n_bins[j]]
        score, threshold = _best_threshold(sums, total, settings, sample.draws[i, j])
        if score > best_score:
            best_score = score
            node[FEATURE] = sample.features[j]
            node[THRESHOLD] = threshold
    return best_score - unsplit_score


@step
def _best_threshold(
    sums: GradientPairs, total: complex, settings: SplitSettings, draw: float
) -> tuple[float, int]:
    """Return the best `_split_score` in one feature's histogram, and its threshold."""
    start = 0
    stop = len(sums) - 1
    if settings.random_splits:
        start = _random_threshold(sums, settings, draw)
        stop = start + 1
    elif len(sums) > MAX_EXHAUSTIVE_BINS:
        coarse = _coarse_threshold(sums, total, settings)
        start = coarse - 3 if coarse > 3 else 0
        stop = coarse + 4 if coarse + 4 < stop else stop
    left = _sum(sums[:start])
    best_score = 0.0
    best_threshold = 0
    for threshold in range(start, stop):
        left += sums[threshold]
        score = _split_score(left, total, settings)
        if score > best_score:
            best_score = score
            best_threshold = threshold
    return best_score, best_threshold


@step
def _coarse_threshold(sums: GradientPairs, total: complex, settings: SplitSettings) -> int:
    """Return the best of every fourth threshold."""
    left = 0j
    best_score = 0.0
    best_threshold = 0
    for group in range(len(sums) // 4):
        four = sums[4 * group :]
        left += (four[0] + four[1]) + (four[2] + four[3])
        score = _split_score(left, total, settings)
        if score > best_score:
            best_score = score
            best_threshold = 4 * group + 3
    return best_threshold


@step
def _random_threshold(sums: GradientPairs, settings: SplitSettings, draw: float) -> int:
    """Return a threshold between the first and the last bin that have rows."""
    first = 0
    last = len(sums) - 1
    while first < last and sums[first].imag < _EMPTY_BIN_SHARE * settings.min_hessian:
        first += 1
    while first < last and sums[last].imag < _EMPTY_BIN_SHARE * settings.min_hessian:
        last -= 1
    return first + int(draw * (last - first))


@inlined
def _split_score(left: complex, total: complex, settings: SplitSettings) -> float:
    """Return gradient^2 / (hessian + l2), summed over both children; 0 if one is too small."""
    right = total - left
    if left.imag < settings.min_hessian or right.imag < settings.min_hessian:
        return 0.0
    left_hessian = left.imag + settings.l2_regularization
    right_hessian = right.imag + settings.l2_regularization
    numerator = left.real * left.real * right_hessian + right.real * right.real * left_hessian
    return numerator / (left_hessian * right_hessian)


@inlined
def _sum(pairs: GradientPairs) -> complex:
    total = 0j
    for i in range(len(pairs)):
        total += pairs[i]
    return total
