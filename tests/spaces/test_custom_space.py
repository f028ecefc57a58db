from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from knn_dask import KNNClassifier, sweep_k
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.metric import Metric
from knn_dask.spaces.registry import STEPS
from knn_dask.spaces.scaling import SCALES, scaled_space
from knn_dask.spaces.space import Space
from tests import contract


@dataclass(frozen=True)
class Squash(Transform):
    """Maps a number to the hyperbolic tangent of its share of the column's largest size."""

    size: np.ndarray

    def __call__(self, values):
        numbers, codes = np.hsplit(values, [len(self.size)])
        return np.hstack([np.tanh(numbers / self.size), codes])

    def layout(self, given):
        require_shape((given.numeric,), self.size)
        return given


def largest(numeric, rows):
    return np.abs(rows.values[:, :numeric]).max(axis=0)


def squashed(rows, levels, metric):
    filled = scaled_space(rows, levels, None, metric)
    sizes = (
        filled.embed_shards(rows.shards).map(partial(largest, rows.width - len(levels))).gather()
    )
    step = Squash(np.max(sizes, axis=0) + 1e-9)
    return Space("squash", (*filled.steps, step), Metric(metric, filled.metric.mismatch, levels))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(STEPS, "squash", Squash)
    monkeypatch.setitem(SCALES, "squash", squashed)


def test_does_what_it_says():
    X, y, queries = contract.TABLES[0]
    size = np.abs(X).max(axis=0) + 1e-9
    expected = (
        KNNClassifier(5, scale=None)
        .fit(np.tanh(X / size), y)
        .predict_proba(np.tanh(queries / size))
    )
    np.testing.assert_allclose(
        KNNClassifier(5, scale="squash").fit(X, y).predict_proba(queries), expected
    )


def test_sweeps_as_separate_fits():
    X, y, _ = contract.TABLES[0]
    train, test = np.arange(60), np.arange(60, 90)
    swept = sweep_k(X, y, k_max=6, cv=[(train, test)], scale="squash").scores["brier"]
    fits = (KNNClassifier(k, scale="squash").fit(X[train], y[train]) for k in swept.index)
    np.testing.assert_allclose(swept, [contract.brier(fit, X[test], y[test]) for fit in fits])


def test_runs_on_shards():
    contract.assert_runs_on_shards(partial(KNNClassifier, 5, scale="squash"))


def test_loads_without_learning(tmp_path, monkeypatch):
    forbid = partial(monkeypatch.delitem, SCALES, "squash")
    contract.assert_loads_without_learning(
        partial(KNNClassifier, 5, scale="squash"), tmp_path, forbid
    )
