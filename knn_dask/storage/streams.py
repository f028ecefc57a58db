"""Telling storage that fails from content that is damaged, while a file is read."""

import io
from typing import IO

from knn_dask.storage.filesystem import StorageError, storage_error


class WatchedStream(io.BufferedIOBase):
    """A stream that remembers a failed read, which a parser may report as a bad file, or hide."""

    def __init__(self, stream: IO[bytes], place: str) -> None:
        self._stream = stream
        self._place = place
        self._failure: StorageError | None = None

    def raise_any_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._stream.read(-1 if size is None else size)
        except MemoryError:
            raise
        except Exception as error:  # Storage clients have exception trees of their own.
            self._failure = storage_error(self._place, "read", error)
            raise self._failure from error

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._stream.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self._stream.tell()
