"""One writer at a time, with no lock left behind by a writer that died."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import locket
import psutil

from knn_dask.common.errors import RunError
from knn_dask.storage.locations import Location
from knn_dask.storage.marker import encode_json

LOCK_FOLDER = "_lock"
LEASE_SECONDS = 120.0


class BusyError(RunError):
    """Another process holds the lock; the same command can succeed later."""

    exit_status = 75  # EX_TEMPFAIL

    def __init__(self, folder: object) -> None:
        super().__init__(f"Another run is changing {folder}; try again when it has finished.")


def exclusive(folder: Location) -> AbstractContextManager[Callable[[], None]]:
    """Hold the folder's lock. The value, when called, raises if the lock has been lost since."""
    return _system_lock(folder) if folder.is_local else _lease(folder)


@contextmanager
def _system_lock(folder: Location) -> Iterator[Callable[[], None]]:
    """The operating system ends this lock with its holder, and never earlier."""
    os.makedirs((folder / LOCK_FOLDER).url, exist_ok=True)
    lock = locket.lock_file((folder / LOCK_FOLDER / "file").url, timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise BusyError(folder) from None
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(folder: Location) -> Iterator[Callable[[], None]]:
    """Object storage has no locks, only objects that at most one writer can create.

    Leases are numbered and the highest counts. So an expired one is never deleted to be taken
    over, which two waiting runs could both do; they compete to create the next instead.
    """
    leases = folder / LOCK_FOLDER
    earlier = _numbers(leases)
    if earlier and _is_held(leases / str(earlier[-1])):
        raise BusyError(folder)
    number = max(earlier, default=0) + 1
    lease = leases / str(number)

    def confirm() -> None:
        if _numbers(leases)[-1:] != [number]:
            raise BusyError(folder)

    try:
        lease.create(_terms(LEASE_SECONDS))
    except FileExistsError:
        raise BusyError(folder) from None
    confirm()
    for old in earlier:
        (leases / str(old)).remove()
    finished = threading.Event()
    renewer = threading.Thread(target=_renew, args=(lease, finished), daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        finished.set()
        renewer.join()
        lease.write(_terms(-LEASE_SECONDS))


def _numbers(leases: Location) -> list[int]:
    return sorted(int(name) for name in leases.children() if name.isdecimal())


def _terms(seconds: float) -> bytes:
    holder = {"host": socket.gethostname(), "pid": os.getpid()}
    return encode_json(holder | {"expires": time.time() + seconds})


def _is_held(lease: Location) -> bool:
    try:
        terms = json.loads(lease.read())
        died = terms["host"] == socket.gethostname() and not psutil.pid_exists(terms["pid"])
        return not died and bool(time.time() < terms["expires"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


def _renew(lease: Location, finished: threading.Event) -> None:
    while not finished.wait(LEASE_SECONDS / 6):
        with suppress(OSError, RunError):  # The next attempt still comes in time.
            lease.write(_terms(LEASE_SECONDS))
