"""Choosing where tasks run, and what that place can offer."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
import psutil
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController, threadpool_limits

from knn_dask.common.errors import InputError, RunError

if TYPE_CHECKING:
    from distributed import Client

_PATIENCE_KEY = "knn-dask.patience"
_LOCAL = threading.local()


@contextmanager
def use_scheduler(
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    patience: float | None = None,
) -> Iterator[None]:
    """Run the block's tasks on `threads`, `local` processes, an address or a scheduler file.

    With no `scheduler`, an active client or Dask's configuration decides, and failing those,
    threads. `patience` is how many seconds a cluster may be without workers.
    """
    if workers is not None and workers < 1:
        raise InputError(f"--workers must be at least 1, not {workers}.")
    if scheduler is None and current_client() is None:
        scheduler = dask.config.get("scheduler-address", dask.config.get("scheduler-file", None))
    if memory_limit is not None and scheduler != "local":
        raise InputError("--memory-limit applies to the workers of --scheduler local only.")
    given = {_PATIENCE_KEY: patience, "num_workers": workers}
    settings: dict[str, object] = {key: value for key, value in given.items() if value is not None}
    if scheduler == "threads":
        settings["scheduler"] = "threads"
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(threadpool_limits(1))  # Dask supplies the threads
        if scheduler == "local":
            stack.enter_context(_local_cluster(workers or CPU_COUNT, memory_limit))
        elif scheduler not in (None, "threads"):
            stack.enter_context(_connect(str(scheduler)))
        yield


@contextmanager
def _local_cluster(workers: int, memory_limit: str | None) -> Iterator[None]:
    from distributed import Client, LocalCluster

    try:
        limit = "auto" if memory_limit is None else dask.utils.parse_bytes(memory_limit)
    except ValueError:
        raise InputError(f"--memory-limit {memory_limit!r} is not a size such as 2GB.") from None
    with (
        # The libraries alone can fill 80% of a small worker, where Dask would pause it for good.
        dask.config.set({"distributed.worker.memory.pause": 0.9}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            # Left to themselves, the HTTP servers bind every interface.
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster),
    ):
        yield


def _connect(where: str) -> "Client":
    from distributed import Client

    is_file = Path(where).is_file()
    if not is_file and ":" not in where:
        raise InputError(
            f"--scheduler {where!r} is none of threads, local, an address such as "
            "tcp://127.0.0.1:8786, or an existing scheduler file."
        )
    timeout = min(patience(), 15)
    try:
        if is_file:
            return Client(scheduler_file=where, timeout=timeout)
        return Client(where, timeout=timeout)
    except (OSError, RuntimeError) as error:
        raise RunError(f"No Dask scheduler answered at {where}: {error}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot use the scheduler {where!r}: {error}") from error


def one_blas_thread() -> AbstractContextManager[object]:
    """For work that spreads linear algebra over tasks. A task cannot set the limit: they race."""
    return nullcontext() if in_task() else _blas_libraries().limit(limits=1)


@cache
def _blas_libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds


def patience() -> float:
    """The seconds that a job waits on a cluster with no workers."""
    return float(dask.config.get(_PATIENCE_KEY, 60))


@contextmanager
def as_task() -> Iterator[None]:
    """Mark this thread as running a task, whose own work must not spread any further."""
    before, _LOCAL.in_task = getattr(_LOCAL, "in_task", False), True
    try:
        yield
    finally:
        _LOCAL.in_task = before


def in_task() -> bool:
    """Whether this thread runs one of our tasks, or anybody's on a worker."""
    if getattr(_LOCAL, "in_task", False):
        return True
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        return bool(get_worker())
    except ValueError:
        return False


def current_client() -> "Client | None":
    """The client that tasks would go to, or None if they run in this process."""
    if "distributed" not in sys.modules or in_task():  # importing it takes most of a second
        return None
    from distributed import Client, default_client

    chosen = dask.config.get("scheduler", None)
    if isinstance(chosen, Client):
        return chosen
    try:
        return default_client() if chosen in (None, "distributed", "dask.distributed") else None
    except ValueError:
        return None


def thread_count() -> int:
    """How many tasks can run at once."""
    if client := current_client():
        return max(sum(client.nthreads().values()), 1)
    if in_task() or dask.config.get("scheduler", None) in (
        "sync",
        "synchronous",
        "single-threaded",
    ):
        return 1
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def worker_reports(client: "Client") -> list[dict[str, Any]]:
    """What the scheduler knows of each worker. Unless asked for all, Dask lists only a few."""
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def worker_memories() -> list[int]:
    """The bytes that each worker may use. With threads, this process is the one worker."""
    if client := current_client():
        workers = worker_reports(client)
        if limits := [worker["memory_limit"] for worker in workers if worker["memory_limit"]]:
            return limits
    return [psutil.virtual_memory().total]


def workers_can_see(path: str | os.PathLike[str]) -> bool:
    """Whether the workers reach the same file or folder as the client does at `path`.

    A URL is taken to be shared. A local path must be absolute to mean the same to them.
    """
    client, text = current_client(), os.fspath(path).removeprefix("file://")
    if client is None or "://" in text:
        return True
    if os.path.isdir(text) and os.access(text, os.W_OK):
        with tempfile.NamedTemporaryFile(dir=text, prefix=".probe") as probe:
            return _all_true(client.run(os.path.exists, probe.name))
    here = _signature(text)
    return _all_true({key: there == here for key, there in client.run(_signature, text).items()})


def _all_true(answers: dict[str, bool]) -> bool:
    return bool(answers) and all(answers.values())


def _signature(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino
