import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

from jobs.reproductions import complexity, geometric, keel, neutrosophic
from jobs.reproductions.common import held_out_scores, markdown
from knn_dask import KNNClassifier
from knn_dask.engine.dataset import Dataset
from knn_dask.rules.registry import make_rule
from knn_dask.study.datasets import list_sources
from knn_dask.study.splits import Splitting
from knn_dask.validation.scoring import RuleAtKs
from tests import made

# This cell moves by three points with the seed.
SEED_DEPENDENT = ("cleveland", "fuzzy-genetic")


@pytest.fixture(scope="module")
def reference(shared):
    files = [shared / "reference" / f"{name}_accuracy.csv" for name in ("keel", "comparator")]
    return pd.concat(pd.read_csv(file, index_col=[0, 1]) for file in files)


@pytest.fixture(scope="module")
def table_7(shared):
    return keel.best_scores(shared)


def test_table_7_matches_naive_implementations_to_the_digit(table_7, reference):
    expected = reference.dropna(subset=["published", "expected"])["expected"]
    assert (100 * table_7["accuracy"][expected.index]).round(2).to_dict() == expected.to_dict()


def test_the_random_searches_come_within_two_points_of_table_7(table_7, reference):
    published = reference[reference["expected"].isna()]["published"].drop(SEED_DEPENDENT)
    ours = 100 * table_7["accuracy"][published.index]
    assert ours.to_dict() == pytest.approx(published.to_dict(), abs=2)


def test_where_the_default_seed_misses_the_mean_of_five_seeds_does_not(shared, reference):
    dataset, rule = SEED_DEPENDENT
    (source,) = list_sources([shared / "keel" / dataset])
    trials = {str(seed): RuleAtKs(make_rule(rule, seed=seed), keel.KS) for seed in range(5)}
    best = held_out_scores(keel.keel_folds(source), trials)["accuracy"].groupby("rule").max()
    assert 100 * best.mean() == pytest.approx(reference["published"][SEED_DEPENDENT], abs=2)


def test_the_per_query_rules_match_naive_implementations_to_the_digit(shared, reference):
    expected = reference[reference["published"].isna()]["expected"]
    trials = {rule: RuleAtKs(make_rule(rule), keel.KS) for rule in expected.index.unique("rule")}
    for source in list_sources([shared / "keel" / name for name in keel.DATASETS]):
        best = held_out_scores(keel.keel_folds(source), trials)["accuracy"].groupby("rule").max()
        assert (100 * best).round(2).to_dict() == expected[source.name].to_dict(), source.name


def test_table_7_is_printed_whole_with_its_tests(table_7, reference, shared, monkeypatch):
    published = reference["published"].dropna()
    assert keel.PUBLISHED["accuracy"][published.index].to_dict() == published.to_dict()
    monkeypatch.setattr(keel, "best_scores", lambda folder: table_7)
    tables = geometric.table_7(shared).values()
    assert [len(table) for table in tables] == [8, 8, 5, 2, 9, 9]
    assert [table.shape[1] for table in tables][:3] == [12, 12, 12]
    assert not any("nan" in markdown(table) for table in tables)


def test_the_predicted_k_is_scored_as_a_classifier_with_that_k():
    X, y, _ = made.gaussian(0)
    ours = complexity.rival_accuracies(pd.DataFrame(X), pd.Series(y), 3)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    expected = 100 * cross_val_score(KNNClassifier(3), X, y, cv=folds).mean()
    assert list(ours.index) == [complexity.PREDICTED, *complexity.RIVALS]
    assert ours[complexity.PREDICTED] == pytest.approx(expected)


def test_the_neutrosophic_grid_is_scored_on_the_folds_given():
    X, y, _ = made.gaussian(0)
    folds = Splitting(2).split(y)
    ours = neutrosophic.accuracies(Dataset.from_table(X, y), folds, "dudani", None)
    model = KNNClassifier(neutrosophic.KS[-1], weights="dudani", scale=None)
    np.testing.assert_allclose(ours[:, -1], 100 * cross_val_score(model, X, y, cv=folds))


def test_the_profile_of_wine_is_the_papers(shared):
    wine = complexity.profiles(shared).loc["wine"]
    assert wine["ours"].tolist() == pytest.approx([0.04, 0.7], abs=0.015)


def test_a_percentage_is_traced_to_a_tenth_of_the_rows():
    assert neutrosophic.as_fraction_of_a_tenth(76.19, 214) == "16/21"
    assert neutrosophic.as_fraction_of_a_tenth(72.83, 214) == "none"
