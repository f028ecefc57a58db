"""Fitted trees as they are stored, and prediction with them.

Two kernels read the same nodes. The *descent* moves each row down one level at a time, so its cost
follows a tree's depth. The *scan* visits each split once and compares a whole block of rows with it
in vector instructions, so its cost follows the number of splits. Both add the leaves' scores in the
order of the trees, which makes their sums identical.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.transform import Transform, require_indices, require_offsets, require_shape
from knn_dask.learners.trees.binning import BINS, BinArray, BinMapper
from knn_dask.learners.vectors import FLOAT_LANES, add_columns, padded_width
from knn_dask.neighbors.layout import Layout

#: The columns of a table of nodes. A row goes to LEFT_CHILD if its bin of FEATURE is at most
#: THRESHOLD, and otherwise to the node after that. A leaf is its own left child.
FEATURE, THRESHOLD, LEFT_CHILD = range(3)
#: No bin is above a leaf's threshold, so rows stay in it.
LEAF_THRESHOLD = BINS - 1
#: This many rows descend a tree together, so that the processor can overlap their steps.
BLOCK_ROWS = 128
#: This many rows are scanned together. Their bins and sums stay in the processor's cache.
SCAN_ROWS = 1024
#: A scanned block is padded to a multiple of this many rows, so that its loops run in vectors.
SCAN_PADDING = 128
#: The scan holds a row's node in one byte.
MAX_SCAN_NODES = 256
#: Measured costs, in units of one row descending one level: of scanning a split in a block,
#: whatever its size, and of each row in that block.
_SCAN_SPLIT_COST = 12.0
_SCAN_ROW_COST = 0.025


@dataclass(frozen=True)
class TreeEnsemble(Transform):
    """Maps a row to the sum of its leaves' scores."""

    bins: BinMapper
    #: Where each tree starts in `nodes`.
    roots: IntArray
    depths: IntArray
    #: The nodes of all trees. Children are counted from their own tree's root.
    nodes: Int32Array
    #: (nodes, outputs)
    scores: Float32Array

    def __call__(self, values: FloatArray) -> FloatArray:
        bins = self.bins.to_bins(values)
        sums = self.scan(bins) if self._scan_is_faster(len(bins)) else self.descend(bins)
        return sums.astype(np.float64)

    def descend(self, bins: BinArray) -> Float32Array:
        """Sum the rows' scores by the descent."""
        scores = np.ascontiguousarray(self.scores, np.float32)
        sums = zero_sums(len(bins), scores.shape[1])
        leaves = np.empty(BLOCK_ROWS, np.int32)
        add_by_descent(bins, self.roots, self.depths, self.nodes, scores, sums, leaves)
        return sums[:, : scores.shape[1]]

    def scan(self, bins: BinArray) -> Float32Array:
        """Sum the rows' scores by the scan. No tree may have more than `MAX_SCAN_NODES`."""
        scores = np.ascontiguousarray(self.scores, np.float32)
        sums = zero_sums(len(bins), scores.shape[1])
        for start in range(0, len(bins), SCAN_ROWS):
            block = slice(start, start + SCAN_ROWS)
            n_rows = len(bins[block])
            columns = np.zeros((bins.shape[1], n_rows + -n_rows % SCAN_PADDING), np.uint8)
            columns[:, :n_rows] = bins[block].T
            leaves = np.empty(columns.shape[1], np.uint8)
            _add_by_scan(columns, self.roots, self.nodes, scores, sums[block], leaves)
        return sums[:, : scores.shape[1]]

    def _scan_is_faster(self, n_rows: int) -> bool:
        n_splits = (len(self.nodes) - len(self.roots)) // 2
        scan_cost = n_splits * (_SCAN_SPLIT_COST + _SCAN_ROW_COST * n_rows)
        descent_cost = n_rows * int(self.depths.sum())
        return bool(scan_cost < descent_cost and self._tree_sizes().max() <= MAX_SCAN_NODES)

    def _tree_sizes(self) -> IntArray:
        return np.asarray(np.append(self.roots[1:], len(self.nodes)) - self.roots)

    def layout(self, given: Layout) -> Layout:
        n_nodes, outputs = self.scores.shape
        require_shape((n_nodes, 3), self.nodes)
        require_shape(self.roots.shape, self.depths)
        require_indices(self.roots, 0, n_nodes)
        require_indices(self.depths, 0, n_nodes)
        require_indices(self.nodes[:, FEATURE], 0, self.bins.layout(given).width)
        require_indices(self.nodes[:, THRESHOLD], 0, BINS)
        require_indices(self._tree_sizes(), 1, n_nodes + 1)
        require_offsets(self.roots, self._tree_sizes(), n_nodes)
        self._require_ordered_trees()
        return Layout(outputs)

    def _require_ordered_trees(self) -> None:
        """Raise ValueError unless both kernels lead every row to the same leaf of each tree."""
        sizes = self._tree_sizes()
        tree = np.repeat(np.arange(len(sizes)), sizes)
        node = np.arange(len(self.nodes))
        left = self.roots[tree] + self.nodes[:, LEFT_CHILD]
        is_split = self.nodes[:, THRESHOLD] < LEAF_THRESHOLD
        children_follow = (left > node) & (left + 1 < (self.roots + sizes)[tree])
        if not np.where(is_split, children_follow, left == node).all():
            raise ValueError("a learned array points outside its bounds")
        depth = 0
        splits = self.roots[is_split[self.roots]]
        while len(splits):
            depth += 1
            if (self.depths[tree[splits]] < depth).any():
                raise ValueError("a learned array does not fit the trees")
            children = np.union1d(left[splits], left[splits] + 1)
            splits = children[is_split[children]]


