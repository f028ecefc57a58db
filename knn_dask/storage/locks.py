"""One writer at a time for each folder, with no lock left behind by a writer that died.

A run writes a lease, a file that expires, and holds it if it then sees no other. Of two runs, at
least the later one sees the other's lease. A run that stalls until its lease expires finds it
removed by the next run. On a disk a file lock is taken as well. That alone would not do: some
network file systems have no file locks, and others grant one to each host.
"""

import json
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket
import psutil

from knn_dask.common.errors import RunError
from knn_dask.storage.filesystem import StorageError, storage_error
from knn_dask.storage.locations import Location
from knn_dask.storage.marker import encode_json

LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 6
_MAX_ATTEMPTS = 4
_MAX_BACKOFF_SECONDS = 0.5
_TOKEN = "[0-9a-f]{32}"
#: Leases that this process has finished with, but failed to remove.
_ABANDONED: set[Location] = set()
LOCK_NAME = "_lock"


class BusyError(RunError):
    """Another process holds the lock; the same command can succeed later."""

    exit_status = 75  # EX_TEMPFAIL

    def __init__(self, folder: object) -> None:
        super().__init__(f"Another run is changing {folder}; try again when it has finished.")


@contextmanager
def lock_folder(folder: Location, lock: Location) -> Iterator[Callable[[], None]]:
    """Lock a folder, and yield a function that raises `BusyError` if the lock has been lost.

    `lock` is a file on a disk and a folder elsewhere. It is removed when the block ends.
    """
    with ExitStack() as stack:
        has_file_lock = lock.is_local and stack.enter_context(_file_lock(folder, lock))
        lease = _Lease(lock, has_file_lock)
        stack.callback(lease.release)
        if not lease.acquire():
            raise BusyError(folder)
        finished = threading.Event()
        renewer = threading.Thread(target=lease.renew_until, args=(finished,), daemon=True)

        def confirm() -> None:
            if not lease.file.exists() or lease.is_contended():
                raise BusyError(folder)

        renewer.start()
        try:
            yield confirm
        finally:
            finished.set()
            renewer.join()


def is_lease(file: Location, lock: Location) -> bool:
    return re.fullmatch(re.escape(_lease_prefix(lock)) + _TOKEN, file.url) is not None


def _lease_prefix(lock: Location) -> str:
    """Leases are beside the lock file on a disk, and inside the lock folder elsewhere."""
    return f"{lock}." if lock.is_local else f"{lock}/"


class _Lease:
    def __init__(self, lock: Location, has_file_lock: bool) -> None:
        self.file = Location(_lease_prefix(lock) + uuid.uuid4().hex)
        self._lock = lock
        kernel, pid_namespace = _kernel_and_pid_namespace()
        self._holder = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "pid_namespace": pid_namespace,
            "file_lock_kernel": kernel if has_file_lock else None,
        }

    def acquire(self) -> bool:
        for _ in range(_MAX_ATTEMPTS):
            if self.is_contended():
                return False
            self._write()
            if not self.is_contended():
                return True
            self.file.remove()
            time.sleep(random.SystemRandom().uniform(0, _MAX_BACKOFF_SECONDS))
        return False

    def renew_until(self, finished: threading.Event) -> None:
        while not finished.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StorageError):  # The next attempt still comes in time.
                if self.file.exists():
                    self._write()

    def release(self) -> None:
        _ABANDONED.add(self.file)
        with suppress(StorageError):  # A lease that stays ends with its process, or expires.
            self.file.remove()
            _ABANDONED.remove(self.file)

    def is_contended(self) -> bool:
        """Whether another run has a valid lease. Invalid leases are removed."""
        folder = self.file.parent
        for other in (folder / name for name in folder.children()):
            if other != self.file and is_lease(other, self._lock):
                if self._is_valid(other):
                    return True
                other.remove()
        return False

    def _write(self) -> None:
        self.file.write(encode_json(self._holder | {"expires": time.time() + LEASE_SECONDS}))

    def _is_valid(self, other: Location) -> bool:
        if other in _ABANDONED:
            return False
        try:
            lease = json.loads(other.read())
            return time.time() < lease["expires"] and not self._is_known_dead(lease)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return False

    def _is_known_dead(self, other: dict[str, Any]) -> bool:
        """Whether a lease's process has ended. Containers can share a host name and a PID."""
        own = self._holder
        if other.get("pid_namespace") == own["pid_namespace"] and other["pid"] != own["pid"]:
            return not _is_running(other["pid"])
        # One kernel gives a file's lock to a second process only after the first has released it.
        kernel = own["file_lock_kernel"]
        return kernel is not None and other.get("file_lock_kernel") == kernel


def _kernel_and_pid_namespace() -> tuple[str, str]:
    """Names for the running kernel, and for the set of processes that this one can see."""
    try:
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.stat("/proc/self/ns/pid").st_ino
        user = os.getuid()  # /proc may hide the processes of other users.
    except OSError:  # not Linux
        kernel = f"{socket.gethostname()} {psutil.boot_time():.0f}"
        return kernel, kernel
    return kernel, f"{kernel} {socket.gethostname()} {namespace} {user}"


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


@contextmanager
def _file_lock(folder: Location, file: Location) -> Iterator[bool]:
    """Hold a file lock until the block or process ends. Yield False if there are no locks."""
    file.parent.make_folder()
    with ExitStack() as stack:
        try:
            opened = os.fstat(stack.enter_context(open(file.url, "ab")).fileno())
        except OSError as error:
            raise storage_error(folder, "locked", error) from error
        try:
            stack.enter_context(locket.lock_file(file.url, timeout=0))
            is_locked = True
        except locket.LockError:
            raise BusyError(folder) from None
        except OSError:  # File systems without locks differ in the error that they give.
            is_locked = False
        if is_locked and not _is_still_at(opened, file):  # Its last holder has just removed it.
            raise BusyError(folder)
        try:
            yield is_locked
        finally:
            with suppress(RunError):  # A file that stays does no harm.
                if _is_still_at(opened, file):
                    file.remove()


def _is_still_at(opened: os.stat_result, file: Location) -> bool:
    """Whether the path still names the file that was opened."""
    try:
        return os.path.samestat(opened, os.stat(file.url))
    except FileNotFoundError:
        return False
