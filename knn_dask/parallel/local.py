"""Worker processes on loopback, which come back however they were lost."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask

from knn_dask.common.errors import InputError

_SETTINGS = {
    # The libraries alone can fill 80% of a small worker, where Dask would pause it for good.
    "distributed.worker.memory.pause": 0.9,
    # Dask gives up on a worker that is absent 15 seconds after a death, even after another one.
    "distributed.deploy.lost-worker-timeout": "365d",
}
_REVIVE_SECONDS = 1.0


@contextmanager
def local_cluster(workers: int, memory_limit: str | None) -> Iterator[None]:
    """The block's active client has this many workers of one thread."""
    from distributed import Client, LocalCluster

    try:
        limit = "auto" if memory_limit is None else dask.utils.parse_bytes(memory_limit)
    except ValueError:
        raise InputError(f"--memory-limit {memory_limit!r} is not a size such as 2GB.") from None
    with (
        dask.config.set(_SETTINGS),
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
        reviver = threading.Thread(target=_revive, args=(cluster, finished), daemon=True)
        reviver.start()
        try:
            yield
        finally:
            finished.set()
            reviver.join()


def _revive(cluster: Any, finished: threading.Event) -> None:
    """A nanny restarts its worker, but closes if that dies again while it is starting."""
    while not finished.wait(_REVIVE_SECONDS):
        for name, nanny in list(cluster.workers.items()):
            if nanny.status.name in ("closed", "failed"):
                del cluster.workers[name]
                cluster.scale(len(cluster.worker_spec))
