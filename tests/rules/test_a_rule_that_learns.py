from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from knn_dask import RuleClassifier
from knn_dask.rules.base import Learned, Rule, one_hot
from knn_dask.rules.registry import RULES
from knn_dask.rules.vote import UNIFORM, VoteSpec, probabilities
from tests import contract, naive


def support(k, classes, table, rows):
    votes = probabilities(table, VoteSpec(UNIFORM), [k], np.ones(classes))[:, 0]
    return votes[np.arange(len(rows)), rows.label][:, None]


@dataclass(frozen=True)
class Trusted(Rule):
    """Rows vote by the support of their own k neighbours, and those with little are dropped."""

    least: float = 0.21

    def fit(self, training, k):
        trust = training.map_neighbors(k, partial(support, k, training.n_classes))
        values = training.collect(trust)[:, 0]
        return Learned({"mean": values.mean()}, {"trust": trust}, kept=values > self.least)

    def vote_spec(self, found, k):
        trust = found.row_data("trust") + found.learned["mean"]
        return VoteSpec(UNIFORM, memberships=trust * one_hot(found.table.label, found.n_classes))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(RULES, "trusted", Trusted())


def test_does_what_it_says():
    X, y, queries = contract.TABLES[0]
    others = [(np.delete(X, j, 0), np.delete(y, j)) for j in range(len(X))]
    trust = np.array([naive.weighted(*others[j], X[j], 4, "uniform")[y[j]] for j in range(len(X))])
    kept = trust > 0.21
    votes = [
        naive.shares(naive.distances(X[kept], q), 4) * (trust[kept] + trust.mean()) for q in queries
    ]
    expected = [naive.normalised(np.bincount(y[kept], one, 3)) for one in votes]
    model = RuleClassifier("trusted", 4, None).fit(X, y)
    assert 0 < kept.sum() < len(X)
    np.testing.assert_allclose(model.predict_proba(queries), expected)
    assert kept[model.explain(queries)["row"]].all()


def test_sweeps_as_separate_fits():
    contract.assert_sweeps_as_separate_fits("trusted")


def test_runs_on_shards():
    contract.assert_runs_on_shards(partial(RuleClassifier, "trusted", 4))


def test_loads_without_learning(tmp_path, monkeypatch):
    forbid = partial(monkeypatch.setattr, Trusted, "fit", None)
    contract.assert_loads_without_learning(partial(RuleClassifier, "trusted", 4), tmp_path, forbid)
