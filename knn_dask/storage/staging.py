"""Building a folder in a staging folder, and then replacing the earlier result with it."""

import ctypes
import hashlib
import os
import re
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from knn_dask.common.errors import InputError, RunError
from knn_dask.storage.filesystem import StorageError, storage_error
from knn_dask.storage.locations import Location, copy_folder_permissions, is_temporary
from knn_dask.storage.locks import LOCK_NAME, is_lease, lock_folder
from knn_dask.storage.marker import MARKER, Marker, file_inside, read_marker

# Not Parquet, sorted first and not hidden: while old and new parts lie side by side, Parquet
# readers fail on this file instead of returning a mixture.
_GUARD = "0-being-replaced"
# Linux's constants for renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
#: The length of the hexadecimal token in a staging folder's name.
_TOKEN_DIGITS = 16


@dataclass(frozen=True)
class Destination(ABC):
    """A folder to be published, with the way in which it is staged and committed."""

    folder: Location
    kind: str
    version: int

    @property
    @abstractmethod
    def lock(self) -> Location:
        """Where the run that writes this folder keeps its lock."""

    @abstractmethod
    def staging(self, token: str) -> Location:
        """The staging folder that `token` names."""

    @abstractmethod
    def commit(self, staging: Location, marker: Marker) -> None:
        """Make the staged files the folder's content."""

    @abstractmethod
    def recover(self) -> None:
        """Finish or undo a commit that was cut short."""

    def staging_folders(self) -> list[Location]:
        """Staging folders that runs have left for this destination."""
        stem = self.staging("")
        pattern = re.compile(re.escape(stem.name) + f"[0-9a-f]{{{_TOKEN_DIGITS}}}")
        return [stem.parent / name for name in stem.parent.children() if pattern.fullmatch(name)]

    def remove_staging_folders(self) -> None:
        for staging in self.staging_folders():
            staging.remove_folder()

    def marker(self) -> Marker | None:
        return read_marker(self.folder, self.kind, self.version)

    def points_to(self, staging: Location) -> bool:
        """Whether the marker currently points to this staging folder."""
        marker = self.marker()
        return marker is not None and marker.staging == staging.name

    def refuse_foreign_files(self) -> None:
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, not a folder; choose another path.")
        names = self.folder.files()
        marker = self.marker()
        ours = {MARKER, _GUARD, *marker.files, *marker.obsolete} if marker else set()
        working = [self.lock, *self.staging_folders()]
        for name in names:
            staged = any(path.holds(self.folder / name) for path in working)
            temporary = is_temporary(name) or is_lease(self.folder / name, self.lock)
            if not (name in ours or staged or temporary):
                raise InputError(
                    f"{self.folder} holds {name}, which knn-dask did not write, so it is not "
                    "replaced; move that away or choose another path."
                )

    def _keep_permissions(self, staging: Location, names: list[str]) -> None:
        """Give the staging folder and the named files in it the earlier result's permissions."""
        if not self.folder.is_local:
            return
        earlier = self.marker()
        earlier_names = [MARKER, *earlier.files] if earlier else []
        try:
            copy_folder_permissions(self.folder.url, earlier_names, staging.url, names)
        except OSError as error:
            raise storage_error(self.folder, "written", error) from error


class RenamedDestination(Destination):
    """A local folder: staged beside it and renamed into place."""

    @property
    def lock(self) -> Location:
        return self._sibling("lock")

    def staging(self, token: str) -> Location:
        return self._sibling(f"staging-{token}")

    def commit(self, staging: Location, marker: Marker) -> None:
        marker.write(staging)
        if not self.folder.exists():
            staging.rename(self.folder)
            return
        self._keep_permissions(staging, [MARKER, *marker.files])
        # Under the staging folder's name, the earlier result could be taken for work to resume.
        swap = self._sibling("swap")
        try:
            staging.rename(swap)
            if not _exchange(swap, self.folder):
                self.folder.rename(self._sibling("earlier-result"))
                swap.rename(self.folder)
        finally:
            self.recover()

    def recover(self) -> None:
        earlier = self._sibling("earlier-result")
        if self.folder.exists():
            self._discard(earlier)
        elif earlier.exists():
            earlier.rename(self.folder)
        self._discard(self._sibling("swap"))

    def _discard(self, folder: Location) -> None:
        """Free a folder's name, even if NFS keeps a file in it that is still open somewhere."""
        folder.remove_folder()
        if os.path.exists(folder.url):
            with suppress(StorageError):  # As a staging folder, it is cleared by a later run.
                folder.rename(self.staging(uuid.uuid4().hex[:_TOKEN_DIGITS]))

    def _sibling(self, suffix: str) -> Location:
        return self.folder.parent / f".{self.folder.name}.{suffix}"


