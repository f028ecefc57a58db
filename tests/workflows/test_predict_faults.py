"""Predicting on real worker processes, and when things go wrong."""

import errno
import gc
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from knn_dask import KNNClassifier, save_model
from knn_dask.common.errors import InputError
from knn_dask.parallel.scheduler import use_scheduler
from knn_dask.storage.locations import Location
from knn_dask.tables.formats.parquet import ParquetFile
from knn_dask.workflows.predict import input as predict_input
from knn_dask.workflows.predict import parts
from knn_dask.workflows.predict.output import OutputOptions
from knn_dask.workflows.predict.run import predict
from knn_dask.workflows.predict.scores import ChunkCounts
from tests.s3 import use_environment


@pytest.fixture
def job(tmp_path):
    generator = np.random.default_rng(0)
    X, queries = (
        pd.DataFrame(generator.normal(size=(n, 2)), columns=["p", "q"]) for n in (99, 600)
    )
    estimator = KNNClassifier(3).fit(X, np.where(X["p"] > X["q"], "a", "b"))
    job = SimpleNamespace(X=X, queries=queries, expected=estimator.predict_proba(queries))
    job.model, job.out = tmp_path / "model", tmp_path / "out"
    job.csv, job.parquet = tmp_path / "new.csv", tmp_path / "new.parquet"
    save_model(estimator, job.model)
    queries.to_csv(job.csv, index=False)
    queries.to_parquet(job.parquet, row_group_size=70)
    job.run = lambda data=job.parquet, out=job.out, chunk_rows=30, **more: predict(
        job.model, data, out, chunk_rows=chunk_rows, **more
    )
    return job


def assert_complete(job, out=None):
    out = str(out or job.out)
    output = pd.read_csv(out) if out.endswith(".csv") else pd.read_parquet(out)
    assert list(output["row"]) == list(range(600))
    np.testing.assert_allclose(output[["proba_a", "proba_b"]], job.expected, atol=1e-12)


@contextmanager
def after_three_parts(action):
    """Calls `action` on the client, in the middle of a run."""
    add, calls = ChunkCounts.add, []

    def counting(self, other):
        add(self, other)
        calls.append(None)
        if len(calls) == 3:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ChunkCounts, "add", counting)
        yield


def interrupt(job, **arguments):
    with (
        after_three_parts(lambda: signal.raise_signal(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        job.run(**arguments)


@pytest.mark.parametrize(("data", "out"), [("csv", "out"), ("parquet", "out.csv")])
def test_an_interrupted_run_publishes_nothing_and_resumes(job, tmp_path, data, out):
    arguments = {"data": getattr(job, data), "out": tmp_path / out}
    interrupt(job, **arguments)
    assert not (tmp_path / out).exists()
    done = job.run(**arguments)
    assert 70 <= done.resumed_rows < done.rows == 600
    assert done.predictions == job.run(**arguments).predictions
    assert_complete(job, tmp_path / out)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("change", ["model", "input", "options", "chunks"])
def test_nothing_is_resumed_after_a_change(job, change):
    interrupt(job)
    if change == "model":
        save_model(KNNClassifier(1).fit(job.X, job.X["p"] > 0), job.model)
    if change == "input":
        job.queries[::-1].to_parquet(job.parquet, row_group_size=70, index=False)
    arguments = {
        "options": {"output_options": OutputOptions(margin=True)},
        "chunks": {"chunk_rows": 35},
    }
    assert job.run(**arguments.get(change, {})).resumed_rows == 0
    assert len(pd.read_parquet(job.out)) == 600


def test_an_input_that_changes_during_the_run_is_not_published(job):
    with after_three_parts(job.parquet.touch), pytest.raises(InputError, match="changed"):
        job.run()
    assert not job.out.exists()


def test_a_part_may_be_written_twice(job, monkeypatch):
    write = parts.write_part
    monkeypatch.setattr(
        "knn_dask.workflows.predict.parts.write_part", lambda *a: write(*a) and write(*a)
    )
    assert job.run().rows == 600
    assert_complete(job)


def test_a_full_disk_leaves_the_earlier_output(job, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    job.run()
    with (
        after_three_parts(lambda: monkeypatch.setattr(Location, "write", full)),
        pytest.raises(OSError, match="No space"),
    ):
        job.run()
    assert_complete(job)


def test_a_closed_scheduler_port_is_a_clear_failure(job, cli):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        arguments = ["--out", job.out, "--scheduler", address, "--patience", 0.5]
        assert "No Dask scheduler" in cli("predict", job.model, job.csv, *arguments, status=1).err


def forbid_on_client(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail(f"the client called {name}"))


@pytest.mark.parametrize("chunk_rows", [30, 200])
def test_workers_read_and_write_shared_parquet(job, client, monkeypatch, chunk_rows):
    forbid_on_client(monkeypatch, ParquetFile, "blocks")
    forbid_on_client(monkeypatch, parts.FolderWriter, "write_table")
    job.run(chunk_rows=chunk_rows)
    assert_complete(job)


def test_a_row_group_too_large_for_a_worker_is_streamed(job, client, monkeypatch):
    monkeypatch.setattr(predict_input, "MAX_WORKER_CELLS", 100)
    job.run()
    assert_complete(job)


def test_a_workers_bad_cell_is_reported_by_place(job, client):
    job.queries.loc[400, "q"] = np.inf
    job.queries.to_parquet(job.parquet, row_group_size=70)
    with pytest.raises(InputError, match=r"new\.parquet, row 401, column 'q'"):
        job.run()


def test_object_storage_holds_input_and_output(job, client, s3, s3_environment, monkeypatch):
    client.run(use_environment, s3_environment)
    job.queries.to_parquet(f"{s3}/new/0.parquet", row_group_size=200)
    forbid_on_client(monkeypatch, ParquetFile, "blocks")
    arguments = {"data": f"{s3}/new", "out": f"{s3}/out", "chunk_rows": 50}
    interrupt(job, **arguments)
    assert job.run(**arguments).resumed_rows >= 150
    assert_complete(job, f"{s3}/out")
    job.run(f"{s3}/new", f"{s3}/out.csv", 300)
    assert_complete(job, f"{s3}/out.csv")


def test_thirty_jobs_on_one_client_follow_the_model_and_leave_nothing(job, client):
    for number in range(30):
        save_model(KNNClassifier(1).fit(job.X, np.full(99, number)), job.model)
        job.run(job.csv, chunk_rows=600)
        assert set(pd.read_parquet(job.out)["prediction"]) == {number}
    gc.collect()
    wait_until(lambda: not client.who_has())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_command_cancels_its_work_and_resumes(job, client, tmp_path, stop, status):
    job.queries.to_parquet(job.parquet)
    script = "from knn_dask.cli.main import main; main()"
    arguments = ["predict", job.model, job.parquet, "--out", job.out, "--chunk-rows", "10"]
    arguments += ["--scheduler", client.scheduler.address]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE
    ) as command:
        wait_until(lambda: list(tmp_path.glob(".out*/part-*")) or command.poll() is not None)
        command.send_signal(stop)
        assert b"Traceback" not in command.communicate()[1]
    assert command.returncode == status
    wait_until(lambda: not any(client.processing().values()))
    assert not job.out.exists()
    with use_scheduler("threads"):
        assert 0 < job.run(chunk_rows=10).resumed_rows < 600
    assert_complete(job)
