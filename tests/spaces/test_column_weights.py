import numpy as np

from knn_dask.spaces.column_weights import (
    AnchorNeighbors,
    refined_weights,
    refinement_loss_and_gradient,
)
from tests.learners.finite_differences import finite_differences


def test_the_refinements_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    neighbors = AnchorNeighbors(
        rng.random((9, 6, 4)), rng.normal(size=(9, 6, 2)), rng.normal(size=(9, 2))
    )
    parameters = rng.normal(0, 0.3, 6)
    expected = finite_differences(
        lambda: refinement_loss_and_gradient(parameters, neighbors)[0], parameters, 1e-6
    )
    np.testing.assert_allclose(
        refinement_loss_and_gradient(parameters, neighbors)[1], expected, rtol=1e-5
    )


def test_refining_finds_the_column_that_matters_at_close_range():
    values = np.random.default_rng(0).normal(size=(1500, 4))
    errors = np.sin(12 * values[:, [2]]).astype(np.float32)
    weights = refined_weights(values, (), np.ones(4), errors, rounds=2)
    assert weights[2] > 5 * np.delete(weights, 2).max()
