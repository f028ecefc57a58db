"""Versioned folders of Parquet and JSON, published whole or not at all."""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from knn_dask.common.errors import InputError, RunError
from knn_dask.common.paths import PathLike
from knn_dask.storage.locations import Location, is_draft, refuse_inputs
from knn_dask.storage.marker import (
    MARKER,
    Marker,
    damaged,
    encode_json,
    inside,
    is_plain_name,
    read_inside,
    read_json_inside,
    read_marker,
)
from knn_dask.storage.staging import destination_for

# Names the run that owns a staging folder. A run that finds it changed was overtaken.
_CLAIM = "_claim"
_HEAD_BYTES = 65536


@dataclass(frozen=True)
class _Files:
    location: Location

    @property
    def is_local(self) -> bool:
        """If so, only workers that share this machine's disk can use the folder."""
        return self.location.is_local

    def url(self, name: str) -> str:
        return inside(self.location, name).url

    def read_bytes(self, name: str) -> bytes:
        return read_inside(self.location, name)

    def read_json(self, name: str) -> Any:
        return read_json_inside(self.location, name)

    def read_table(self, name: str) -> pa.Table:
        data = pa.BufferReader(self.read_bytes(name))
        try:
            table = pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False)
            table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(self.location, f"{name} is not valid Parquet") from error
        return table


@dataclass(frozen=True)
class FolderWriter(_Files):
    """A folder in the making. It can be sent to workers, and a file may be written twice."""

    def write_bytes(self, name: str, data: bytes | memoryview) -> None:
        inside(self.location, name).write(data)

    def write_json(self, name: str, content: Any) -> None:
        self.write_bytes(name, encode_json(content))

    def write_table(self, name: str, table: pa.Table, **parquet_options: Any) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True, **parquet_options)
        self.write_bytes(name, memoryview(sink.getvalue()))

    def names(self) -> list[str]:
        """The files that are finished, an interrupted run's included."""
        names = self.location.files()
        return [name for name in names if is_plain_name(name) and name not in (_CLAIM, MARKER)]

    def remove(self, name: str) -> None:
        inside(self.location, name).remove()


@dataclass(frozen=True)
class FolderReader(_Files):
    """A published folder. It can be sent to workers, and never mixes two publications."""

    root: Location
    marker: Marker

    @property
    def version(self) -> int:
        return self.marker.format_version

    @property
    def fingerprint(self) -> str:
        """Changes whenever the folder is replaced."""
        return self.marker.id

    def names(self) -> list[str]:
        return list(self.marker.files)

    def read_bytes(self, name: str) -> bytes:
        with self._unreplaced():
            return super().read_bytes(name)

    def read_json(self, name: str) -> Any:
        with self._unreplaced():
            return super().read_json(name)

    @contextmanager
    def _unreplaced(self) -> Iterator[None]:
        try:
            yield
        finally:
            now = read_marker(self.root, self.marker.kind, self.version)
            if now is None or now.id != self.fingerprint:
                raise RunError(f"{self.root} was replaced or removed while in use; run again.")


def open_folder(path: PathLike | Location, kind: str, newest_version: int) -> FolderReader:
    """Open a published folder of the given kind, in any format up to `newest_version`."""
    folder = Location.of(path)
    marker = read_marker(folder, kind, newest_version)
    if marker is None:
        problem = f"has no {MARKER}" if folder.exists() else "was not found"
        raise InputError(f"{path} {problem}; name a {kind} folder that knn-dask wrote.")
    return FolderReader(folder / marker.staging if marker.staging else folder, folder, marker)


@contextmanager
def publish(
    destination: PathLike | Location,
    kind: str,
    version: int,
    inputs: Iterable[PathLike] = (),
    resume_key: str | None = None,
) -> Iterator[FolderWriter]:
    """Write a folder that replaces `destination` when the block ends without an error.

    The destination is checked on entry, before any work is spent. With a `resume_key`, finished
    files outlive a failure, and the next run with an equal key finds them in `names()`.
    """
    target = destination_for(Location.of(destination), kind, version)
    refuse_inputs(target.folder, inputs)
    target.recover()
    target.refuse_foreign_files()
    run = uuid.uuid4().hex
    key = run if resume_key is None else f"{kind} {version} {resume_key}"
    staging = target.staging(hashlib.sha256(key.encode()).hexdigest()[:16])
    for stale in set(target.stagings()) - {staging}:
        (stale / _CLAIM).remove()
        stale.remove_folder()
    writer = FolderWriter(staging)
    try:
        writer.write_json(_CLAIM, run)
        yield writer
        target.refuse_foreign_files()  # Again: a long run gives time to put files there.
        _release_claim(writer, run, target.folder)
        target.commit(staging, Marker(kind, version, run, writer.names()))
    except BaseException:
        if not target.points_to(staging) and (resume_key is None or not writer.names()):
            staging.remove_folder()
        raise


def _release_claim(writer: FolderWriter, run: str, folder: Location) -> None:
    if not (writer.location / _CLAIM).is_file() or writer.read_json(_CLAIM) != run:
        raise RunError(f"Another run has started to write {folder}; let it finish.")
    for name in writer.location.files():
        if name == _CLAIM or is_draft(name):
            (writer.location / name).remove()


@contextmanager
def publish_file(
    path: PathLike,
    inputs: Iterable[PathLike] = (),
    is_ours: Callable[[bytes], bool] | None = None,
) -> Iterator[BinaryIO]:
    """A stream that replaces the file at `path` when the block ends without an error.

    A single file has no marker, so `is_ours` judges an existing one by its first bytes.
    """
    file = Location.of(path)
    refuse_inputs(file, inputs)
    if file.is_file():
        head = file.read(_HEAD_BYTES)
        if head and is_ours is not None and not is_ours(head):
            raise InputError(
                f"{path} exists and knn-dask did not write it; remove it or choose another path."
            )
    elif file.exists():
        raise InputError(f"{path} is a folder or a device, not a file; choose another path.")
    with file.replacing() as handle:
        yield handle


def write_file(
    path: PathLike,
    data: bytes,
    inputs: Iterable[PathLike] = (),
    is_ours: Callable[[bytes], bool] | None = None,
) -> None:
    """Publish one small file; see `publish_file`."""
    with publish_file(path, inputs, is_ours) as handle:
        handle.write(data)
