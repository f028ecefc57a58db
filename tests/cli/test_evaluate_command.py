import pandas as pd
import pytest


def test_a_study_prints_its_ranking_and_writes_its_folder(cli, samples, tmp_path):
    out = tmp_path / "study"
    result = cli("evaluate", samples / "iris.csv", "--rules", "knn,bayes", "--out", out)
    assert "2 rules on iris.csv" in result.out
    assert "The target is" in result.err
    assert "Confusion matrix of" in (out / "report.html").read_text()
    means = pd.read_parquet(out / "scores.parquet").groupby("rule")["accuracy"].mean()
    summary = pd.read_csv(out / "summary.csv", index_col="rule")
    assert summary["accuracy"].to_dict() == pytest.approx(means.to_dict())


def test_settings_reach_the_rules_that_have_them(cli, samples, tmp_path):
    rules = "--rules", "knn,fuzzy,dual:k=2:scale=none,bayes", "-k", 7, "--set", "p=1,3"
    data = samples / "iris.csv", samples / "wine.csv"
    found = cli("evaluate", *data, *rules, "--holdout", 0.3, "--out", tmp_path, "--json").json
    ks = pd.read_parquet(tmp_path / "scores.parquet").groupby("rule")["k"].sum() / 2
    assert ks.to_dict() == {
        "knn": 7,
        "fuzzy:p=1": 7,
        "fuzzy:p=3": 7,
        "dual:k=2:scale=None": 2,
        "bayes": 0,
    }
    assert (set(found["rules"]), len(found["pairs"]), found["failures"]) == (set(ks.index), 10, [])


def test_failures_are_named_and_the_rest_finish(cli, samples, tmp_path):
    (tmp_path / "empty.csv").write_text("x,class\n")
    data = samples / "iris.csv", tmp_path / "empty.csv"
    result = cli(
        "evaluate", *data, "--rules", "knn:k=3,knn:k=500", "--out", tmp_path / "out", status=3
    )
    assert "Failed: empty.csv" in result.err
    assert "5 of 10 cells failed" in result.out
    assert pd.read_csv(tmp_path / "out" / "failures.csv")["folds"].sum() == 5


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--rules forrest", "Unknown rule 'forrest'"),
        ("--rules knn,forest -k 0", "whole number"),
        ("--rules knn,forest --scale big", "Unknown scale"),
        ("--rules knn --set p=2", "setting 'p'"),
        ("--rules forest -k 3", "setting 'k'"),
        ("--rules forest:k=3", "takes no settings"),
        ("--rules knn,geometric --metric manhattan", "Euclidean"),
        ("--rules knn --control forest", "--control"),
        ("--rules knn --measure f1", "no measure 'f1'"),
        ("--folds 3 --holdout 0.2", "only one"),
        ("--folds 51", "iris.csv: its largest class"),
        ("--groups patient", "no column 'patient'"),
    ],
)
def test_mistakes_are_refused_before_any_work(cli, samples, tmp_path, arguments, named):
    out = "--out", tmp_path / "out"
    assert named in cli("evaluate", samples / "iris.csv", *out, *arguments.split(), status=2).err
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_not_replaced(cli, samples, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    cli("evaluate", samples / "iris.csv", "--out", tmp_path, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
