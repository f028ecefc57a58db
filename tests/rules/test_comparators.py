"""The comparators against their plain definitions, and what they promise besides."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_dask import RuleClassifier, load_model, save_model
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.comparators import adaptive_k, evidential, evolutionary
from knn_dask.rules.registry import COMPARATORS, make_rule
from knn_dask.rules.vote import GIVEN, VoteSpec, probabilities
from tests import made
from tests import naive_comparators as naive

SEARCHED = ["fuzzy-genetic", "interval-evolved"]


def assert_same(model, oracle, queries):
    expected = [oracle(query) for query in queries]
    np.testing.assert_allclose(model.predict_proba(queries), expected, rtol=0, atol=1e-9)


def learned(model):
    return model.model_.views[0].learned[0]


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        ("evidential", {}),
        ("evidential", {"pair_distance": "sum", "alpha": 0.6, "beta": 2}),
        ("intuitionistic", {}),
        ("fuzzy-edited", {}),
        ("fuzzy-edited", {"k_init": 3, "k_edit": 5}),
        ("interval-type2", {}),
        ("fuzzy-pruned", {}),
        ("cluster-k", {"clusters": 1}),
        ("cluster-k", {"clusters": 3}),
        ("local-k", {}),
        ("natural", {}),
    ],
    ids=str,
)
@given(made.tables, st.integers(1, 7))
@settings(max_examples=6)
def test_equals_its_definition(rule, changes, table, k):
    X, y, queries = table
    oracle = getattr(naive, rule.replace("-", "_"))(X, y, k, **changes)
    assert_same(RuleClassifier(rule, k, None, changes).fit(X, y), oracle, queries)


def test_five_clusters_are_the_best_of_all_splits():
    X, y, queries = made.gaussian(0)
    model = RuleClassifier("cluster-k", 2, None).fit(X, y)
    assert_same(model, naive.cluster_k(X, y, 2), queries)


@pytest.mark.parametrize(
    ("rule", "make"), [("fuzzy-genetic", made.lattice), ("interval-evolved", made.gaussian)]
)
def test_a_search_ends_where_it_would_with_plain_scores(rule, make):
    X, y, queries = make(1, rows=20)

    def search(hits):
        def plain(candidates):
            return np.array([hits(*one) for one in zip(*candidates, strict=True)], float)

        best = COMPARATORS[rule].search(plain, np.random.default_rng(0))
        return best.sizes[0], best.m[0]

    assert_same(RuleClassifier(rule, 4, None).fit(X, y), naive.searched(X, y, 4, search), queries)


@pytest.mark.parametrize("rule", SEARCHED)
def test_a_search_keeps_to_its_budget_and_returns_the_earliest_best(rule):
    seen = []

    def closeness(candidates):
        seen.extend(zip(*candidates, strict=True))
        return -np.abs(candidates.m[:, 0] - 2).round(1)

    best = COMPARATORS[rule].search(closeness, np.random.default_rng(0))
    sizes, m = map(np.array, zip(*seen, strict=True))
    assert 500 <= len(m) < 600
    assert sizes.any(axis=1).all()
    assert ((m[:, 0] > 1) & (m[:, 0] <= m[:, 1]) & (m[:, 1] < 5)).all()
    earliest = np.argmin(np.abs(m[:, 0] - 2).round(1))
    np.testing.assert_array_equal(best.m[0], m[earliest])
    np.testing.assert_array_equal(best.sizes[0], sizes[earliest])


@pytest.mark.parametrize("rule", SEARCHED)
def test_the_seed_decides_a_search(rule):
    X, y, _ = made.gaussian(0)
    models = [RuleClassifier(rule, 5, settings={"seed": seed}).fit(X, y) for seed in (1, 1, 2)]
    first, again, other = (learned(model).arrays["m"].tolist() for model in models)
    assert first == again != other


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(evolutionary, "MAX_SCORED_ROWS", 40)
    monkeypatch.setattr(evidential, "MAX_PAIRED_ROWS", 10)
    monkeypatch.setattr(adaptive_k, "MAX_LOCAL_ROWS", 6)
    monkeypatch.setattr(adaptive_k, "_FIRST_DEPTH", 1)


@pytest.mark.parametrize("rule", [*COMPARATORS, "fuzzy-keller"])
def test_weighted_and_sampled_rows_ignore_order_shards_and_saving(rule, small_limits, tmp_path):
    X, y, queries = made.mixed(3)
    random = np.random.default_rng(0)
    weights, order = random.choice([0.1, 0.7, 3.0], len(y)), random.permutation(len(y))
    whole = RuleClassifier(rule, 4).fit(X, y, sample_weight=weights)
    shards = dd.from_pandas(X.iloc[order].reset_index(drop=True), 2)
    split = RuleClassifier(rule, 4).fit(shards, y[order], sample_weight=weights[order])
    save_model(split, tmp_path / "model")
    for model in (split, load_model(tmp_path / "model")):
        found = model.predict_proba(queries)
        np.testing.assert_allclose(found, whole.predict_proba(queries), rtol=0, atol=1e-9)
        np.testing.assert_array_equal(model.predict(queries), whole.predict(queries))


@pytest.mark.parametrize("rule", COMPARATORS)
def test_a_tied_vote_goes_to_the_first_class(rule):
    X, y = np.array([[-3.0], [-2], [-1], [1], [2], [3]]), np.array(list("bbbaaa"))
    for labels in (y, y[::-1]):
        model = RuleClassifier(rule, 2, None).fit(X, labels)
        assert model.predict_proba([[0]])[0] == pytest.approx([0.5, 0.5])
        assert model.predict([[0]]) == ["a"]


def test_a_neighbour_without_weight_settles_no_tie():
    X, y = np.array([[1.0], [2], [3]]), np.array([0, 1, 0])
    ((_, table),) = Index(Rows(X, y, np.arange(3)), Metric()).search(np.zeros((1, 1)), 3)
    spec = VoteSpec(GIVEN, given=np.array([0.0, 1, 1]))
    assert probabilities(table, spec, [3], np.ones(2)).argmax() == 1


@pytest.mark.parametrize("rule", COMPARATORS)
def test_an_explanation_accounts_for_the_whole_vote(rule):
    X, y, queries = made.lattice(0)
    model = RuleClassifier(rule, 3).fit(X, y)
    explained = model.explain(queries, len(y))
    np.testing.assert_allclose(explained.groupby("query")["weight"].sum(), 1)
    if (kept := learned(model).kept) is not None:
        assert kept[explained["row"]].all()


def test_sampled_pair_distances_are_near_the_true_ones(monkeypatch):
    X, y, _ = made.gaussian(0, rows=450)
    index = Dataset.from_table(pd.DataFrame(X), y).indexed(None, "euclidean")
    rule = make_rule("evidential", pair_distance="sum")
    exact = rule.fit(index, 5).arrays["reach"]
    monkeypatch.setattr(evidential, "MAX_PAIRED_ROWS", 100)
    sampled = rule.fit(index, 5).arrays["reach"]
    assert (sampled != exact).all()
    np.testing.assert_allclose(sampled, exact, rtol=0.05)


def test_much_evidence_does_not_overflow():
    X, y, queries = made.gaussian(0)
    model = RuleClassifier("evidential", 20).fit(X, y, sample_weight=np.full(len(y), 1e4))
    np.testing.assert_allclose(model.predict_proba(queries).max(axis=1), 1)


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        ("evidential", {"alpha": 1}),
        ("evidential", {"beta": 0}),
        ("evidential", {"pair_distance": "median"}),
        ("fuzzy-edited", {"k_edit": 0}),
        ("cluster-k", {"clusters": 2.5}),
        ("fuzzy-genetic", {"seed": -1}),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(rule, changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        make_rule(rule, **changes)
