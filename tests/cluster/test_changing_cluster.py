"""Real workers that join, die, start at zero and have disks of their own."""

import operator
import os
import time

import dask
import pandas as pd
import pytest
from distributed import Client, default_client
from sklearn.dummy import DummyClassifier

from jobs.chaos.fleet import can_hide_folders, empty_fleet, meanwhile
from jobs.chaos.run import content, table
from knn_dask import evaluate, measure_tables
from knn_dask.common.errors import RunError
from knn_dask.parallel import shard_files
from knn_dask.parallel.running import gather, stream
from knn_dask.parallel.scheduler import use_scheduler, worker_memories
from knn_dask.parallel.tasks import task
from knn_dask.parallel.worker_files import workers_can_see
from knn_dask.study.splits import Splitting
from knn_dask.tables.files.table import TableRequest
from knn_dask.workflows.fit import fit
from knn_dask.workflows.predict import input as predict_input
from knn_dask.workflows.predict import parts, run
from knn_dask.workflows.rebuild import MeasurementFailure, measure_corpus

own_disks = pytest.mark.skipif(not can_hide_folders(), reason="needs private mounts")


@pytest.fixture(scope="module")
def scheduler():
    with empty_fleet() as fleet:
        yield fleet


@pytest.fixture
def fleet(scheduler):
    """No workers yet, and an active client."""
    with Client(scheduler.address) as client, use_scheduler(patience=200):
        yield scheduler
        scheduler.kill(scheduler.alive())
        wait_until(lambda: not client.nthreads())


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def tended(fleet, wanted):
    """Adds a worker whenever there are fewer than `wanted()`."""

    def tend(done):
        while not done.wait(0.1):
            if len(fleet.alive()) < wanted():
                fleet.add()

    return meanwhile(tend)


def fit_and_predict(folder, name):
    table(90).to_csv(folder / "train.csv", index=False)
    table(60).to_parquet(folder / "new.parquet", row_group_size=40)
    model, out = folder / name / "model", folder / name / "out"
    fit(TableRequest(folder / "train.csv", shard_rows=40), model, "knn", n_neighbors=3)
    assert run.predict(model, folder / "new.parquet", out, chunk_rows=20).rows == 60
    return content(folder / name)


@own_disks
@pytest.mark.parametrize("joined", ["before the disk check", "after the disk check"])
def test_a_worker_with_its_own_disk_loses_no_row(fleet, tmp_path, monkeypatch, joined):
    with use_scheduler("threads"):
        calm = fit_and_predict(tmp_path, "calm")
    fleet.add(hidden=str(tmp_path))
    default_client().wait_for_workers(1)
    assert not workers_can_see(tmp_path)
    if joined == "after the disk check":
        for module in (shard_files, predict_input, parts):
            monkeypatch.setattr(module, "workers_can_see", lambda path: True)
    assert fit_and_predict(tmp_path, "blind") == calm


@own_disks
def test_a_worker_with_its_own_disk_is_sent_tables(fleet, tmp_path):
    table(40).to_csv(tmp_path / "t.csv", index=False)
    table(70).to_parquet(tmp_path / "parts", partition_cols=["label"])
    (tmp_path / "bad.csv").write_text("a,b\n")
    requests = {path.name: TableRequest(path) for path in tmp_path.iterdir()}
    with use_scheduler("threads"):
        calm = dict(measure_corpus(requests))
    fleet.add(hidden=str(tmp_path))
    assert dict(measure_corpus(requests)) == calm
    assert calm["parts"].rows == 70
    assert str(tmp_path / "bad.csv") in calm["bad.csv"].reason
    assert measure_tables([tmp_path / "t.csv"]).compute()[0]["rows"] == 40


def test_workers_killed_during_predict_cost_nothing(fleet, tmp_path, monkeypatch):
    def kill_all_once(folder, tried):
        if tried.name.endswith("020.parquet"):
            killed.extend(client.run(os.getpid).values())
            for pid in killed:
                os.kill(pid, 9)
        finish(folder, tried)

    killed, finish, client = [], parts.finish_saving, default_client()
    with use_scheduler("threads"):
        calm = fit_and_predict(tmp_path, "calm")
    monkeypatch.setattr(parts, "finish_saving", kill_all_once)
    with tended(fleet, lambda: 2):
        assert fit_and_predict(tmp_path, "rough") == calm
    assert killed


