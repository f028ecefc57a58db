"""One writer at a time, with no lock left behind by a writer that died."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import locket

from knn_dask.common.errors import RunError
from knn_dask.storage.filesystem import storage_error
from knn_dask.storage.leases import BusyError as BusyError
from knn_dask.storage.leases import leased
from knn_dask.storage.locations import Location

LOCK_NAME = "_lock"


@contextmanager
def exclusive(folder: Location, lock: Location) -> Iterator[Callable[[], None]]:
    """Hold the lock on a folder. The value, when called, raises if it has been lost since.

    `lock` is a file on a disk, and a folder elsewhere. It goes when the block ends. A lease is
    taken on a disk too: some network file systems have no file locks, and others grant one to
    each host.
    """
    with ExitStack() as stack:
        has_file_lock = lock.is_local and stack.enter_context(_file_lock(folder, lock))
        yield stack.enter_context(leased(folder, lock, has_file_lock))


@contextmanager
def _file_lock(folder: Location, file: Location) -> Iterator[bool]:
    """Whether the file system has locks. One ends with its holder, and never earlier."""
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
    try:
        return os.path.samestat(opened, os.stat(file.url))
    except FileNotFoundError:
        return False
