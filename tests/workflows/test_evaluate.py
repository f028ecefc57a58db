import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from knn_dask import FuzzyKNNClassifier, InputError, KNNClassifier
from knn_dask.estimators.by_name import make_estimator
from knn_dask.neighbors.index import Index
from knn_dask.rules.registry import RULES
from knn_dask.storage.folders import FolderWriter
from knn_dask.study.splits import Splitting
from knn_dask.workflows.evaluate import evaluate

TIMES = ["fit_seconds", "predict_seconds", "shared_by"]
THREE = Splitting(folds=3)


def untidy(rows=90):
    """Ties, gaps, a nominal column, and a class that one training fold lacks."""
    random = np.random.default_rng(0)
    y = random.choice(["b", "c", "d"], rows).astype(object)
    X = pd.DataFrame(random.integers(4, size=(rows, 2)) + (y == "b")[:, None], columns=["u", "v"])
    X["w"] = np.where(random.random(rows) < 0.1, np.nan, random.normal(y == "c"))
    X["colour"] = random.choice(["red", "blue"], rows)
    y[0] = "a"
    return X, y


@pytest.mark.parametrize("ks", [["auto"], [7, 2, 11]])
def test_shared_searches_give_the_scores_of_separate_fits(ks):
    X, y = untidy()
    names = [*list(RULES)[:11], "kriging"]
    rules = {
        name: make_estimator(name, n_neighbors=ks[i % len(ks)]) for i, name in enumerate(names)
    }
    rules["weighted"] = KNNClassifier(ks[0], class_weight="balanced", scale="rank")
    rules["wider"] = make_estimator("fuzzy-keller", n_neighbors=ks[0], k_init=6)
    rules["narrow"] = make_estimator("neutrosophic", n_neighbors=ks[0], delta=0.1)
    scores = evaluate({"t": (X, y)}, rules, splitting=THREE).scores.set_index(["rule", "fold"])
    assert (scores.query("rule not in ('weighted', 'kriging')")["shared_by"] > 1).all()
    for fold, (train, test) in enumerate(THREE.split(np.unique(y, return_inverse=True)[1])):
        for name, rule in rules.items():
            alone = clone(rule).fit(X.iloc[train], y[train])
            errors = pd.DataFrame(alone.predict_proba(X.iloc[test]), columns=alone.classes_).sub(
                pd.get_dummies(y[test], dtype=float), fill_value=0
            )
            cell = scores.loc[name, fold]
            assert cell["k"] == alone.n_neighbors_
            assert cell["accuracy"] == alone.score(X.iloc[test], y[test])
            assert cell["brier"] == pytest.approx((errors**2).sum(axis=1).mean(), abs=1e-12)


@pytest.mark.parametrize(("k", "searches"), [(5, 1), ("auto", 2)])
def test_rules_share_one_search_a_fold_and_one_more_to_choose_k(monkeypatch, k, searches):
    calls, search = [], Index.search
    monkeypatch.setattr(Index, "search", lambda *given: calls.append(1) or search(*given))
    rules = {name: make_estimator(name, n_neighbors=k) for name in ("knn", "dual", "fuzzy")}
    evaluate({"t": untidy()}, rules, splitting=THREE)
    assert len(calls) == 3 * searches


def test_any_classifier_scores_as_in_cross_val_score():
    X = np.random.default_rng(0).normal(size=(80, 3))
    y = np.where(X[:, 0] + X[:, 1] ** 2 > 1, 10, -3)
    study = evaluate({"t": (X, y)}, {"ridge": RidgeClassifier(), "nb": "bayes"})
    ridge = study.scores.query("rule == 'ridge'")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert ridge["accuracy"].tolist() == cross_val_score(RidgeClassifier(), X, y, cv=folds).tolist()
    assert ridge["brier"].isna().all()
    assert study.confusion.query("rule == 'nb'").groupby("actual")["rows"].sum().to_dict() == {
        "-3": np.sum(y == -3),
        "10": np.sum(y == 10),
    }


def test_a_subclass_keeps_its_own_predictions():
    class Stubborn(KNNClassifier):
        def predict(self, X):
            return np.full(len(X), "b")

    study = evaluate({"t": untidy()}, {"knn": "knn", "own": Stubborn()}, splitting=THREE)
    assert set(study.confusion.query("rule == 'own'")["predicted"]) == {"b"}


def test_auto_records_its_own_estimate():
    X, y = untidy()
    cell = evaluate({"t": (X, y)}, ["auto"], splitting=Splitting(holdout=0.3)).scores.iloc[0]
    [(train, _)] = Splitting(holdout=0.3).split(np.unique(y, return_inverse=True)[1])
    alone = make_estimator("auto").fit(X.iloc[train], y[train])
    assert cell["expected_accuracy"] == pytest.approx(alone.expected_accuracy_)


def test_groups_keep_near_copies_from_scoring_each_other():
    random = np.random.default_rng(0)
    subject = np.repeat(np.arange(60), 3)
    X = random.normal(size=(60, 4))[subject] + random.normal(0, 0.001, (180, 4))
    study = evaluate({"rows": (X, subject % 2), "groups": (X, subject % 2, subject)}, ["knn"])
    assert study.table().loc["rows", "knn"] > 0.9
    assert study.table().loc["groups", "knn"] < 0.7
    assert study.curves.query("dataset == 'groups'")["accuracy"].max() < 0.75


