from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from knn_dask import RuleClassifier
from knn_dask.rules.base import Rule
from knn_dask.rules.registry import RULES
from knn_dask.rules.vote import UNIFORM, VoteSpec
from tests import contract, naive


@dataclass(frozen=True)
class Reach(Rule):
    """Of the 3k nearest rows, those well within the last one's distance vote."""

    share: float = 0.77

    def depth(self, k, learned):
        return 3 * k

    def vote_spec(self, found, k):
        table = found.table
        last = table.distance[table.offsets[1:] - 1]
        near = table.distance <= self.share * last[table.query]
        return VoteSpec(
            UNIFORM, k_per_query=np.maximum(np.bincount(table.query, near * table.count), 1)
        )


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(RULES, "reach", Reach())


def test_does_what_it_says():
    X, y, queries = contract.TABLES[0]
    distances = [np.sort(naive.distances(X, q)) for q in queries]
    ks = [max((d <= 0.77 * d[11]).sum(), 1) for d in distances]
    expected = [naive.weighted(X, y, q, k, "uniform") for q, k in zip(queries, ks, strict=True)]
    assert len(set(ks)) > 1
    np.testing.assert_allclose(
        RuleClassifier("reach", 4, None).fit(X, y).predict_proba(queries), expected
    )


def test_sweeps_as_separate_fits():
    contract.assert_sweeps_as_separate_fits("reach")


def test_runs_on_shards():
    contract.assert_runs_on_shards(partial(RuleClassifier, "reach", 4))


def test_saves_and_loads(tmp_path):
    make = partial(RuleClassifier, "reach", 4, settings={"share": 0.6})
    contract.assert_loads_without_learning(make, tmp_path, forbid_learning=lambda: None)
