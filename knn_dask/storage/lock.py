"""One writer at a time, with no lock left behind by a writer that died."""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

import locket
import psutil

from knn_dask.common.errors import RunError
from knn_dask.storage.filesystem import StorageError, storage_error
from knn_dask.storage.locations import Location
from knn_dask.storage.marker import encode_json

LOCK_NAME = "_lock"
LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 6
_ATTEMPTS_AFTER_A_TIE = 4
_LONGEST_PAUSE_SECONDS = 0.5
#: The names of the leases that this process holds.
_HELD: set[str] = set()


class BusyError(RunError):
    """Another process holds the lock; the same command can succeed later."""

    exit_status = 75  # EX_TEMPFAIL

    def __init__(self, folder: object) -> None:
        super().__init__(f"Another run is changing {folder}; try again when it has finished.")


def exclusive(folder: Location, lock: Location) -> AbstractContextManager[Callable[[], None]]:
    """Hold the lock on a folder. The value, when called, raises if it has been lost since.

    `lock` is a file on a disk, and a folder of leases elsewhere. It goes when the block ends.
    """
    return _system_lock(folder, lock) if lock.is_local else _lease(folder, lock)


@contextmanager
def _system_lock(folder: Location, file: Location) -> Iterator[Callable[[], None]]:
    """The operating system ends this lock with its holder, and never earlier."""
    file.parent.make_folder()
    with ExitStack() as stack:
        try:
            opened = os.fstat(stack.enter_context(open(file.url, "ab")).fileno())
            stack.enter_context(locket.lock_file(file.url, timeout=0))
        except locket.LockError:
            raise BusyError(folder) from None
        except OSError as error:
            raise storage_error(folder, "locked", error) from error

        def confirm() -> None:
            """A lock on a file that was removed in the meantime keeps nobody out."""
            if not (file.exists() and os.path.samestat(opened, os.stat(file.url))):
                raise BusyError(folder)

        confirm()
        try:
            yield confirm
        finally:
            with suppress(RunError):  # A file that stays does no harm.
                confirm()
                file.remove()


@contextmanager
def _lease(folder: Location, leases: Location) -> Iterator[Callable[[], None]]:
    """Object storage has no locks. Each run writes a lease, and holds it if it then sees no other.

    Of two runs, at least the later sees the other's. One that stalls until its lease has run out
    finds it removed by its successor.
    """
    lease = leases / uuid.uuid4().hex
    finished = threading.Event()
    renewer = threading.Thread(target=_renew, args=(lease, finished), daemon=True)

    def confirm() -> None:
        if not lease.exists() or _has_rival(lease):
            raise BusyError(folder)

    _HELD.add(lease.name)
    try:
        if not _acquire(lease):
            raise BusyError(folder)
        renewer.start()
        yield confirm
    finally:
        finished.set()
        if renewer.is_alive():
            renewer.join()
        _HELD.remove(lease.name)
        with suppress(StorageError):  # It counts no longer than its holder and its term.
            lease.remove()


def _acquire(lease: Location) -> bool:
    for _ in range(_ATTEMPTS_AFTER_A_TIE):
        if _has_rival(lease):
            return False
        lease.write(_terms())
        if not _has_rival(lease):
            return True
        lease.remove()
        time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE_SECONDS))
    return False


def _has_rival(lease: Location) -> bool:
    """Whether another lease is in force. Those that are not are removed."""
    for name in set(lease.parent.children()) - {lease.name}:
        if _is_in_force(lease.parent / name):
            return True
        (lease.parent / name).remove()
    return False


def _terms() -> bytes:
    expires = time.time() + LEASE_SECONDS
    return encode_json({"host": socket.gethostname(), "pid": os.getpid(), "expires": expires})


def _is_in_force(lease: Location) -> bool:
    try:
        terms = json.loads(lease.read())
        if time.time() >= terms["expires"]:
            return False
        if terms["host"] != socket.gethostname():
            return True
        if terms["pid"] == os.getpid():
            return lease.name in _HELD
        return bool(psutil.pid_exists(terms["pid"]))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


def _renew(lease: Location, finished: threading.Event) -> None:
    while not finished.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
        with suppress(StorageError):  # The next attempt still comes in time.
            if lease.exists():
                lease.write(_terms())
