"""A scheduler on loopback, with worker processes that are quick to start and free to kill."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing.process import BaseProcess

from distributed import LocalCluster, Worker

_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["jobs.chaos.warm", __name__])


@cache
def can_hide_folders() -> bool:
    """Whether this system lets a process have mounts of its own."""
    command = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"]), "true"]
    return bool(shutil.which("unshare")) and not subprocess.run(command, check=False).returncode


def _hide(folder: str) -> None:
    """From now on this process finds an empty disk at `folder`, as on another machine."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS | (_CLONE_NEWUSER if user else 0)):
        raise OSError("This process cannot have mounts of its own.")
    if user:
        maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)


def _work(scheduler: str, scratch: str, hidden: str | None) -> None:
    async def serve() -> None:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
        async with Worker(
            scheduler, nthreads=1, memory_limit="1GB", local_directory=scratch, **options
        ) as worker:
            await worker.finished()

    if hidden:
        _hide(hidden)
    logging.disable(logging.CRITICAL)
    asyncio.run(serve())


class Fleet:
    """The workers of one scheduler. None comes back by itself."""

    def __init__(self, address: str, scratch: str) -> None:
        self.address = address
        self._scratch = scratch
        self._started: list[BaseProcess] = []

    def alive(self) -> list[BaseProcess]:
        self._started = [process for process in self._started if process.is_alive()]
        return list(self._started)

    def add(self, hidden: str | None = None) -> None:
        """Start a worker. At the folder `hidden`, it has a disk of its own."""
        arguments = self.address, self._scratch, hidden
        process = _PROCESSES.Process(target=_work, args=arguments, daemon=True)
        process.start()
        self._started.append(process)

    def kill(self, processes: list[BaseProcess]) -> None:
        for process in processes:
            process.kill()
            process.join()


@contextmanager
def empty_fleet() -> Iterator[Fleet]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        fleet = Fleet(cluster.scheduler_address, scratch)
        try:
            yield fleet
        finally:
            fleet.kill(fleet.alive())


@contextmanager
def meanwhile(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread. Its event is set when the block ends, and it must then return."""
    done = threading.Event()
    thread = threading.Thread(target=work, args=(done,))
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
