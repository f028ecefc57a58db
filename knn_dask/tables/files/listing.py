"""The files in a folder or behind a glob that may hold rows: none missed, and none stale."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile

from fsspec.utils import glob_translate

from knn_dask.common.errors import InputError
from knn_dask.storage.filesystem import Entry, FileSystem, StorageError, is_under

#: Files by their path relative to the folder that was listed.
Files = dict[str, Entry]

# As in Spark, `_temporary` is hidden but the partition `_year=2024` is not.
_HIDDEN = re.compile(r"\.|_[^=]*$|~\$|(readme|licen[cs]e)(\.|$)", re.IGNORECASE)
_ICEBERG_METADATA = "metadata"
#: Formats that keep deleted and replaced rows in their files, by the log that tells which.
_LOGS = {
    "Delta Lake": re.compile(r"(^|/)_delta_log$"),
    "Hudi": re.compile(r"(^|/)\.hoodie$"),
    "Iceberg": re.compile(rf"(^|/){_ICEBERG_METADATA}/[^/]*\.metadata\.json(\.gz)?$"),
}


def is_visible(name: str) -> bool:
    """Whether a file or folder of this name may hold data."""
    return not _HIDDEN.match(name)


def is_pattern(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None


def pattern_base(pattern: str) -> str:
    """The folders before the first wildcard."""
    return re.sub(r"[^/]*[*?[].*", "", pattern)


@dataclass(frozen=True)
class Listing:
    """All `entries` that were met under `base`, and those of them that are visible `files`."""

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
        """The format of each folder that is a table with a log, by its relative path."""
        return _logged_tables(self.entries)

    def refuse_logged_tables(self, names: Iterable[str]) -> None:
        """Refuse files of such a table, whether it lies under the base or holds it."""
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
        folder = self.base
        while "=" in (name := posixpath.basename(folder)) or name == "data":
            folder = posixpath.dirname(folder)
        if folder == self.base or not folder:
            return {}
        try:
            metadata = posixpath.join(folder, _ICEBERG_METADATA)
            entries = [*self.system.entries(folder), *self.system.entries(metadata)]
        except StorageError as error:
            if isinstance(error.__cause__, PermissionError):  # Access may end at the given path.
                return {}
            raise
        kind = _logged_tables(_relative(entry.path, folder) for entry in entries).get("")
        return {folder: kind} if kind else {}


def _logged_tables(names: Iterable[str]) -> dict[str, str]:
    return {
        name[: found.start()]: kind
        for name in names
        for kind, log in _LOGS.items()
        if (found := log.search(name))
    }


def list_folder(system: FileSystem, folder: str) -> Listing:
    return _listing(system, folder, lambda parts: is_visible(parts[-1]))


def list_pattern(system: FileSystem, pattern: str) -> Listing:
    """Only folders in which a match could lie are entered, and hidden ones only if named."""
    base = pattern_base(pattern)
    segments = _relative(pattern, base).split("/")
    leading = list(takewhile(lambda segment: "**" not in segment, segments))
    named = [segment for segment in segments if not is_visible(segment)]

    def wanted(parts: list[str]) -> bool:
        shown = is_visible(parts[-1]) or any(fnmatchcase(parts[-1], one) for one in named)
        return parts[-1] == _ICEBERG_METADATA or (shown and all(map(fnmatchcase, parts, leading)))

    return _listing(system, base.rstrip("/") or base, wanted)


def _listing(system: FileSystem, base: str, wanted: Callable[[list[str]], bool]) -> Listing:
    def is_wanted(path: str) -> bool:
        return wanted(_relative(path, base).split("/"))

    found = system.walk_through_links(base, is_wanted)
    entries = {_relative(entry.path, base): entry for entry in found}
    files = {name: one for name, one in entries.items() if one.is_file and is_wanted(one.path)}
    return Listing(system, base, entries, files)


def _relative(path: str, base: str) -> str:
    return path.removeprefix(base).strip("/")
