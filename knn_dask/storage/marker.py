"""The marker file, which lists a stored folder's files, and the checks of those files."""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from knn_dask import __version__
from knn_dask.common.errors import InputError, RunError
from knn_dask.storage.locations import Location

MARKER = "_knn-dask.json"
# Plain relative names only: no `..`, root, drive, backslash or URL can be spelled with these.
_SEGMENT = r"\w[\w.+=-]*"
_NAME = re.compile(rf"{_SEGMENT}(/{_SEGMENT})*")


class DamagedError(InputError):
    """A stored folder is not as it was written."""


class IncompleteError(RunError):
    """A result lacks files or rows."""


@dataclass(frozen=True)
class Marker:
    """The content of a folder's `MARKER` file."""

    kind: str
    format_version: int
    id: str
    files: list[str]
    written_by: str = f"knn-dask {__version__}"
    #: While a folder is being replaced in place: the subfolder that holds all the new files.
    staging: str | None = None
    #: While a folder is being replaced in place: the old files that are still to be removed.
    obsolete: list[str] = field(default_factory=list)
    #: The `digest` of each file. Folders written by knn-dask 0.2 or earlier have none.
    digests: dict[str, str] = field(default_factory=dict)

    def write(self, folder: Location) -> None:
        (folder / MARKER).write(encode_json(asdict(self)))


def is_plain_name(name: object) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def digest(data: bytes | memoryview) -> str:
    """A cheap checksum that detects a file that was replaced by accident."""
    return f"{zlib.crc32(data):08x}"


def encode_json(content: Any) -> bytes:
    return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def damaged(folder: object, reason: str) -> DamagedError:
    return DamagedError(f"{folder} is damaged ({reason}); restore it from a copy or make it again.")


def incomplete(url: str, problem: str) -> IncompleteError:
    return IncompleteError(f"{url} {problem}, so nothing was published; run again.")


def file_inside(folder: Location, name: str) -> Location:
    """Locate a file of the folder. Raise if its name or a link leads out of the folder."""
    if not is_plain_name(name) or not folder.holds(Location.from_path((folder / name).url)):
        raise damaged(folder, f"{name!r} points outside it")
    return folder / name


def read_inside(folder: Location, name: str) -> bytes:
    file = file_inside(folder, name)
    if not file.is_file():
        raise damaged(folder, f"{name} is missing")
    return file.read()


def read_json_inside(folder: Location, name: str) -> Any:
    return parse_json(folder, name, read_inside(folder, name))


def parse_json(folder: Location, name: str, data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"{name} is not valid JSON") from error


def has_kind(path: Location, kind: str) -> bool:
    """Whether the path, which may be a file or a pattern, is a published folder of this kind."""
    if path.is_file() or not (path / MARKER).is_file():
        return False
    fields = read_json_inside(path, MARKER)
    return isinstance(fields, dict) and fields.get("kind") == kind


def read_marker(folder: Location, kind: str, newest_version: int) -> Marker | None:
    """The folder's marker, or None if it has none. Other kinds and newer formats are refused."""
    if not (folder / MARKER).is_file():
        return None
    fields = read_json_inside(folder, MARKER)
    if not isinstance(fields, dict) or not isinstance(fields.get("kind"), str):
        raise damaged(folder, f"{MARKER} does not say what it holds")
    if fields["kind"] != kind:
        raise InputError(
            f"{folder} is a {fields['kind']} folder, not a {kind} folder; name another path."
        )
    # Checked before the other fields, which a later format is free to change.
    version = fields.get("format_version")
    if type(version) is not int or version < 1:
        raise damaged(folder, f"{MARKER} has no format version")
    if version > newest_version:
        raise InputError(
            f"{folder} has {kind} format version {version}, which is newer than version "
            f"{newest_version} that knn-dask {__version__} reads; upgrade knn-dask."
        )
    files = fields.get("files")
    obsolete = fields.get("obsolete", [])
    staging = fields.get("staging")
    if not (isinstance(files, list) and isinstance(obsolete, list) and "id" in fields):
        raise damaged(folder, f"{MARKER} is incomplete")
    if not all(map(is_plain_name, [*files, *obsolete, staging or MARKER])):
        raise damaged(folder, f"{MARKER} names a file outside it")
    digests = fields.get("digests", {})
    if not isinstance(digests, dict) or (digests and digests.keys() != set(files)):
        raise damaged(folder, f"{MARKER} does not have a digest for each file")
    written_by = str(fields.get("written_by"))
    return Marker(kind, version, str(fields["id"]), files, written_by, staging, obsolete, digests)


@dataclass(frozen=True)
class WrittenFile:
    """A writer's report of a file that it stored. Only tables have `rows`."""

    name: str
    size: int
    digest: str
    rows: int | None = None


@dataclass
class WriteLog:
    """The files that were planned and written, to be compared with those that are stored."""

    expected_rows: dict[str, int] = field(default_factory=dict)
    files: dict[str, WrittenFile] = field(default_factory=dict)

    def expect(self, name: str, rows: int) -> None:
        """Require a table of this many rows."""
        self.expected_rows[name] = rows

    def record(self, file: WrittenFile) -> WrittenFile:
        self.files[file.name] = file
        return file

    def check(self, sizes: Mapping[str, int], folder: object) -> None:
        """Raise `IncompleteError` unless a folder whose files have these `sizes` is complete."""
        for name, rows in self.expected_rows.items():
            written = self.files[name].rows if name in self.files else 0
            if name not in self.files or written != rows:
                raise incomplete(f"{folder}/{name}", f"was given {written} of its {rows} rows")
        for name, file in self.files.items():
            if sizes.get(name) != file.size:
                problem = f"has {sizes.get(name, 0):,} of the {file.size:,} bytes written"
                raise incomplete(f"{folder}/{name}", problem)
