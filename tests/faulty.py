"""Storage whose every operation can be made to fail, or to kill the run."""

import errno
import io
import itertools
import os
import shutil

import fsspec
from fsspec.implementations.local import LocalFileOpener, LocalFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from knn_dask.storage import staging


class Killed(BaseException):
    """Stands for SIGKILL: once it is raised, no handler's storage operation takes effect."""


class Faults:
    """Counts operations, and spoils number `at`: it fails, fails once it is done, or kills."""

    def __init__(self):
        self.arm(None, None)

    def arm(self, at, how):
        self.at, self.how, self.numbers, self.struck = at, how, itertools.count(), None

    def operation(self, function):
        def spoiled(*arguments, **options):
            if self.struck and self.how == "kill":
                raise Killed
            if next(self.numbers) != self.at:
                return function(*arguments, **options)
            self.struck = f"{function.__name__}{arguments}"
            if self.how == "kill":
                raise Killed
            if self.how == "lose the answer" and function.__name__ in _CHANGES:
                function(*arguments, **options)
            raise OSError(errno.EIO, "Service unavailable")

        return spoiled


_CHANGES = {"pipe_file", "put_file", "rm_file", "replace"}
FAULTS = Faults()


def spoil_disk(monkeypatch):
    """Every way in which the package touches a disk."""
    for owner, names in [
        (LocalFileSystem, ["ls", "_open", "rm_file", "ukey"]),
        (os, ["replace"]),
        (LocalFileOpener, ["read", "write"]),
    ]:
        for name in names:
            monkeypatch.setattr(owner, name, FAULTS.operation(getattr(owner, name)))
    info, exchange, remove = LocalFileSystem.info, staging._exchange, shutil.rmtree

    def info_unless_listing(self, path, **options):
        ask = info if isinstance(path, os.DirEntry) else FAULTS.operation(info)
        return ask(self, path, **options)

    def or_else(function, failed):
        """For the calls that report no error."""

        def quiet(*arguments, **options):
            try:
                return FAULTS.operation(function)(*arguments, **options)
            except OSError:
                return failed

        return quiet

    monkeypatch.setattr(LocalFileSystem, "info", info_unless_listing)
    monkeypatch.setattr(staging, "_exchange", or_else(exchange, False))
    monkeypatch.setattr(shutil, "rmtree", or_else(remove, None))
    monkeypatch.setattr(os, "fsync", FAULTS.operation(lambda descriptor: None))


class ObjectStore(AbstractFileSystem):
    """Whole objects under keys, no folders and no renaming. As on Azure, a copy takes its time."""

    protocol = "objects"
    objects = {}  # noqa: RUF012

    def _under(self, path):
        return [key for key in list(self.objects) if key.startswith(f"{path}/")]

    def _describe(self, path):
        if path in self.objects:
            data = self.objects[path]
            return {"name": path, "type": "file", "size": len(data), "tag": hash(data)}
        if self._under(path):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    @FAULTS.operation
    def info(self, path, **options):
        return self._describe(path)

    @FAULTS.operation
    def ls(self, path, detail=True, **options):
        names = {key.removeprefix(f"{path}/").split("/")[0] for key in self._under(path)}
        return [self._describe(f"{path}/{name}") for name in sorted(names)]

    @FAULTS.operation
    def cat_file(self, path, start=None, end=None, **options):
        self._describe(path)
        return self.objects[path][start:end]

    @FAULTS.operation
    def pipe_file(self, path, value, **options):
        self.objects[path] = bytes(value)

    @FAULTS.operation
    def put_file(self, local, path, **options):
        with io.FileIO(local) as file:
            self.objects[path] = file.read()

    @FAULTS.operation
    def rm_file(self, path):
        self.objects.pop(path, None)

    def cp_file(self, source, target, **options):
        self.objects[target] = b""

    def _open(self, path, mode="rb", **options):
        return _Object(self, path, mode)


class _Object(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        return self.fs.cat_file(self.path, start, end)


fsspec.register_implementation(ObjectStore.protocol, ObjectStore, clobber=True)
