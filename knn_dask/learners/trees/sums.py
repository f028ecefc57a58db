"""Finding and adding up the leaves of trees for a block of binned rows.

The *scan* visits each split once and compares many rows with it in vector instructions, so its cost
follows the number of splits. The *descent* moves one row down several trees a level at a time, and
suits a few rows. Both add the leaves' scores in the order of the trees, so their sums are equal.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.trees.binning import BINS, BinArray
from knn_dask.learners.vectors import FLOAT_LANES, add_columns, add_element, padded_width
from knn_dask.neighbors.kernels.vectors import (
    I64,
    Array,
    Builder,
    Value,
    aligned,
    llvm_intrinsic,
    load,
    repeated,
)

#: The columns of a table of nodes. A row goes to LEFT_CHILD if its bin of FEATURE is at most
#: THRESHOLD, and otherwise to the node after that. A leaf is its own left child.
FEATURE, THRESHOLD, LEFT_CHILD = range(3)
#: No bin is above a leaf's threshold, so rows stay in it.
LEAF_THRESHOLD = BINS - 1
#: The rows whose leaves the scan holds in four registers, a byte each.
SCAN_LANES = 16 * FLOAT_LANES
MAX_SCAN_LEAVES = 256
#: Scanning fewer rows is slower than their descent.
MIN_SCAN_ROWS = 8
#: A row descends this many trees together, so that the processor can overlap their steps.
_DESCENT_TREES = 64
_MAX_UINT16 = np.iinfo(np.uint16).max
_BYTES = ir.VectorType(ir.IntType(8), SCAN_LANES)


class TreeArrays(NamedTuple):
    """Trees in both forms. For the scan, a split moves some rows of one leaf to a new leaf."""

    #: Where each tree starts in `nodes`, and then their number.
    roots: IntArray
    depths: IntArray
    #: In 16 bits if they suffice, since one row's descent mostly waits for memory.
    nodes: NDArray[np.uint16] | Int32Array
    #: (nodes, outputs)
    scores: Float32Array
    #: Where each tree starts among the splits, and then their number.
    split_starts: IntArray
    split_features: Int32Array
    #: (splits, 3): the threshold, the leaf that is split, and the new leaf.
    split_bytes: BinArray
    #: A tree's leaves start at its first split plus its own index.
    leaf_scores: Float32Array
    may_scan: bool

    @classmethod
    def from_nodes(
        cls, roots: IntArray, depths: IntArray, nodes: Int32Array, scores: Float32Array
    ) -> Self:
        roots = np.append(roots, len(nodes)).astype(np.int64)
        nodes = np.require(nodes, np.int32, ["C", "W"])
        scores = np.require(scores, np.float32, ["C", "W"])
        is_split = nodes[:, THRESHOLD] != LEAF_THRESHOLD
        split_starts = np.append(0, np.cumsum(is_split))[roots]
        trees = cls(
            roots,
            np.array(depths, np.int64),
            nodes.astype(np.uint16) if nodes.max() <= _MAX_UINT16 else nodes,
            scores,
            split_starts,
            split_features=np.empty(split_starts[-1], np.int32),
            split_bytes=np.empty((split_starts[-1], 3), np.uint8),
            leaf_scores=np.zeros((split_starts[-1] + len(depths), scores.shape[1]), np.float32),
            may_scan=bool(np.diff(split_starts).max() < MAX_SCAN_LEAVES),
        )
        _fill_scan_form(nodes, trees, np.empty(len(nodes), np.int32))
        return trees

    @classmethod
    def concatenate(
        cls, parts: Sequence[tuple[IntArray, IntArray, Int32Array, Float32Array]]
    ) -> Self:
        """From the arguments of `from_nodes` for several models."""
        roots, depths, nodes, scores = zip(*parts, strict=True)
        offsets = np.cumsum([0, *map(len, nodes[:-1])])
        shifted = np.concatenate(list(map(np.add, roots, offsets)))
        return cls.from_nodes(shifted, np.concatenate(depths), np.vstack(nodes), np.vstack(scores))

    def bin_buffer(self, n_features: int, n_rows: int) -> BinArray:
        """The (features, rows) that `add_trees` reads, padded to whole vectors if it will scan."""
        if self.may_scan and n_rows >= MIN_SCAN_ROWS:
            return scan_buffer(n_features, n_rows)
        return np.empty((n_features, n_rows), np.uint8)


def by_feature(bins: BinArray) -> BinArray:
    """Transpose the bins of some rows into a `scan_buffer`."""
    transposed = scan_buffer(bins.shape[1], len(bins))
    transposed[:, : len(bins)] = bins.T
    return transposed


def scan_buffer(n_features: int, n_rows: int) -> BinArray:
    """The (features, rows) of bins that the scan reads, padded to whole vectors."""
    return aligned((n_features, n_rows + -n_rows % SCAN_LANES), np.uint8)


@step
def _list_splits(
    nodes: Int32Array, features: Int32Array, split_bytes: BinArray, leaf_of_node: Int32Array
) -> int:
    """Write and count one tree's splits for the scan. A left child keeps its parent's leaf."""
    n_splits = 0
    leaf_of_node[0] = 0
    for node in range(len(nodes)):
        if nodes[node, THRESHOLD] != LEAF_THRESHOLD:
            features[n_splits] = nodes[node, FEATURE]
            split, leaf = split_bytes[n_splits], leaf_of_node[node]
            n_splits += 1
            split[0], split[1], split[2] = nodes[node, THRESHOLD], leaf, n_splits
            left = nodes[node, LEFT_CHILD]
            leaf_of_node[left], leaf_of_node[left + 1] = leaf, n_splits
    return n_splits


@kernel
def _fill_scan_form(nodes: Int32Array, trees: TreeArrays, leaf_of_node: Int32Array) -> None:
    for tree in range(len(trees.depths)):
        root, first = trees.roots[tree], trees.split_starts[tree]
        own = nodes[root : trees.roots[tree + 1]]
        _list_splits(own, trees.split_features[first:], trees.split_bytes[first:], leaf_of_node)
        for node in range(len(own)):
            if own[node, THRESHOLD] == LEAF_THRESHOLD:
                scores = trees.leaf_scores[first + tree + leaf_of_node[node]]
                for output in range(len(scores)):
                    scores[output] = trees.scores[root + node, output]


@kernel
def find_leaves(bins: BinArray, nodes: Int32Array, leaves: Int32Array) -> None:
    """Write the node of each row's leaf in one tree, which has at most `MAX_SCAN_LEAVES`.

    The `bins` come from `by_feature`.
    """
    features, leaf_of_node = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    split_bytes = np.empty((len(nodes), 3), np.uint8)
    n_splits = _list_splits(nodes, features, split_bytes, leaf_of_node)
    node_of_leaf = np.empty(len(nodes), np.int32)
    for node in range(len(nodes)):  # Children come after their parents, and so prevail.
        node_of_leaf[leaf_of_node[node]] = node
    scanned = np.empty(SCAN_LANES, np.uint8)
    for row in range(0, len(leaves), SCAN_LANES):
        _scan_splits(bins, row, features, split_bytes, 0, n_splits, scanned)
        block = leaves[row : row + SCAN_LANES]
        for i in range(len(block)):
            block[i] = node_of_leaf[scanned[i]]


def zero_sums(n_rows: int, outputs: int) -> Float32Array:
    """Return the `sums` that the kernels add to. Several outputs are padded to whole vectors."""
    return np.zeros((n_rows, 1 if outputs == 1 else padded_width(outputs)), np.float32)


@kernel
def add_trees(bins: BinArray, trees: TreeArrays, first: int, stop: int, sums: Float32Array) -> None:
    """Add the scores of the trees in ``range(first, stop)`` to `sums`, from `zero_sums`."""
    if trees.may_scan and len(sums) >= MIN_SCAN_ROWS:
        _add_by_scan(bins, trees, first, stop, sums, np.empty(bins.shape[1], np.uint8))
    else:
        _add_by_descent(bins, trees, first, stop, sums, np.empty(_DESCENT_TREES, np.uint32))


@step
def _add_by_scan(
    bins: BinArray, trees: TreeArrays, first: int, stop: int, sums: Float32Array, leaves: BinArray
) -> None:
    for tree in range(first, stop):
        start, end = trees.split_starts[tree], trees.split_starts[tree + 1]
        for row in range(0, len(sums), SCAN_LANES):
            own = leaves[row:]
            _scan_splits(bins, row, trees.split_features, trees.split_bytes, start, end, own)
        _add_leaf_scores(trees.leaf_scores[start + tree :], leaves, sums)


@llvm_intrinsic
def _scan_splits(
    builder: Builder,
    bins: Array,
    row: Value,
    features: Array,
    split_bytes: Array,
    start: Value,
    stop: Value,
    leaves: Array,
) -> None:
    """Write the leaves of `SCAN_LANES` rows from `row` on, after the splits of one tree."""

    def vector_at(array: Array, at: Value) -> Value:
        return builder.bitcast(builder.gep(array.data, [at]), _BYTES.as_pointer())

    n_rows = builder.extract_value(bins.shape, 1)
    current = cgutils.alloca_once_value(builder, _BYTES(None))
    with cgutils.for_range_slice(builder, start, stop, I64(1)) as (split, _):
        feature = builder.sext(load(builder, features.data, split), I64)
        row_bins = builder.load(
            vector_at(bins, builder.add(builder.mul(feature, n_rows), row)), align=1
        )
        places = (builder.add(builder.mul(split, I64(3)), I64(i)) for i in range(3))
        threshold, leaf, new_leaf = (
            repeated(builder, load(builder, split_bytes.data, at), SCAN_LANES) for at in places
        )
        # The children do not depend on the earlier splits, so the processor can run ahead.
        children = builder.select(builder.icmp_unsigned(">", row_bins, threshold), new_leaf, leaf)
        before = builder.load(current)
        is_in_leaf = builder.icmp_unsigned("==", before, leaf)
        builder.store(builder.select(is_in_leaf, children, before), current)
    builder.store(builder.load(current), vector_at(leaves, I64(0)), align=1)


@step
def _add_leaf_scores(scores: Float32Array, leaves: BinArray, sums: Float32Array) -> None:
    """Add the scores of each row's leaf. `sums` comes from `zero_sums`."""
    if sums.shape[1] == 1:
        for i in range(len(sums)):
            add_element(sums, i, scores, leaves[i])
    else:
        for column in range(0, scores.shape[1], FLOAT_LANES):
            for i in range(len(sums)):
                add_columns(sums, i, scores, leaves[i], column)


@step
def _add_by_descent(
    bins: BinArray,
    trees: TreeArrays,
    first: int,
    stop: int,
    sums: Float32Array,
    current: NDArray[np.uint32],
) -> None:
    nodes = trees.nodes
    for start in range(first, stop, _DESCENT_TREES):
        roots = trees.roots[start : min(start + _DESCENT_TREES, stop)]
        depth = 0
        for i in range(len(roots)):
            depth = max(depth, trees.depths[start + i])
        for row in range(len(sums)):
            for i in range(len(roots)):
                current[i] = roots[i]
            for _ in range(depth):
                for i in range(len(roots)):
                    node = current[i]
                    goes_right = bins[np.uint32(nodes[node, FEATURE]), row] > nodes[node, THRESHOLD]
                    current[i] = roots[i] + nodes[node, LEFT_CHILD] + (1 if goes_right else 0)
            for i in range(len(roots)):
                for output in range(trees.scores.shape[1]):
                    sums[row, output] += trees.scores[current[i], output]
