"""What belongs to the whole process: its memory limit, BLAS threads, forks and output."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, default_client
from threadpoolctl import ThreadpoolController

from knn_dask import KNNClassifier
from knn_dask.parallel import scheduler
from knn_dask.parallel.running import gather
from knn_dask.parallel.scheduler import one_blas_thread, use_scheduler, worker_memories
from knn_dask.parallel.tasks import task

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs control groups and fork")


@linux
@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/", {"memory.max": "5000"}),
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "5000", "slurm/job/step/memory.max": "max"},
        ),
        ("3:cpu:/\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_a_containers_or_a_jobs_limit_is_the_memory(tmp_path, monkeypatch, own, limits):
    for name, text in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(scheduler, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(scheduler, "_CGROUP_ROOT", tmp_path)
    assert worker_memories() == [5000]


def test_overlapping_fits_restore_the_blas_threads():
    blas = ThreadpoolController().select(user_api="blas")

    def threads():
        return {library["num_threads"] for library in blas.info()}

    with blas.limit(limits=2):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}


@linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:These columns look like identifiers")
def test_a_fork_answers_without_its_parents_client(client):
    X = np.arange(40.0)[:, None]
    model = KNNClassifier(3).fit(X, X[:, 0] > 19)

    def answer():
        refitted = KNNClassifier().fit(X, X[:, 0] > 19)
        assert gather([task(os.getpid)]) == [os.getpid()]
        assert model.predict([[1], [38]]).tolist() == refitted.predict([[1], [38]]).tolist()

    child = multiprocessing.get_context("fork").Process(target=answer)
    child.start()
    child.join(200)
    child.kill()
    assert child.exitcode == 0


def test_a_local_worker_comes_back_even_if_its_nanny_has_given_up():
    with use_scheduler("local", workers=1, patience=200):
        cluster = default_client().cluster
        (nanny,) = cluster.workers.values()
        cluster.sync(nanny.close)
        assert gather([task(abs, -1)]) == [1]


def test_labels_that_the_terminal_cannot_show_are_escaped(tmp_path):
    rows = "".join(f"{x},{'Łódź' if x < 6 else 'Köln'}\n" for x in range(12))
    (tmp_path / "t.csv").write_text(f"x,label\n{rows}", "utf-8")
    command = ["fit", tmp_path / "t.csv", "-k", "1", "--model", tmp_path / "Łódź"]
    done = subprocess.run(
        [sys.executable, "-m", "knn_dask", *command],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert "\\u0141ód\\u017a" in done.stdout.decode("cp1252")


def test_local_workers_take_no_client_without_their_certificate():
    with use_scheduler("local", workers=1):
        address = default_client().scheduler.address
        assert address.startswith("tls://127.0.0.1:")
        with pytest.raises(OSError, match=r"reset|closed|Timed out"):
            Client(address.replace("tls:", "tcp:"), timeout=1, set_as_default=False)
