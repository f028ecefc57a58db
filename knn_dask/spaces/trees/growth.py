"""Growing one tree, best leaf first, from histograms of the loss's slope and curvature.

A slope and a curvature travel together as one complex number, so one addition sums both.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Floats, Ints, Singles, Words
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.spaces.trees.bins import BINS, Bytes

Pairs: TypeAlias = NDArray[np.complex64]

#: The columns of a table of nodes. A row whose bin of FEATURE is above CUT goes to the node after
#: CHILD, and otherwise to CHILD. A leaf is its own child, and no bin is above its cut.
FEATURE, CUT, CHILD = range(3)
#: What else is known of a node while the tree grows: its stretch of the rows, and its histogram.
_START, _STOP, _DEPTH, _HISTOGRAM = range(4)
_DEEPEST = 10
#: With more bins than this, neighbouring cuts differ little.
_FINE_BINS = 128
#: A bin with under this share of a leaf's least curvature holds only rounding errors.
_EMPTY = 0.01


class Limits(NamedTuple):
    """What holds a tree back.

    Attributes:
        ridge: Added to a leaf's curvature, which shrinks leaves of few rows.
        least_curvature: Of a leaf.
        random_cuts: Try one cut a feature, drawn at random, instead of all.
    """

    ridge: float
    least_curvature: float
    random_cuts: bool


class Sample(NamedTuple):
    """What one tree sees.

    Attributes:
        sizes: The number of bins of each of the `features`.
        rows: Reordered as the tree grows.
        draws: Uniform numbers, (nodes, features), for random cuts.
    """

    bins: Bytes
    pairs: Pairs
    features: Ints
    sizes: Ints
    rows: Words
    draws: Singles


def grow(sample: Sample, limits: Limits, histograms: Pairs) -> tuple[Words, int]:
    """A tree's nodes and its depth. `histograms` is room to work in: (leaves, features, BINS)."""
    most = 2 * len(histograms) - 1
    nodes = np.zeros((most, 3), np.int32)
    facts = np.zeros((most, 4), np.int64)
    spare = np.empty_like(sample.rows)
    grown = _grow(sample, limits, histograms, nodes, facts, np.zeros(most), spare)
    return nodes[:grown], int(facts[:, _DEPTH].max())


@step
def _count(histogram: Pairs, sample: Sample, rows: Words) -> None:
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
def _subtract(whole: Pairs, part: Pairs, sizes: Ints) -> None:
    for j in range(len(sizes)):
        for place in range(sizes[j]):
            whole[j, place] -= part[j, place]


@inlined
def _fit(left: complex, total: complex, limits: Limits) -> float:
    """Twice what Newton steps on both sides of a cut lower the loss by; 0 if one is too small."""
    right = total - left
    if left.imag < limits.least_curvature or right.imag < limits.least_curvature:
        return 0.0
    left_mass = left.imag + limits.ridge
    right_mass = right.imag + limits.ridge
    crossed = left.real * left.real * right_mass + right.real * right.real * left_mass
    return crossed / (left_mass * right_mass)


@inlined
def _sum(sums: Pairs) -> complex:
    total = 0j
    for place in range(len(sums)):
        total += sums[place]
    return total


@step
def _random_cut(sums: Pairs, limits: Limits, draw: float) -> int:
    """Somewhere between the first and the last bin that have rows."""
    first = 0
    last = len(sums) - 1
    while first < last and sums[first].imag < _EMPTY * limits.least_curvature:
        first += 1
    while first < last and sums[last].imag < _EMPTY * limits.least_curvature:
        last -= 1
    return first + int(draw * (last - first))


@step
def _best_fourth_cut(sums: Pairs, total: complex, limits: Limits) -> int:
    left = 0j
    best = 0.0
    best_cut = 0
    for group in range(len(sums) // 4):
        four = sums[4 * group :]
        left += (four[0] + four[1]) + (four[2] + four[3])
        fit = _fit(left, total, limits)
        if fit > best:
            best = fit
            best_cut = 4 * group + 3
    return best_cut


@step
def _best_cut(sums: Pairs, total: complex, limits: Limits, draw: float) -> tuple[float, int]:
    """The best `_fit` among the cuts of one feature that are tried, and that cut."""
    first = 0
    stop = len(sums) - 1
    if limits.random_cuts:
        first = _random_cut(sums, limits, draw)
        stop = first + 1
    elif len(sums) > _FINE_BINS:  # a rough look first, and then a close one
        rough = _best_fourth_cut(sums, total, limits)
        first = rough - 3 if rough > 3 else 0
        stop = rough + 4 if rough + 4 < stop else stop
    left = _sum(sums[:first])
    best = 0.0
    best_cut = 0
    for cut in range(first, stop):
        left += sums[cut]
        fit = _fit(left, total, limits)
        if fit > best:
            best = fit
            best_cut = cut
    return best, best_cut


@step
def _best_split(
    histogram: Pairs, sample: Sample, limits: Limits, number: int, node: Words
) -> float:
    """Note the best feature and cut in the node, and give their gain."""
    total = _sum(histogram[0, : sample.sizes[0]])
    if total.imag < 2 * limits.least_curvature:
        return 0.0
    unsplit = total.real * total.real / (total.imag + limits.ridge)
    best = unsplit
    for j in range(len(sample.features)):
        sums = histogram[j, : sample.sizes[j]]
        fit, cut = _best_cut(sums, total, limits, sample.draws[number, j])
        if fit > best:
            best = fit
            node[FEATURE] = sample.features[j]
            node[CUT] = cut
    return best - unsplit


@step
def _partition(rows: Words, spare: Words, bins: Bytes, node: Words) -> int:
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
def _divide(parent: Ints, left: Ints, right: Ints, on_left: int) -> None:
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
    nodes: Words,
    facts: Ints,
    gains: Floats,
    spare: Words,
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
