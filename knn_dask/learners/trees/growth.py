"""Growing one tree, best leaf first, from histograms of the loss's slope and curvature."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.trees.bins import BINS, Bytes
from knn_dask.learners.trees.cuts import Limits, Pairs, best_cut_of, sum_of

#: The columns of a table of nodes. A row whose bin of FEATURE is above CUT goes to the node after
#: CHILD, and otherwise to CHILD. A leaf is its own child, and no bin is above its cut.
FEATURE, CUT, CHILD = range(3)
#: What else is known of a node while the tree grows: its stretch of the rows, and its histogram.
_START, _STOP, _DEPTH, _HISTOGRAM = range(4)
_DEEPEST = 10


class Sample(NamedTuple):
    """What one tree sees.

    Attributes:
        sizes: The number of bins of each of the `features`.
        rows: Reordered as the tree grows.
        draws: Uniform numbers, (nodes, features), for random cuts.
    """

    bins: Bytes
    pairs: Pairs
    features: IntArray
    sizes: IntArray
    rows: Int32Array
    draws: Float32Array


def grow(sample: Sample, limits: Limits, histograms: Pairs) -> tuple[Int32Array, int]:
    """A tree's nodes and its depth. `histograms` is room to work in: (leaves, features, BINS)."""
    most = 2 * len(histograms) - 1
    nodes = np.zeros((most, 3), np.int32)
    facts = np.zeros((most, 4), np.int64)
    spare = np.empty_like(sample.rows)
    grown = _grow(sample, limits, histograms, nodes, facts, np.zeros(most), spare)
    return nodes[:grown], int(facts[:, _DEPTH].max())


@step
def _count(histogram: Pairs, sample: Sample, rows: Int32Array) -> None:
    features = sample.features
    for j in range(len(features)):
        for place in range(sample.sizes[j]):
            histogram[j, place] = 0
    for row in rows:  # unsigned positions spare the test for negative ones
        bins = sample.bins[np.uint32(row)]
        pair = sample.pairs[np.uint32(row)]
        for j in range(len(features)):
            histogram[j, bins[np.uint64(features[j])]] += pair


@step
def _subtract(whole: Pairs, part: Pairs, sizes: IntArray) -> None:
    for j in range(len(sizes)):
        for place in range(sizes[j]):
            whole[j, place] -= part[j, place]


@step
def _best_split(
    histogram: Pairs, sample: Sample, limits: Limits, number: int, node: Int32Array
) -> float:
    """Note the best feature and cut in the node, and give their gain."""
    total = sum_of(histogram[0, : sample.sizes[0]])
    if total.imag < 2 * limits.least_curvature:
        return 0.0
    unsplit = total.real * total.real / (total.imag + limits.ridge)
    best = unsplit
    for j in range(len(sample.features)):
        sums = histogram[j, : sample.sizes[j]]
        fit, cut = best_cut_of(sums, total, limits, sample.draws[number, j])
        if fit > best:
            best = fit
            node[FEATURE] = sample.features[j]
            node[CUT] = cut
    return best - unsplit


@step
def _partition(rows: Int32Array, spare: Int32Array, bins: Bytes, node: Int32Array) -> int:
    """Move the rows at or under the cut to the front, keeping their order, and count them."""
    feature = np.uint32(node[FEATURE])
    cut = node[CUT]
    left = 0
    for seen in range(len(rows)):
        row = rows[seen]
        rows[np.uint32(left)] = row
        spare[np.uint32(seen - left)] = row
        left += 1 if bins[np.uint32(row), feature] <= cut else 0
    for i in range(len(rows) - left):
        rows[left + i] = spare[i]
    return left


@step
def _divide(parent: IntArray, left: IntArray, right: IntArray, on_left: int) -> None:
    left[_START] = parent[_START]
    left[_STOP] = right[_START] = parent[_START] + on_left
    right[_STOP] = parent[_STOP]
    left[_DEPTH] = right[_DEPTH] = parent[_DEPTH] + 1
    left[_HISTOGRAM] = right[_HISTOGRAM] = parent[_HISTOGRAM]


@kernel
def _grow(
    sample: Sample,
    limits: Limits,
    histograms: Pairs,
    nodes: Int32Array,
    facts: IntArray,
    gains: FloatArray,
    spare: Int32Array,
) -> int:
    """Only a split's smaller side is counted; the larger keeps what is left of the histogram."""
    rows = sample.rows
    facts[0, _STOP] = len(rows)
    _count(histograms[0], sample, rows)
    grown = 1
    judged = 0
    while grown < len(nodes):
        for node in range(judged, grown):
            if facts[node, _DEPTH] < _DEEPEST:
                histogram = histograms[facts[node, _HISTOGRAM]]
                gains[node] = _best_split(histogram, sample, limits, node, nodes[node])
        judged = grown
        parent = 0
        for node in range(grown):
            parent = node if gains[node] > gains[parent] else parent
        if gains[parent] <= 0:
            break
        gains[parent] = 0
        nodes[parent, CHILD] = grown
        grown += 2
        divided = rows[facts[parent, _START] : facts[parent, _STOP]]
        on_left = _partition(divided, spare, sample.bins, nodes[parent])
        _divide(facts[parent], facts[grown - 2], facts[grown - 1], on_left)
        if grown < len(nodes):
            smaller = facts[grown - 2 if 2 * on_left < len(divided) else grown - 1]
            smaller[_HISTOGRAM] = grown // 2
            _count(histograms[grown // 2], sample, rows[smaller[_START] : smaller[_STOP]])
            _subtract(histograms[facts[parent, _HISTOGRAM]], histograms[grown // 2], sample.sizes)
    for node in range(grown):
        if nodes[node, CHILD] == 0:
            nodes[node, CUT] = BINS - 1
            nodes[node, CHILD] = node
    return grown
