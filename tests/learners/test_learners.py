"""Trees, networks and refined weights, against plain definitions and finite differences."""

from dataclasses import replace

import numpy as np
import pytest

from knn_dask.learners.categories import CategoryNumbers
from knn_dask.learners.examples import Examples, LogLoss, SquaredLoss
from knn_dask.learners.network.embedding import design_of
from knn_dask.learners.network.gradient import Weights, find_slopes
from knn_dask.learners.network.slots import Slots
from knn_dask.learners.network.training import Training
from knn_dask.learners.trees.bins import BINS
from knn_dask.learners.trees.boosting import Boosting
from knn_dask.learners.trees.cuts import Limits
from knn_dask.learners.trees.growth import CHILD, CUT, FEATURE, Sample, grow
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.refinement import Surroundings, loss_and_slopes, refined_weights

TREES = Boosting("trees", leaves=8, rate=0.3, least_rows=3, most_trees=60)
NETWORK = Training("network", 0.03, 0.03, 0.3, 1.0, layers=2, width=16, batch=64, most_steps=150)
LAYOUT = Layout(3, (4,))


def examples(outputs, rows=600, seed=0):
    """The answer needs two numbers together, a gap and a category. No outputs means a number."""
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


def differences(loss, point, places, step):
    slopes = []
    for place in places:
        middle = point[place]
        point[place] = middle + step
        above = loss()
        point[place] = middle - step
        slopes.append((above - loss()) / (2 * step))
        point[place] = middle
    return slopes


@pytest.mark.parametrize("outputs", [0, 1, 3])
def test_the_networks_slopes_equal_finite_differences(outputs):
    some = examples(outputs, rows=12)
    slots = Slots.learn(examples(outputs, rows=40))
    cells = slots.cells(some.values)
    weights = Weights(design_of(slots, cells, some, 0.3), 3, 2, some.outputs)
    weights.flat[:] = np.random.default_rng(1).normal(0, 0.5, weights.flat.size)
    slopes = weights.blank()
    find_slopes(weights, cells, some.targets, some.weight / some.weight.sum(), some.loss, slopes)

    def loss():
        return some.mean_loss(weights.scores(cells))

    expected = differences(loss, weights.flat, range(weights.flat.size), 5e-3)
    assert np.abs(slopes.own).max() > 5e-4
    np.testing.assert_allclose(slopes.flat, expected, rtol=5e-3, atol=1e-4)


def test_the_refinements_slopes_equal_finite_differences():
    rng = np.random.default_rng(0)
    around = Surroundings(
        rng.random((9, 6, 4)), rng.normal(size=(9, 6, 2)), rng.normal(size=(9, 2))
    )
    settings = rng.normal(0, 0.3, 6)
    expected = differences(lambda: loss_and_slopes(settings, around)[0], settings, range(6), 1e-6)
    np.testing.assert_allclose(loss_and_slopes(settings, around)[1], expected, rtol=1e-5)


def test_refining_finds_the_column_that_matters_at_close_range():
    values = np.random.default_rng(0).normal(size=(1500, 4))
    errors = np.sin(12 * values[:, [2]]).astype(np.float32)
    weights = refined_weights(values, (), np.ones(4), errors, rounds=2)
    assert weights[2] > 5 * np.delete(weights, 2).max()


@pytest.mark.parametrize("outputs", [0, 1, 3])
@pytest.mark.parametrize("learner", [TREES, replace(TREES, random_cuts=True), NETWORK])
def test_a_stored_model_is_the_one_that_learned_whatever_the_block(learner, outputs):
    held = examples(outputs, seed=1)
    course = learner.train(examples(outputs), held, seed=0)
    assert min(course.losses) < 0.55 * course.losses[0]
    model = course.at(len(course.losses) - 1)
    scores = model(held.values)
    assert model.layout(LAYOUT) == Layout(held.outputs)
    assert held.mean_loss(scores.astype(np.float32)) == pytest.approx(course.losses[-1], rel=1e-3)
    one_by_one = np.vstack([model(row[None]) for row in held.values[:20]])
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
    course = learner.train(both, both, seed=0)
    assert course.at(len(course.losses) - 1)(np.array([[0.9]])) == pytest.approx(0.72, abs=0.1)


def test_trees_that_point_outside_their_nodes_are_refused():
    trees = TREES.train(examples(1), examples(1, seed=1), seed=0).at(1)
    nodes = trees.nodes.copy()
    nodes[-1, CHILD] = len(nodes) - 1
    with pytest.raises(ValueError, match="outside"):
        replace(trees, nodes=nodes).layout(LAYOUT)


@pytest.mark.parametrize("seed", range(5))
def test_every_split_is_the_best_one_for_its_rows(seed):
    rng = np.random.default_rng(seed)
    bins = rng.integers(0, 9, (300, 3)).astype(np.uint8)
    pairs = (rng.normal(size=300) + 1j * rng.uniform(0.5, 1, 300)).astype(np.complex64)
    draws = np.zeros((12, 3), np.float32)
    sample = Sample(bins, pairs, np.arange(3), np.full(3, 9), np.arange(300, dtype=np.int32), draws)
    nodes, _ = grow(sample, Limits(1.0, 4.0, False), np.empty((6, 3, BINS), np.complex64))

    def fit(rows):
        total = pairs[rows].sum()
        return total.real**2 / (total.imag + 1) if total.imag >= 4 else -np.inf

    def split_fit(rows, feature, cut):
        left = bins[:, feature] <= cut
        return fit(rows & left) + fit(rows & ~left)

    assert len(nodes) == 11
    reaches = {0: np.ones(300, bool)}
    for number, node in enumerate(nodes):
        if node[CHILD] != number:
            rows = reaches[number]
            best = max(split_fit(rows, feature, cut) for feature in range(3) for cut in range(8))
            assert split_fit(rows, node[FEATURE], node[CUT]) == pytest.approx(best, rel=1e-4)
            reaches[node[CHILD]] = rows & (bins[:, node[FEATURE]] <= node[CUT])
            reaches[node[CHILD] + 1] = rows & ~reaches[node[CHILD]]


def test_a_categorys_mean_does_not_give_a_rows_own_label_away():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 1000, (3000, 1)).astype(float)
    coins = (rng.random((3000, 1)) < 0.5).astype(np.float32)
    rows = Examples(codes, (1000,), coins, np.ones(3000, np.float32), LogLoss())
    step, described = CategoryNumbers.learn(rows)
    assert np.corrcoef(step(codes)[:, 1], coins[:, 0])[0, 1] > 0.4
    assert abs(np.corrcoef(described.values[:, 1], coins[:, 0])[0, 1]) < 0.08