def test_only_the_table_that_kills_its_worker_is_blamed(fleet, tmp_path):
    class Poison(str):
        def __hash__(self):
            if os.getpid() != client_pid:
                os._exit(1)
            return super().__hash__()

    client_pid, requests = os.getpid(), {}
    for rows in (60, 50, 40):
        table(rows).to_csv(tmp_path / f"{rows}.csv", index=False)
        requests[rows] = TableRequest(tmp_path / f"{rows}.csv", Poison("a") if rows == 60 else None)
    with tended(fleet, lambda: 1):
        found = dict(measure_corpus(requests))
    assert isinstance(found.pop(60), MeasurementFailure)
    assert {rows: one.rows for rows, one in found.items()} == {50: 50, 40: 40}


def test_only_the_rule_that_kills_its_worker_is_blamed(fleet):
    class Fatal(DummyClassifier):
        def fit(self, X, y):
            os._exit(1)

    data, rules = table(40), {"fatal": Fatal(), "fine": DummyClassifier()}
    with tended(fleet, lambda: 1):
        study = evaluate(
            {"t": (data[["a"]], data["label"])}, rules, splitting=Splitting(holdout=0.3)
        )
    assert study.failures["rule"].tolist() == ["fatal"]
    assert list(study.summary.index) == ["fine"]


def test_a_graph_goes_on_after_several_of_its_tasks_are_blamed(fleet, tmp_path):
    def die_at_first(number):
        deaths = len(list(tmp_path.iterdir()))
        if deaths <= dask.config.get("distributed.scheduler.allowed-failures"):
            (tmp_path / str(deaths)).touch()
            os._exit(1)
        return number

    # Both first tasks fail at one death, and Dask releases the task that follows one of them.
    branches = [task(abs, task(die_at_first, number)) for number in (-1, -2)]
    with tended(fleet, lambda: 1):
        assert gather([task(operator.add, *branches)]) == [3]


@pytest.mark.parametrize("check", ["version", "disk"])
def test_a_worker_may_die_while_it_is_checked(fleet, tmp_path, check):
    def die_when_checked():
        import importlib.metadata

        if check == "version":
            importlib.metadata.version = lambda name: os._exit(1)
        else:
            stat = os.stat
            os.stat = lambda path, **more: (
                os._exit(1) if ".probe" in str(path) else stat(path, **more)
            )

    fleet.add()
    default_client().wait_for_workers(1)
    default_client().run(die_when_checked)
    (doomed,) = fleet.alive()
    with tended(fleet, lambda: 1):
        assert workers_can_see(tmp_path)
        assert gather([task(abs, -1)]) == [1]
    assert doomed not in fleet.alive()


def test_an_adaptive_cluster_is_woken_from_zero(fleet):
    client = default_client()
    with tended(fleet, lambda: min(client.sync(client.scheduler.adaptive_target), 1)):
        assert worker_memories() == [10**9]
    fleet.kill(fleet.alive())
    wait_until(lambda: not client.nthreads())
    with tended(fleet, lambda: min(client.sync(client.scheduler.adaptive_target), 1)):
        assert gather([task(abs, -1)]) == [1]


def test_a_cluster_that_grows_is_used_in_full(fleet):
    def busy():
        time.sleep(0.2)
        return os.getpid()

    def tasks():
        for place in range(3000):
            ahead.append(place - len(pids))
            yield task(busy)

    fleet.add()
    default_client().wait_for_workers(1)
    pids, ahead = [], []
    for _, pid in stream(tasks()):
        pids.append(pid)
        if len(pids) == 1:
            for _ in range(4):
                fleet.add()
        if len(set(pids)) == 5 and max(ahead) == 10:
            break
    assert (len(set(pids)), max(ahead)) == (5, 10)


def test_a_cluster_that_stays_empty_ends_the_job_and_publishes_nothing(fleet, tmp_path):
    with use_scheduler("threads"):
        fit_and_predict(tmp_path, "calm")
    out = tmp_path / "calm" / "out"
    with pytest.raises(RunError, match="no workers"), dask.config.set({"knn-dask.patience": 1}):
        run.predict(tmp_path / "calm" / "model", tmp_path / "train.csv", out)
    assert len(pd.read_parquet(out)) == 60
