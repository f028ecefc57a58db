"""Fitted trees as they are stored."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.learners.transform import Transform, require_indices, require_offsets, require_shape
from knn_dask.learners.trees.binning import BINS, BinMapper
from knn_dask.learners.trees.sums import (
    FEATURE,
    LEAF_THRESHOLD,
    LEFT_CHILD,
    THRESHOLD,
    TreeArrays,
    add_trees,
    by_feature,
    zero_sums,
)
from knn_dask.neighbors.layout import Layout

#: The bins and the sums of this many rows stay in the processor's cache.
BLOCK_ROWS = 512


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
        arrays = TreeArrays.from_nodes(self.roots, self.depths, self.nodes, self.scores)
        outputs = self.scores.shape[1]
        sums = zero_sums(len(values), outputs)
        for start in range(0, len(values), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            bins = by_feature(self.bins.to_bins(values[block]))
            add_trees(bins, arrays, 0, len(self.roots), sums[block])
        return sums[:, :outputs].astype(np.float64)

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
        parents = np.bincount(np.append(left[is_split], left[is_split] + 1), minlength=len(node))
        if not np.array_equal(parents, node != self.roots[tree]):
            raise ValueError("a learned array does not fit the trees")
        depth = 0
        splits = self.roots[is_split[self.roots]]
        while len(splits):
            depth += 1
            if (self.depths[tree[splits]] < depth).any():
                raise ValueError("a learned array does not fit the trees")
            children = np.union1d(left[splits], left[splits] + 1)
            splits = children[is_split[children]]
