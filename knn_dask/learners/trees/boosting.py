"""Gradient boosting. Each tree is shaped to one output, and its leaves then step in all of them."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array
from knn_dask.common.jit import kernel
from knn_dask.learners.examples import Examples, checkpoints, has_stalled
from knn_dask.learners.trees.bins import BINS, Bins, Bytes
from knn_dask.learners.trees.cuts import Limits
from knn_dask.learners.trees.ensemble import BLOCK, Trees, add_scores, descend
from knn_dask.learners.trees.growth import Sample, grow

_FIRST_CHECKPOINT = 6
_CHECKPOINT_GROWTH = 0.1
_PATIENCE = 3
#: Newton's step is far too long in a leaf whose rows are all but impossible under the model.
_LONGEST_STEP = 4.0
#: A leaf is shrunk as if it had so many more rows, with nothing to learn from them.
_RIDGE_ROWS = 4.0
_ROW_SHARE = 0.7
#: A tree's shape gains little from more rows than this; its leaves' scores still see them all.
_MOST_SHAPING_ROWS = 150_000
#: So many samples of the rows are drawn, and then take turns.
_BAGS = 32
_FEWEST_FEATURES = 4
_MOST_FEATURES = 100
_TINY = 1e-9


class Tree(NamedTuple):
    nodes: Int32Array
    depth: int
    scores: Float32Array


@dataclass(frozen=True)
class Grown:
    """The course of boosting: the first tree is a constant, and `counts` more make a checkpoint."""

    bins: Bins
    trees: list[Tree]
    counts: list[int]
    losses: list[float]

    @property
    def work(self) -> int:
        return len(self.trees)

    def at(self, checkpoint: int) -> Trees:
        nodes, depths, scores = zip(*self.trees[: 1 + self.counts[checkpoint]], strict=True)
        roots = np.cumsum([0, *map(len, nodes)])[:-1]
        return Trees(self.bins, roots, np.array(depths), np.vstack(nodes), np.vstack(scores))


@dataclass(frozen=True)
class Boosting:
    """How trees are learned.

    Attributes:
        rate: The share of Newton's step that a leaf takes.
        least_rows: Of a leaf, counted in rows of mean curvature.
        feature_share: Of the features, that each tree may use.
    """

    name: str
    leaves: int
    rate: float
    least_rows: float
    feature_share: float = 0.75
    random_cuts: bool = False
    most_trees: int = 1000

    def train(self, learned: Examples, held: Examples, seed: int) -> Grown:
        binning = Bins.learn(learned)
        booster = _Booster(self, learned, binning.as_bytes(learned.values), seed)
        held_bins = binning.as_bytes(held.values)
        held_scores = np.repeat(booster.start, len(held), axis=0)
        trees = [Tree(np.array([[0, BINS - 1, 0]], np.int32), 0, booster.start)]
        losses = [held.mean_loss(held_scores)]
        counts = checkpoints(_FIRST_CHECKPOINT, self.most_trees, _CHECKPOINT_GROWTH)
        root = np.zeros(1, np.int64)
        for count in counts[1:]:
            if has_stalled(losses, _PATIENCE) or len(booster.varying) == 0:
                break
            while len(trees) <= count:
                tree = booster.next_tree()
                depth = np.array([tree.depth])
                add_scores(held_bins, root, depth, tree.nodes, tree.scores, held_scores)
                trees.append(tree)
            losses.append(held.mean_loss(held_scores))
        return Grown(binning, trees, counts, losses)


class _Booster:
    """The rows' scores so far, and room to grow the next tree."""

    def __init__(self, plan: Boosting, examples: Examples, bins: Bytes, seed: int) -> None:
        self.plan = plan
        self.examples = examples
        self.bins = bins
        self.random = np.random.default_rng(seed)
        self.sizes = bins.max(axis=0).astype(np.int64) + 1
        self.varying = np.flatnonzero(bins.min(axis=0) < self.sizes - 1)
        wanted = np.clip(plan.feature_share * len(self.varying), _FEWEST_FEATURES, _MOST_FEATURES)
        self.width = min(round(wanted), len(self.varying))
        self.histograms = np.empty((plan.leaves, self.width, BINS), np.complex64)
        self.start = examples.loss.score_for(examples.mean_target).astype(np.float32)[None]
        self.scores = np.repeat(self.start, len(examples), axis=0)
        self.pairs = np.empty(len(examples), np.complex64)
        self.leaf = np.empty(len(examples), np.int32)
        self.bags: deque[Int32Array] = deque()

    def next_tree(self) -> Tree:
        plan, examples = self.plan, self.examples
        expected = examples.loss.expected(self.scores)
        slope = (expected - examples.targets) * examples.weight[:, None]
        curvature = examples.loss.curvature(expected) * examples.weight[:, None]
        output = self._neediest(slope)
        self.pairs.real = slope[:, output]
        self.pairs.imag = curvature[:, output]
        one_row = float(curvature[:, output].sum()) / len(curvature) + _TINY
        limits = Limits(_RIDGE_ROWS * one_row, plan.least_rows * one_row, plan.random_cuts)
        nodes, depth = grow(self._sample(), limits, self.histograms)
        sums = np.zeros((len(nodes), examples.outputs, 2))
        _sum_by_leaf(self.bins, nodes, depth, slope, curvature, self.leaf, sums)
        newton = -sums[..., 0] / (sums[..., 1] + limits.ridge)
        steps = (plan.rate * newton.clip(-_LONGEST_STEP, _LONGEST_STEP)).astype(np.float32)
        self.scores += steps.take(self.leaf, axis=0)
        return Tree(nodes, depth, steps)

    def _neediest(self, slope: Float32Array) -> int:
        """An output, drawn by its errors. The root gives rare classes their turns too."""
        if slope.shape[1] == 1:
            return 0
        need = np.cumsum(np.einsum("ij,ij->j", slope, slope) ** 0.25)
        return int(np.searchsorted(need[:-1], self.random.random() * need[-1]))

    def _sample(self) -> Sample:
        if len(self.bags) < _BAGS:
            share = min(_ROW_SHARE, _MOST_SHAPING_ROWS / len(self.bins))
            drawn = self.random.random(len(self.bins), np.float32) < share
            self.bags.append(np.flatnonzero(drawn).astype(np.int32))
        else:
            self.bags.rotate()
        features = np.sort(self.random.permutation(self.varying)[: self.width])
        draws = self.random.random((2 * self.plan.leaves, self.width), np.float32)
        sizes = self.sizes[features]
        return Sample(self.bins, self.pairs, features, sizes, self.bags[-1].copy(), draws)


@kernel
def _sum_by_leaf(
    bins: Bytes,
    nodes: Int32Array,
    depth: int,
    slope: Float32Array,
    curvature: Float32Array,
    leaf: Int32Array,
    sums: FloatArray,
) -> None:
    """Find each row's leaf, and add its slopes and curvatures to that leaf's `sums`."""
    for first in range(0, len(bins), BLOCK):
        descend(bins[first : first + BLOCK], nodes, depth, leaf[first:])
    for output in range(slope.shape[1]):
        for i in range(len(bins)):
            sums[np.uint32(leaf[i]), output, 0] += slope[i, output]
            sums[np.uint32(leaf[i]), output, 1] += curvature[i, output]
