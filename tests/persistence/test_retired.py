"""What only the automatic models of release 0.2 are made of."""

import numpy as np
import pytest

import knn_dask.persistence.migrations  # noqa: F401  It registers the rule.
from knn_dask import RuleClassifier
from knn_dask.persistence.retired.transforms import Calibration


def test_levelled_votes_against_their_definition():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), rng.integers(0, 2, 60)
    queries = np.vstack([rng.normal(size=(5, 3)), X[:2]])
    settings = {"steepness": 2, "coordinates": 2, "ridge": 0.1, "trust": 3.0}
    found = RuleClassifier("levelled", 20, None, settings).fit(X, y).predict_proba(queries)
    for query, proba in zip(queries, found, strict=True):
        distance = np.linalg.norm(X - query, axis=1)
        near = np.argsort(distance)[:20]
        equal, near = near[distance[near] == 0], near[distance[near] > 0]
        weights = (1.001 * distance[near[-1]] - distance[near]) / distance[near] ** 2
        weights /= weights.sum()
        centred = X[near, :2] - X[near, :2].mean(axis=0)
        scatter = centred.T @ centred + 0.1 * len(near) * np.eye(2)
        weights += centred @ np.linalg.solve(scatter, query[:2] - weights @ X[near, :2])
        share = (weights @ y[near] + 3 * y[equal].sum()) / (1 + 3 * len(equal))
        assert proba[1] == pytest.approx(np.clip(share, 0, 1))


def test_calibration_keeps_the_winner():
    barely = np.array([[0.5, np.nextafter(0.5, 1)]])
    assert Calibration(np.array([4.0]), np.array([0.8]))(barely).argmax() == 1
