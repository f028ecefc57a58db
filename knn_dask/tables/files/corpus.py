"""List the tables of a corpus: those in a folder, or those that a manifest names."""

import csv
import io
import os
import re
from dataclasses import dataclass

from knn_dask.common.errors import InputError
from knn_dask.storage.filesystem import FileSystem, is_under
from knn_dask.storage.locations import Location, PathLike
from knn_dask.storage.marker import MARKER
from knn_dask.tables.files.sources import (
    PARQUET_SUFFIXES,
    find_sources,
    is_pattern,
    is_table_file,
    list_folder,
    table_suffix,
)

MANIFEST = "manifest.csv"
_MANIFEST_COLUMNS = {"file", "family", "target", "drop"}
_HEADER_BYTES = 1024


@dataclass(frozen=True)
class CorpusEntry:
    #: The path relative to the corpus, which tells apart equal file names in different folders.
    name: str
    path: str
    family: str | None = None
    target: str | None = None
    drop: tuple[str, ...] = ()


def list_corpus(source: PathLike) -> list[CorpusEntry]:
    """The tables of a manifest, a folder (by its manifest.csv if any), a glob or one file."""
    location = Location.from_path(source)
    if location.is_file():
        if _is_manifest(location):
            return _read_manifest(location)
        return [CorpusEntry(location.name, location.url)]
    if not location.exists() and is_pattern(os.fspath(source)):
        return [
            CorpusEntry(match.name, Location.from_path(match.name).url)
            for match in find_sources(source)
        ]
    if not location.exists():
        raise InputError(f"{source} was not found; name a folder of tables or a {MANIFEST}.")
    if (location / MANIFEST).is_file():
        return _read_manifest(location / MANIFEST)
    entries = [
        CorpusEntry(name, (location / name).url)
        if name
        else CorpusEntry(location.name, location.url)
        for name in _table_names(location)
    ]
    if not entries:
        raise InputError(f"{source} holds no CSV, TSV, Parquet, ARFF, KEEL or xlsx table.")
    return entries


def _table_names(folder: Location) -> list[str]:
    """Tables at any depth, without hidden files and without this program's own output."""
    listing = list_folder(*FileSystem.from_url(folder.url))
    outputs = tuple(n.removesuffix(MARKER) for n in listing.entries if n.endswith(f"/{MARKER}"))
    logged = listing.logged_tables()  # Each is one table, which is refused when it is read.
    names = set(logged)
    for name in listing.files:
        if name.startswith(outputs) or any(is_under(name, table) for table in logged):
            continue
        if is_table_file(name):
            names.add("/".join(_owning_table(name.split("/"))))
    return sorted(names)


def _owning_table(parts: list[str]) -> list[str]:
    """The path of the table that a file belongs to: itself, or a partitioned Parquet folder."""
    if table_suffix(parts[-1]) not in PARQUET_SUFFIXES:
        return parts
    for depth, folder in enumerate(parts[:-1]):
        if "=" in folder:
            return parts[:depth]
        if folder.endswith(PARQUET_SUFFIXES):
            return parts[: depth + 1]
    return parts[:-1] if re.match(r"part[-.]\d", parts[-1]) else parts


def _is_manifest(file: Location) -> bool:
    if not file.name.lower().endswith((".csv", ".tsv")):
        return False
    header = file.head(_HEADER_BYTES).decode("utf-8-sig", "replace").partition("\n")[0]
    columns = set(re.findall(r"\w+", header.lower()))
    return "manifest" in file.name.lower() or {"file"} <= columns <= _MANIFEST_COLUMNS


def _read_manifest(file: Location) -> list[CorpusEntry]:
    entries: dict[str, CorpusEntry] = {}
    for line, row in _manifest_rows(file):
        listed = row.get("file", "").replace("\\", "/")
        if not listed:
            raise InputError(f"{file}, row {line}, column 'file' is empty; name a table there.")
        target = row.get("target") or None
        name = listed if listed not in entries else f"{listed}:{target}"
        if name in entries or (listed in entries and entries[listed].target == target):
            raise InputError(f"{file}, row {line} lists {listed} again; remove one of the rows.")
        absolute = "://" in listed or os.path.isabs(listed)
        entries[name] = CorpusEntry(
            name,
            Location.from_path(listed if absolute else (file.parent / listed).url).url,
            family=row.get("family") or None,
            target=target,
            drop=tuple(filter(None, map(str.strip, row.get("drop", "").split(";")))),
        )
    if not entries:
        raise InputError(f"{file} lists no tables; add a row for each under its header.")
    return list(entries.values())


def _manifest_rows(file: Location) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number and cells. Cells stay strings, since they are all names."""
    try:
        text = file.read().decode("utf-8-sig")
        separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        records = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{file} is not CSV in UTF-8 ({error}); save it as that.") from error
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in enumerate(records, 1)]
    rows = [(line, cells) for line, cells in rows if any(cells)]
    header = [name.lower() for name in rows[0][1]] if rows else []
    if "file" not in header:
        raise InputError(f"{file} has no column 'file'; its header is file,family,target,drop.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{file}, row {line} has more cells than the header; separate the columns to "
                "drop with ';' inside one cell."
            )
    return [(line, dict(zip(header, cells, strict=False))) for line, cells in rows[1:]]
