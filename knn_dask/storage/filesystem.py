"""An fsspec file system that never mistakes a failure for a missing file.

fsspec's `exists`, `isfile`, `find` and `glob` report "not found" after any error, including a 503
or a folder that may not be listed. So the package calls only `info` and `ls`, and only here.
"""

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import fsspec

from knn_dask.common.errors import InputError, RunError

_MAX_CONCURRENT_LISTINGS = 16
_HTTP_ABSENT = (404, 410)
#: What operating systems and file servers put into any folder, or at the top of any volume.
_SYSTEM_FILE = re.compile(
    "|".join(
        [
            r"\._.*|\.DS_Store|\.localized|Icon\r|\.AppleDouble|__MACOSX",  # macOS
            r"\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.Trashes",  # its volumes
            r"(eh)?Thumbs\.db|desktop\.ini|.*:Zone\.Identifier",  # Windows
            r"System Volume Information|\$RECYCLE\.BIN",  # its volumes
            r"\.directory|lost\+found|\.Trash-\d+",  # Linux
            r"\.nfs.*|\.fuse_hidden.*|\.smbdelete.*",  # removed, but still open somewhere
            r"@eaDir",  # Synology
        ]
    ),
    re.IGNORECASE,
)


class StorageError(RunError, OSError):
    """A storage operation failed. What is stored is then unknown, so callers must stop."""


def storage_error(url: object, verb: str, error: BaseException) -> StorageError:
    reason = getattr(error, "strerror", None) or " ".join(str(error).split())
    failure = StorageError(f"{url} cannot be {verb}: {(reason or repr(error)).rstrip('.')}.")
    failure.errno = getattr(error, "errno", None)
    return failure


@dataclass(frozen=True)
class Entry:
    """A file or a folder. A device, a pipe, or a link that was not followed is neither."""

    path: str
    size: int
    is_file: bool
    is_folder: bool
    is_link: bool

    @classmethod
    def from_info(cls, path: str, info: dict[str, Any]) -> "Entry":
        return cls(
            path,
            size=info.get("size") or 0,
            is_file=info["type"] == "file",
            is_folder=info["type"] == "directory",
            is_link=bool(info.get("islink")),
        )


@dataclass(frozen=True)
class FileSystem:
    """A picklable wrapper. Call the methods of `fs` only inside `translating_errors`."""

    fs: Any

    @classmethod
    def from_url(cls, url: str) -> tuple["FileSystem", str]:
        """The file system of a path or URL, and the path within it."""
        try:
            fs, path = fsspec.url_to_fs(url)
        except ImportError as error:
            extra = "knn-dask[s3]" if url.startswith("s3") else "the package for its protocol"
            raise InputError(f"{url} cannot be opened until you install {extra}.") from error
        except (ValueError, FileNotFoundError) as error:
            raise InputError(f"{url} cannot be opened ({error}); check the path.") from error
        except Exception as error:  # Some file systems connect here, and raise their own errors.
            raise storage_error(url, "reached", error) from error
        return cls(fs), path

    def has_protocol(self, *protocols: str) -> bool:
        own = self.fs.protocol
        return not set(protocols).isdisjoint([own] if isinstance(own, str) else own)

    def url(self, path: str) -> str:
        return str(self.fs.unstrip_protocol(path))

    @contextmanager
    def translating_errors(self, path: str, verb: str) -> Iterator[None]:
        """Raise FileNotFoundError for a missing file, and StorageError for any other failure."""
        url = self.url(path).removeprefix("file://")
        try:
            self.fs.invalidate_cache()  # Workers and other runs write here too.
            yield
        except StorageError:
            raise
        except (FileNotFoundError, NotADirectoryError) as error:
            cause = error.__cause__
            # Over HTTP, fsspec says "not found" whatever went wrong.
            if (
                self.has_protocol("http")
                and cause
                and getattr(cause, "status", 0) not in _HTTP_ABSENT
            ):
                raise storage_error(url, verb, cause) from error
            raise FileNotFoundError(f"{url} was not found.") from error
        except Exception as error:  # Each storage client has its own exception classes.
            raise storage_error(url, verb, error) from error

    def entry(self, path: str) -> Entry | None:
        """Describe what is at `path`, following links. Return None if nothing is."""
        with suppress(FileNotFoundError), self.translating_errors(path, "read"):
            return Entry.from_info(path, self.fs.info(path))
        return None

    def entries(self, folder: str) -> list[Entry]:
        """List a folder's children, except system files. A missing folder has none."""
        with suppress(FileNotFoundError), self.translating_errors(folder, "listed"):
            listing = self.fs.ls(folder, detail=True)
            found = [Entry.from_info(info["name"].rstrip("/"), info) for info in listing]
            found = [e for e in found if not _SYSTEM_FILE.fullmatch(posixpath.basename(e.path))]
            # A file lists itself, and so does the empty key by which consoles mark a folder.
            return [entry for entry in found if entry.path != folder.rstrip("/")]
        return []

    def walk(self, root: str, wanted: Callable[[str], bool] = lambda _: True) -> list[Entry]:
        """List a folder recursively, entering only the subfolders whose path is `wanted`."""
        found: list[Entry] = []
        folders = [root]
        with ThreadPoolExecutor(_MAX_CONCURRENT_LISTINGS) as pool:
            while folders:
                map_folders = map if len(folders) == 1 or self.has_protocol("file") else pool.map
                level = [
                    entry for entries in map_folders(self.entries, folders) for entry in entries
                ]
                folders = [one.path for one in level if one.is_folder and wanted(one.path)]
                found += level
        return found

    def walk_through_links(self, root: str, wanted: Callable[[str], bool]) -> list[Entry]:
        """As `walk`, following `wanted` links. A folder that has two names is entered once."""
        if not self.has_protocol("file"):
            return self.walk(root, wanted)
        found: list[Entry] = []
        starts = [root]
        entered: set[str] = set()

        def is_new(path: str) -> bool:
            return wanted(path) and os.path.realpath(path) not in entered

        while starts:
            start = starts.pop(0)
            real = os.path.realpath(start)
            leads_back = start != root and is_under(os.path.realpath(root), real)
            if real in entered or leads_back:
                continue
            entered.add(real)
            for entry in sorted(self.walk(start, is_new), key=lambda entry: entry.path):
                if entry.is_link and wanted(entry.path):
                    entry = self._link_target(entry)
                    if entry.is_folder:
                        starts.append(entry.path)
                elif entry.is_folder and wanted(entry.path):
                    entered.add(os.path.realpath(entry.path))
                found.append(entry)
        return found

    def _link_target(self, link: Entry) -> Entry:
        if (entry := self.entry(link.path)) is None:
            raise StorageError(
                f"{link.path} is a link to {os.path.realpath(link.path)}, which is not there; "
                "restore that, or remove the link."
            )
        return entry


def is_under(path: str, folder: str) -> bool:
    """Whether a path is the folder or lies in it."""
    return posixpath.join(path, "").startswith(posixpath.join(folder, ""))


class ErrorRecordingStream(io.BufferedIOBase):
    """A stream that records a failed read, which a parser may hide or report as a bad file."""

    def __init__(self, stream: IO[bytes], url: str) -> None:
        self._stream = stream
        self._url = url
        self._failure: StorageError | None = None

    def raise_any_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._stream.read(-1 if size is None else size)
        except MemoryError:
            raise
        except Exception as error:  # Each storage client has its own exception classes.
            self._failure = storage_error(self._url, "read", error)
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
