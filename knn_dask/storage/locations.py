"""Local paths and fsspec URLs behind one interface, with atomic writes that keep permissions."""

import os
import re
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import fsspec

from knn_dask.common.errors import InputError
from knn_dask.storage.filesystem import Entry, FileSystem, StorageError, is_under, storage_error

#: A local path or an fsspec URL.
PathLike = str | os.PathLike[str]

_OWNER_ONLY_FILE = 0o600
_OWNER_ONLY_FOLDER = 0o700
#: The extended attributes in which Linux keeps access control lists.
_DEFAULT_ACL = "system.posix_acl_default"
_ACL_ATTRIBUTES = ("system.posix_acl_access", _DEFAULT_ACL, "system.nfs4_acl")
#: Tells `os.chown` to leave an owner or a group as it is.
_UNCHANGED = -1
#: Stores whose server-side copy is complete when the request returns. Azure's may not be.
_SYNCHRONOUS_COPY_PROTOCOLS = ("s3", "gs")
_TEMPORARY_NAME = re.compile(r"\..+\.[0-9a-f]{8}\.unfinished")


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It holds no connection, so it can be sent to a worker."""

    url: str

    @classmethod
    def from_path(cls, path: "PathLike | Location") -> "Location":
        """Resolve local links, so that two spellings of one path compare equal."""
        if isinstance(path, Location):
            return path
        text = os.fspath(path).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(os.path.realpath(os.path.expanduser(text)).replace(os.sep, "/"))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return os.path.basename(self.url)

    @property
    def parent(self) -> "Location":
        return Location(os.path.dirname(self.url))

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this location or lies under it."""
        return is_under(other.url, self.url)

    def entry(self) -> Entry | None:
        system, path = self._connect()
        return system.entry(path)

    def exists(self) -> bool:
        return self.entry() is not None

    def is_file(self) -> bool:
        entry = self.entry()
        return entry is not None and entry.is_file

    def children(self) -> list[str]:
        """Names directly under this folder; none if it does not exist."""
        system, path = self._connect()
        return sorted(os.path.basename(entry.path) for entry in system.entries(path))

    def sizes(self) -> dict[str, int]:
        """The size in bytes of each file under this folder, at any depth, by relative name."""
        system, path = self._connect()
        files = (entry for entry in system.walk(path) if not entry.is_folder)
        return {entry.path.removeprefix(path).lstrip("/"): entry.size for entry in files}

    def files(self) -> list[str]:
        """Relative names of all files under this folder, at any depth."""
        return sorted(self.sizes())

    def read(self) -> bytes:
        with self._access("read") as (fs, path):
            return bytes(fs.cat_file(path))

    def head(self, limit: int) -> bytes:
        """The first bytes of a file."""
        entry = self.entry()
        if entry is None or entry.size <= limit:  # Object stores refuse a range of an empty file.
            return self.read()[:limit]
        with self._access("read") as (fs, path):
            return bytes(fs.cat_file(path, start=0, end=limit))

    def write(self, data: bytes | memoryview) -> None:
        if self.is_local:
            with self.replacing() as handle:
                handle.write(data)
        else:
            with self._access("written") as (fs, path):
                fs.pipe_file(path, bytes(data))

    @contextmanager
    def replacing(self, like: "Location | None" = None) -> Iterator[BinaryIO]:
        """Open a stream that replaces this file only if the block ends without an error.

        A local file keeps its permissions, or gets those of the file `like`.
        """
        writer = self._write_and_rename(like or self) if self.is_local else self._write_and_upload()
        try:
            with writer as handle:
                yield handle
        except OSError as error:
            if error.errno is None or isinstance(error, StorageError):
                raise
            raise storage_error(self, "written", error) from error  # A full disk names no file.

    @contextmanager
    def _write_and_rename(self, like: "Location") -> Iterator[BinaryIO]:
        temporary = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.unfinished"
        self.parent.make_folder()
        permissions = Permissions.read(like.url)
        try:
            with temporary._access("written") as (fs, path):
                if permissions:
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY_FILE))
                handle = fs.open(path, "wb")
            with handle:
                yield handle
                handle.flush()
                os.fsync(handle.fileno())  # Otherwise a power cut can leave the new name empty.
            if permissions := Permissions.read(like.url) or permissions:  # They may have changed.
                permissions.apply(temporary.url)
            temporary.rename(self)
        except BaseException:
            with suppress(StorageError):
                temporary.remove()
            raise

    @contextmanager
    def _write_and_upload(self) -> Iterator[BinaryIO]:
        with tempfile.TemporaryDirectory() as folder:
            temporary = os.path.join(folder, "temporary")
            with open(temporary, "wb") as handle:
                yield handle
            with self._access("written") as (fs, path):
                fs.put_file(temporary, path)

    def copy_to(self, target: "Location") -> None:
        """Copy a file within one file system. The copy is complete when this returns."""
        system, source = self._connect()
        if self.is_local:
            with target.replacing(like=self) as handle:
                handle.write(self.read())
        elif system.has_protocol(*_SYNCHRONOUS_COPY_PROTOCOLS):
            with target._access("written") as (fs, path):
                fs.cp_file(source, path)
        else:
            target.write(self.read())

    def rename(self, target: "Location") -> None:
        """Rename a local file or folder atomically."""
        with target._access("written"):
            os.replace(self.url, target.url)

    def make_folder(self, to_replace: "Location | None" = None) -> None:
        """Make a local folder, which is private if the path `to_replace` exists."""
        if self.is_local:
            try:
                if to_replace and (permissions := Permissions.read(to_replace.url)):
                    _make_private_folder(self.url, permissions)
                else:
                    os.makedirs(self.url, exist_ok=True)
            except OSError as error:
                raise storage_error(self, "written", error) from error

    def remove(self) -> None:
        with suppress(FileNotFoundError), self._access("removed") as (fs, path):
            fs.rm_file(path)

    def remove_folder(self) -> None:
        if self.is_local:
            _make_folders_writable(self.url)
            shutil.rmtree(self.url, ignore_errors=True)
        else:  # One by one, since fsspec's recursive removal reads the path as a pattern.
            for name in self.files():
                (self / name).remove()

    def _connect(self) -> tuple[FileSystem, str]:
        if self.is_local:
            return FileSystem(fsspec.filesystem("file")), self.url
        return FileSystem.from_url(self.url)

    @contextmanager
    def _access(self, verb: str) -> Iterator[tuple[Any, str]]:
        system, path = self._connect()
        with system.translating_errors(path, verb):
            yield system.fs, path


