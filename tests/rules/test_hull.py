"""Wolfe's hull test against a linear programme."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask.neighbors.index import ClassColumns
from knn_dask.rules.convex_hull import in_hulls
from tests import naive
from tests.made import seeds


def inside(points, queries, tolerance=0.0):
    by_class = ClassColumns(np.ascontiguousarray(points.T), np.array([0, len(points)]))
    wanted, no_axes = np.ones((len(queries), 1), bool), np.zeros(1, np.int64)
    return in_hulls(by_class, np.empty(0), no_axes, queries, wanted, tolerance)[:, 0]


SHAPES = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "lattice": lambda rng, n, d: rng.integers(0, 3, (n, d)).astype(float),
    "duplicates": lambda rng, n, d: rng.normal(size=(4, d))[rng.integers(0, 4, n)],
    "flat": lambda rng, n, d: rng.integers(-3, 4, (n, 2)) @ rng.integers(-3, 4, (2, d)) * 1.0,
}


@pytest.mark.parametrize("shape", SHAPES)
@given(seeds, st.sampled_from([1, 2, 3, 8, 40, 300]), st.sampled_from([1, 2, 3, 6, 15, 60]))
@settings(max_examples=30)
def test_agrees_with_a_linear_programme(shape, seed, rows, columns):
    rng = np.random.default_rng(seed)
    both = SHAPES[shape](rng, rows + 3, columns)
    points = both[:rows]
    a, b = points[rng.integers(0, rows, 2)]
    blend = rng.dirichlet(np.ones(rows)) @ points
    queries = np.vstack([both[rows:], blend, a, (a + b) / 2, 1.01 * a - 0.01 * b])
    assert list(inside(points, queries)) == [naive.in_hull(points, query) for query in queries]


def test_the_active_set_grows_past_its_first_capacity():
    points = np.random.default_rng(0).normal(size=(400, 100))
    assert list(inside(points, np.array([points.mean(axis=0), np.full(100, 0.8)]))) == [True, False]


def test_columns_of_very_different_sizes():
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(80, 5)), 0.9 * rng.normal(size=(60, 5))
    units, expected = np.array([1e3, 1, 1e-2, 10, 0.1]), [naive.in_hull(points, q) for q in queries]
    assert list(inside(points * units, queries * units)) == expected


def test_the_tolerance_is_a_distance_to_the_hull():
    triangle = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    queries = 0.5 + np.array([[0.099], [0.101]]) / np.sqrt([2, 2])
    assert list(inside(triangle, queries, 0.1)) == [True, False]
