"""Trees, networks and target encoding, against plain definitions and finite differences."""

from dataclasses import replace

import numpy as np
import pytest

from knn_dask.learners.base import Examples, LogLoss, SquaredLoss
from knn_dask.learners.categories import TargetEncoder
from knn_dask.learners.network.embedding import EmbeddingBasis, EmbeddingIndexer
from knn_dask.learners.network.training import NetworkLearner, NetworkParameters
from knn_dask.learners.trees.binning import BINS
from knn_dask.learners.trees.boosting import BoostingLearner
from knn_dask.learners.trees.grower import SplitSettings, TreeSample, grow_tree
from knn_dask.learners.trees.predictor import FEATURE, LEFT_CHILD, THRESHOLD
from knn_dask.neighbors.layout import Layout
from tests.learners.finite_differences import finite_differences

TREES = BoostingLearner(max_leaves=8, learning_rate=0.3, min_leaf_rows=3, max_trees=60)
NETWORK = NetworkLearner(
    learning_rate=0.03,
    weight_decay=0.03,
    knot_gain=0.3,
    column_penalty=1.0,
    layers=2,
    width=16,
    batch_size=64,
    max_steps=150,
)
LAYOUT = Layout(3, (4,))


def examples(outputs, rows=600, seed=0):
    """The target needs an interaction, a missing value and a category. 0 outputs is regression."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.normal(size=(rows, 3)), rng.integers(0, 4, rows)])
    values[rng.random(rows) < 0.3, 2] = np.nan
    signal = np.sign(values[:, 0]) * values[:, 1] + np.isnan(values[:, 2]) + (values[:, 3] == 2)
    if outputs == 0:
        targets = signal[:, None]
    elif outputs == 1:
        targets = signal[:, None] > 0.5
    else:
        targets = np.eye(outputs)[np.digitize(signal, [0, 1])]
    weight = rng.uniform(0.5, 1.5, rows).astype(np.float32)
    loss = LogLoss() if outputs else SquaredLoss()
    return Examples(values, LAYOUT.levels, targets.astype(np.float32), weight, loss)


@pytest.mark.parametrize("outputs", [0, 1, 3])
def test_the_networks_gradient_equals_finite_differences(outputs):
    some = examples(outputs, rows=12)
    indexer = EmbeddingIndexer.fit(examples(outputs, rows=40))
    indices = indexer.indices(some.values)
    parameters = NetworkParameters(EmbeddingBasis.fit(indexer, some, 0.3), 3, 2, some.outputs)
    parameters.flat[:] = np.random.default_rng(1).normal(0, 0.5, parameters.flat.size)
    gradient = parameters.zeros_like()
    parameters.backpropagate(
        indices, some.targets, some.weight / some.weight.sum(), some.loss, gradient
    )

    def loss():
        return some.mean_loss(parameters.scores(indices))

    expected = finite_differences(loss, parameters.flat, 5e-3)
    assert np.abs(gradient.increments).max() > 5e-4
    np.testing.assert_allclose(gradient.flat, expected, rtol=5e-3, atol=1e-4)


@pytest.mark.parametrize("outputs", [0, 1, 3])
@pytest.mark.parametrize("learner", [TREES, replace(TREES, random_splits=True), NETWORK])
def test_a_stored_model_is_the_one_that_learned_whatever_the_block(learner, outputs):
    validation = examples(outputs, seed=1)
    history = learner.train(examples(outputs), validation, seed=0)
    assert min(history.losses) < 0.55 * history.losses[0]
    model = history.model_at(len(history.losses) - 1)
    scores = model(validation.values)
    assert model.layout(LAYOUT) == Layout(validation.outputs)
    assert validation.mean_loss(scores.astype(np.float32)) == pytest.approx(
        history.losses[-1], rel=1e-3
    )
    one_by_one = np.vstack([model(row[None]) for row in validation.values[:20]])
    np.testing.assert_array_equal(one_by_one, scores[:20])
    for other in (Layout(2, (4,)), Layout(3, (5,))):
        with pytest.raises(ValueError, match="learned array"):
            model.layout(other)


@pytest.mark.parametrize("learner", [TREES, NETWORK])
def test_weights_decide_between_rows_that_disagree(learner):
    values = np.tile(np.linspace(0, 1, 200), 2)[:, None]
    targets = np.append(values[:200], -values[200:])[:, None].astype(np.float32)
    weight = np.repeat(np.float32([1.8, 0.2]), 200)
    both = Examples(values, (), targets, weight, SquaredLoss())
    history = learner.train(both, both, seed=0)
    assert history.model_at(len(history.losses) - 1)(np.array([[0.9]])) == pytest.approx(
        0.72, abs=0.1
    )


def test_trees_that_point_outside_their_nodes_are_refused():
    trees = TREES.train(examples(1), examples(1, seed=1), seed=0).model_at(1)
    nodes = trees.nodes.copy()
    nodes[-1, LEFT_CHILD] = len(nodes) - 1
    with pytest.raises(ValueError, match="outside"):
        replace(trees, nodes=nodes).layout(LAYOUT)


@pytest.mark.parametrize("seed", range(5))
def test_every_split_is_the_best_one_for_its_rows(seed):
    rng = np.random.default_rng(seed)
    bins = rng.integers(0, 9, (300, 3)).astype(np.uint8)
    pairs = (rng.normal(size=300) + 1j * rng.uniform(0.5, 1, 300)).astype(np.complex64)
    draws = np.zeros((12, 3), np.float32)
    sample = TreeSample(
        bins, pairs, np.arange(3), np.full(3, 9), np.arange(300, dtype=np.int32), draws
    )
    nodes, _ = grow_tree(
        sample, SplitSettings(1.0, 4.0, False), np.empty((6, 3, BINS), np.complex64)
    )

    def score(rows):
        total = pairs[rows].sum()
        return total.real**2 / (total.imag + 1) if total.imag >= 4 else -np.inf

    def split_score(rows, feature, threshold):
        left = bins[:, feature] <= threshold
        return score(rows & left) + score(rows & ~left)

    assert len(nodes) == 11
    reaches = {0: np.ones(300, bool)}
    for number, node in enumerate(nodes):
        if node[LEFT_CHILD] != number:
            rows = reaches[number]
            best = max(
                split_score(rows, feature, threshold)
                for feature in range(3)
                for threshold in range(8)
            )
            assert split_score(rows, node[FEATURE], node[THRESHOLD]) == pytest.approx(
                best, rel=1e-4
            )
            reaches[node[LEFT_CHILD]] = rows & (bins[:, node[FEATURE]] <= node[THRESHOLD])
            reaches[node[LEFT_CHILD] + 1] = rows & ~reaches[node[LEFT_CHILD]]


def test_a_categorys_mean_does_not_give_a_rows_own_label_away():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, (3000, 1)).astype(float)
    coins = (rng.random((3000, 1)) < 0.5).astype(np.float32)
    rows = Examples(codes, (1000,), coins, np.ones(3000, np.float32), LogLoss())
    step, encoded = TargetEncoder.fit_transform(rows)
    assert np.corrcoef(step(codes)[:, 1], coins[:, 0])[0, 1] > 0.4
    assert abs(np.corrcoef(encoded.values[:, 1], coins[:, 0])[0, 1]) < 0.08
