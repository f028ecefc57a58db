"""Monitoring a cluster, whose workers may join or die at any time, and starting a local one."""

import logging
import math
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import dask

from knn_dask.common.errors import InputError, RunError

if TYPE_CHECKING:
    from distributed import Client

PATIENCE_KEY = "knn-dask.patience"
_DEFAULT_PATIENCE_SECONDS = 60
#: A busy job asks the scheduler about its workers this often.
_REFRESH_SECONDS = 0.5
#: For each client, the addresses of the workers whose versions have been checked.
_CHECKED_WORKERS: "weakref.WeakKeyDictionary[Client, set[str]]" = weakref.WeakKeyDictionary()
_LOCAL_CLUSTER_SETTINGS = {
    # The libraries alone can fill 80% of a small worker, where Dask would pause it for good.
    "distributed.worker.memory.pause": 0.9,
    # Dask gives up on a worker that is absent 15 seconds after a death, even after another one.
    "distributed.deploy.lost-worker-timeout": "365d",
}
_RESTART_SECONDS = 1.0


def patience() -> float:
    """The seconds that a job waits on a cluster with no workers."""
    return float(dask.config.get(PATIENCE_KEY, _DEFAULT_PATIENCE_SECONDS))


def worker_reports(client: "Client") -> list[dict[str, Any]]:
    """The scheduler's information on each worker. By default Dask lists only a few."""
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


class ClusterMonitor:
    """Counts threads, checks new workers' versions, and raises if the cluster cannot work."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._last_working = time.monotonic()
        self._last_refresh = -math.inf
        self.threads = 0
        self.refresh()

    def refresh(self, force: bool = True) -> None:
        """Ask the scheduler about its workers. Without `force`, a recent answer will do."""
        if not force and time.monotonic() - self._last_refresh < _REFRESH_SECONDS:
            return
        workers = self._threads_by_worker()
        self.threads = sum(workers.values())
        checked = _CHECKED_WORKERS.setdefault(self._client, set())
        if not workers.keys() <= checked:
            _check_versions(self._client)
            checked.update(workers)
        self._last_refresh = time.monotonic()
        if workers and not self._all_paused():
            self._last_working = self._last_refresh
        elif self._last_refresh - self._last_working > patience():
            raise RunError(
                f"Every worker has been paused for lack of memory for {patience():g} seconds: "
                "use smaller chunks or shards, or larger workers."
                if workers
                else f"The cluster has had no workers for {patience():g} seconds: "
                "start some, or raise --patience."
            )

    def await_worker(self) -> None:
        """Wait for a worker. An adaptive cluster starts one only when a task is waiting."""
        if self.threads:
            return
        waiting = self._client.submit(int, pure=False)
        while not self.threads:
            time.sleep(_REFRESH_SECONDS)
            self.refresh()
        waiting.release()

    def _threads_by_worker(self) -> dict[str, int]:
        with suppress(OSError, AttributeError):
            if self._client.status == "running":
                return dict(self._client.nthreads())
        raise RunError("The connection to the Dask scheduler is lost.")

    def _all_paused(self) -> bool:
        """Whether all workers are idle and paused for memory. Dask would then wait for ever."""
        if time.monotonic() - self._last_working < _REFRESH_SECONDS:  # Short jobs do not ask.
            return False
        reports = worker_reports(self._client)
        return bool(reports) and all(
            worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")
            for worker in reports
        )


def retry_with_inputs(key: str, dask_scheduler: Any) -> None:
    """On the scheduler, run a failed task again, with every failed task that it needs.

    Dask's own retry follows only unbroken chains of failed tasks. When several inputs fail at once,
    the tasks between them and the result may be released instead. Those keep their blame, and would
    fail again or wait for ever. Retrying a shared input leaves other results waiting in the same
    way, so all the scheduler's tasks are checked.
    """
    tasks = dask_scheduler.tasks
    needed = [tasks[key]]
    while failed := [one.key for one in needed if one.state == "erred"]:
        dask_scheduler.stimulus_retry(failed)
        waiting = [one for one in tasks.values() if one.state == "waiting"]
        needed = [dependency for one in waiting for dependency in one.dependencies]
    for one in tasks.values():
        if one.state != "erred":
            one.exception_blame = None


@contextmanager
def local_cluster(workers: int, memory_limit: str | None) -> Iterator[None]:
    """Run the block with a client of single-threaded worker processes on loopback."""
    from distributed import Client, LocalCluster

    try:
        limit = "auto" if memory_limit is None else dask.utils.parse_bytes(memory_limit)
    except ValueError:
        raise InputError(f"--memory-limit {memory_limit!r} is not a size such as 2GB.") from None
    with (
        dask.config.set(_LOCAL_CLUSTER_SETTINGS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            # Temporary certificates: otherwise any user of this machine could run code as this one.
            security=True,
            # Left to themselves, the HTTP servers bind every interface.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster),
    ):
        finished = threading.Event()
        restarter = threading.Thread(target=_replace_nannies, args=(cluster, finished), daemon=True)
        restarter.start()
        try:
            yield
        finally:
            finished.set()
            restarter.join()


def _replace_nannies(cluster: Any, finished: threading.Event) -> None:
    """Replace closed nannies. A nanny gives up if its worker dies again while restarting."""
    while not finished.wait(_RESTART_SECONDS):
        for name, nanny in list(cluster.workers.items()):
            if nanny.status.name in ("closed", "failed"):
                del cluster.workers[name]
                cluster.scale(len(cluster.worker_spec))


def _check_versions(client: "Client") -> None:
    """Raise if a process has another version of knn-dask, and warn about other packages."""

    def installed() -> dict[str, str | None]:  # Nested, so it unpickles without the package.
        import importlib
        import importlib.metadata

        found: dict[str, str | None] = {}
        try:
            found["knn-dask"] = importlib.import_module("knn_dask").__version__
            for name in ("pyarrow", "scikit-learn"):  # Dask's own check leaves these out
                found[name] = importlib.metadata.version(name)
        except ImportError:
            found["knn-dask"] = None
        return found

    ours = installed()
    answers = client.run(installed, on_error="ignore")  # A worker may die while it is asked.
    theirs = {f"worker {address}": found for address, found in answers.items()}
    theirs["the scheduler"] = client.run_on_scheduler(installed)
    for name, version in ours.items():
        mismatches = [
            f"{who} has {found[name] or 'none'}"
            for who, found in theirs.items()
            if found[name] != version
        ]
        if mismatches:
            others = ", ".join(mismatches)
            message = f"The client has {name} {version}, but {others}: install the same there."
            if name == "knn-dask":
                raise RunError(message)
            warnings.warn(message, stacklevel=2)
