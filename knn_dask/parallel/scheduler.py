"""Choosing where tasks run, and finding how many threads and how much memory they have."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import dask
import psutil
from dask.base import named_schedulers
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

from knn_dask.common.blas import limited_blas
from knn_dask.common.errors import InputError, RunError
from knn_dask.parallel.cluster import (
    PATIENCE_KEY,
    ClusterMonitor,
    local_cluster,
    patience,
    worker_reports,
)

if TYPE_CHECKING:
    from distributed import Client

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
#: For versions 2 and 1 of control groups: the controller's name and folder, and its limit files.
_LIMIT_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}
_DISTRIBUTED = ("distributed", "dask.distributed")
_SYNCHRONOUS = ("sync", "synchronous", "single-threaded")
_MAX_CONNECT_SECONDS = 15
#: Clients of the processes that this one was forked from.
_INHERITED_CLIENTS: list["Client"] = []
_THREAD_STATE = threading.local()


@contextmanager
def use_scheduler(
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    patience: float | None = None,
) -> Iterator[None]:
    """Run the block's tasks on "threads", "local" processes, an address or a scheduler file.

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


def _connect(address: str) -> "Client":
    from distributed import Client

    is_file = Path(address).is_file()
    if not is_file and ":" not in address:
        raise InputError(
            f"--scheduler {address!r} is none of threads, local, an address such as "
            "tcp://127.0.0.1:8786, or an existing scheduler file."
        )
    timeout = min(patience(), _MAX_CONNECT_SECONDS)
    try:
        if is_file:
            return Client(scheduler_file=address, timeout=timeout)
        return Client(address, timeout=timeout)
    except (OSError, RuntimeError) as error:
        raise RunError(f"No Dask scheduler answered at {address}: {error}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot use the scheduler {address!r}: {error}") from error


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS around work that is split into tasks. Tasks would race to set the limit."""
    return nullcontext() if in_task() else limited_blas()


@contextmanager
def as_task() -> Iterator[None]:
    """Mark this thread as running a task, so that nested work stays in this thread."""
    before = getattr(_THREAD_STATE, "in_task", False)
    _THREAD_STATE.in_task = True
    try:
        yield
    finally:
        _THREAD_STATE.in_task = before


def in_task() -> bool:
    """Whether this thread runs one of this package's tasks, or any task on a worker."""
    return getattr(_THREAD_STATE, "in_task", False) or current_worker() is not None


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
    client = _configured_client()
    return None if client in _INHERITED_CLIENTS else client


def _configured_client() -> "Client | None":
    from distributed import Client, default_client

    chosen = dask.config.get("scheduler", None)
    if isinstance(chosen, Client):
        return chosen
    try:
        return default_client() if chosen is None or chosen in _DISTRIBUTED else None
    except ValueError:
        return None


def _ignore_inherited_client() -> None:
    """A fork copies a client but not its thread, so a call on the copy would never return."""
    if "distributed" in sys.modules and (client := _configured_client()):
        _INHERITED_CLIENTS.append(client)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ignore_inherited_client)


def local_scheduler() -> Any:
    """The scheduler for tasks in this process. Given a name, Dask would import distributed."""
    if in_task():
        return named_schedulers["sync"]
    chosen = dask.config.get("scheduler", None)
    if chosen in (None, *_DISTRIBUTED, *_INHERITED_CLIENTS):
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
    """Each worker's memory limit in bytes, waiting for one to start. Threads count as one."""
    client = current_client()
    if client is None:
        return [process_memory()]
    while not (workers := worker_reports(client)):
        ClusterMonitor(client).await_worker()
    limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
    return limits or [process_memory()]


def process_memory() -> int:
    """The bytes that this process may use: the machine's memory, or a lower limit.

    Dask's own function takes most of a second to import and reads only the root control group. That
    holds a container's limit, but not that of a Slurm job or a systemd unit.
    """
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits += [*_cgroup_limits(), psutil.Process().rlimit(psutil.RLIMIT_RSS)[1]]
    return int(min(limit for limit in limits if limit > 0))


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's control groups and of their ancestors."""
    for line in _read_or_empty(_OWN_CGROUPS).splitlines():
        _, controller, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in _LIMIT_FILES.get(controller, ()):
                if (limit := _read_or_empty(_CGROUP_ROOT / controller / folder / name)).isdecimal():
                    yield int(limit)


def _read_or_empty(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
