"""Choosing where tasks run, and what that place can offer."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
from dask.base import named_schedulers
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from knn_dask.common.blas import limited_blas
from knn_dask.common.errors import InputError, RunError
from knn_dask.parallel.cluster import PATIENCE_KEY, ClusterWatch, patience, worker_reports
from knn_dask.parallel.local import local_cluster
from knn_dask.parallel.memory import process_memory

if TYPE_CHECKING:
    from distributed import Client

_DISTRIBUTED = ("distributed", "dask.distributed")
_SYNCHRONOUS = ("sync", "synchronous", "single-threaded")
_LONGEST_CONNECT_SECONDS = 15
#: Clients of the processes that this one was forked from.
_INHERITED: list["Client"] = []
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
    given = {PATIENCE_KEY: patience, "num_workers": workers}
    settings: dict[str, object] = {key: value for key, value in given.items() if value is not None}
    if scheduler == "threads":
        settings["scheduler"] = "threads"
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(limited_blas())  # Dask supplies the threads
        stack.enter_context(ThreadpoolController().select(user_api="openmp").limit(limits=1))
        if scheduler == "local":
            stack.enter_context(local_cluster(workers or CPU_COUNT, memory_limit))
        elif scheduler not in (None, "threads"):
            stack.enter_context(_connect(str(scheduler)))
        yield


def _connect(where: str) -> "Client":
    from distributed import Client

    is_file = Path(where).is_file()
    if not is_file and ":" not in where:
        raise InputError(
            f"--scheduler {where!r} is none of threads, local, an address such as "
            "tcp://127.0.0.1:8786, or an existing scheduler file."
        )
    timeout = min(patience(), _LONGEST_CONNECT_SECONDS)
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
    return nullcontext() if in_task() else limited_blas()


@contextmanager
def as_task() -> Iterator[None]:
    """Mark this thread as running a task, whose own work must not spread any further."""
    before = getattr(_LOCAL, "in_task", False)
    _LOCAL.in_task = True
    try:
        yield
    finally:
        _LOCAL.in_task = before


def in_task() -> bool:
    """Whether this thread runs one of our tasks, or anybody's on a worker."""
    return getattr(_LOCAL, "in_task", False) or current_worker() is not None


def current_worker() -> Any:
    """The cluster's worker whose task this thread runs, or None."""
    if "distributed" not in sys.modules:  # importing it takes most of a second
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def current_client() -> "Client | None":
    """The client that tasks would go to, or None if they run in this process."""
    if "distributed" not in sys.modules or in_task():
        return None
    client = _chosen_client()
    return None if client in _INHERITED else client


def _chosen_client() -> "Client | None":
    from distributed import Client, default_client

    chosen = dask.config.get("scheduler", None)
    if isinstance(chosen, Client):
        return chosen
    try:
        return default_client() if chosen is None or chosen in _DISTRIBUTED else None
    except ValueError:
        return None


def _disown_client() -> None:
    """A fork copies a client but not its thread, so a call on the copy would never return."""
    if "distributed" in sys.modules and (client := _chosen_client()):
        _INHERITED.append(client)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_client)


def local_scheduler() -> Any:
    """The scheduler for tasks in this process. Given a name, Dask would import distributed."""
    if in_task():
        return named_schedulers["sync"]
    chosen = dask.config.get("scheduler", None)
    if chosen in (None, *_DISTRIBUTED, *_INHERITED):
        chosen = "threads"
    return named_schedulers.get(chosen, chosen)


def thread_count() -> int:
    """How many tasks can run at once."""
    if client := current_client():
        return max(sum(client.nthreads().values()), 1)
    if in_task() or dask.config.get("scheduler", None) in _SYNCHRONOUS:
        return 1
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def worker_memories() -> list[int]:
    """The bytes that each worker may use, once there is one. With threads, it is this process."""
    client = current_client()
    if client is None:
        return [process_memory()]
    while not (workers := worker_reports(client)):
        ClusterWatch(client).await_worker()
    limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
    return limits or [process_memory()]
