"""The kernels that predict with trees and networks, against plain versions on random models."""

from dataclasses import replace

import numpy as np
import pytest

from knn_dask.learners.base import Examples, SquaredLoss
from knn_dask.learners.network.embedding import EmbeddingIndexer
from knn_dask.learners.network.predictor import Network
from knn_dask.learners.trees.binning import BINS, BinMapper
from knn_dask.learners.trees.boosting import BoostingLearner
from knn_dask.learners.trees.predictor import BLOCK_ROWS, TreeEnsemble
from knn_dask.learners.trees.sums import (
    LEAF_THRESHOLD,
    LEFT_CHILD,
    MAX_SCAN_LEAVES,
    MIN_SCAN_ROWS,
    THRESHOLD,
)
from knn_dask.neighbors.layout import Layout

FEATURES = 5
NONE = np.empty(0, np.int64)


def random_mapper(rng):
    edges = np.full((FEATURES, BINS), np.inf)
    for row, count in zip(edges, [0, 1, 64, rng.integers(2, 253), 253], strict=True):
        row[:count] = np.sort(rng.normal(size=count))
    missing_bin = rng.integers(0, BINS, FEATURES)
    return BinMapper(np.arange(FEATURES), edges, missing_bin, NONE, NONE.astype(np.uint8))


def random_values(rng, rows, boundaries):
    """Numbers of which some are missing and some lie exactly on a boundary."""
    values = rng.normal(size=(rows, FEATURES))
    values = np.where(rng.random(values.shape) < 0.3, rng.choice(boundaries, values.shape), values)
    return np.where(rng.random(values.shape) < 0.1, np.nan, values)


def random_tree(rng, n_leaves):
    nodes, depths, leaves = [[0, LEAF_THRESHOLD, 0]], [0], [0]
    while len(leaves) < n_leaves:
        parent = leaves.pop(rng.integers(len(leaves)))
        left = len(nodes)
        nodes[parent] = [rng.integers(FEATURES), rng.integers(LEAF_THRESHOLD), left]
        nodes += [[0, LEAF_THRESHOLD, left], [0, LEAF_THRESHOLD, left + 1]]
        depths += [depths[parent] + 1] * 2
        leaves += [left, left + 1]
    return np.int32(nodes), max(depths)


def random_trees(rng, leaf_counts, outputs):
    nodes, depths = zip(*(random_tree(rng, count) for count in leaf_counts), strict=True)
    offsets = np.cumsum([0, *map(len, nodes)])
    scores = rng.normal(size=(offsets[-1], outputs)).astype(np.float32)
    trees = TreeEnsemble(
        random_mapper(rng), offsets[:-1], np.array(depths), np.vstack(nodes), scores
    )
    assert trees.layout(Layout(FEATURES)) == Layout(outputs)
    return trees


def naive_descent(trees, bins):
    nodes = trees.nodes.tolist()
    sums = np.zeros((len(bins), trees.scores.shape[1]), np.float32)
    for row, total in zip(bins.tolist(), sums, strict=True):
        for root in trees.roots.tolist():
            node = root
            while root + nodes[node][LEFT_CHILD] != node:
                feature, threshold, left = nodes[node]
                node = root + left + (row[feature] > threshold)
            total += trees.scores[node]
    return sums


@pytest.mark.parametrize("outputs", [1, 2, 7, 16, 19])
@pytest.mark.parametrize("seed", range(3))
def test_both_kernels_equal_a_naive_descent_whatever_the_block(seed, outputs):
    rng = np.random.default_rng([seed, outputs])
    leaf_counts = [1, 2, MAX_SCAN_LEAVES, *rng.integers(3, 40, 4)]
    trees = random_trees(rng, rng.permutation(leaf_counts), outputs)
    values = random_values(rng, BLOCK_ROWS + rng.integers(1, 200), trees.bins.edges.ravel())
    expected = naive_descent(trees, trees.bins.to_bins(values))
    descending = slice(9, 8 + MIN_SCAN_ROWS)
    for rows in (slice(None), slice(0), slice(5, 6), descending, slice(3, rng.integers(20, 400))):
        np.testing.assert_array_equal(trees(values[rows]), expected[rows])


def test_a_tree_too_large_for_the_scan_is_right_among_small_ones():
    rng = np.random.default_rng(0)
    trees = random_trees(rng, [4] * 40 + [MAX_SCAN_LEAVES + 1], outputs=1)
    values = rng.normal(size=(300, FEATURES))
    np.testing.assert_array_equal(trees(values), naive_descent(trees, trees.bins.to_bins(values)))


