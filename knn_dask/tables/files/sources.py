"""Finding the files behind a path, a folder, a glob or a URL, and opening them."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any, TextIO, cast
from urllib.parse import unquote

import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.storage.filesystem import FileSystem, StorageError
from knn_dask.storage.streams import WatchedStream
from knn_dask.tables.files.listing import (
    Files,
    is_pattern,
    is_visible,
    list_folder,
    list_pattern,
    pattern_base,
)
from knn_dask.tables.limits import MAX_LINE_BYTES

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff")
_HASHED_AT_ONCE = 1 << 20
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def _only_member(packed: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(packed)
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and is_visible(PurePosixPath(member.filename).name)
    ]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise OSError("a zip archive must hold one table, without a password")
    return archive.open(members[0])


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda packed: pa.CompressedInputStream(packed, "zstd"),
    ".zip": _only_member,
}


@dataclass(frozen=True)
class Source:
    """One file. It can be pickled, so that a worker can open it too.

    Attributes:
        name: What messages call the file.
        partition: The `key=value` folders between the path that was given and the file.
    """

    system: FileSystem
    path: str
    name: str
    size: int
    partition: tuple[tuple[str, str | None], ...] = ()

    @property
    def suffix(self) -> str:
        return table_suffix(self.path)

    @property
    def url(self) -> str:
        return self.system.url(self.path)

    def stamp(self) -> str:
        """A value that changes whenever the file does."""
        with self._reaching():
            if not self.system.speaks("http"):
                return str(self.system.fs.ukey(self.path))
            # Over HTTP fsspec's key is the URL alone, and a date is only good to the second.
            tag = self.system.fs.info(self.path).get("ETag")
        return str(tag or self.digest())

    def digest(self) -> str:
        """A hash of the unpacked bytes."""
        digest = hashlib.sha256()
        with self.open() as stream:
            while block := stream.read(_HASHED_AT_ONCE):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes. Damage is an `InputError`, and failing storage a `StorageError`."""
        unpack = _UNPACKERS.get(PurePosixPath(self.path).suffix.lower())
        with self._reaching():
            file = self.system.fs.open(self.path, "rb")
        with file:
            stream = WatchedStream(file, self.name)
            try:
                yield unpack(stream) if unpack else cast(IO[bytes], stream)
            except _DAMAGE as error:
                stream.raise_any_failure()
                if isinstance(error, StorageError):
                    raise
                reason = getattr(error, "strerror", None) or " ".join(str(error).split())
                raise InputError(
                    f"{self.name} cannot be read ({reason.rstrip('.')}); check or replace the file."
                ) from error
            except Exception:
                stream.raise_any_failure()
                raise
            stream.raise_any_failure()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            with self.system.reaching(self.path, "read"):
                yield
        except FileNotFoundError as error:
            raise InputError(f"{self.name} no longer exists; check the path.") from error

    @contextmanager
    def open_text(self, encoding: str) -> Iterator[TextIO]:
        """The text, without a byte-order mark and with every kind of line end as a newline."""
        codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        try:
            with self.open() as stream:
                yield io.TextIOWrapper(stream, codec)
        except UnicodeError as error:
            raise self.not_text(encoding) from error

    def not_text(self, encoding: str) -> InputError:
        return InputError(
            f"{self.name} is not {encoding.upper()} text; save it as UTF-8 or name its encoding "
            "with --encoding (Excel on Windows writes cp1252 or utf-16)."
        )

    def read_line(self, stream: TextIO) -> str:
        """The rest of the current line, which must be within the limit."""
        line = stream.readline(MAX_LINE_BYTES + 1)
        if len(line) > MAX_LINE_BYTES:
            raise InputError(
                f"{self.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB; "
                "check that it is a table with one record a line."
            )
        return line


def table_suffix(path: str) -> str:
    """The suffix that tells the format: '.csv' for 'a.CSV.gz'."""
    name = PurePosixPath(path.lower())
    return PurePosixPath(name.stem).suffix if name.suffix in _UNPACKERS else name.suffix


def is_table_file(path: str) -> bool:
    """Whether a file met in a folder has the name of a table."""
    suffixes = PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + JSON_LINES_SUFFIXES + TEXT_SUFFIXES
    return table_suffix(path) in suffixes and is_visible(PurePosixPath(path).name)


def find_sources(path: PathLike) -> list[Source]:
    """The files that make up one table, in natural order: part.2 before part.10."""
    given = os.fspath(path)
    system, root = FileSystem.of(given)
    entry = system.entry(root)
    if entry is not None and entry.is_file:
        return [Source(system, root, given, entry.size)]
    if entry is not None and entry.is_folder:
        listing, shown = list_folder(system, root), given
        files = _table_files(listing.files)
    elif entry is not None:
        raise InputError(f"{given} is not a regular file; save the table to a file first.")
    elif is_pattern(root):
        listing, shown = list_pattern(system, root), pattern_base(given)
        files, folders = listing.matches(root)
        for folder in folders:
            files |= _table_files(folder)
    else:
        raise InputError(f"{given} does not exist; check the path.")
    listing.refuse_logged_tables(files)
    sources = [
        Source(system, file.path, posixpath.join(shown, name), file.size, _partition(name))
        for name, file in files.items()
        if file.size
    ]
    if not sources:
        raise InputError(f"{given} holds no table; give a CSV, Parquet, xlsx, ARFF or KEEL file.")
    return sorted(sources, key=lambda source: _natural_key(source.path))


def _table_files(files: Files) -> Files:
    tables = {name: file for name, file in files.items() if is_table_file(name)}
    # Hive and Athena write their parts without a suffix.
    return tables or {name: file for name, file in files.items() if not table_suffix(name)}


def _partition(inner_path: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in inner_path.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )


def _natural_key(path: str) -> list[str | int]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]
