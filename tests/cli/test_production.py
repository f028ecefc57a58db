"""Deciding, explaining, watching and refreshing, as commands."""

import base64
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from knn_dask import load_model
from knn_dask.cli.main import run
from knn_dask.workflows.predict.scores import ChunkCounts
from tests.inspection.tables import loans, prices

ROOT = Path(__file__).parents[2]


def write(path, table, first_id=0):
    X, y = table
    frame = X.assign(loan=[f"L{first_id + i:05}" for i in range(len(X))]).join(y)
    frame.to_csv(path, index=False)
    return frame


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    for name, make in {"loans": loans, "prices": prices}.items():
        write(folder / f"{name}.csv", make(0, 1000))
        write(folder / f"new-{name}.csv", make(1, 400), 1000)
        arguments = (
            "fit",
            folder / f"{name}.csv",
            "--model",
            folder / name,
            "-k",
            25,
            "--id",
            "loan",
        )
        assert run(list(map(str, arguments))) == 0
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path / "work"))


def content(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*.*")}


def test_fit_judges_each_class_and_compares_with_the_model_that_it_replaces(cli):
    said = cli("fit", "loans.csv", "--model", "loans", "-k", 200, "--class-weight", "paid=9").out
    for words in ("AUC", "log loss", "recall", "No row of 'default'", "--threshold default="):
        assert words in said
    assert "model that it replaces: AUC from" in said
    assert "away from the true rates: 'paid'" in said


def test_a_poor_model_is_held_back_with_its_page(cli):
    before = content("loans")
    options = "--model", "loans", "-k", 1, "--report", "page.html", "--json"
    outcome = cli("fit", "loans.csv", *options, "--min-score", 0.99, status=4)
    assert outcome.json["held_back"]
    assert outcome.json["replaced"]["expected_accuracy"] == load_model("loans").expected_accuracy_
    assert content("loans") == before
    assert not Path("page.html").exists()
    assert "at most 1" in cli("fit", "loans.csv", *options, "--min-score", 90, status=2).err


def test_the_page_keeps_users_text_as_text(cli):
    table = pd.read_csv("loans.csv").replace({"default": "<script>$x^$"})
    table.rename(columns={"outcome": "<b>"}).to_csv("odd.csv", index=False)
    cli("fit", "odd.csv", "--model", "odd", "-k", 25, "--report", "page.html")
    page = Path("page.html").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;$x^$" in page
    figures = [base64.b64decode(svg) for svg in re.findall(r'base64,([^"]+)', page)]
    assert len(figures) == 4
    for svg in figures:
        assert "<script>$x^$" in "".join(ElementTree.fromstring(svg).itertext())
    load_model("prices").write_report("page.html")
    assert "Predicted against actual" in Path("page.html").read_text()


@pytest.mark.parametrize("where", ["threads", "shards on a cluster"])
def test_predict_decides_explains_and_scores_as_python_does(cli, where, request):
    model, new = load_model("loans"), pd.read_csv("new-loans.csv")
    proba, decided = model.predict_proba(new), model.decide(new, cost={"default": 10})
    sets, unfamiliar, lines = model.predict_set(new), model.unfamiliar(new), model.explain(new, 1)
    if where != "threads":
        cli("fit", "loans.csv", "--model", "loans", "-k", 25, "--id", "loan", "--shard-rows", 500)
        request.getfixturevalue("client")
    options = "--cost", "default=10", "--coverage", 0.9, "--explain", 1, "--unfamiliar", "--json"
    paths = Path("loans").absolute(), "new-loans.csv", "--out", Path("out").absolute()
    score = cli("predict", *paths, "--chunk-rows", 200, *options).json["score"]
    out = pd.read_parquet("out")
    np.testing.assert_allclose(out[["proba_default", "proba_paid"]], proba)
    np.testing.assert_array_equal(out[["in_set_default", "in_set_paid"]], sets)
    assert list(out["prediction"]) == list(decided)
    assert list(out["unfamiliar"]) == list(unfamiliar)
    assert list(out["neighbor_1_id"]) == [f"L{row:05}" for row in lines["row"]]
    assert list(out["neighbor_1_near_in"]) == list(lines["near_in"])
    truth = new["outcome"]
    assert score["auc"] == pytest.approx(metrics.roc_auc_score(truth, proba[:, 1]), abs=1e-3)
    assert score["log_loss"] == pytest.approx(metrics.log_loss(truth, proba))
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, decided)
    assert [one["precision"] for one in score["classes"]] == pytest.approx(precision)
    assert [one["recall"] for one in score["classes"]] == pytest.approx(recall)
    assert score["cost"] == ((truth != decided) * np.where(truth == "default", 10, 1)).sum()


