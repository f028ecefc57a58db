"""Wolfe's hull test against a linear programme."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.convex_hull import HullTests, in_hulls
from knn_dask.rules.sharded_hull import in_sharded_hulls, sharded_class_boxes
from tests import naive
from tests.made import seeds


@pytest.fixture(params=[1, 3], ids=["whole", "shards"], scope="module")
def inside(request):
    def test(points, queries, tolerance=0.0):
        parts = np.array_split(points, min(request.param, len(points)))
        indexes = [Index(Rows.unlabelled(part), Metric()) for part in parts]

        def map_shards(function):
            return list(map(function, indexes))

        wanted, boxes = np.ones((len(queries), 1), bool), sharded_class_boxes(map_shards, 1)
        tests = HullTests.near_boxes(queries, wanted, boxes, Metric(), tolerance)
        found = np.zeros(len(queries), bool)
        if request.param == 1:
            found[tests.query] = in_hulls(indexes[0].by_class, tests)
        else:
            found[tests.query] = in_sharded_hulls(map_shards, tests)
        return found

    return test


SHAPES = {
    "gaussian": lambda rng, n, d: rng.normal(size=(n, d)),
    "lattice": lambda rng, n, d: rng.integers(0, 3, (n, d)).astype(float),
    "duplicates": lambda rng, n, d: rng.normal(size=(4, d))[rng.integers(0, 4, n)],
    "flat": lambda rng, n, d: rng.integers(-3, 4, (n, 2)) @ rng.integers(-3, 4, (2, d)) * 1.0,
}


@pytest.mark.parametrize("shape", SHAPES)
@given(seeds, st.sampled_from([1, 2, 3, 8, 40, 300]), st.sampled_from([1, 2, 3, 6, 15, 60]))
@settings(max_examples=30)
def test_agrees_with_a_linear_programme(inside, shape, seed, rows, columns):
    rng = np.random.default_rng(seed)
    both = SHAPES[shape](rng, rows + 3, columns)
    points = both[:rows]
    a, b = points[rng.integers(0, rows, 2)]
    blend = rng.dirichlet(np.ones(rows)) @ points
    queries = np.vstack([both[rows:], blend, a, (a + b) / 2, 1.01 * a - 0.01 * b])
    assert list(inside(points, queries)) == [naive.in_hull(points, query) for query in queries]


def test_the_active_set_grows_past_its_first_capacity(inside):
    points = np.random.default_rng(0).normal(size=(400, 100))
    assert list(inside(points, np.array([points.mean(axis=0), np.full(100, 0.8)]))) == [True, False]


def test_columns_of_very_different_sizes(inside):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(80, 5)), 0.9 * rng.normal(size=(60, 5))
    units, expected = np.array([1e3, 1, 1e-2, 10, 0.1]), [naive.in_hull(points, q) for q in queries]
    assert list(inside(points * units, queries * units)) == expected


def test_the_tolerance_is_a_distance_to_the_hull(inside):
    triangle = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    queries = 0.5 + np.array([[0.099], [0.101]]) / np.sqrt([2, 2])
    assert list(inside(triangle, queries, 0.1)) == [True, False]
