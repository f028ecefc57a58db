"""Fitted trees as they are stored, and prediction with them."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.transform import Transform, require_indices, require_shape
from knn_dask.learners.trees.binning import BINS, BinArray, BinMapper
from knn_dask.neighbors.layout import Layout

#: The columns of a table of nodes. A row goes to LEFT_CHILD if its bin of FEATURE is at most
#: THRESHOLD, and otherwise to the node after that. A leaf is its own left child.
FEATURE, THRESHOLD, LEFT_CHILD = range(3)
#: No bin is above a leaf's threshold, so rows stay in it.
LEAF_THRESHOLD = BINS - 1
#: This many rows descend a tree together, so that the processor can overlap their steps.
BLOCK_ROWS = 128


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
        sums = np.zeros((len(values), self.scores.shape[1]), np.float32)
        bins = self.bins.to_bins(values)
        leaves = np.empty(BLOCK_ROWS, np.int32)
        add_scores(bins, self.roots, self.depths, self.nodes, self.scores, sums, leaves)
        return sums.astype(np.float64)

    def layout(self, given: Layout) -> Layout:
        n_nodes, outputs = self.scores.shape
        require_shape((n_nodes, 3), self.nodes)
        require_shape(self.roots.shape, self.depths)
        require_indices(self.roots, 0, n_nodes)
        require_indices(self.depths, 0, n_nodes)
        require_indices(self.nodes[:, FEATURE], 0, self.bins.layout(given).width)
        require_indices(self.nodes[:, LEFT_CHILD], 0, n_nodes)
        root_of_node = np.repeat(self.roots, np.diff(self.roots, append=n_nodes))
        has_right_child = self.nodes[:, THRESHOLD] < LEAF_THRESHOLD
        require_indices(root_of_node + self.nodes[:, LEFT_CHILD] + has_right_child, 0, n_nodes)
        return Layout(outputs)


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
def add_scores(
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
            tree_scores = scores[roots[tree] :]
            for output in range(sums.shape[1]):
                for i in range(len(block)):
                    block_sums[i, output] += tree_scores[np.uint32(leaves[i]), output]
