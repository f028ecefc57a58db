"""What a cluster is like at this moment. Workers may join, leave or die at any other."""

import math
import time
import weakref
from typing import TYPE_CHECKING, Any

import dask

from knn_dask.common.errors import RunError
from knn_dask.parallel.versions import check_versions

if TYPE_CHECKING:
    from distributed import Client

PATIENCE_KEY = "knn-dask.patience"
_DEFAULT_PATIENCE_SECONDS = 60
#: A busy job asks the scheduler about its workers this often.
_LOOK_SECONDS = 0.5
_CHECKED: "weakref.WeakKeyDictionary[Client, set[str]]" = weakref.WeakKeyDictionary()


def patience() -> float:
    """The seconds that a job waits on a cluster with no workers."""
    return float(dask.config.get(PATIENCE_KEY, _DEFAULT_PATIENCE_SECONDS))


def worker_reports(client: "Client") -> list[dict[str, Any]]:
    """What the scheduler knows of each worker. Unless asked for all, Dask lists only a few."""
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


class ClusterWatch:
    """Counts threads, checks newcomers, and gives up once scheduler or workers are gone."""

    def __init__(self, client: "Client") -> None:
        self._client = client
        self._last_working = time.monotonic()
        self._last_look = -math.inf
        self.threads = 0
        self.look()

    def glance(self) -> None:
        """As `look`, unless that was done a moment ago."""
        if time.monotonic() - self._last_look >= _LOOK_SECONDS:
            self.look()

    def look(self) -> None:
        workers = self._workers()
        self.threads = sum(workers.values())
        checked = _CHECKED.setdefault(self._client, set())
        if not workers.keys() <= checked:
            check_versions(self._client)
            checked.update(workers)
        self._last_look = time.monotonic()
        if workers and not self._all_stalled():
            self._last_working = self._last_look
        elif self._last_look - self._last_working > patience():
            raise RunError(
                f"Every worker has been paused for lack of memory for {patience():g} seconds: "
                "use smaller chunks or shards, or larger workers."
                if workers
                else f"The cluster has had no workers for {patience():g} seconds: "
                "start some, or raise --patience."
            )

    def await_worker(self) -> None:
        """Return when there is a worker. An adaptive cluster starts none until a task waits."""
        if self.threads:
            return
        waiting = self._client.submit(int, pure=False)
        while not self.threads:
            time.sleep(_LOOK_SECONDS)
            self.look()
        waiting.release()

    def _workers(self) -> dict[str, int]:
        """The threads of each worker."""
        try:
            if self._client.status == "running":
                return dict(self._client.nthreads())
        except (OSError, AttributeError):
            pass
        raise RunError("The connection to the Dask scheduler is lost.")

    def _all_stalled(self) -> bool:
        """Dask pauses a worker that is short of memory, and waits for ever if none comes free."""
        if time.monotonic() - self._last_working < _LOOK_SECONDS:  # spares short jobs the question
            return False
        reports = worker_reports(self._client)
        return bool(reports) and all(
            worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")
            for worker in reports
        )
