"""Schedulers, deadlines and faults, with real worker processes."""

import contextlib
import os
import signal
import socket
import threading
import time
import weakref

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, default_client

from knn_dask import InputError, KNNClassifier
from knn_dask.common.errors import RunError
from knn_dask.parallel.bags import bag_of, map_items, stream_bags
from knn_dask.parallel.running import gather, stream
from knn_dask.parallel.scheduler import thread_count, use_scheduler
from knn_dask.parallel.tasks import Call, task
from knn_dask.parallel.worker_files import workers_can_see
from tests import made


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def test_results_come_in_order_and_few_tasks_are_drawn_ahead(anywhere):
    drawn = []

    def tasks():
        for i in range(12):
            drawn.append(i)
            yield task(lambda n, _: n * n, i, Call(time.sleep, 0.05 * (i % 3 == 0)))

    for expected, (position, result) in enumerate(stream(tasks(), window=3, in_order=True)):
        assert (position, result) == (expected, expected**2)
        assert len(drawn) <= position + 3
    assert len(drawn) == 12


def test_a_call_is_made_once_and_its_result_is_freed_once_used():
    made_arrays = []

    def make():
        array = np.ones(3)
        made_arrays.append(weakref.ref(array))
        return array

    def alive(*_):
        return [reference() is not None for reference in made_arrays]

    twice = Call(make)
    assert gather([task(alive, Call(len, Call(make)), twice, twice)]) == [[False, True]]


def test_a_tasks_error_reaches_the_caller(anywhere):
    with pytest.raises(ZeroDivisionError):
        gather([task(divmod, 1, 0)])


def test_bags_are_drawn_in_turn_and_their_items_start_in_order():
    started, drawn = [], []

    def scale(item, factor):
        started.append(item)
        return item * factor

    def bags():
        for factor in (1, 10, 100):
            drawn.append(factor)
            yield map_items(bag_of([3, 1, 4, 2]), scale, factor)

    with use_scheduler("threads", workers=1):
        results = stream_bags(bags(), None, 12, str)
        assert (next(results), drawn) == ((0, 3), [1])
        assert dict(results)[9] == 100
    assert started == [3, 1, 4, 2] * 3


def test_work_inside_a_task_does_not_spread(anywhere):
    assert gather([task(thread_count)]) == [1]


def test_leaving_the_loop_cancels_the_rest(client):
    for _ in stream([task(time.sleep, 0.2 * i) for i in range(5)]):
        break
    deadline = time.monotonic() + 20
    while any(client.processing().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(client.processing().values())


def test_workers_see_only_what_exists(client, tmp_path):
    (tmp_path / "file").write_text("x")
    assert workers_can_see(tmp_path)
    assert workers_can_see(tmp_path / "file")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_closed_port_is_a_clear_failure():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with (
            pytest.raises(RunError, match="No Dask scheduler answered"),
            use_scheduler(address, patience=1),
        ):
            pass


def test_a_misspelled_scheduler_is_named():
    with pytest.raises(InputError, match="'thread' is none of"), use_scheduler("thread"):
        pass


def test_local_workers_listen_on_loopback_only():
    with use_scheduler("local", workers=1):
        pids = [os.getpid(), *default_client().run(os.getpid).values()]
        sockets = [c for pid in pids for c in psutil.Process(pid).net_connections()]
    assert {c.laddr.ip for c in sockets if c.status == "LISTEN"} == {"127.0.0.1"}


def test_another_version_is_named_before_work_starts(client):
    def set_version(version):
        import knn_dask

        before, knn_dask.__version__ = knn_dask.__version__, version
        return before

    odd = next(iter(client.nthreads()))
    before = client.run(set_version, "0.0.1", workers=[odd])[odd]
    try:
        with pytest.raises(RunError, match=f"worker {odd} has 0.0.1"):
            gather([task(abs, 1)])
    finally:
        client.run(set_version, before, workers=[odd])


@contextlib.contextmanager
def own_cluster(**options):
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(threads_per_worker=1, host="127.0.0.1", **loopback, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_workers_that_stay_paused_for_memory_end_the_job():
    low = {"distributed.worker.memory.pause": 0.001}
    with dask.config.set(low), own_cluster(n_workers=1, memory_limit="4GB"):
        time.sleep(0.5)  # until the worker has looked at its memory
        with pytest.raises(RunError, match="paused for lack of memory"), use_scheduler(patience=1):
            gather([task(abs, 1)])


def test_a_worker_without_the_package_is_named(tmp_path):
    def hide_package():
        import sys

        sys.modules["knn_dask"] = None

    with own_cluster(n_workers=1) as client:
        client.run(hide_package)
        with pytest.raises(RunError, match=r"worker \S+ has none"):
            gather([task(abs, 1)])


def test_sharded_work_survives_lost_workers_but_not_their_staying_away():
    X, y, queries = made.lattice(0, rows=90)
    expected = KNNClassifier(5).fit(X, y).predict_proba(queries)
    with own_cluster(n_workers=2) as client:
        model = KNNClassifier(5).fit(da.from_array(X, 30), y)
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)
        np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-9)
        client.wait_for_workers(2)
        threading.Timer(0.3, client.cluster.scale, [0]).start()
        with pytest.raises(RunError, match="no workers"), use_scheduler(patience=1):
            gather([task(time.sleep, 0.5) for _ in range(200)])
