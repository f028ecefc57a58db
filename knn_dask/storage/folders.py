"""Open a published folder, and publish a folder or a single file atomically."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from knn_dask.common.errors import InputError, RunError
from knn_dask.storage.filesystem import StorageError
from knn_dask.storage.locations import Location, PathLike, is_temporary, refuse_inputs
from knn_dask.storage.marker import (
    MARKER,
    Marker,
    WriteLog,
    WrittenFile,
    damaged,
    digest,
    encode_json,
    file_inside,
    is_plain_name,
    parse_json,
    read_inside,
    read_marker,
)
from knn_dask.storage.staging import destination_for, lock_and_stage

#: The subfolder for files that are needed only while a folder is being made.
SCRATCH = "_input"
#: How much of an existing file `is_ours` is given.
_HEAD_BYTES = 2**16


@dataclass(frozen=True)
class _FolderFiles:
    location: Location

    def url(self, name: str) -> str:
        return file_inside(self.location, name).url

    def read_bytes(self, name: str) -> bytes:
        return read_inside(self.location, name)

    def read_json(self, name: str) -> Any:
        return parse_json(self.location, name, self.read_bytes(name))

    def read_table(self, name: str) -> pa.Table:
        return self._parse_table(name, self.read_bytes(name))

    def _parse_table(self, name: str, data: bytes) -> pa.Table:
        try:
            file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
            table = file.read(use_threads=False)
            table.validate(full=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(self.location, f"{name} is not valid Parquet") from error
        return table


@dataclass(frozen=True)
class FolderWriter(_FolderFiles):
    """A folder that is being written. A file may be written twice.

    It can be sent to workers. Record the `WrittenFile` that a worker returns in the `write_log` of
    the original writer, which `publish` checks.
    """

    write_log: WriteLog = field(default_factory=WriteLog, compare=False, repr=False)

    def __reduce__(self) -> tuple[type["FolderWriter"], tuple[Location]]:
        return FolderWriter, (self.location,)

    def write_bytes(
        self, name: str, data: bytes | memoryview, rows: int | None = None
    ) -> WrittenFile:
        # On another machine's disk the folder is not there, and what is written would be lost.
        if self.location.is_local and not self.location.exists():
            raise StorageError(f"{self.location} cannot be written: it is no longer there.")
        file_inside(self.location, name).write(data)
        return self.write_log.record(WrittenFile(name, len(data), digest(data), rows))

    def write_json(self, name: str, content: Any) -> WrittenFile:
        return self.write_bytes(name, encode_json(content))

    def write_table(self, name: str, table: pa.Table, **parquet_options: Any) -> WrittenFile:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True, **parquet_options)
        return self.write_bytes(name, memoryview(sink.getvalue()), table.num_rows)

    def resume_table(self, name: str) -> pa.Table:
        """Read a table that an interrupted run left, and record it as written."""
        data = self.read_bytes(name)
        table = self._parse_table(name, data)
        self.write_log.record(WrittenFile(name, len(data), digest(data), table.num_rows))
        return table

    def names(self) -> list[str]:
        """The finished files, including those of an interrupted run."""
        return [name for name in self.location.files() if _is_content(name)]

    def remove(self, name: str) -> None:
        file_inside(self.location, name).remove()
        self.write_log.files.pop(name, None)

    def check_complete(self) -> list[str]:
        """Check the files against the write log, remove temporary ones, and list the rest."""
        sizes = self.location.sizes()
        self.write_log.check(sizes, self.location)
        for name in sizes:
            if not _is_content(name):
                (self.location / name).remove()
        return sorted(filter(_is_content, sizes))

    def checksum(self, name: str) -> str:
        """A file's digest. The file is read only if the write log does not have it."""
        written = self.write_log.files.get(name)
        return written.digest if written else digest(self.read_bytes(name))


def _is_content(name: str) -> bool:
    """Temporary files, scratch files and the marker are not part of a folder's content."""
    return is_plain_name(name) and name != MARKER and not name.startswith(f"{SCRATCH}/")


