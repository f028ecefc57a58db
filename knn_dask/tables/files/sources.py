"""Find the files behind a path, a folder, a glob or a URL, and open them."""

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
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePosixPath
from typing import IO, Any, TextIO, cast
from urllib.parse import unquote

import pyarrow as pa
from fsspec.utils import glob_translate

from knn_dask.common.errors import InputError
from knn_dask.storage.filesystem import (
    Entry,
    ErrorRecordingStream,
    FileSystem,
    StorageError,
    is_under,
)
from knn_dask.storage.locations import PathLike
from knn_dask.tables.limits import MAX_LINE_BYTES

#: Files by their path relative to the folder that was listed.
Files = dict[str, Entry]
# As in Spark, `_temporary` is hidden but the partition `_year=2024` is not.
_HIDDEN = re.compile(r"\.|_[^=]*$|~\$|(readme|licen[cs]e)(\.|$)", re.IGNORECASE)
_ICEBERG_METADATA = "metadata"
#: Table formats whose files keep deleted and replaced rows, with the path of their transaction log.
_TRANSACTION_LOGS = {
    "Delta Lake": re.compile(r"(^|/)_delta_log$"),
    "Hudi": re.compile(r"(^|/)\.hoodie$"),
    "Iceberg": re.compile(rf"(^|/){_ICEBERG_METADATA}/[^/]*\.metadata\.json(\.gz)?$"),
}
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff")
_HASH_BLOCK_BYTES = 1 << 20
_CORRUPT = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def _open_zip_member(compressed: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(compressed)
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and is_visible(PurePosixPath(member.filename).name)
    ]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise OSError("a zip archive must hold one table, without a password")
    return archive.open(members[0])


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda compressed: pa.CompressedInputStream(compressed, "zstd"),
    ".zip": _open_zip_member,
}


