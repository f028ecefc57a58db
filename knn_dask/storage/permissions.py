"""Giving a new local file or folder the permissions of the one that it replaces."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

OWNER_ONLY_FILE = 0o600
_OWNER_ONLY_FOLDER = 0o700
#: The extended attributes in which Linux keeps access control lists.
_DEFAULT_ACL = "system.posix_acl_default"
_ACL_ATTRIBUTES = ("system.posix_acl_access", _DEFAULT_ACL, "system.nfs4_acl")
_UNCHANGED = -1


@dataclass(frozen=True)
class Permissions:
    """Who may use a file or a folder."""

    mode: int
    owner: int
    group: int
    acls: dict[str, bytes]

    @classmethod
    def read(cls, path: str | Path) -> Self | None:
        """None if nothing is at the path."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, _read_acls(path))

    def apply(self, path: str | Path) -> None:
        """Set as much as this user may. A group that cannot be kept passes its rights to none."""
        mode, acls = self.mode, self.acls
        if not _set_ownership(path, self.owner, self.group):
            mode, acls = mode & ~(stat.S_IRWXG | stat.S_ISGID), {}
        if not _write_acls(path, acls):
            mode &= ~stat.S_IRWXG  # With an ACL, these bits are its mask, not the group's rights.
        with suppress(OSError):  # FAT and some network file systems have no modes.
            os.chmod(path, mode)


def make_private_folder(folder: str, replaced: Permissions) -> None:
    """A folder that only this user can enter, whose files start as those of `replaced` do."""
    os.makedirs(folder, _OWNER_ONLY_FOLDER, exist_ok=True)
    mode = _OWNER_ONLY_FOLDER | (replaced.mode & stat.S_ISGID)
    inherited = {name: acl for name, acl in replaced.acls.items() if name == _DEFAULT_ACL}
    replace(replaced, mode=mode, owner=_UNCHANGED, acls=inherited).apply(folder)


def copy_folder_permissions(old: str, old_files: list[str], new: str, new_files: list[str]) -> None:
    """Give the `new` folder, and all in it, the permissions of their namesakes in the `old`.

    A file or subfolder without a namesake gets those of the most private one.
    """
    root = Permissions.read(old)
    if root is None:
        return
    _copy_by_name(old, old_files, new, new_files)
    _copy_by_name(old, [".", *_subfolders(old_files)], new, list(_subfolders(new_files)))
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


def _subfolders(files: list[str]) -> Iterator[str]:
    return map(str, {folder for name in files for folder in Path(name).parents[:-1]})


def _set_ownership(path: str | Path, owner: int, group: int) -> bool:
    """Whether the path now has the group. Only root can also give it to another owner."""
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
    """Whether all were set. Any that the path inherited from its folder is removed."""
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
