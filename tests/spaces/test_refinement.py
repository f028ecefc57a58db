import numpy as np
import pytest

from knn_dask.neighbors.metric import Metric
from knn_dask.spaces.refinement import (
    AnchorNeighbors,
    _anchor_neighbors,
    euclidean_distances,
    loss_and_gradient,
    manhattan_distances,
    refined_map,
    refined_weights,
)
from tests.learners.finite_differences import finite_differences


@pytest.mark.parametrize(
    ("distances", "size"), [(manhattan_distances, 4), (euclidean_distances, 16)]
)
def test_the_gradient_equals_finite_differences(distances, size):
    rng = np.random.default_rng(0)
    neighbors = AnchorNeighbors(
        rng.random((9, 6, 4)), rng.normal(size=(9, 6, 2)), rng.normal(size=(9, 2))
    )
    parameters = rng.normal(0, 0.3, size + 2)
    expected = finite_differences(
        lambda: loss_and_gradient(distances, parameters, neighbors)[0], parameters, 1e-6
    )
    found = loss_and_gradient(distances, parameters, neighbors)[1]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-8)


def test_refining_finds_the_column_that_matters_at_close_range():
    values = np.random.default_rng(0).normal(size=(1500, 4))
    residuals = np.sin(12 * values[:, [2]]).astype(np.float32)
    _, weights = refined_weights(values, (), [np.ones(4)], residuals, rounds=2)
    assert weights[2] > 5 * np.delete(weights, 2).max()


def test_refining_finds_the_direction_that_matters_at_close_range():
    values = np.random.default_rng(0).normal(size=(1500, 3))
    residuals = np.sin(6 * (values[:, [0]] - values[:, [1]])).astype(np.float32)
    matrix = refined_map(values, np.eye(3), residuals, rounds=2)
    assert np.linalg.norm([1, -1, 0] @ matrix) > 3 * np.linalg.norm([1, 1, 0] @ matrix)


@pytest.mark.parametrize("n_copies", [1, 3, 50])
def test_a_row_with_copies_is_not_its_own_neighbour(n_copies):
    values = np.random.default_rng(0).normal(size=(150 // n_copies, 2)).repeat(n_copies, axis=0)
    row_numbers = np.arange(150, dtype=np.float32)[:, None]
    neighbors = _anchor_neighbors(values, Metric(), residuals=row_numbers)
    assert (neighbors.neighbor_residuals != neighbors.anchor_residuals[:, None]).all()
