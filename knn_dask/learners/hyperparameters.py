"""The candidate learners, with hyperparameters that follow the number of rows."""

from dataclasses import replace

import numpy as np

from knn_dask.learners.network.training import NetworkLearner
from knn_dask.learners.trees.boosting import BoostingLearner

#: The hyperparameters suit this many rows, and are scaled from there.
_TYPICAL_ROWS = 10_000
MAX_LEAVES = 255
MAX_SCREENING_TREES = 150


def tree_learners(rows: int) -> tuple[BoostingLearner, ...]:
    """Return learners of small trees, of ordinary trees and of trees with random splits.

    Large tables get larger trees. Very large and very small ones get higher learning rates.
    """
    size = rows / _TYPICAL_ROWS
    leaves = int(np.clip(28 * size**0.55, 12, MAX_LEAVES))
    rate_factor = float(np.clip(max(size**0.15, size**-0.2), 1, 2))
    min_rows = float(np.clip(15 * size**0.5, 2, 15))
    trees = BoostingLearner(leaves, learning_rate=0.07 * rate_factor, min_leaf_rows=min_rows)
    small_trees = replace(trees, max_leaves=leaves // 4, learning_rate=0.13 * rate_factor)
    random_trees = replace(trees, learning_rate=0.11 * rate_factor, random_splits=True)
    return small_trees, trees, random_trees


def deep_trees(rows: int) -> BoostingLearner:
    """Return a learner of large random trees with small leaves, which find fine detail."""
    *_, trees = tree_learners(rows)
    return replace(
        trees,
        max_leaves=min(4 * trees.max_leaves, MAX_LEAVES),
        min_leaf_rows=trees.min_leaf_rows / 3,
        learning_rate=trees.learning_rate / 2,
        feature_share=0.5,
    )


def screening_learner(rows: int) -> BoostingLearner:
    """Return a quick learner, on whose residuals generated features are screened."""
    _, trees, _ = tree_learners(rows)
    leaves, rate = trees.max_leaves // 2, 3 * trees.learning_rate
    return replace(trees, max_leaves=leaves, learning_rate=rate, max_trees=MAX_SCREENING_TREES)


def network_learners(rows: int) -> tuple[NetworkLearner, NetworkLearner, NetworkLearner]:
    """Return three networks: one fits fine detail, one resists noise, and one is shallow."""
    size = rows / _TYPICAL_ROWS
    steps = int(np.clip(1000 * size**0.6, 400, 6000))
    rate_factor = max(size, 1) ** -0.25
    detailed = NetworkLearner(
        learning_rate=0.025 * rate_factor,
        weight_decay=0.03,
        knot_gain=0.35,
        column_penalty=1.0,
        layers=2,
        width=96 if size > 20 else 64,
        batch_size=int(np.clip(256 * size**0.4, 128, 1024)),
        max_steps=steps,
    )
    regularised = replace(
        detailed,
        learning_rate=0.05 * rate_factor,  # long steps keep it from fitting noise
        weight_decay=0.1 * rate_factor,
        knot_gain=0.25,
        column_penalty=5.0,
        layers=3,
    )
    shallow = replace(
        detailed,
        learning_rate=0.015,
        weight_decay=0.2 * rate_factor,
        knot_gain=0.15,
        column_penalty=10.0,
        layers=1,
        width=64,
        max_steps=steps // 2,
    )
    return detailed, regularised, shallow