def test_a_failing_rule_takes_no_other_with_it():
    X, y = np.arange(30.0)[:, None], np.arange(30) % 2
    rules = {"fine": KNNClassifier(3), "greedy": FuzzyKNNClassifier(99), "no": LinearRegression()}
    study = evaluate({"t": (X, y)}, rules, splitting=THREE)
    reasons = study.failures.groupby("rule")["error"].first()
    assert list(study.summary.index) == ["fine"]
    assert "only 20 training rows" in reasons["greedy"]
    assert "not classes" in reasons["no"]


def test_a_study_of_nothing_but_failures_leaves_the_earlier_one(tmp_path):
    evaluate({"t": untidy()}, {"d": DummyClassifier()}, tmp_path / "out", splitting=THREE)
    with pytest.raises(InputError, match="Nothing could be scored; k on t: n_neighbors"):
        evaluate({"t": untidy()}, {"k": KNNClassifier(500)}, tmp_path / "out")
    assert set(pd.read_parquet(tmp_path / "out" / "scores.parquet")["rule"]) == {"d"}


@pytest.mark.parametrize(("change", "resumed"), [(None, 4), ("rule", 2), ("data", 0)])
def test_an_interrupted_study_resumes_what_still_holds(tmp_path, monkeypatch, change, resumed):
    X, y = untidy()
    rules, out = {"a": KNNClassifier(3), "b": KNNClassifier(5)}, tmp_path / "out"
    write = FolderWriter.write_json

    def interrupt_the_fifth(folder, name, content):
        if len(folder.names()) == 4:
            raise KeyboardInterrupt
        write(folder, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(FolderWriter, "write_json", interrupt_the_fifth)
        evaluate({"t": (X, y)}, rules, out)
    assert not out.exists()
    if change == "rule":
        rules["b"] = KNNClassifier(9)
    if change == "data":
        X.loc[7, "u"] += 1
    study, undisturbed = evaluate({"t": (X, y)}, rules, out), evaluate({"t": (X, y)}, rules)
    assert study.resumed == resumed
    saved = pd.read_parquet(out / "scores.parquet").drop(columns=TIMES)
    pd.testing.assert_frame_equal(saved, undisturbed.scores.drop(columns=TIMES))
    pd.testing.assert_frame_equal(study.curves, undisturbed.curves)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert not list(out.glob("_cell*"))


def test_workers_give_the_scores_of_threads(request):
    arguments = {"t": untidy()}, ["knn", "fuzzy", "bayes"]
    threaded = evaluate(*arguments, splitting=THREE).scores.drop(columns=TIMES)
    request.getfixturevalue("client")
    spread = evaluate(*arguments, splitting=THREE).scores.drop(columns=TIMES)
    pd.testing.assert_frame_equal(threaded, spread)


def test_namesakes_both_count_and_an_unreadable_file_is_listed(tmp_path, samples):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(samples / "iris.csv", tmp_path / folder)
    (tmp_path / "b" / "broken.csv").write_text("x,class\n")
    paths = [tmp_path / "a", tmp_path / "b", tmp_path / "a" / "iris.csv"]
    study = evaluate(paths, ["knn"], splitting=Splitting(max_rows=60))
    assert list(study.table().index) == ["a/iris.csv", "b/iris.csv"]
    assert study.failures["dataset"].tolist() == ["broken.csv"]
    assert set(study.scores["train_rows"] + study.scores["test_rows"]) == {60}


def keel_folder(folder):
    folder.mkdir(parents=True)
    header = (
        "@relation t\n@attribute x real [0, 9]\n@attribute c {p, q}\n@inputs x\n@outputs c\n@data\n"
    )
    files = {"-2-1tra": "0,p\n9,q", "-2-1tst": "1,p\n2,q\n3,q\n8,q", "": "0,p\n9,q"}
    for name, rows in (files | {"-2-2tra": "1,p\n2,q\n3,q\n8,q", "-2-2tst": "0,p\n9,q"}).items():
        (folder / f"toy{name}.dat").write_text(f"{header}{rows}\n")


@pytest.mark.parametrize("named", ["sets/toy", "sets", "manifest.csv"])
def test_a_keel_folder_is_one_data_set_with_its_own_folds(tmp_path, named):
    keel_folder(tmp_path / "sets" / "toy")
    (tmp_path / "manifest.csv").write_text("file,family,target,drop\nsets/toy,,,\n")
    scores = evaluate(tmp_path / named, {"nearest": KNNClassifier(1)}).scores
    assert scores["accuracy"].tolist() == [0.5, 1]
    assert set(scores["dataset"]) == {"sets/toy" if named == "manifest.csv" else "toy"}


def test_a_manifest_gives_target_drop_and_family(tmp_path):
    X, y = untidy()
    X.assign(label=y, leak=y).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "manifest.csv").write_text("file,family,target,drop\nt.csv,toys,label,leak;u\n")
    about = evaluate(tmp_path / "manifest.csv", ["knn"]).datasets.iloc[0]
    assert about[["family", "target", "columns"]].tolist() == ["toys", "label", 3]
    assert "Too rare to be tested in every fold: class 'a'." in about["notes"]
