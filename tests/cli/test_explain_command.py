import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from knn_dask import AutoKNNClassifier, KNNClassifier, save_model
from tests.inspection.tables import houses, with_rule

X, y = houses(0, 1200)
LABELS = np.where(y > 350, "high", "low")
NEW = houses(1, 30)[0]


@pytest.fixture(scope="module")
def model():
    return with_rule(
        AutoKNNClassifier().fit(dd.from_pandas(X, npartitions=2), LABELS), strength=0.8
    )


@pytest.fixture(autouse=True)
def files(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(model, "model")
    NEW.assign(name=[f"N{row}" for row in NEW.index]).to_csv("new.csv", index=False)


def titles():
    with open("page.html") as page:
        return re.findall("<h1>(.*)</h1>", page.read())


def test_predict_gives_what_python_does(cli, model):
    cli("predict", "model", "new.csv", "--out", "p", "--explain", 2, "--contributions")
    output, parts, lines = pd.read_parquet("p"), model.contributions(NEW), model.explain(NEW, 1)
    names = [*(f"contribution_{name}" for name in X), "base_value", "neighbors"]
    np.testing.assert_allclose(output[names], parts, atol=1e-9)
    np.testing.assert_allclose(
        output[["answer", "baseline", "neighbor_1_adjusted"]],
        lines[["answer", "baseline", "adjusted"]],
        atol=1e-9,
    )


def test_the_class_that_a_threshold_chose_is_the_one_explained(cli):
    cli("predict", "model", "new.csv", "--out", "p", "--contributions", "--threshold", "high=1e-9")
    output = pd.read_parquet("p")
    assert (output["proba_high"] < 0.5).any()
    np.testing.assert_array_equal(output["answer"], output["proba_high"])
    parts = output.filter(regex="^(contribution_|base_value|neighbors)")
    np.testing.assert_allclose(parts.sum(axis=1), output["answer"], atol=1e-9)


def test_an_empty_input_has_the_same_columns(cli):
    NEW[:0].to_csv("empty.csv", index=False)
    for name in "new", "empty":
        cli("predict", "model", f"{name}.csv", "--out", name, "--explain", 2, "--contributions")
    assert list(pd.read_parquet("empty")) == list(pd.read_parquet("new"))


def test_a_single_rule_has_no_contributions(cli):
    save_model(KNNClassifier(3).fit(X, LABELS), "single")
    said = cli("predict", "single", "new.csv", "--out", "p", "--contributions", status=2)
    assert "has a single rule" in said.err


def test_the_page_is_that_of_python(cli, model, tmp_path):
    said = cli("explain", "model", "new.csv", "--report", "page.html")
    assert said.out == "Explained 20 rows in page.html\n"
    model.write_explanation(NEW[:20], "python.html")
    assert (tmp_path / "page.html").read_text() == (tmp_path / "python.html").read_text()


def test_rows_are_counted_across_files_and_only_those_asked_for_must_be_readable(cli, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(
        "name,area,east,north,kind\nA,90,0.5,0.5,flat\nB,large,0.5,0.5,flat\nC,1,2,3,4,5,6\n"
    )
    (tmp_path / "new.csv").rename(tmp_path / "in/b.csv")
    command = "explain", "model", "in", "--report", "page.html", "--id", "name", "--rows"
    assert cli(*command, "32,3-4,0,3", "--json").json["rows"] == [0, 3, 4, 32]
    for rows, message in [
        ("1", "'large' is not a number"),
        ("2", "It reads: C,1,2"),
        ("33", "has 33 rows"),
        ("0-99999999999999", "at most 1,000 rows"),
        ("5-2", "--rows takes"),
        ("first", "--rows takes"),
    ]:
        assert message in cli(*command, rows, status=2).err
    assert titles() == ["name A", "name N0", "name N1", "name N29"]


@pytest.mark.parametrize("report", ["new.csv", "model/page.html"])
def test_the_page_never_replaces_or_joins_an_input(cli, report):
    assert "--report" in cli("explain", "model", "new.csv", "--report", report, status=2).err


def test_it_is_a_step_of_a_job(cli, tmp_path):
    (tmp_path / "job.toml").write_text(
        '[[step]]\ncommand = "explain"\nmodel = "model"\ninput = "new.csv"\n'
        'report = "page.html"\nrows = [7, "1-2"]\n'
    )
    cli("run", "job.toml")
    assert titles() == ["Row 1", "Row 2", "Row 7"]


def test_it_all_works_on_a_cluster(cli, client, model):
    cli("explain", "model", "new.csv", "--report", "page.html", "--rows", 3)
    assert titles() == ["Row 3"]
    cli("predict", "model", "new.csv", "--out", "p", "--contributions", "--chunk-rows", 16)
    found = pd.read_parquet("p")["contribution_area"]
    np.testing.assert_allclose(found, model.contributions(NEW)["area"], atol=1e-9)