def test_predict_answers_and_scores_numbers(cli):
    command = "predict", "prices", "new-prices.csv", "--out", "out.csv"
    assert "Always answering the mean" in cli(*command).out
    options = "--coverage", 0.8, "--explain", 1, "--chunk-rows", 150, "--json"
    score = cli(*command, *options).json["score"]
    out, new, training = map(pd.read_csv, ("out.csv", "new-prices.csv", "prices.csv"))
    np.testing.assert_allclose(
        out[["lower", "upper"]], load_model("prices").predict_interval(new, 0.8)
    )
    np.testing.assert_allclose(out["neighbor_1_label"], training["price"][out["neighbor_1_row"]])
    truth = new["price"]
    assert score["r2"] == pytest.approx(metrics.r2_score(truth, out["prediction"]))
    assert score["mae"] == pytest.approx((truth - out["prediction"]).abs().mean())
    assert score["baseline_mae"] == pytest.approx((truth - training["price"].mean()).abs().mean())
    assert score["covered"] == truth.between(out["lower"], out["upper"]).mean()
    assert "--cost needs classes" in cli(*command, "--cost", "1=2", status=2).err


def test_a_column_in_other_units_is_named(cli):
    cli("fit", ROOT / "tests" / "cases" / "units-train.csv", "--model", "m", "-k", 5)
    outcome = cli("predict", "m", ROOT / "tests" / "cases" / "units-new.csv", "--out", "out.csv")
    assert outcome.err.count("is out of range") == 1


@pytest.mark.parametrize("out", ["out", "out.csv"])
def test_a_bad_result_leaves_the_earlier_one(cli, out):
    new = pd.read_csv("new-loans.csv")
    new.assign(income=new["income"] * 100).to_csv("cents.csv", index=False)
    new.drop(columns="outcome").to_csv("unlabelled.csv", index=False)
    limits = "--out", out, "--max-unfamiliar", 0.05, "--min-score", 0.8
    cli("predict", "loans", "new-loans.csv", *limits)
    before = {file: data for file, data in content(".").items() if "lock" not in file.name}
    refusal = cli("predict", "loans", "cents.csv", *limits, status=4).err
    assert "'income' is out of range" in refusal
    assert "unfamiliar" in refusal
    cli("predict", "loans", "new-loans.csv", "--out", out, "--min-score", 0.999, status=4)
    assert "needs labels" in cli("predict", "loans", "unlabelled.csv", *limits, status=2).err
    assert before.items() <= content(".").items()


def test_a_result_that_is_held_back_stops_a_job(cli):
    step = '[[step]]\ncommand = "predict"\nmodel = "loans"\ninput = "new-loans.csv"\n'
    Path("job.toml").write_text(
        f'{step}name = "a"\nout = "a"\nmin-score = 1\ncost = {{ default = 5 }}\n{step}out = "b"\n'
    )
    assert [one["status"] for one in cli("run", "job.toml", "--json", status=4).json["steps"]] == [
        4
    ]
    assert not Path("b").exists()


def test_bad_rows_are_set_aside_across_an_interruption(cli, monkeypatch):
    lines = Path("new-loans.csv").read_text().splitlines()
    lines[1] = "=lots,0.5,car,L1,paid"
    lines[150] = "1,2"
    lines[151] = "50000,inf,car,L2,paid"
    lines[400] += ",extra"
    Path("dirty.csv").write_text("\n".join(lines))
    command = "predict", "loans", "dirty.csv", "--out", "out", "--chunk-rows", 100, "--id", "loan"
    cli(*command, status=2)
    with monkeypatch.context() as patch:
        add = ChunkCounts.add
        patch.setattr(ChunkCounts, "add", lambda total, more: _add_or_fail(add, total, more))
        cli(*command, "--bad-rows", "bad.csv", status=1)
    assert not Path("bad.csv").exists()
    done = cli(*command, "--bad-rows", "bad.csv", "--json").json
    assert (done["rows"], done["bad_rows"], done["score"]["rows"]) == (396, 4, 396)
    assert done["resumed_rows"] >= 197
    out, bad = pd.read_parquet("out"), pd.read_csv("bad.csv")
    assert (list(bad["row"]), list(bad["line"])) == ([0, 149, 150, 399], [2, 151, 152, 401])
    assert "is not a number" in bad["reason"][0]
    assert "1,2" in bad["reason"][1]
    assert bad["income"][0] == "'=lots"
    assert sorted([*out["row"], *bad["row"]]) == list(range(400))
    assert list(out["loan"]) == [f"L{1000 + row:05}" for row in out["row"]]


