"""Finding the files behind a path, a folder, a glob or a URL, and opening them."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any, TextIO
from urllib.parse import unquote

import fsspec
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.data.limits import MAX_LINE_BYTES

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff")
_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)(\.|$)", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def _only_member(packed: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(packed)
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not _NOT_DATA.match(PurePosixPath(member.filename).name)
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

    fs: Any
    path: str
    name: str
    size: int
    partition: tuple[tuple[str, str | None], ...] = ()

    @property
    def suffix(self) -> str:
        return table_suffix(self.path)

    @property
    def url(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    def stamp(self) -> str:
        """A value that changes whenever the file does."""
        self.fs.invalidate_cache()
        return str(self.fs.ukey(self.path))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes. Damage that shows while they are read becomes an `InputError`."""
        unpack = _UNPACKERS.get(PurePosixPath(self.path).suffix.lower())
        try:
            with self.fs.open(self.path, "rb") as stream:
                yield unpack(stream) if unpack else stream
        except _DAMAGE as error:
            reason = getattr(error, "strerror", None) or " ".join(str(error).split())
            raise InputError(
                f"{self.name} cannot be read ({reason.rstrip('.')}); check or replace the file."
            ) from error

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
    suffixes = PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + TEXT_SUFFIXES
    return table_suffix(path) in suffixes and not _NOT_DATA.match(PurePosixPath(path).name)


def find_sources(path: PathLike) -> list[Source]:
    """The files that make up one table, in natural order: part.2 before part.10."""
    given = os.fspath(path)
    try:
        fs, root = fsspec.url_to_fs(given)
        fs.invalidate_cache()
        if fs.isfile(root):
            return [Source(fs, root, given, fs.size(root))]
        sources = _gather(fs, root, given)
    except InputError:
        raise
    except ImportError as error:
        extra = "knn-dask[s3]" if given.startswith("s3") else "the fsspec package for its protocol"
        raise InputError(f"{given} cannot be opened until you install {extra}.") from error
    except Exception as error:  # Every file system has error classes of its own.
        raise InputError(f"{given} cannot be opened ({error}); check the path.") from error
    if not sources:
        raise InputError(f"{given} holds no table; give a CSV, Parquet, xlsx, ARFF or KEEL file.")
    return sorted(sources, key=lambda source: _natural_key(source.path))


def _gather(fs: Any, root: str, given: str) -> list[Source]:
    """The non-empty data files in a folder, or those that a glob matches."""
    if fs.isdir(root):
        base, shown, files = root, given, _folder_files(fs, root)
    elif re.search(r"[*?[]", root):
        base, shown = (re.sub(r"[^/]*[*?[].*", "", text) for text in (root, given))
        files = {}
        for match, info in fs.glob(root, detail=True).items():
            if not _NOT_DATA.match(PurePosixPath(match).name):
                files |= _folder_files(fs, match) if info["type"] == "directory" else {match: info}
    elif fs.exists(root):
        raise InputError(f"{given} is not a regular file; save the table to a file first.")
    else:
        raise InputError(f"{given} does not exist; check the path.")
    sources = []
    for file, info in files.items():
        inner = file.removeprefix(base).lstrip("/")
        if info["size"]:
            name = f"{shown.rstrip('/')}/{inner}" if shown else inner
            sources.append(Source(fs, file, name, info["size"], _partition(inner)))
    return sources


def _folder_files(fs: Any, folder: str) -> dict[str, Any]:
    visible = {
        file: info
        for file, info in fs.find(folder, detail=True).items()
        if not any(_NOT_DATA.match(part) for part in file.removeprefix(folder).split("/"))
    }
    # Hive and Athena write their parts without a suffix.
    return {file: info for file, info in visible.items() if is_table_file(file)} or {
        file: info for file, info in visible.items() if not table_suffix(file)
    }


def _partition(inner_path: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in inner_path.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value))
        for key, value in pairs
    )


def _natural_key(path: str) -> list[str | int]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", path))]
