"""One handle for a local path or an fsspec URL, with writes that are whole or absent."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import fsspec

from knn_dask.common.errors import InputError, RunError
from knn_dask.common.paths import PathLike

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
        return (other / "").url.startswith((self / "").url)

    def exists(self) -> bool:
        with self._filesystem() as (fs, path):
            return bool(fs.exists(path))

    def is_file(self) -> bool:
        with self._filesystem() as (fs, path):
            return os.path.isfile(path) if self.is_local else bool(fs.isfile(path))

    def children(self) -> list[str]:
        """Names directly under this folder; none if it does not exist."""
        with suppress(FileNotFoundError), self._filesystem() as (fs, path):
            entries = (entry.rstrip("/") for entry in fs.ls(path, detail=False))
            return sorted(os.path.basename(entry) for entry in entries if entry != path)
        return []

    def files(self) -> list[str]:
        """Relative names of all files under this folder, at any depth."""
        with self._filesystem() as (fs, path):
            names = (entry[len(path) + 1 :] for entry in fs.find(path))
            # Consoles of object stores stand for a folder by an empty key ending in a slash.
            return sorted(name for name in names if name and not name.endswith("/"))

    def read(self, limit: int | None = None) -> bytes:
        with self._filesystem() as (fs, path):
            return bytes(fs.cat_file(path, end=limit))

    def write(self, data: bytes | memoryview) -> None:
        if self.is_local:
            with self.replacing() as handle:
                handle.write(data)
        else:
            with self._filesystem() as (fs, path):
                fs.pipe_file(path, bytes(data))

    def create(self, data: bytes) -> None:
        """Write a remote object only if there is none; raises FileExistsError otherwise."""
        with self._filesystem() as (fs, path):
            fs.pipe_file(path, data, mode="create")

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        """A stream that takes this file's place only if the block ends without an error."""
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.unfinished"
        fs, path = self._connect()
        _, draft_path = draft._connect()
        try:
            if self.is_local:
                os.makedirs(self.parent.url, exist_ok=True)
            with fs.open(draft_path, "wb") as handle:
                yield handle
                if self.is_local:  # Without this, a power cut can leave the new name empty.
                    handle.flush()
                    os.fsync(handle.fileno())
            if self.is_local:
                os.replace(draft_path, path)
            else:
                draft.copy_to(self)
        finally:
            draft.remove()

    def copy_to(self, target: "Location") -> None:
        """Copy a file within one file system, without passing it through this process."""
        with self._filesystem() as (fs, path):
            if self.is_local:
                os.makedirs(target.parent.url, exist_ok=True)
            fs.cp_file(path, target._connect()[1])

    def remove(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self._filesystem() as (fs, path):
            fs.rm_file(path)

    def remove_folder(self) -> None:
        if self.is_local:
            shutil.rmtree(self.url, ignore_errors=True)
        else:  # One by one, since fsspec's recursive removal reads the path as a pattern.
            for name in self.files():
                (self / name).remove()

    def _connect(self) -> tuple[Any, str]:
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        try:
            fs, path = fsspec.url_to_fs(self.url)
        except (ImportError, ValueError) as error:
            raise InputError(f"{self} cannot be opened: {error}.") from error
        fs.invalidate_cache()  # Workers and other runs write here too.
        return fs, path

    @contextmanager
    def _filesystem(self) -> Iterator[tuple[Any, str]]:
        connection = self._connect()
        try:
            yield connection
        except OSError:
            raise
        except Exception as error:  # Storage clients have exception trees of their own.
            raise RunError(f"{self} cannot be reached: {error}.") from error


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
