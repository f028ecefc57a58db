"""The search returns exactly the rows that float64 differences give, whatever the filter sees."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask.neighbors.index import Index
from knn_dask.neighbors.kernels import quantization
from knn_dask.neighbors.kernels.point_search import PointSearch
from knn_dask.neighbors.kernels.vectors import _FEATURES, HAS_BYTE_PRODUCTS
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import merge
from tests import naive
from tests.made import seeds

metrics = st.sampled_from(["euclidean", "manhattan"])


def index_of(X, metric="euclidean", nominal=0):
    return Index(Rows.unlabelled(X), Metric(metric, (1.0,) * nominal))


@contextmanager
def bytes_however_coarse():
    with (
        mock.patch.object(quantization, "_MIN_POINTS_PER_NEIGHBOR_FOR_INT8", 0),
        mock.patch.object(quantization, "_MIN_COLUMNS_FOR_INT8", 0),
        mock.patch.object(quantization, "_neighbor_distance", return_value=np.inf),
    ):
        yield


def assert_exact(*case):
    assert_exact_as_set(*case)
    with bytes_however_coarse():
        assert_exact_as_set(*case)


def assert_exact_as_set(X, queries, k, metric="euclidean", nominal=0):
    index, seen = index_of(X, metric, nominal), []
    for positions, piece in index.search(queries, k):
        table = index.expand_duplicates(piece, len(X)).trimmed(k)
        for i, position in enumerate(positions):
            one, d = table.queries(i, i + 1), naive.distances(X, queries[position], metric, nominal)
            rows = one.points.row[one.point]
            assert sorted(rows) == list(np.flatnonzero(naive.shares(d, k)))
            np.testing.assert_allclose(one.distance, d[rows], rtol=1e-13, atol=0)
            assert (np.diff(one.distance) >= 0).all()
        seen += list(positions)
    assert sorted(seen) == list(range(len(queries)))


def around(*sizes):
    return st.sampled_from(sorted({max(size + step, 1) for size in sizes for step in (-1, 0, 1)}))


@given(
    seeds, around(1, 16, 64, 128, 512), around(1, 6, 12), around(1, 8, 16, 32), metrics, st.data()
)
@settings(max_examples=150)
def test_sizes_around_every_tile_and_leaf(seed, rows, queries, columns, metric, data):
    rng = np.random.default_rng(seed)
    k = min(data.draw(around(1, 8, 32, 64, 256)), rows)
    assert_exact(rng.normal(size=(rows, columns)), rng.normal(size=(queries, columns)), k, metric)


@pytest.mark.parametrize("queries", [59, 60, 61, 479, 480, 481])
def test_sizes_around_a_block_of_queries(queries):
    rng = np.random.default_rng(queries)
    assert_exact(rng.normal(size=(200, 3)), rng.normal(size=(queries, 3)), 4)


@given(seeds, st.sampled_from([1e3, 1e6, 1e9]), st.sampled_from([2, 20, 70]), metrics)
@settings(max_examples=30)
def test_tight_clusters_far_apart(seed, gap, columns, metric):
    rng = np.random.default_rng(seed)
    centres = gap * rng.normal(size=(4, columns))
    points = centres[rng.integers(0, 4, 620)] + 1e-3 * rng.normal(size=(620, columns))
    assert_exact(points[:600], points[600:], 5, metric)


@given(seeds, st.sampled_from([-290, -160, -40, -22, -8, 8, 15, 19, 39, 160, 290]), metrics)
@settings(max_examples=50)
def test_huge_and_tiny_magnitudes(seed, exponent, metric):
    points = np.random.default_rng(seed).normal(size=(310, 9)) * 10.0**exponent
    assert_exact(points[:300], points[300:], 5, metric)


@given(seeds, st.integers(3, 60), metrics)
@settings(max_examples=50)
def test_rows_and_columns_of_mixed_magnitudes(seed, decades, metric):
    rng = np.random.default_rng(seed)
    shape = (310, 1) if seed % 2 else (1, 6)
    points = rng.normal(size=(310, 6)) * 10.0 ** rng.integers(-decades, decades, shape)
    assert_exact(points[:300], points[300:], 5, metric)


@given(seeds, st.sampled_from([1e-5, 1e-7, 3e-9, 1e-13]), st.sampled_from([3, 40]), metrics)
@settings(max_examples=40)
def test_near_ties_that_the_filter_cannot_order(seed, step, columns, metric):
    rng = np.random.default_rng(seed)
    shell = rng.normal(size=(500, columns))
    shell /= naive.distances(shell, np.zeros(columns), metric)[:, None]
    query = 5 * rng.normal(size=(1, columns))
    assert_exact(query + shell * (1 + step * rng.permutation(500))[:, None], query, 7, metric)


@given(seeds, st.integers(0, 3), st.integers(1, 9), st.integers(1, 40), metrics)
@settings(max_examples=50)
def test_lattices_with_nominal_columns(seed, numeric, nominal, k, metric):
    points = np.random.default_rng(seed).integers(0, 3, (420, numeric + nominal)).astype(float)
    assert_exact(points[:400], points[400:], k, metric, nominal)


@given(seeds, st.sampled_from([1, 2, 7, 64, 1001]), st.sampled_from([1.0, 1.3, 50.0]), metrics)
@settings(max_examples=40)
def test_corners_and_queries_outside_them_do_not_overflow_the_filter(seed, columns, far, metric):
    corners = np.random.default_rng(seed).choice([-1.0, 1.0], (150, columns))
    corners[0], corners[1] = 1.0, -1.0
    assert_exact(corners, -far * corners[:6], 140, metric)


@given(seeds, st.sampled_from([2, 9, 40]), st.integers(0, 2), metrics)
@settings(max_examples=40)
def test_heavy_tails_beyond_the_filters_box(seed, columns, nominal, metric):
    rng = np.random.default_rng(seed)
    points = np.hstack(
        [rng.standard_cauchy((700, columns)) ** 3, rng.integers(0, 3, (700, nominal))]
    )
    outermost = np.argsort(-np.abs(points).max(axis=1))[:15]
    queries = points[np.r_[outermost, :15]] * np.r_[[1.001] * columns, [1] * nominal]
    assert_exact(points, queries, 5, metric, nominal)


@pytest.mark.parametrize(
    ("values", "query", "row", "distance"),
    [
        ([0, 1e-200, 2e-200, 3e-200, 4e-200, 0.5, 1], 0.75 + 1 / 8, 6, 1 / 8),
        ([1e-200], 0.9, 0, 0.9),
        ([1, 2, 3, 1e200, 2e200, 3e200, 4e200], 2.75, 2, 0.25),
        ([1, 2, 3, 4, 1e307], 2.75, 2, 0.25),
    ],
)
def test_ordinary_values_among_extreme_ones(values, query, row, distance):
    ((_, table),) = index_of(np.array(values, float)[:, None]).search(np.array([[query]]), 1)
    assert list(table.points.row[table.point]) == [row]
    assert table.distance[0] == pytest.approx(distance)


@given(seeds, st.sampled_from([0, 3]), metrics)
@settings(max_examples=30)
def test_weighted_mismatches_and_bounds(seed, numeric, metric):
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.normal(size=(320, numeric)), rng.integers(0, 3, (320, 6))])
    costs, power = 10.0 ** rng.uniform(-3, 1, 6), 1 if metric == "manhattan" else 2
    gaps = np.abs(X[300:, None] - X[:300])
    exact = (gaps[..., :numeric] ** power).sum(axis=2) + (gaps[..., numeric:] > 0) @ costs
    exact = np.sort(exact ** (1 / power), axis=1)
    bounds = exact[np.arange(20), rng.integers(0, 12, 20)] * rng.choice([0.5, 1.0], 20)
    index = Index(Rows.unlabelled(X[:300]), Metric(metric, tuple(costs)))
    for positions, table in index.search(X[300:], 6, bounds=bounds):
        for i, query in enumerate(positions):
            one, limit = table.queries(i, i + 1), min(bounds[query], exact[query, 5])
            expected = exact[query][exact[query] <= limit * (1 + 1e-10)]
            np.testing.assert_allclose(np.repeat(one.distance, one.count), expected)


def test_every_row_tied_comes_in_pieces_of_bounded_size():
    X = np.arange(3000.0)[:, None]
    pieces = [table for _, table in index_of(X, nominal=1).search(np.full((400, 1), 1e4), 3)]
    assert sum(len(table.distance) for table in pieces) == 3000 * 400
    assert max(len(table.distance) for table in pieces) <= 2**18


def test_duplicates_are_searched_as_one_point():
    X = np.random.default_rng(0).integers(0, 14, (100_000, 1)).astype(float)
    index = index_of(X)
    assert len(index.count) == 14
    assert sum(len(table.distance) for _, table in index.search(X[:1000], 50)) == 1000


def test_cosine_puts_zero_rows_at_one_and_parallel_rows_at_zero():
    X = np.array([[0.1, 0.7], [0.3, 2.1], [0.0, 0.0], [-0.1, -0.7]])
    ((positions, table),) = index_of(X, "cosine").search(np.array([[1.0, 7.0], [0.0, 0.0]]), 4)
    found = table.distance.reshape(2, 4)[np.argsort(positions)]
    np.testing.assert_allclose(found, [[0, 0, 1, 2], [1, 1, 1, 1]], rtol=1e-12, atol=0)


@given(seeds, st.integers(1, 12), st.integers(2, 5))
@settings(max_examples=30)
def test_shards_merge_to_the_whole_table(seed, k, shards):
    points = np.random.default_rng(seed).integers(0, 4, (70, 2)).astype(float)
    rows, queries = Rows.unlabelled(points[:60]), points[60:]
    indexes = [Index(rows[i::shards], Metric()) for i in range(shards)]
    pieces = [(at, table.detached()) for i in indexes for at, table in i.search(queries, k)]
    table = merge(pieces, len(queries), k)
    for i, query in enumerate(queries):
        one, d = table.queries(i, i + 1), naive.distances(rows.values, query)
        expected = np.sort(d[naive.shares(d, k) > 0])
        np.testing.assert_allclose(np.repeat(one.distance, one.count), expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("k", [100, 257, 1100])
def test_many_neighbours_among_several_leaves(k, metric):
    rng = np.random.default_rng(k)
    points = np.tanh(rng.normal(size=(4010, 3))) @ rng.normal(size=(3, 20))
    assert_exact(points[:4000], points[4000:], k, metric)


@pytest.mark.parametrize("k", [1, 7, 8, 9, 33, 300])
def test_tied_points_come_in_order_of_number(k):
    X = np.random.default_rng(k).integers(0, 3, (900, 8)).astype(float)
    for piece in PointSearch(X, np.arange(900), Metric("manhattan")).nearest(X[:20], k):
        query = np.repeat(np.arange(len(piece.positions)), np.diff(piece.offsets))
        order = np.lexsort([piece.point, piece.distance, query])
        assert list(order) == list(range(len(order)))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_outliers_clipped_to_the_edge_of_the_box_do_not_pass_for_near(metric):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(2000, 1)), 1e6 + rng.random((20, 1))]
    assert_exact(X, np.linspace(3, 40, 30)[:, None], 5, metric)


@pytest.mark.skipif(not HAS_BYTE_PRODUCTS, reason="this processor does not multiply bytes")
def test_bytes_are_for_few_neighbours_in_data_that_they_resolve():
    rng = np.random.default_rng(0)
    spread = rng.normal(size=(6000, 32))
    clustered = spread + 1e3 * rng.integers(0, 2, (6000, 1))

    def in_bytes(X, k):
        return PointSearch(X, np.arange(len(X)), Metric())._filters.for_k(k)[0].in_bytes

    assert in_bytes(spread, 3)
    assert not in_bytes(spread, 100)
    assert not in_bytes(clustered, 3)


def test_a_search_sent_to_another_process_leaves_its_filters_behind():
    X = np.random.default_rng(0).normal(size=(3000, 16))
    search = PointSearch(X, np.arange(len(X)), Metric())
    unused = len(pickle.dumps(search))
    (before,) = search.nearest(X[:9], 2)
    assert len(pickle.dumps(search)) == unused
    (after,) = pickle.loads(pickle.dumps(search)).nearest(X[:9], 2)
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("features", ["", "+avx2", "+avx2,+avxvnni"])
def test_a_processor_without_wide_vectors_and_a_read_only_install(pytestconfig, features):
    """Compiles for a plainer processor, with nowhere to keep the compiled code."""
    if not set(filter(None, features.split(","))) <= _FEATURES:
        pytest.skip("this processor cannot run that code")
    script = (
        "from tests.neighbors.test_search import *\n"
        "from knn_dask.neighbors.kernels.tile import TILE_POINTS\n"
        "assert TILE_POINTS == 16\n"
        "points = np.random.default_rng(0).integers(0, 9, (320, 7)).astype(float)\n"
        "assert_exact(points[:300], points[300:], 5, 'euclidean', 2)\n"
        "assert_exact(points[:300], points[300:], 5, 'manhattan')\n"
        "wide = np.random.default_rng(0).normal(size=(3020, 32))\n"
        "assert_exact(wide[:3000], wide[3000:], 2, 'euclidean')\n"
        "assert_exact(wide[:3000], wide[3000:], 2, 'manhattan')\n"
    )
    root = str(pytestconfig.rootpath)
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "PYTHONPATH": root}
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | generic | nowhere)
    assert done.returncode == 0