def _exchange(one: Location, other: Location) -> bool:
    """Swap two folders atomically, and return whether that worked. Python has no call for it."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    first, second = os.fsencode(one.url), os.fsencode(other.url)
    return bool(rename(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE) == 0)


class InPlaceDestination(Destination):
    """A folder that cannot be renamed: staged inside it, and switched by writing the marker.

    The marker points to a complete result at every moment: first the earlier files, then the staged
    ones, then their copies under the final names.
    """

    @property
    def lock(self) -> Location:
        return self.folder / LOCK_NAME

    def staging(self, token: str) -> Location:
        return self.folder / f"_staging-{token}"

    def commit(self, staging: Location, marker: Marker) -> None:
        earlier = self.marker()
        obsolete = sorted(set(earlier.files) - set(marker.files)) if earlier else []
        self._keep_permissions(staging, marker.files)
        try:
            replace(marker, staging=staging.name, obsolete=obsolete).write(self.folder)
            self.recover()
        except BaseException:
            self.recover()  # Ctrl-C or one failed request must not leave the copy half done.
            raise

    def recover(self) -> None:
        marker = self.marker()
        if marker is None or marker.staging is None:
            return
        staging = file_inside(self.folder, marker.staging)
        (self.folder / _GUARD).write(b"This folder is being replaced. Run the command again.\n")
        for name in marker.files:
            file_inside(staging, name).copy_to(file_inside(self.folder, name))
        sizes = self.folder.sizes()
        for name in marker.files:
            if sizes.get(name) != sizes.get(f"{marker.staging}/{name}"):
                raise StorageError(f"{self.folder / name} was not copied whole; run again.")
        for name in [*marker.obsolete, _GUARD]:
            file_inside(self.folder, name).remove()
        replace(marker, staging=None, obsolete=[]).write(self.folder)
        staging.remove_folder()


def destination_for(folder: Location, kind: str, version: int) -> Destination:
    # A mounted volume cannot be renamed, and the shell would stay in a renamed working directory.
    renamable = folder.is_local and not (
        os.path.ismount(folder.url) or folder == Location.from_path(".")
    )
    return (RenamedDestination if renamable else InPlaceDestination)(folder, kind, version)


@contextmanager
def lock_and_stage(
    target: Destination, resume_key: str | None, output: Location
) -> Iterator[tuple[Location, Callable[[], None]]]:
    """Lock a destination. Yield a staging folder, and a function that raises if the lock is lost.

    Under the lock, any other staging folder belongs to a run that died. A resumable run keeps those
    until it has succeeded, since other options could resume them. Messages name the `output`.
    """
    target.refuse_foreign_files()
    key = uuid.uuid4().hex if resume_key is None else f"{target.kind} {target.version} {resume_key}"
    staging = target.staging(hashlib.sha256(key.encode()).hexdigest()[:_TOKEN_DIGITS])
    with lock_folder(output, target.lock) as confirm_lock:
        target.recover()
        if resume_key is None:
            target.remove_staging_folders()
        try:
            staging.make_folder(to_replace=output)
            yield staging, confirm_lock
        except BaseException:
            with suppress(RunError, InputError):  # The first failure is the one to report.
                resumable = resume_key is not None and staging.files()
                if not resumable and not target.points_to(staging):
                    staging.remove_folder()
            raise
        target.remove_staging_folders()
