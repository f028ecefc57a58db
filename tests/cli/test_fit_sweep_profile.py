import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from knn_dask import load_model, read_table, sweep_k
from knn_dask.cli.fit import fit
from knn_dask.parallel import shards
from knn_dask.rules.registry import COMPARATORS, listed_rules
from knn_dask.workflows import training


@pytest.fixture
def penguins(samples):
    return samples / "penguins.csv"


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from knn_dask.cli.main import run; run(['fit', '--help']);"
        "sys.exit(bool({'numpy', 'dask', 'pandas', 'rich'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_help_lists_every_rule():
    listed = (
        fit.__annotations__["rule"].__metadata__[0].help.replace(",", "").replace(".", "").split()
    )
    assert set(listed_rules()) - set(COMPARATORS) <= set(listed)


def test_fit_says_how_it_read_and_what_it_chose(cli, penguins, tmp_path):
    outcome = cli("fit", penguins, "--model", tmp_path / "m")
    assert "The target is 'species'" in outcome.err
    for expected in ("nominal", "'Biscoe'", "Expected accuracy", "bill_length_mm"):
        assert expected in outcome.out
    assert type(load_model(tmp_path / "m")).__name__ == "AutoKNNClassifier"


def test_k_alone_means_plain_knn(cli, penguins, tmp_path):
    summary = cli("fit", penguins, "--model", tmp_path / "m", "-k", 4, "--json").json
    assert (summary["rule"], summary["k"], summary["shards"]) == ("knn", 4, 1)


def test_fit_searches_a_list_of_settings(cli, penguins, tmp_path):
    options = "--rule", "neutrosophic", "--set", "label-weight=0,1", "--json"
    swept = cli("sweep", penguins, *options).json
    cli("fit", penguins, "--model", tmp_path / "m", *options)
    model = load_model(tmp_path / "m")
    assert (model.label_weight, model.n_neighbors_) == (1, swept["k"])


@pytest.mark.parametrize("where", ["threads", "shared disk", "no shared disk"])
def test_shards_give_the_same_model(cli, penguins, tmp_path, where, request, monkeypatch):
    options = "--rule", "fuzzy-keller", "-k", 5, "--json"
    cli("fit", penguins, "--model", tmp_path / "whole", *options)
    if where != "threads":
        request.getfixturevalue("client")
    if where == "no shared disk":
        monkeypatch.setattr("knn_dask.parallel.shard_files.workers_can_see", lambda path: False)
    summary = cli(
        "fit", penguins, "--model", tmp_path / "split", "--shard-rows", 100, *options
    ).json
    assert summary["shards"] == 3
    folders = {path.name for path in (tmp_path / "split").iterdir() if path.is_dir()}
    assert folders == {"rows"}
    queries = read_table(penguins).assign(body_mass_g=4000)
    whole, split = (
        load_model(tmp_path / name).predict_proba(queries) for name in ("whole", "split")
    )
    np.testing.assert_allclose(split, whole, atol=1e-9)


def test_a_table_too_large_for_a_worker_is_sharded(cli, penguins, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "worker_memories", lambda: [120_000])
    monkeypatch.setattr(training, "max_shard_bytes", lambda: 10_000)
    assert cli("fit", penguins, "--model", tmp_path / "m", "-k", 3, "--json").json["shards"] > 1


def test_rows_keep_their_place_in_the_file(cli, tmp_path):
    (tmp_path / "t.csv").write_text("x,label\n0,a\n5,\n9,b\n")
    cli("fit", tmp_path / "t.csv", "--model", tmp_path / "m", "-k", 1)
    assert load_model(tmp_path / "m").explain(pd.DataFrame({"x": [8]}))["row"].tolist() == [2]


def test_a_groups_column_is_not_a_feature(cli, penguins, tmp_path):
    summary = cli("fit", penguins, "--model", tmp_path / "m", "--groups", "year", "--json").json
    assert "year" not in [column["name"] for column in summary["columns"]]


def test_sweep_matches_python_on_every_scheduler(cli, penguins, cluster):
    table = read_table(penguins)
    expected = sweep_k(table.drop(columns="species"), table["species"], cv=4)
    for scheduler in ("threads", cluster.scheduler_address):
        outcome = cli("sweep", penguins, "--cv", 4, "--scheduler", scheduler, "--json")
        assert "4/4" in outcome.err
        assert outcome.json["k"] == expected.best_k
        assert [row["brier"] for row in outcome.json["scores"]] == expected.scores["brier"].tolist()


@pytest.mark.parametrize("command", ["sweep", "profile"])
@pytest.mark.parametrize("name", ["curve.png", "curve.svg"])
def test_a_figure_replaces_only_our_own(cli, penguins, tmp_path, command, name):
    for _ in range(2):
        cli(command, penguins, "--plot", tmp_path / name)
    (tmp_path / name).write_text("mine")
    assert "did not write it" in cli(command, penguins, "--plot", tmp_path / name, status=2).err
    assert (tmp_path / name).read_text() == "mine"


def test_profile_writes_the_suspects(cli, tmp_path):
    labels = ["=a"] * 15 + ["b"] * 15
    labels[4] = "b"
    pd.DataFrame({"x": np.arange(30) ** 1.1, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    summary = cli("profile", tmp_path / "t.csv", "--suspects", tmp_path / "s.csv", "--json").json
    suspects = pd.read_csv(tmp_path / "s.csv")
    assert (suspects["row"][0], suspects["suggested"][0]) == (4, "'=a")
    assert summary["suspects"] == len(suspects)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "many"], "-k takes"),
        (["-k", "999"], "only 275 training rows"),
        (["--rule", "best"], "Unknown rule"),
        (["--rule", "auto", "-k", "3"], "chooses k"),
        (["--rule", "fuzzy", "--set", "p"], "NAME=VALUE"),
        (["--rule", "fuzzy", "--set", "p=-1"], "above 0"),
        (["-k", "3", "--metric", "cosine"], "numeric columns only"),
        (["-k", "3", "--class-weight", "Adelie"], "--class-weight takes"),
        (["--target", "bill_length_mm", "--rule", "fuzzy"], "regression"),
        (["--report", "page.pdf"], "ends in .html"),
        (["--shard-rows", "0"], "at least 1"),
    ],
)
def test_a_mistake_is_one_sentence_and_writes_nothing(cli, penguins, tmp_path, arguments, message):
    outcome = cli("fit", penguins, "--model", tmp_path / "m", "--quiet", *arguments, status=2)
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["rule", "name", "model"])
def test_a_setting_may_have_the_name_of_an_argument(cli, penguins, tmp_path, name):
    options = "--model", tmp_path / "model", "--rule", "knn", "--set", f"{name}=1"
    assert f"no parameter '{name}'" in cli("fit", penguins, *options, status=2).err