def zero_sums(n_rows: int, outputs: int) -> Float32Array:
    """Return the `sums` that the kernels add to. Several outputs are padded to whole vectors."""
    return np.zeros((n_rows, 1 if outputs == 1 else padded_width(outputs)), np.float32)


@step
def find_leaves(bins: BinArray, nodes: Int32Array, depth: int, leaves: Int32Array) -> None:
    """Write the leaf of each row of a block to `leaves`."""
    for i in range(len(bins)):
        leaves[i] = 0
    for _ in range(depth):
        for i in range(len(bins)):
            node = np.uint32(leaves[i])
            goes_right = bins[i, np.uint32(nodes[node, FEATURE])] > nodes[node, THRESHOLD]
            leaves[i] = nodes[node, LEFT_CHILD] + (1 if goes_right else 0)


@kernel
def add_by_descent(
    bins: BinArray,
    roots: IntArray,
    depths: IntArray,
    nodes: Int32Array,
    scores: Float32Array,
    sums: Float32Array,
    leaves: Int32Array,
) -> None:
    """Add the rows' scores to `sums`, tree by tree. `leaves` is a buffer of `BLOCK_ROWS`."""
    for start in range(0, len(bins), BLOCK_ROWS):
        block = bins[start : start + BLOCK_ROWS]
        block_sums = sums[start : start + BLOCK_ROWS]
        for tree in range(len(roots)):
            find_leaves(block, nodes[roots[tree] :], depths[tree], leaves)
            _add_leaf_scores(scores[roots[tree] :], leaves, block_sums)


@kernel
def _add_by_scan(
    columns: BinArray,
    roots: IntArray,
    nodes: Int32Array,
    scores: Float32Array,
    sums: Float32Array,
    leaves: NDArray[np.uint8],
) -> None:
    """Add one block's scores to `sums`. Its bins are `columns`, (features, padded rows)."""
    for tree in range(len(roots)):
        stop = roots[tree + 1] if tree + 1 < len(roots) else len(nodes)
        _scan_splits(columns, nodes[roots[tree] : stop], leaves)
        _add_leaf_scores(scores[roots[tree] :], leaves, sums)


@step
def _scan_splits(columns: BinArray, nodes: Int32Array, leaves: NDArray[np.uint8]) -> None:
    """Write each row's leaf to `leaves`. One pass suffices, as children follow their parent."""
    for i in range(len(leaves)):
        leaves[i] = 0
    for node in range(len(nodes)):
        if nodes[node, THRESHOLD] == LEAF_THRESHOLD:
            continue
        column = columns[nodes[node, FEATURE]]
        # With every operand a byte, a vector holds the most rows.
        parent = np.uint8(node)
        threshold = np.uint8(nodes[node, THRESHOLD])
        to_left = np.uint8(nodes[node, LEFT_CHILD] - node)
        to_right = np.uint8(to_left + 1)
        for i in range(len(leaves)):
            to_child = to_right if column[i] > threshold else to_left
            # Other rows add 0, because AVX2 has no conditional store of bytes.
            leaves[i] += to_child if leaves[i] == parent else np.uint8(0)


@step
def _add_leaf_scores(scores: Float32Array, leaves: NDArray[Any], sums: Float32Array) -> None:
    """Add the scores of each row's leaf. `sums` comes from `zero_sums`."""
    if sums.shape[1] == 1:
        for i in range(len(sums)):
            sums[i, 0] += scores[np.uint32(leaves[i]), 0]
    else:
        for column in range(0, scores.shape[1], FLOAT_LANES):
            for i in range(len(sums)):
                add_columns(sums, i, scores, leaves[i], column)