def _make_folders_writable(root: str) -> None:
    """Files cannot be removed from a read-only folder."""
    if os.path.islink(root):
        return
    for folder, _, _ in os.walk(root):
        if not os.access(folder, os.W_OK):
            with suppress(OSError):
                os.chmod(folder, stat.S_IRWXU)


def is_temporary(name: str) -> bool:
    """Whether this is a temporary file that `Location.replacing` left when it was killed."""
    return _TEMPORARY_NAME.fullmatch(os.path.basename(name)) is not None


def refuse_inputs(destination: Location, inputs: Iterable[PathLike]) -> None:
    """Raise `InputError` if writing to `destination` would replace one of the `inputs`."""
    for path in inputs:
        if destination.holds(Location.from_path(path)):
            raise InputError(
                f"Writing to {destination} would replace the input {path}; choose another path."
            )


@dataclass(frozen=True)
class Permissions:
    """The mode, ownership and access control lists of a local file or folder."""

    mode: int
    owner: int
    group: int
    acls: dict[str, bytes]

    @classmethod
    def read(cls, path: str | Path) -> Self | None:
        """Return None if nothing is at the path."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, _read_acls(path))

    def apply(self, path: str | Path) -> None:
        """Set as much as this user may. If the group cannot be kept, drop the group's rights."""
        mode = self.mode
        acls = self.acls
        if not _set_ownership(path, self.owner, self.group):
            mode &= ~(stat.S_IRWXG | stat.S_ISGID)
            acls = {}
        if not _write_acls(path, acls):
            mode &= ~stat.S_IRWXG  # With an ACL, these bits are its mask, not the group's rights.
        with suppress(OSError):  # FAT and some network file systems have no modes.
            os.chmod(path, mode)


def _make_private_folder(folder: str, replaced: Permissions) -> None:
    """Make a folder that only this user can enter, with the group and default ACL of `replaced`."""
    os.makedirs(folder, _OWNER_ONLY_FOLDER, exist_ok=True)
    mode = _OWNER_ONLY_FOLDER | (replaced.mode & stat.S_ISGID)
    inherited = {name: acl for name, acl in replaced.acls.items() if name == _DEFAULT_ACL}
    replace(replaced, mode=mode, owner=_UNCHANGED, acls=inherited).apply(folder)


def copy_folder_permissions(old: str, old_files: list[str], new: str, new_files: list[str]) -> None:
    """Copy the permissions of the folder `old` and its content to `new`, matching by name.

    A file or subfolder that `old` lacks gets the permissions of the most private one.
    """
    root = Permissions.read(old)
    if root is None:
        return
    _copy_by_name(old, old_files, new, new_files)
    _copy_by_name(old, [".", *_subfolders(old_files)], new, _subfolders(new_files))
    root.apply(new)  # Last, since this is what opens the folder to others.


def _copy_by_name(old: str, old_names: list[str], new: str, new_names: list[str]) -> None:
    known = {name: found for name in old_names if (found := Permissions.read(Path(old, name)))}
    if not known:
        return
    most_private = min(known.values(), key=_openness)
    for name in new_names:
        known.get(name, most_private).apply(Path(new, name))


def _openness(permissions: Permissions) -> tuple[int, int]:
    return permissions.mode & stat.S_IRWXO, permissions.mode & stat.S_IRWXG


def _subfolders(files: list[str]) -> list[str]:
    return list({str(folder) for name in files for folder in Path(name).parents[:-1]})


def _set_ownership(path: str | Path, owner: int, group: int) -> bool:
    """Return whether the group was set. Only root can also change the owner."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, _UNCHANGED, group)
            os.chown(path, owner, _UNCHANGED)
    return os.stat(path).st_gid == group


def _read_acls(path: str | Path) -> dict[str, bytes]:
    acls = {}
    if sys.platform == "linux":
        for name in _ACL_ATTRIBUTES:
            with suppress(OSError):  # It has none of this kind.
                acls[name] = os.getxattr(path, name)
    return acls


def _write_acls(path: str | Path, acls: dict[str, bytes]) -> bool:
    """Replace the path's ACLs, including inherited ones. Return whether all were set."""
    if sys.platform == "linux":
        for name in _read_acls(path).keys() - acls.keys():
            with suppress(OSError):  # An NFS 4 file always has one, which follows its mode.
                os.removexattr(path, name)
        try:
            for name, acl in acls.items():
                os.setxattr(path, name, acl)
        except OSError:
            return False
    return True
