"""Finding the columns in which very near rows share their residuals."""

import numpy as np
import pytest

from knn_dask.spaces.column_pairs import columns_with_local_structure


def found(values, signal, rng):
    residuals = np.float32(signal + rng.normal(size=len(values)))[:, None]
    return columns_with_local_structure(values, residuals).tolist()


def test_finds_a_map_and_a_subject():
    rng = np.random.default_rng(0)
    values = rng.random((4000, 12))
    assert found(values, 2 * np.sin(40 * values[:, 3]) * np.cos(30 * values[:, 9]), rng) == [3, 9]
    values[:, 5] = subject = rng.integers(0, 1000, 4000)
    assert found(values, rng.normal(size=1000)[subject], rng) == [5]


@pytest.mark.parametrize("seed", range(3))
def test_finds_nothing_in_noise(seed):
    rng = np.random.default_rng(seed)
    values = np.column_stack([rng.random((2000, 20)), rng.integers(0, 3, (2000, 5))])
    assert found(values, rng.standard_t(2, 2000), rng) == []