@dataclass(frozen=True)
class FolderReader(_FolderFiles):
    """A published folder. It can be sent to workers, and raises if the folder is replaced."""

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
        try:
            data = super().read_bytes(name)
            if self.marker.digests and digest(data) != self.marker.digests.get(name):
                raise damaged(self.root, f"{name} is not the file that {MARKER} lists")
            return data
        finally:  # If the folder was replaced, that is the error to report.
            current = read_marker(self.root, self.marker.kind, self.version)
            if current is None or current.id != self.fingerprint:
                raise RunError(f"{self.root} was replaced or removed while in use; run again.")


def open_folder(path: PathLike | Location, kind: str, newest_version: int) -> FolderReader:
    """Open a published folder of the given kind, in any format up to `newest_version`."""
    folder = Location.from_path(path)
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

    The destination is checked and locked on entry, before any work is done. With a `resume_key`,
    finished files survive a failure, and the next run with an equal key finds them in `names()`.
    Raises `BusyError` if another run is writing the destination, and `IncompleteError` if a written
    file or expected rows are missing.
    """
    target = destination_for(Location.from_path(destination), kind, version)
    refuse_inputs(target.folder, inputs)
    with lock_and_stage(target, resume_key, target.folder) as (staging, confirm_lock):
        writer = FolderWriter(staging)
        yield writer
        target.refuse_foreign_files()  # Again: a long run gives time to put files there.
        names = writer.check_complete()
        digests = {name: writer.checksum(name) for name in names}
        marker = Marker(kind, version, id=uuid.uuid4().hex, files=names, digests=digests)
        confirm_lock()
        target.commit(staging, marker)


@contextmanager
def publish_joined(
    path: PathLike,
    join: Callable[[FolderWriter, list[str]], Iterable[bytes]],
    inputs: Iterable[PathLike],
    resume_key: str,
    is_ours: Callable[[bytes], bool],
) -> Iterator[FolderWriter]:
    """As `publish`, for parts that become one file: ``join(folder, names)`` gives its bytes."""
    file = Location.from_path(path)
    _check_file(file, inputs, is_ours)
    parts = destination_for(file.parent / f".{file.name}.parts", kind="parts", version=1)
    with lock_and_stage(parts, resume_key, file) as (staging, confirm_lock):
        for name in file.parent.children() if file.is_local else []:
            if is_temporary(name) and name.rsplit(".", 2)[0] == f".{file.name}":
                (file.parent / name).remove()
        writer = FolderWriter(staging)
        yield writer
        names = writer.check_complete()
        with publish_file(path, is_ours=is_ours) as handle:
            for data in join(writer, names):
                handle.write(data)
            confirm_lock()


@contextmanager
def publish_file(
    path: PathLike,
    inputs: Iterable[PathLike] = (),
    is_ours: Callable[[bytes], bool] | None = None,
) -> Iterator[BinaryIO]:
    """Open a stream that replaces the file at `path` when the block ends without an error.

    A single file has no marker, so `is_ours` decides from its first bytes whether an existing file
    may be replaced.
    """
    file = Location.from_path(path)
    _check_file(file, inputs, is_ours)
    with file.replacing() as handle:
        yield handle


def _check_file(
    file: Location, inputs: Iterable[PathLike], is_ours: Callable[[bytes], bool] | None
) -> None:
    refuse_inputs(file, inputs)
    entry = file.entry()
    if entry is None:
        return
    if not entry.is_file:
        raise InputError(f"{file} is a folder or a device, not a file; choose another path.")
    if entry.size and is_ours is not None and not is_ours(file.head(_HEAD_BYTES)):
        raise InputError(
            f"{file} exists and knn-dask did not write it; remove it or choose another path."
        )


def write_file(
    path: PathLike,
    data: bytes,
    inputs: Iterable[PathLike] = (),
    is_ours: Callable[[bytes], bool] | None = None,
) -> None:
    """Publish one small file; see `publish_file`."""
    with publish_file(path, inputs, is_ours) as handle:
        handle.write(data)