def _add_or_fail(add, total, more):
    add(total, more)
    if total.rows > 150:
        raise OSError("the disk is gone")


def test_no_readable_row_is_an_error_and_no_input_is_overwritten(cli):
    pd.read_csv("new-loans.csv").assign(debt="high").to_csv("words.csv", index=False)
    command = "predict", "loans", "words.csv", "--out", "out.csv", "--bad-rows"
    assert "No row" in cli(*command, "bad.csv", status=2).err
    before = content(".")
    for path in ("words.csv", "loans.csv", "out.csv"):
        cli(*command, path, status=2)
    assert before.items() <= content(".").items()
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("sharding", [(), ("--shard-rows", 400)])
def test_update_adds_a_file_once(cli, sharding):
    cli("fit", "loans.csv", "--model", "loans", "-k", 1, "--id", "loan", *sharding)
    more = pd.read_csv("new-loans.csv")[:50]
    more.loc[:4, ["purpose", "outcome"]] = "boat", "late"
    more.loc[49, "outcome"] = None
    more.to_csv("more.csv", index=False)
    done = cli("update", "loans", "more.csv", "--json").json
    assert (done["added_rows"], done["new_classes"]) == (49, ["late"])
    assert done["new_categories"] == {"purpose": ["boat"]}
    again = cli("update", "loans", "more.csv")
    assert "added before" in again.err
    assert "1,049 in all" in again.out
    assert "A refit is due" in again.out
    cli("predict", "loans", "more.csv", "--out", "out.csv", "--explain", 1)
    out = pd.read_csv("out.csv")[:49]
    assert list(out["prediction"]) == list(more["outcome"][:49])
    assert list(out["neighbor_1_id"]) == list(more["loan"][:49])
    more.drop(columns="outcome").to_csv("unlabelled.csv", index=False)
    assert "'outcome'" in cli("update", "loans", "unlabelled.csv", status=2).err


def test_a_model_of_format_1_is_watched_as_far_as_it_can_be(cli):
    shutil.copytree(ROOT / "tests" / "stored" / "format-1" / "auto", "old")
    model = load_model("old").model_
    model.schema.decode(model.rows.collected().values).to_csv("rows.csv", index=False)
    command = "predict", "old", "rows.csv", "--out", "out.csv"
    done = cli(*command, "--explain", 1, "--json").json
    assert (done["unfamiliar"], done["shifted"]) == (None, [])
    for option in (["--coverage", 0.9], ["--unfamiliar"], ["--max-unfamiliar", 0.1]):
        assert "Refit" in cli(*command, *option, status=2).err


def test_predict_imports_no_library_that_it_does_not_need():
    script = (
        "import sys; from knn_dask.cli.main import run;"
        "assert not run(['predict', 'loans', 'new-loans.csv', '--out', 'out.csv']);"
        "heavy = {'sklearn', 'scipy.spatial', 'scipy.stats', 'matplotlib', 'distributed'};"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_nightly_job_can_run_twice(cli):
    for folder in ("data/loans", "jobs"):
        shutil.copytree(ROOT / folder, folder)
    cli("fit", "data/loans/history.csv", "--id", "loan", "--model", "out/loans", "-k", 50)
    for added in (200, 0):
        _, update, decide = cli("run", "jobs/nightly.toml", "--json").json["steps"]
        assert (update["result"]["added_rows"], decide["result"]["bad_rows"]) == (added, 1)
    assert len(pd.read_csv("out/decisions.csv")) == 399
