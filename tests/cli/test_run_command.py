import shutil
from pathlib import Path

import distributed
import pandas as pd
import pytest

from knn_dask import load_model

JOB = """
[[step]]
name = "train"
command = "fit"
data = "../iris.csv"
model = "out/model"
rule = "fuzzy"
k = 3
drop = ["sepal_width_cm", "sepal_length_cm"]
header = true
set = { p = 3 }

[[step]]
name = "predict"
model = "out/model"
input = "../iris*.csv"
out = "out/p.csv"
chunk_rows = 80
abstain-below = 0.5
margin = false
"""


@pytest.fixture
def job(tmp_path, samples):
    shutil.copy(samples / "iris.csv", tmp_path)
    (tmp_path / "jobs").mkdir()

    def job(text=JOB):
        (tmp_path / "jobs/job.toml").write_text(text)
        return tmp_path / "jobs/job.toml"

    return job


def test_steps_take_the_commands_options_and_paths_beside_the_file(cli, job):
    path, here = job(), Path.cwd()
    steps = cli("run", path, "--json").json["steps"]
    assert [(step["name"], step["status"]) for step in steps] == [("train", 0), ("predict", 0)]
    assert steps[1]["result"]["rows"] == len(pd.read_csv(path.parent / "out/p.csv")) == 150
    model = load_model(path.parent / "out/model")
    assert (model.n_neighbors_, model.p, model.n_features_in_) == (3, 3, 2)
    assert Path.cwd() == here


def test_the_whole_job_has_one_connection(cli, job, cluster, monkeypatch):
    start, clients = distributed.Client.start, []
    monkeypatch.setattr(
        distributed.Client, "start", lambda c, **kw: clients.append(c) or start(c, **kw)
    )
    said = cli("run", job(f'scheduler = "{cluster.scheduler_address}"\n{JOB}'))
    assert len(clients) == 1
    assert "[2/2] predict" in said.out


def test_the_command_line_overrides_the_files_scheduler(cli, job):
    path = job(f'scheduler = "nowhere"\nmemory-limit = "1GB"\n{JOB}')
    assert "150 predictions" in cli("run", path, "--scheduler", "threads").out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chunk_rows", "chunks", "step 'predict': predict has no option 'chunks'"),
        ("= 80", '= "many"', "step 'predict': Invalid value for '--chunk-rows'"),
        ("margin = false", 'margin = "no"', "margin takes true or false"),
        ('out = "out/p.csv"', "", "predict needs out"),
        ('name = "predict"', 'name = "guess"', "step 'guess': set command"),
        ('name = "predict"', 'name = "train"', "the same name"),
        ("../iris*.csv", "iris.csv", "iris.csv does not exist"),
        ("margin = false", 'decimal = "x"', "--decimal takes"),
        ("margin = false", 'scheduler = "local"', "applies to the whole job"),
        ('"fuzzy"', '"fuzy"', "Unknown rule"),
        ("[[step]]", 'workers = "two"\n[[step]]', "not a setting of the whole job"),
        ("k = 3", "k = ", "line 8"),
        (JOB, "", "has no steps"),
    ],
    ids=range(13),
)
def test_a_mistake_anywhere_stops_the_job_before_its_first_step(cli, job, old, new, message):
    path = job(JOB.replace(old, new, 1))
    assert message in cli("run", path, status=2).err
    assert not (path.parent / "out").exists()


def test_check_runs_nothing(cli, job):
    path = job()
    assert "2 valid steps: train, predict" in cli("run", path, "--check").out
    assert not (path.parent / "out").exists()


def test_the_quickstart_classifies_the_penguins(cli, samples, tmp_path):
    root = samples.parents[1]
    shutil.copytree(root / "data", tmp_path / "data")
    shutil.copytree(root / "jobs", tmp_path / "jobs")
    steps = cli("run", tmp_path / "jobs/quickstart.toml", "--json").json["steps"]
    assert [step["command"] for step in steps] == ["rebuild", "recommend", "fit", "predict"]
    assert steps[-1]["result"]["score"]["accuracy"] > 0.95
    assert len(pd.read_csv(tmp_path / "out/penguins.csv")) == 69
