"""Mutual exclusion by files that expire, for storage on which a lock may not reach every host.

Each run writes a lease, and holds it if it then sees no other. Of two runs, at least the later
sees the other's. One that stalls until its lease has expired finds it removed by its successor.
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
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from knn_dask.common.errors import RunError
from knn_dask.storage.filesystem import StorageError
from knn_dask.storage.locations import Location
from knn_dask.storage.marker import encode_json

LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 6
_ATTEMPTS_AFTER_A_TIE = 4
_LONGEST_PAUSE_SECONDS = 0.5
_TOKEN = "[0-9a-f]{32}"
#: Leases that this process has finished with, but failed to remove.
_ABANDONED: set[Location] = set()


class BusyError(RunError):
    """Another process holds the lock; the same command can succeed later."""

    exit_status = 75  # EX_TEMPFAIL

    def __init__(self, folder: object) -> None:
        super().__init__(f"Another run is changing {folder}; try again when it has finished.")


@contextmanager
def leased(folder: Location, lock: Location, has_file_lock: bool) -> Iterator[Callable[[], None]]:
    """Hold a lease on a folder. The value, when called, raises if it has been lost since."""
    lease = _Lease(lock, has_file_lock)
    finished = threading.Event()
    renewer = threading.Thread(target=lease.renew_until, args=(finished,), daemon=True)

    def confirm() -> None:
        if not lease.file.exists() or lease.has_rival():
            raise BusyError(folder)

    try:
        if not lease.acquire():
            raise BusyError(folder)
        renewer.start()
        yield confirm
    finally:
        finished.set()
        if renewer.is_alive():
            renewer.join()
        lease.release()


def is_lease(file: Location, lock: Location) -> bool:
    return re.fullmatch(re.escape(_prefix(lock)) + _TOKEN, file.url) is not None


def _prefix(lock: Location) -> str:
    """On a disk the lock is a file, and the leases lie beside it. Elsewhere they lie in it."""
    return f"{lock}." if lock.is_local else f"{lock}/"


class _Lease:
    def __init__(self, lock: Location, has_file_lock: bool) -> None:
        self.file = Location(_prefix(lock) + uuid.uuid4().hex)
        self._lock = lock
        kernel, pid_namespace = _kernel_and_pid_namespace()
        self._holder = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "pid_namespace": pid_namespace,
            "file_lock_kernel": kernel if has_file_lock else None,
        }

    def acquire(self) -> bool:
        for _ in range(_ATTEMPTS_AFTER_A_TIE):
            if self.has_rival():
                return False
            self._write()
            if not self.has_rival():
                return True
            self.file.remove()
            time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE_SECONDS))
        return False

    def renew_until(self, finished: threading.Event) -> None:
        while not finished.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StorageError):  # The next attempt still comes in time.
                if self.file.exists():
                    self._write()

    def release(self) -> None:
        _ABANDONED.add(self.file)
        with suppress(StorageError):  # It counts no longer than its holder and its term.
            self.file.remove()
            _ABANDONED.remove(self.file)

    def has_rival(self) -> bool:
        """Whether another lease is in force. Those that are not are removed."""
        folder = self.file.parent
        for other in (folder / name for name in folder.children()):
            if other != self.file and is_lease(other, self._lock):
                if self._is_in_force(other):
                    return True
                other.remove()
        return False

    def _write(self) -> None:
        self.file.write(encode_json(self._holder | {"expires": time.time() + LEASE_SECONDS}))

    def _is_in_force(self, other: Location) -> bool:
        if other in _ABANDONED:
            return False
        try:
            terms = json.loads(other.read())
            return time.time() < terms["expires"] and not self._is_known_dead(terms)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return False

    def _is_known_dead(self, other: dict[str, Any]) -> bool:
        """A host name and a PID prove nothing, since two containers can have the same."""
        own = self._holder
        if other.get("pid_namespace") == own["pid_namespace"] and other["pid"] != own["pid"]:
            return not _is_running(other["pid"])
        # One kernel gives a file's lock to a second process only when the first has let it go.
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