def test_trees_on_which_the_kernels_would_disagree_are_refused():
    trees = random_trees(np.random.default_rng(0), [2, 6], outputs=1)
    damaged = [replace(trees, depths=trees.depths - 1), replace(trees, roots=trees.roots[::-1])]
    # A split that is its own child, a child in the next tree, a leaf that leads on, and no byte.
    for cell in [(0, LEFT_CHILD, 0), (0, LEFT_CHILD, 2), (1, LEFT_CHILD, 2), (0, THRESHOLD, -1)]:
        node, column, value = cell
        damaged.append(replace(trees, nodes=trees.nodes.copy()))
        damaged[-1].nodes[node, column] = value
    for model in damaged:
        with pytest.raises(ValueError, match="learned array"):
            model.layout(Layout(FEATURES))


@pytest.mark.parametrize("seed", range(3))
def test_bins_equal_a_sorted_search(seed):
    rng = np.random.default_rng(seed)
    mapper = random_mapper(rng)
    values = random_values(rng, 300, mapper.edges.ravel())
    found = np.column_stack(list(map(np.searchsorted, mapper.edges, values.T))) + 1
    expected = np.where(np.isnan(values), mapper.missing_bin, found)
    np.testing.assert_array_equal(mapper.to_bins(values), expected)


def naive_network(network, values):
    starts, table = network.indexer.starts, network.embedding_table
    state = 0
    for column, start, stop in zip(values.T, starts, starts[1:], strict=False):
        knots = network.indexer.knots[start + 1 : stop]
        vectors = np.transpose([np.interp(column, knots, ys) for ys in table[start + 1 : stop].T])
        state = state + np.where(np.isnan(column)[:, None], table[start], vectors)
    for bias, matrix in zip(network.biases, [*network.hidden, network.head], strict=True):
        x = state + bias
        state = (x * (1 + x / np.sqrt(x**2 + 2)) / 2) @ matrix
    return state + network.head_bias


@pytest.mark.parametrize(("width", "outputs"), [(3, 1), (16, 7), (37, 19)])
def test_a_network_equals_its_definition_whatever_the_block(width, outputs):
    rng = np.random.default_rng(width)
    knots = [np.append(0, np.sort(rng.normal(size=count))) for count in (1, 2, 5, 32, 9)]
    starts = np.cumsum([0, *map(len, knots)])
    indexer = EmbeddingIndexer(starts, np.concatenate(knots), NONE, NONE)
    shapes = [(starts[-1], width), (2, width, width), (3, width), (width, outputs), (outputs,)]
    network = Network(indexer, *(rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes))
    values = random_values(rng, 603, indexer.knots)
    scores = network(values)
    np.testing.assert_allclose(scores, naive_network(network, values), atol=1e-3)
    for rows in (slice(0), slice(5, 6), slice(3, 140)):
        np.testing.assert_array_equal(network(values[rows]), scores[rows])


def mixed_examples(rng, n_numeric):
    """Numbers with gaps, then two nominal columns. Only the first number tells the target."""
    numbers = rng.normal(size=(200, n_numeric))
    targets = np.float32(numbers[:, :1] > 0)
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    values = np.column_stack([numbers, rng.integers(0, 3, 200), rng.integers(0, 5, 200)])
    return Examples(values, (3, 5), targets, np.ones(200, np.float32), SquaredLoss())


@pytest.mark.parametrize("features", [[0], [1, 4], [6], [7], [2, 7], list(range(8))])
def test_a_mapper_of_some_features_gives_their_bins(features):
    examples = mixed_examples(np.random.default_rng(0), n_numeric=3)
    mapper = BinMapper.fit(examples)
    selected = mapper.select(np.array(features))
    assert selected.layout(Layout(3, (3, 5))).width == len(features)
    np.testing.assert_array_equal(selected(examples.values), mapper(examples.values)[:, features])


def test_trees_on_a_wide_table_keep_only_the_bins_that_they_use():
    examples = mixed_examples(np.random.default_rng(0), n_numeric=500)
    training, validation = examples[np.arange(200) < 150], examples[np.arange(200) >= 150]
    learner = BoostingLearner(max_leaves=4, learning_rate=0.2, min_leaf_rows=5, max_trees=30)
    history = learner.train(training, validation, seed=0)
    model = history.model_at(len(history.losses) - 1)
    assert len(model.bins.source) <= 3 * 30 + 1
    loss = validation.mean_loss(np.float32(model(validation.values)))
    assert loss == pytest.approx(history.losses[-1], rel=1e-4)
