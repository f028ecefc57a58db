"""Gradient boosting. A tree's splits are chosen for one output, and its leaves update them all."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array
from knn_dask.common.jit import kernel
from knn_dask.learners.base import Examples, TrainingHistory, checkpoints, should_stop_early
from knn_dask.learners.trees.binning import BINS, BinMapper
from knn_dask.learners.trees.grower import SplitSettings, TreeSample, grow_tree
from knn_dask.learners.trees.predictor import TreeEnsemble
from knn_dask.learners.trees.sums import (
    FEATURE,
    LEAF_THRESHOLD,
    MAX_SCAN_LEAVES,
    THRESHOLD,
    by_feature,
    find_leaves,
)

_PATIENCE = 3
#: Newton's step is far too long in a leaf whose rows are almost impossible under the model.
MAX_NEWTON_STEP = 4.0
#: The L2 regularisation of leaves, in rows of mean hessian.
_L2_ROWS = 4.0
_ROW_SHARE = 0.7
#: Splits gain little from more rows than this. The leaves' scores still use all rows.
MAX_SAMPLED_ROWS = 150_000
#: This many row samples are drawn, and then reused in turn.
_ROW_SAMPLES = 32
MIN_FEATURES = 4
MAX_FEATURES = 100


class _FittedTree(NamedTuple):
    nodes: Int32Array
    depth: int
    scores: Float32Array


@dataclass(frozen=True)
class BoostingHistory(TrainingHistory):
    mapper: BinMapper
    #: The first tree is the constant initial score, and `counts` more make up each checkpoint.
    trees: list[_FittedTree]
    counts: list[int]

    def model_at(self, checkpoint: int) -> TreeEnsemble:
        """The model bins only the features that its trees split on."""
        trees, depths, scores = zip(*self.trees[: 1 + self.counts[checkpoint]], strict=True)
        roots = np.cumsum([0, *map(len, trees)])[:-1]
        mapper, nodes = _only_used_features(self.mapper, np.vstack(trees))
        return TreeEnsemble(mapper, roots, np.array(depths), nodes, np.vstack(scores))


def _only_used_features(mapper: BinMapper, nodes: Int32Array) -> tuple[BinMapper, Int32Array]:
    """The mapper of the features that the nodes split on, and the nodes renumbered to fit it."""
    features = np.where(nodes[:, THRESHOLD] == LEAF_THRESHOLD, 0, nodes[:, FEATURE])
    renumbered = nodes.copy()
    used, renumbered[:, FEATURE] = np.unique(features, return_inverse=True)
    return mapper.select(used), renumbered


@dataclass(frozen=True)
class BoostingLearner:
    """The hyperparameters of gradient boosting."""

    max_leaves: int
    learning_rate: float
    #: The minimum size of a leaf, in rows of mean hessian.
    min_leaf_rows: float
    #: The share of the features that each tree may use.
    feature_share: float = 0.75
    random_splits: bool = False
    max_trees: int = 1000

    def __post_init__(self) -> None:
        assert self.max_leaves <= MAX_SCAN_LEAVES

    def train(self, training: Examples, validation: Examples, seed: int) -> BoostingHistory:
        booster = _TreeBooster(self, training, seed)
        bins = by_feature(booster.mapper.to_bins(validation.values))
        scores = np.repeat(booster.initial_scores, len(validation), axis=0)
        single_leaf = np.array([[0, LEAF_THRESHOLD, 0]], np.int32)
        trees = [_FittedTree(single_leaf, depth=0, scores=booster.initial_scores)]
        losses = [validation.mean_loss(scores)]
        counts = checkpoints(min_interval=6, last=self.max_trees, growth=0.1)
        leaves = np.empty(len(validation), np.int32)
        for count in counts[1:]:
            if should_stop_early(losses, _PATIENCE) or len(booster.usable_features) == 0:
                break
            while len(trees) <= count:
                tree = booster.next_tree()
                find_leaves(bins, tree.nodes, leaves)
                scores += tree.scores.take(leaves, axis=0)
                trees.append(tree)
            losses.append(validation.mean_loss(scores))
        # The histories of all folds are held at once, and a wide table's bins would dwarf them.
        mapper, nodes = _only_used_features(booster.mapper, np.vstack([one.nodes for one in trees]))
        by_tree = np.split(nodes, np.cumsum([len(one.nodes) for one in trees])[:-1])
        trees = [one._replace(nodes=own) for one, own in zip(trees, by_tree, strict=True)]
        return BoostingHistory(losses, cost=len(trees), mapper=mapper, trees=trees, counts=counts)


class _TreeBooster:
    """The training rows' current scores, and the buffers for growing the next tree."""

    def __init__(self, learner: BoostingLearner, examples: Examples, seed: int) -> None:
        self.learner = learner
        self.examples = examples
        self.rng = np.random.default_rng(seed)
        self.mapper = BinMapper.fit(examples)
        self.bins = self.mapper.to_bins(examples.values)
        self.bins_by_feature = by_feature(self.bins)
        self.n_bins = self.bins.max(axis=0).astype(np.int64) + 1
        self.usable_features = np.flatnonzero(self.bins.min(axis=0) < self.n_bins - 1)
        n_usable = len(self.usable_features)
        wanted = np.clip(learner.feature_share * n_usable, MIN_FEATURES, MAX_FEATURES)
        self.n_features = min(round(wanted), n_usable)
        self.histograms = np.empty((learner.max_leaves, self.n_features, BINS), np.complex64)
        self.initial_scores = examples.loss.link(examples.mean_target).astype(np.float32)[None]
        self.scores = np.repeat(self.initial_scores, len(examples), axis=0)
        self.gradient_pairs = np.empty(len(examples), np.complex64)
        self.leaves = np.empty(len(examples), np.int32)
        self.row_samples: deque[Int32Array] = deque()

    def next_tree(self) -> _FittedTree:
        """Grow a tree, and add it to the training rows' scores."""
        learner, examples = self.learner, self.examples
        predicted = examples.loss.inverse_link(self.scores)
        gradient = (predicted - examples.targets) * examples.weight[:, None]
        hessian = examples.loss.hessian(predicted) * examples.weight[:, None]
        output = self._draw_output(gradient)
        self.gradient_pairs.real = gradient[:, output]
        self.gradient_pairs.imag = hessian[:, output]
        mean_hessian = float(hessian[:, output].sum()) / len(hessian) + 1e-9
        l2 = _L2_ROWS * mean_hessian
        settings = SplitSettings(l2, learner.min_leaf_rows * mean_hessian, learner.random_splits)
        nodes, depth = grow_tree(self._draw_sample(), settings, self.histograms)
        sums = np.zeros((len(nodes), examples.outputs, 2))
        find_leaves(self.bins_by_feature, nodes, self.leaves)
        _sum_by_leaf(gradient, hessian, self.leaves, sums)
        newton_step = (-sums[..., 0] / (sums[..., 1] + l2)).clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        leaf_scores = (learner.learning_rate * newton_step).astype(np.float32)
        self.scores += leaf_scores.take(self.leaves, axis=0)
        return _FittedTree(nodes, depth, leaf_scores)

    def _draw_output(self, gradient: Float32Array) -> int:
        """Draw an output by the root of its gradient's norm, so that rare classes get turns too."""
        if gradient.shape[1] == 1:
            return 0
        cumulative = np.cumsum(np.einsum("ij,ij->j", gradient, gradient) ** 0.25)
        return int(np.searchsorted(cumulative[:-1], self.rng.random() * cumulative[-1]))

    def _draw_sample(self) -> TreeSample:
        if len(self.row_samples) < _ROW_SAMPLES:
            share = min(_ROW_SHARE, MAX_SAMPLED_ROWS / len(self.bins))
            drawn = self.rng.random(len(self.bins), np.float32) < share
            self.row_samples.append(np.flatnonzero(drawn).astype(np.int32))
        else:
            self.row_samples.rotate()
        rows = self.row_samples[-1].copy()
        features = np.sort(self.rng.permutation(self.usable_features)[: self.n_features])
        draws = self.rng.random((2 * self.learner.max_leaves, self.n_features), np.float32)
        n_bins = self.n_bins[features]
        return TreeSample(self.bins, self.gradient_pairs, features, n_bins, rows, draws)


@kernel
def _sum_by_leaf(
    gradient: Float32Array, hessian: Float32Array, leaves: Int32Array, sums: FloatArray
) -> None:
    """Add each row's gradients and hessians to its leaf's `sums`."""
    for output in range(gradient.shape[1]):
        for i in range(len(leaves)):
            sums[np.uint32(leaves[i]), output, 0] += gradient[i, output]
            sums[np.uint32(leaves[i]), output, 1] += hessian[i, output]
