"""The meta store: a measurement for each data set, numbered models, and which one is current."""

import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from knn_dask.common.errors import InputError
from knn_dask.storage.folders import FolderReader, FolderWriter, open_folder, publish
from knn_dask.storage.locations import Location, PathLike, is_temporary
from knn_dask.storage.locks import LOCK_NAME, lock_folder
from knn_dask.storage.marker import (
    MARKER,
    Marker,
    damaged,
    encode_json,
    file_inside,
    read_json_inside,
    read_marker,
)

STORE_KIND = "meta-store"
STORE_VERSION = 1
MODEL_KIND = "meta-model"
MODEL_VERSION = 1
_POINTER_FILE = "current.json"
_RESULT_FILE = re.compile(r"([0-9a-f]{32})\.json")


class VersionPointer(NamedTuple):
    current: int | None
    earlier: list[int]  # Versions that were current before, oldest first.
    withdrawn: list[int]  # Rolled back, so a scheduled rebuild must not promote them again.


@dataclass(frozen=True)
class MetaStore:
    """A store opened for reading, which needs no lock: every change is one atomic write."""

    root: Location

    @classmethod
    def open(cls, path: PathLike) -> "MetaStore":
        root = Location.from_path(path)
        if read_marker(root, STORE_KIND, STORE_VERSION) is None:
            raise InputError(
                f"{path} is not a meta store; make one with `knn-dask rebuild CORPUS --store DIR`."
            )
        return cls(root)

    def versions(self) -> list[int]:
        numbers = (int(name) for name in (self.root / "versions").children() if name.isdecimal())
        return sorted(number for number in numbers if (self._folder(number) / MARKER).is_file())

    def pointer(self) -> VersionPointer:
        if not (self.root / _POINTER_FILE).is_file():
            return VersionPointer(None, [], [])
        fields = read_json_inside(self.root, _POINTER_FILE)
        try:
            earlier, withdrawn = (list(map(int, fields[key])) for key in ("earlier", "withdrawn"))
            return VersionPointer(int(fields["current"]), earlier, withdrawn)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise damaged(self.root, f"{_POINTER_FILE} names no version") from error

    def previous_version(self) -> int:
        """The last version that was current before the present one and is still stored."""
        stored = self.versions()
        for version in reversed(self.pointer().earlier):
            if version in stored:
                return version
        raise InputError(f"{self.root} has no earlier current version; name one with --to.")

    def open_version(self, version: int | None = None) -> FolderReader:
        """A model version's folder; the current one by default."""
        version = self.pointer().current if version is None else version
        if version is None:
            raise InputError(f"{self.root} has no model yet; run `knn-dask rebuild` to the end.")
        return open_folder(self._folder(version), MODEL_KIND, MODEL_VERSION)

    def result(self, key: str) -> Any | None:
        """What is stored under a key. A damaged result counts as absent, to be made again."""
        try:
            return read_json_inside(self.root, f"results/{key}.json")
        except InputError:
            return None

    def result_keys(self) -> set[str]:
        names = (self.root / "results").children()
        return {match[1] for match in map(_RESULT_FILE.fullmatch, names) if match}

    def _folder(self, version: int) -> Location:
        return file_inside(self.root, f"versions/{version:04}")


@dataclass(frozen=True)
class LockedStore(MetaStore):
    """A store that this process alone may change."""

    confirm_lock: Callable[[], None]

    def put_result(self, key: str, result: Any) -> None:
        file_inside(self.root, f"results/{key}.json").write(encode_json(result))

    def next_version(self) -> int:
        """No number is used twice, not even that of a version that was damaged or deleted."""
        current, earlier, withdrawn = self.pointer()
        return max([*self.versions(), *earlier, *withdrawn, current or 0]) + 1

    def new_version(self) -> AbstractContextManager[FolderWriter]:
        """Write `next_version()`. It never changes again, and is not current until promoted."""
        self.confirm_lock()
        return publish(self._folder(self.next_version()), MODEL_KIND, MODEL_VERSION)

    def promote(self, version: int) -> None:
        current, earlier, withdrawn = self.pointer()
        earlier = [other for other in [*earlier, current] if other and other != version]
        withdrawn = [other for other in withdrawn if other != version]
        self._write_pointer(VersionPointer(version, earlier, withdrawn))

    def roll_back(self, version: int) -> None:
        """Make a version current. Going back withdraws every version promoted since."""
        current, earlier, withdrawn = self.pointer()
        if current is None or version not in earlier:
            self.promote(version)
            return
        index = earlier.index(version)
        withdrawn = [*withdrawn, *earlier[index + 1 :], current]
        self._write_pointer(VersionPointer(version, earlier[:index], withdrawn))

    def remove_version(self, version: int) -> None:
        self.confirm_lock()
        folder = self._folder(version)
        (folder / MARKER).remove()  # First, so that no version is listed with files missing.
        folder.remove_folder()

    def remove_results(self, keys: Iterable[str]) -> None:
        self.confirm_lock()
        for key in keys:
            file_inside(self.root, f"results/{key}.json").remove()

    def _write_pointer(self, pointer: VersionPointer) -> None:
        self.confirm_lock()
        (self.root / _POINTER_FILE).write(encode_json(pointer._asdict()))


@contextmanager
def lock_store(path: PathLike, create: bool = False) -> Iterator[LockedStore]:
    """Take the store's lock or raise BusyError. With `create`, an empty folder becomes a store."""
    root = Location.from_path(path)
    if create and _is_empty_folder(root):
        Marker(STORE_KIND, STORE_VERSION, uuid.uuid4().hex, []).write(root)
    MetaStore.open(path)
    lock = root / LOCK_NAME / "file" if root.is_local else root / LOCK_NAME
    with lock_folder(root, lock) as confirm_lock:
        yield LockedStore(root, confirm_lock)


def _is_empty_folder(root: Location) -> bool:
    if root.is_file():
        raise InputError(f"{root} is a file, not a folder; choose another path for the store.")
    names = root.children()
    if MARKER in names:
        return False
    # A new volume has `lost+found`, and a first run that was killed may have left a draft.
    foreign = [n for n in names if n != "lost+found" and not is_temporary(n)]
    if foreign:
        raise InputError(
            f"{root} holds {foreign[0]}, which knn-dask did not write; choose a new or empty "
            "folder for the store."
        )
    return True
