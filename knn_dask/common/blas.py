"""The limit on BLAS threads, which belongs to the whole process and so to all its threads."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """The last holder restores what the first found. Each restoring its own would leave 1."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limits = ExitStack()
        self._limited: ThreadpoolController | None = None

    def acquire(self) -> None:
        with self._lock:
            libraries = _libraries(len(sys.modules))
            if libraries is not self._limited:
                self._limits.enter_context(libraries.limit(limits=1))
                self._limited = libraries
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limits.close()
                self._limited = None


_LIMIT = _SharedLimit()


@contextmanager
def limited_blas() -> Iterator[None]:
    """BLAS uses one thread for as long as any thread is in such a block."""
    _LIMIT.acquire()
    try:
        yield
    finally:
        _LIMIT.release()


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController().select(user_api="blas")