@dataclass(frozen=True)
class Source:
    """One input file. It can be pickled, so that a worker can open it too."""

    system: FileSystem
    path: str
    #: What messages call the file.
    name: str
    size: int
    #: The `key=value` folders (Hive partitions) between the given path and the file.
    partition: tuple[tuple[str, str | None], ...] = ()

    @property
    def suffix(self) -> str:
        return table_suffix(self.path)

    @property
    def url(self) -> str:
        return self.system.url(self.path)

    def stamp(self) -> str:
        """A value that changes whenever the file does."""
        with self._storage_errors():
            if not self.system.has_protocol("http"):
                return str(self.system.fs.ukey(self.path))
            # Over HTTP fsspec's key is just the URL, and Last-Modified has only whole seconds.
            tag = self.system.fs.info(self.path).get("ETag")
        return str(tag or self.digest())

    def digest(self) -> str:
        """Return a hash of the decompressed bytes."""
        digest = hashlib.sha256()
        with self.open() as stream:
            while block := stream.read(_HASH_BLOCK_BYTES):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open and decompress. Corrupt data raises `InputError`, failing storage `StorageError`."""
        decompress = _DECOMPRESSORS.get(PurePosixPath(self.path).suffix.lower())
        with self._storage_errors():
            file = self.system.fs.open(self.path, "rb")
        with file:
            stream = ErrorRecordingStream(file, self.name)
            try:
                yield decompress(stream) if decompress else cast(IO[bytes], stream)
            except _CORRUPT as error:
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
    def _storage_errors(self) -> Iterator[None]:
        try:
            with self.system.translating_errors(self.path, "read"):
                yield
        except FileNotFoundError as error:
            raise InputError(f"{self.name} no longer exists; check the path.") from error

    @contextmanager
    def open_text(self, encoding: str) -> Iterator[TextIO]:
        """Open as text, without a byte-order mark and with universal newlines."""
        codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        try:
            with self.open() as stream:
                yield io.TextIOWrapper(stream, codec)
        except UnicodeError as error:
            raise self.encoding_error(encoding) from error

    def encoding_error(self, encoding: str) -> InputError:
        return InputError(
            f"{self.name} is not {encoding.upper()} text; save it as UTF-8 or name its encoding "
            "with --encoding (Excel on Windows writes cp1252 or utf-16)."
        )

    def lines(self, stream: TextIO) -> Iterator[str]:
        return iter(lambda: self.read_line(stream), "")

    def read_line(self, stream: TextIO) -> str:
        """Read the rest of the current line, and refuse one longer than `MAX_LINE_BYTES`."""
        line = stream.readline(MAX_LINE_BYTES + 1)
        if len(line) > MAX_LINE_BYTES:
            raise InputError(
                f"{self.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB; "
                "check that it is a table with one record a line."
            )
        return line


def find_sources(path: PathLike) -> list[Source]:
    """The files that make up one table, in natural order: part.2 before part.10."""
    given = os.fspath(path)
    system, root = FileSystem.from_url(given)
    entry = system.entry(root)
    if entry is not None and entry.is_file:
        return [Source(system, root, given, entry.size)]
    if entry is not None and entry.is_folder:
        listing = list_folder(system, root)
        shown = given
        files = _table_files(listing.files)
    elif entry is not None:
        raise InputError(f"{given} is not a regular file; save the table to a file first.")
    elif is_pattern(root):
        listing = list_pattern(system, root)
        shown = pattern_base(given)
        files, folders = listing.matches(root)
        for folder in folders:
            files |= _table_files(folder)
    else:
        raise InputError(f"{given} does not exist; check the path.")
    listing.refuse_logged_tables(files)
    sources = [
        Source(system, file.path, posixpath.join(shown, name), file.size, _partition_values(name))
        for name, file in files.items()
        if file.size
    ]
    if not sources:
        raise InputError(f"{given} holds no table; give a CSV, Parquet, xlsx, ARFF or KEEL file.")
    return sorted(sources, key=lambda source: _natural_key(source.path))


def table_suffix(path: str) -> str:
    """The suffix that tells the format: '.csv' for 'a.CSV.gz'."""
    name = PurePosixPath(path.lower())
    return PurePosixPath(name.stem).suffix if name.suffix in _DECOMPRESSORS else name.suffix


def is_table_file(path: str) -> bool:
    """Whether a file found in a folder is visible and has the suffix of a table."""
    suffixes = PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + JSON_LINES_SUFFIXES + TEXT_SUFFIXES
    return table_suffix(path) in suffixes and is_visible(PurePosixPath(path).name)


def _table_files(files: Files) -> Files:
    tables = {name: file for name, file in files.items() if is_table_file(name)}
    # Hive and Athena write their parts without a suffix.
    return tables or {name: file for name, file in files.items() if not table_suffix(name)}


def _partition_values(inner_path: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in inner_path.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )


def _natural_key(path: str) -> list[str | int]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]


def is_visible(name: str) -> bool:
    """Whether a file or folder of this name may hold data."""
    return not _HIDDEN.match(name)


def is_pattern(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None


def pattern_base(pattern: str) -> str:
    """The folders before the first wildcard."""
    return re.sub(r"[^/]*[*?[].*", "", pattern)


@dataclass(frozen=True)
class FileListing:
    """The result of listing `base`: all `entries` seen, and the visible `files` among them."""

    system: FileSystem
    base: str
    entries: dict[str, Entry]
    files: Files

    def matches(self, pattern: str) -> tuple[Files, list[Files]]:
        """The files that a glob matches, and those in each folder that it matches."""
        regex = re.compile(glob_translate(_relative(pattern, self.base)))
        files: Files = {}
        folders: dict[str, Files] = defaultdict(dict)
        for name, file in self.files.items():
            if regex.match(name):
                files[name] = file
            parts = name.split("/")
            for folder in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
                if regex.match(folder):
                    folders[folder][name] = file
        return files, list(folders.values())

    def logged_tables(self) -> dict[str, str]:
        """Return the format of each folder with a transaction log, by its relative path."""
        return _find_logged_tables(self.entries)

    def refuse_logged_tables(self, names: Iterable[str]) -> None:
        """Refuse files of a table with a transaction log, whether it is below `base` or above."""
        tables = self._enclosing_table()
        for folder, kind in self.logged_tables().items():
            if any(is_under(name, folder) for name in names):
                tables[posixpath.join(self.base, folder).rstrip("/")] = kind
        if tables:
            folder, kind = min(tables.items())
            raise InputError(
                f"{folder} is a table in {kind} format, whose files also hold rows that were "
                "deleted or replaced; export its current rows as Parquet, and name that."
            )

    def _enclosing_table(self) -> dict[str, str]:
        """Return the folder and format of a logged table of which `base` is a partition, if any."""
        folder = self.base
        while "=" in (name := posixpath.basename(folder)) or name == "data":
            folder = posixpath.dirname(folder)
        if folder == self.base or not folder:
            return {}
        try:
            metadata = posixpath.join(folder, _ICEBERG_METADATA)
            entries = [*self.system.entries(folder), *self.system.entries(metadata)]
        except StorageError as error:
            if isinstance(error.__cause__, PermissionError):  # The parent may be off limits.
                return {}
            raise
        kind = _find_logged_tables(_relative(entry.path, folder) for entry in entries).get("")
        return {folder: kind} if kind else {}


def _find_logged_tables(names: Iterable[str]) -> dict[str, str]:
    return {
        name[: found.start()]: kind
        for name in names
        for kind, log in _TRANSACTION_LOGS.items()
        if (found := log.search(name))
    }


def list_folder(system: FileSystem, folder: str) -> FileListing:
    return _walk(system, folder, lambda parts: is_visible(parts[-1]))


def list_pattern(system: FileSystem, pattern: str) -> FileListing:
    """List the folders in which a glob could match; hidden ones only if the glob names them."""
    base = pattern_base(pattern)
    segments = _relative(pattern, base).split("/")
    leading = list(takewhile(lambda segment: "**" not in segment, segments))
    named = [segment for segment in segments if not is_visible(segment)]

    def wanted(parts: list[str]) -> bool:
        shown = is_visible(parts[-1]) or any(fnmatchcase(parts[-1], name) for name in named)
        return parts[-1] == _ICEBERG_METADATA or (shown and all(map(fnmatchcase, parts, leading)))

    return _walk(system, base.rstrip("/") or base, wanted)


def _walk(system: FileSystem, base: str, wanted: Callable[[list[str]], bool]) -> FileListing:
    """List `base` recursively. `wanted` is given the parts of each relative path."""

    def is_wanted(path: str) -> bool:
        return wanted(_relative(path, base).split("/"))

    found = system.walk_through_links(base, is_wanted)
    entries = {_relative(entry.path, base): entry for entry in found}
    files = {name: e for name, e in entries.items() if e.is_file and is_wanted(e.path)}
    return FileListing(system, base, entries, files)


def _relative(path: str, base: str) -> str:
    return path.removeprefix(base).strip("/")


def stamps_by_url(sources: Iterable[Source]) -> dict[str, str]:
    return {source.url: source.stamp() for source in sources}
