"""The sweep gives what separate fits would."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold

from knn_dask import InputError, KNNClassifier, sweep_k
from knn_dask.engine.dataset import Dataset
from knn_dask.estimators.by_name import make_estimator
from knn_dask.metamodel.profile import profile
from knn_dask.rules.registry import RULES
from tests import made


def separate_fits(X, y, folds, k, rule, **settings):
    scores = []
    for train, test in folds.split(X, y):
        model = make_estimator(rule, n_neighbors=k, **settings).fit(X.iloc[train], y[train])
        predicted, proba = model.predict(X.iloc[test]), model.predict_proba(X.iloc[test])
        squares = ((proba - (y[test, None] == model.classes_)) ** 2).sum(axis=1)
        balanced = balanced_accuracy_score(y[test], predicted)
        scores.append([np.mean(predicted == y[test]), balanced, squares.mean()])
    return np.mean(scores, axis=0)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_equals_separate_fits(rule):
    X, y, _ = made.mixed(1)
    scores = sweep_k(X, y, k_max=12, cv=3, rule=rule).scores
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for k in (1, 2, 5, 12):
        np.testing.assert_allclose(scores.loc[k], separate_fits(X, y, folds, k, rule), atol=1e-9)


@pytest.mark.parametrize("rule", ["knn", "majority", "dudani", "hassanat"])
@pytest.mark.parametrize("table", ["axes", "lattice"])
def test_leave_one_out_equals_separate_fits(rule, table):
    axes = np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]]), np.array([0, 1, 0, 1])
    X, y = axes if table == "axes" else made.lattice(0, rows=24, columns=2)[:2]
    scores = sweep_k(X, y, k_max=6, scale=None, rule=rule).scores
    for k in scores.index:
        model = make_estimator(rule, n_neighbors=k, scale=None)
        hits = [model.fit(X[a], y[a]).score(X[b], y[b]) for a, b in LeaveOneOut().split(X)]
        assert scores.loc[k, "accuracy"] == pytest.approx(np.mean(hits))


def test_the_sweep_stops_at_what_the_folds_allow():
    X, y = np.arange(10.0)[:, None], [0, 1] * 5
    assert list(sweep_k(X, y, k_max=9, cv=5).scores.index) == list(range(1, 9))
    assert list(sweep_k(X, y, cv=KFold(2)).scores.index) == list(range(1, 6))
    assert sweep_k(X, y).scores.index[-1] == 9


def test_a_class_too_rare_for_the_folds_is_named():
    X, y = np.array([0, 1, 2, 3, 10, 20, 21, 22, 23.0])[:, None], list("AAAABCCCC")
    with pytest.warns(UserWarning, match="Too rare.*'B'"):
        scores = sweep_k(X, y, cv=2).scores
    assert scores.loc[1, "accuracy"] == pytest.approx((4 / 5 + 1) / 2)
    assert KNNClassifier(1).fit(X, y).predict_proba(X[[0, 4, 8]]).tolist() == np.eye(3).tolist()


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "brier"])
def test_the_best_k_is_the_smallest_with_the_top_score(scoring):
    X, y, _ = made.gaussian(2, rows=120)
    sweep = sweep_k(X, y, scoring=scoring)
    scores = sweep.scores[scoring].round(11)
    assert sweep.best_k == (scores.idxmin() if scoring == "brier" else scores.idxmax())
    assert KNNClassifier(scoring=scoring).fit(X, y).n_neighbors_ == sweep.best_k
    assert f"best_k={sweep.best_k}" in repr(sweep)


def test_class_weights_weight_the_rows():
    X, y, _ = made.mixed(0)
    scores = sweep_k(X, y, class_weight="balanced").scores
    np.testing.assert_allclose(scores["accuracy"], scores["balanced_accuracy"])


def test_rules_that_learn_from_labels_are_scored_in_folds():
    X, y, _ = made.gaussian(0)
    assert sweep_k(X, y, rule="fuzzy").method == "leave-one-out"
    assert sweep_k(X, y, rule="fuzzy-keller").method == "10 folds"


def test_rows_of_one_group_never_score_each_other():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 4)
    X, y = rng.normal(size=(60, 3))[groups] + 1e-3 * rng.normal(size=(240, 3)), groups % 2
    assert sweep_k(X, y, k_max=1).scores["accuracy"][1] == 1
    assert sweep_k(X, y, k_max=1, groups=groups).scores["accuracy"][1] < 0.7


def test_a_list_of_settings_is_searched():
    X, y, _ = made.gaussian(3)
    sweep = sweep_k(X, y, rule="fuzzy-keller", k_init=[1, 7], p=[1, 2], scoring="brier")
    assert len(sweep.searched) == 4
    for line in sweep.searched.itertuples():
        alone = sweep_k(X, y, rule="fuzzy-keller", k_init=line.k_init, p=line.p, scoring="brier")
        assert (line.k, line.brier) == (alone.best_k, alone.scores["brier"].min())
    assert sweep.scores["brier"].min() == sweep.searched["brier"].min()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule": "best"}, "Unknown rule"),
        ({"rule": "knn", "p": 2}, "no parameter 'p'"),
        ({"rule": "geometric", "metric": "manhattan"}, "Euclidean"),
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": "ten"}, "cv must be"),
        ({"k_max": 0}, "k_max"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        sweep_k(*made.gaussian(0)[:2], **arguments)


def test_a_flipped_label_is_the_first_suspect():
    X = np.concatenate([np.linspace(0, 1, 30), np.linspace(5, 6, 30)])[:, None]
    y = np.repeat(["low", "high"], 30)
    y[7] = "high"
    suspects = profile(Dataset.from_table(X, y)).suspects()
    assert suspects[["row", "label", "suggested"]].to_numpy().tolist() == [[7, "high", "low"]]
