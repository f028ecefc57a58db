"""One handle for a local path or an fsspec URL, with writes that are whole or absent."""

import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import fsspec

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.storage.filesystem import Entry, FileSystem, StorageError, is_under, storage_error
from knn_dask.storage.permissions import OWNER_ONLY_FILE, Permissions, make_private_folder

#: Stores whose own copy is done when the request returns. Azure's, for one, may still be running.
_COPY_AT_ONCE = ("s3", "gs")
_DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.unfinished")


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It holds no connection, so it can be sent to a worker."""

    url: str

    @classmethod
    def of(cls, path: "PathLike | Location") -> "Location":
        """Local links are resolved, so that two spellings of one place compare equal."""
        if isinstance(path, Location):
            return path
        text = os.fspath(path).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(os.path.realpath(os.path.expanduser(text)).replace(os.sep, "/"))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return os.path.basename(self.url)

    @property
    def parent(self) -> "Location":
        return Location(os.path.dirname(self.url))

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place or lies under it."""
        return is_under(other.url, self.url)

    def entry(self) -> Entry | None:
        system, path = self._connect()
        return system.entry(path)

    def exists(self) -> bool:
        return self.entry() is not None

    def is_file(self) -> bool:
        entry = self.entry()
        return entry is not None and entry.is_file

    def children(self) -> list[str]:
        """Names directly under this folder; none if it does not exist."""
        system, path = self._connect()
        return sorted(os.path.basename(entry.path) for entry in system.entries(path))

    def sizes(self) -> dict[str, int]:
        """The bytes of each file under this folder, at any depth, by relative name."""
        system, path = self._connect()
        files = (entry for entry in system.walk(path) if not entry.is_folder)
        return {entry.path.removeprefix(path).lstrip("/"): entry.size for entry in files}

    def files(self) -> list[str]:
        """Relative names of all files under this folder, at any depth."""
        return sorted(self.sizes())

    def read(self) -> bytes:
        with self._reaching("read") as (fs, path):
            return bytes(fs.cat_file(path))

    def head(self, limit: int) -> bytes:
        """The first bytes of a file."""
        entry = self.entry()
        if entry is None or entry.size <= limit:  # Object stores refuse a range of an empty file.
            return self.read()[:limit]
        with self._reaching("read") as (fs, path):
            return bytes(fs.cat_file(path, start=0, end=limit))

    def write(self, data: bytes | memoryview) -> None:
        if self.is_local:
            with self.replacing() as handle:
                handle.write(data)
        else:
            with self._reaching("written") as (fs, path):
                fs.pipe_file(path, bytes(data))

    @contextmanager
    def replacing(self, like: "Location | None" = None) -> Iterator[BinaryIO]:
        """A stream that takes this file's place only if the block ends without an error.

        A local file keeps its permissions, or gets those of the file that it is to be `like`.
        """
        draft = self._renamed_draft(like or self) if self.is_local else self._uploaded_draft()
        try:
            with draft as handle:
                yield handle
        except OSError as error:
            if error.errno is None or isinstance(error, StorageError):
                raise
            raise storage_error(self, "written", error) from error  # A full disk names no file.

    @contextmanager
    def _renamed_draft(self, like: "Location") -> Iterator[BinaryIO]:
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.unfinished"
        self.parent.make_folder()
        permissions = Permissions.read(like.url)
        try:
            with draft._reaching("written") as (fs, path):
                if permissions:
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, OWNER_ONLY_FILE))
                handle = fs.open(path, "wb")
            with handle:
                yield handle
                handle.flush()
                os.fsync(handle.fileno())  # Or a power cut can leave the new name empty.
            if permissions := Permissions.read(like.url) or permissions:  # They may have changed.
                permissions.apply(draft.url)
            draft.rename(self)
        except BaseException:
            with suppress(StorageError):
                draft.remove()
            raise

    @contextmanager
    def _uploaded_draft(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryDirectory() as folder:
            draft = os.path.join(folder, "draft")
            with open(draft, "wb") as handle:
                yield handle
            with self._reaching("written") as (fs, path):
                fs.put_file(draft, path)

    def copy_to(self, target: "Location") -> None:
        """Copy a file within one file system. The copy is complete when this returns."""
        system, source = self._connect()
        if self.is_local:
            with target.replacing(like=self) as handle:
                handle.write(self.read())
        elif system.speaks(*_COPY_AT_ONCE):
            with target._reaching("written") as (fs, path):
                fs.cp_file(source, path)
        else:
            target.write(self.read())

    def rename(self, target: "Location") -> None:
        """Give a local file or folder another name, in one step."""
        with target._reaching("written"):
            os.replace(self.url, target.url)

    def make_folder(self, to_replace: "Location | None" = None) -> None:
        """Object stores have no folders to make. One that is `to_replace` something is private."""
        if self.is_local:
            try:
                if to_replace and (permissions := Permissions.read(to_replace.url)):
                    make_private_folder(self.url, permissions)
                else:
                    os.makedirs(self.url, exist_ok=True)
            except OSError as error:
                raise storage_error(self, "written", error) from error

    def remove(self) -> None:
        with suppress(FileNotFoundError), self._reaching("removed") as (fs, path):
            fs.rm_file(path)

    def remove_folder(self) -> None:
        if self.is_local:
            _make_folders_writable(self.url)
            shutil.rmtree(self.url, ignore_errors=True)
        else:  # One by one, since fsspec's recursive removal reads the path as a pattern.
            for name in self.files():
                (self / name).remove()

    def _connect(self) -> tuple[FileSystem, str]:
        if self.is_local:
            return FileSystem(fsspec.filesystem("file")), self.url
        return FileSystem.of(self.url)

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[tuple[Any, str]]:
        system, path = self._connect()
        with system.reaching(path, verb):
            yield system.fs, path


def _make_folders_writable(root: str) -> None:
    """Files cannot be removed from a read-only folder."""
    if os.path.islink(root):
        return
    for folder, _, _ in os.walk(root):
        if not os.access(folder, os.W_OK):
            with suppress(OSError):
                os.chmod(folder, stat.S_IRWXU)


def is_draft(name: str) -> bool:
    """Whether a file is what `Location.replacing` leaves behind when its process is killed."""
    return _DRAFT.fullmatch(os.path.basename(name)) is not None


def refuse_inputs(destination: Location, inputs: Iterable[PathLike]) -> None:
    """Stop before an output takes the place of an input, or of a folder that holds one."""
    for path in inputs:
        if destination.holds(Location.of(path)):
            raise InputError(
                f"Writing to {destination} would replace the input {path}; choose another path."
            )
