"""Limiting BLAS to one thread. The limit applies to the whole process."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """A reference-counted limit: the last thread to leave restores what the first one found.

    If each thread restored what it had found itself, overlapping blocks would leave the limit at 1.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limits = ExitStack()
        self._limited: ThreadpoolController | None = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            libraries = _blas_libraries(len(sys.modules))
            if libraries is not self._limited:
                self._limits.enter_context(libraries.limit(limits=1))
                self._limited = libraries
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limits.close()
                    self._limited = None


#: A context manager. BLAS uses one thread while any thread of the process is inside it.
limited_blas = _SharedLimit().hold


@lru_cache(maxsize=1)
def _blas_libraries(modules_loaded: int) -> ThreadpoolController:
    """The loaded BLAS libraries. The search takes milliseconds, and only an import can add one."""
    return ThreadpoolController().select(user_api="blas")
