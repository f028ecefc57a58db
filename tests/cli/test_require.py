"""`--require` holds back a model or predictions by any measure."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_dask import load_model
from knn_dask.cli.main import run
from knn_dask.estimators.base import estimate_of
from knn_dask.validation.measures import Scored
from tests.inspection.tables import loans, prices

ROOT = Path(__file__).parents[2]
FIT = "fit", "loans.csv", "--model", "again", "-k", 25
PREDICT = "predict", "loans", "new-loans.csv", "--out", "out"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    for name, make in {"loans": loans, "prices": prices}.items():
        for prefix, (X, y) in {"": make(0, 1000), "new-": make(1, 600)}.items():
            X.join(y).to_csv(folder / f"{prefix}{name}.csv", index=False)
        assert not run(["fit", f"{folder}/{name}.csv", "--model", f"{folder}/{name}", "-k", "25"])
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path / "work"))


def require(*conditions):
    return [f"--require={condition}" for condition in conditions]


@pytest.mark.parametrize("command", [FIT, (*FIT, "--shard-rows", 400), PREDICT])
def test_every_requirement_must_be_met(cli, command):
    met = require("AUC >= 0.7", "log_loss<=1", "recall:paid>=0.9")
    unmet = require("recall:default>=0.9", "brier<=0.01")
    refusal = cli(*command, *met, *unmet, status=4).err
    assert "recall of 'default' is" in refusal
    assert "over the most allowed, 0.01" in refusal
    assert "AUC is" not in refusal
    assert not {"again", "out"} & {path.name for path in Path().iterdir()}
    assert not cli(*command, *met, "--json").json["held_back"]


def test_numbers_are_held_back_by_their_own_measures(cli):
    for command in (
        ("fit", "prices.csv", "--model", "again", "-k", 25),
        ("predict", "prices", "new-prices.csv", "--out", "out"),
    ):
        cli(*command, *require("rmse<=3", "r2>=0.5"))
        cli(*command, *require("mae<=0.1"), status=4)
        for mistake in ("auc>=0.5", "recall:1>=0.5"):
            cli(*command, *require(mistake), status=2)


@pytest.mark.parametrize(
    "mistake",
    ["auc", "auc>0.7", "auc>=75", "auc>=nan", "f1>=0", "recall>=0", "auc:paid>=0", "recall:x>=0"],
)
def test_a_mistake_is_refused_before_any_work(cli, mistake, monkeypatch):
    monkeypatch.setattr("knn_dask.workflows.fit._fit", None)
    monkeypatch.setattr("knn_dask.workflows.predict.run.ChunkTasks", None)
    for command in (FIT, PREDICT):
        cli(*command, *require(mistake), status=2)


def test_a_job_is_checked_for_mistaken_requirements(cli):
    step = '[[step]]\ncommand = "predict"\nmodel = "loans"\ninput = "new-loans.csv"\nout = "out"\n'
    for value, status in {'"auc>=0.7"': 0, '["auc>=0.7", "auc=1"]': 2}.items():
        Path("job.toml").write_text(f"{step}require = {value}\n")
        cli("run", "job.toml", "--check", status=status)


def test_a_job_goes_on_after_a_rebuild_that_is_held_back(cli, monkeypatch):
    monkeypatch.setattr("knn_dask.cli.run._run_step", lambda step, *_: {"status": 4})
    rebuild = '[[step]]\ncommand = "rebuild"\ncorpus = "."\nstore = "store"\n'
    Path("job.toml").write_text(f'{rebuild}[[step]]\ncommand = "sweep"\ndata = "loans.csv"\n')
    assert len(cli("run", "job.toml", "--json", status=4).json["steps"]) == 2


def test_an_undefined_score_does_not_pass(cli):
    pd.read_csv("new-loans.csv").query("outcome == 'paid'").to_csv("new-loans.csv", index=False)
    for condition in ("auc>=0", "auc<=1", "recall:default>=0"):
        assert "cannot be computed" in cli(*PREDICT, *require(condition), status=4).err
    never_predicted = "fit", "loans.csv", "--model", "again", "-k", 900
    cli(*never_predicted, *require("precision:default>=0"), status=4)


def test_a_class_may_be_named_like_an_operator(cli):
    pd.read_csv("loans.csv").replace({"paid": "<=50K"}).to_csv("loans.csv", index=False)
    cli(*FIT, *require("recall:<=50K>=0.9"))
    cli(*FIT, *require("recall:<=50K<=0.1"), status=4)


def test_predict_gives_every_measure_beside_the_estimate(cli):
    model, new = load_model("loans"), pd.read_csv("new-loans.csv")
    labels = np.searchsorted(model.classes_, new["outcome"])
    exact = Scored(model.model_.target, labels, model.predict_proba(new), np.ones(600))
    done = cli(*PREDICT, "--chunk-rows", 250, "--json").json
    for name, score in exact.scores().items():
        assert done["score"][name] == pytest.approx(score, abs=1e-3)
        assert done["expected"][name] == estimate_of(model).scores[name]
    assert done["expected"]["recall:default"] == model.class_scores()["recall"]["default"]
    assert f"fit expected {done['expected']['auc']:.3f}" in cli(*PREDICT).out
    with_cost = cli(*PREDICT, "--cost", "default=10", "--json").json["expected"]
    assert with_cost["recall:default"] > done["expected"]["recall:default"] + 0.3


def test_a_rare_class_is_not_headlined_by_accuracy(cli):
    outputs = cli(*FIT, "--report", "page.html").out, cli(*PREDICT).out
    for text in (*outputs, Path("page.html").read_text()):
        assert text.index("AUC") < text.lower().index("accuracy")


def test_a_few_stray_labels_do_not_set_the_headline(cli):
    labels = ["low"] * 99 + ["unsure"] * 2 + ["high"] * 99
    pd.DataFrame({"x": np.arange(200) / 3, "y": labels}).to_csv("stray.csv", index=False)
    assert "Expected accuracy" in cli("fit", "stray.csv", "--model", "m", "-k", 5).out


def test_the_nightly_job_holds_back_shuffled_features(cli):
    for folder in ("data/loans", "jobs"):
        shutil.copytree(ROOT / folder, folder)
    cli("fit", "data/loans/history.csv", "--id", "loan", "--model", "out/loans", "-k", 50)
    settled = pd.read_csv("data/loans/settled.csv")
    shuffled = settled.sample(frac=1, random_state=0).assign(outcome=list(settled["outcome"]))
    shuffled.to_csv("data/loans/settled.csv", index=False)
    assert "AUC is" in cli("run", "jobs/nightly.toml", status=4).err
    assert load_model("out/loans").model_.n_rows == 2000
