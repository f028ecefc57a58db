"""Trees as they are stored, and the way of rows down them."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.checks import require_places
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.learners.trees.bins import BINS, Bins, Bytes
from knn_dask.learners.trees.growth import CHILD, CUT, FEATURE
from knn_dask.neighbors.layout import Layout

#: So many rows go down a tree together, so that none waits for its own last step.
BLOCK = 128


@dataclass(frozen=True)
class Trees(Transform):
    """Maps a row to the sum of its leaves' scores.

    Attributes:
        roots: Where each tree starts among the nodes.
        nodes: Of all the trees, with children counted from their own tree's root.
        scores: Of each node, (nodes, outputs).
    """

    bins: Bins
    roots: IntArray
    depths: IntArray
    nodes: Int32Array
    scores: Float32Array

    def __call__(self, values: FloatArray) -> FloatArray:
        sums = np.zeros((len(values), self.scores.shape[1]), np.float32)
        bins = self.bins.as_bytes(values)
        add_scores(bins, self.roots, self.depths, self.nodes, self.scores, sums)
        return sums.astype(np.float64)

    def layout(self, given: Layout) -> Layout:
        count, outputs = self.scores.shape
        require_shape((count, 3), self.nodes)
        require_shape(self.roots.shape, self.depths)
        require_places(self.roots, 0, count)
        require_places(self.depths, 0, count)
        require_places(self.nodes[:, FEATURE], 0, self.bins.layout(given).width)
        require_places(self.nodes[:, CHILD], 0, count)
        children = np.repeat(self.roots, np.diff(self.roots, append=count)) + self.nodes[:, CHILD]
        require_places(np.where(self.nodes[:, CUT] < BINS - 1, children + 1, children), 0, count)
        return Layout(outputs)


def add_scores(
    bins: Bytes,
    roots: IntArray,
    depths: IntArray,
    nodes: Int32Array,
    scores: Float32Array,
    sums: Float32Array,
) -> None:
    """Add the scores of the rows' leaves to their `sums`, tree by tree."""
    _add_scores(bins, roots, depths, nodes, scores, sums, np.empty(BLOCK, np.int32))


@step
def descend(bins: Bytes, nodes: Int32Array, depth: int, leaf: Int32Array) -> None:
    """Find the leaf of each row of a block."""
    for i in range(len(bins)):
        leaf[i] = 0
    for _ in range(depth):
        for i in range(len(bins)):
            node = np.uint32(leaf[i])
            above = bins[i, np.uint32(nodes[node, FEATURE])] > nodes[node, CUT]
            leaf[i] = nodes[node, CHILD] + (1 if above else 0)


@kernel
def _add_scores(
    bins: Bytes,
    roots: IntArray,
    depths: IntArray,
    nodes: Int32Array,
    scores: Float32Array,
    sums: Float32Array,
    leaf: Int32Array,
) -> None:
    for first in range(0, len(bins), BLOCK):
        block = bins[first : first + BLOCK]
        own_sums = sums[first : first + BLOCK]
        for tree in range(len(roots)):
            descend(block, nodes[roots[tree] :], depths[tree], leaf)
            own_scores = scores[roots[tree] :]
            for output in range(sums.shape[1]):
                for i in range(len(block)):
                    own_sums[i, output] += own_scores[np.uint32(leaf[i]), output]
