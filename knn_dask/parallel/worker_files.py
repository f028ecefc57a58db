"""Reading and writing files from workers, which may not share the client's disk.

Such a worker can join at any time. If it fails to read, it asks the client to read and send the
result. If it fails to write, it returns its table. So `workers_can_see` only chooses the cheaper
way.
"""

import os
import queue
import tempfile
import time
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import cloudpickle
import pyarrow as pa

from knn_dask.common.errors import InputError, RunError
from knn_dask.parallel.scheduler import current_client, current_worker
from knn_dask.storage.filesystem import StorageError
from knn_dask.storage.folders import FolderWriter
from knn_dask.storage.marker import WrittenFile

if TYPE_CHECKING:
    from distributed import Client

_T = TypeVar("_T")
#: A file's size, modification time and inode.
_FileStatus = tuple[int, int, int]

#: The topic of the Dask events by which workers send requests to this process.
_TOPIC = f"knn-dask-{uuid.uuid4().hex}"
_MAX_CONCURRENT_READS = 4
_REPLY_TIMEOUT_SECONDS = 600
_SERVED_CLIENTS: "weakref.WeakSet[Client]" = weakref.WeakSet()
#: On a worker: the queue for the reply to each open request.
_REPLY_QUEUES: dict[str, queue.SimpleQueue[bytes]] = {}


def workers_can_see(path: str | os.PathLike[str]) -> bool:
    """Whether the present workers reach the same file or folder as the client does at `path`.

    A URL is taken to be shared. A local path must be absolute to mean the same to them.
    """
    client = current_client()
    text = os.fspath(path).removeprefix("file://")
    if client is None:
        return True
    if "://" in text:
        return not text.startswith("memory://")
    if os.path.isdir(text) and os.access(text, os.W_OK):
        with tempfile.NamedTemporaryFile(dir=text, prefix=".probe") as probe:
            return all(client.run(os.path.exists, probe.name, on_error="ignore").values())
    return all(client.run(PathSignature.from_url(text).is_reachable, on_error="ignore").values())


@dataclass(frozen=True)
class PathSignature:
    """Identifies the client's file, so that a worker does not use another at the same path."""

    path: str
    status: _FileStatus | None

    @classmethod
    def from_url(cls, url: str) -> "PathSignature":
        """Identify a file. For a glob or a missing file, use the nearest folder that exists."""
        if "://" in (text := url.removeprefix("file://")):
            return cls(text, None)
        path = next(one for one in (Path(text), *Path(text).parents) if os.path.exists(one))
        return cls(str(path), _file_status(str(path)))

    def is_reachable(self) -> bool:
        return self.status is None or _file_status(self.path) == self.status


def _file_status(path: str) -> _FileStatus | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


@dataclass(frozen=True)
class ClientDisk:
    """Access to the client's storage for tasks that may run on any worker.

    Give a `signature` if the reading function cannot itself detect another file at the same path.
    """

    signature: PathSignature | None = None
    topic: str = _TOPIC

    def is_reachable(self) -> bool:
        return self.signature is None or current_worker() is None or self.signature.is_reachable()

    def read(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Call ``function(*arguments)`` here, or on the client if it fails here."""
        if self.is_reachable():
            try:
                return function(*arguments)
            except (InputError, RunError):
                if current_worker() is None:
                    raise
        return self.ask_client(function, *arguments)

    def ask_client(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Call ``function(*arguments)`` on the client, from a task on a worker."""
        worker = current_worker()
        request = uuid.uuid4().hex
        replies = _REPLY_QUEUES[request] = queue.SimpleQueue()
        try:
            call = cloudpickle.dumps((function, arguments))
            worker.log_event(self.topic, {"request": request, "from": worker.address, "call": call})
            answer: _T | Exception = cloudpickle.loads(_await_reply(replies, worker))
        finally:
            del _REPLY_QUEUES[request]
        if isinstance(answer, Exception):
            raise answer
        return answer


def _await_reply(replies: queue.SimpleQueue[bytes], worker: Any) -> bytes:
    deadline = time.monotonic() + _REPLY_TIMEOUT_SECONDS
    own = worker.state.tasks[worker.get_current_task()]
    while time.monotonic() < deadline and own.state != "cancelled":
        try:
            return replies.get(timeout=1)
        except queue.Empty:
            continue
    raise RunError(f"Worker {worker.address} cannot read a file, and the client did not send it.")


def serve_reads(client: "Client") -> None:
    """From now on, read for the client's workers whatever they cannot."""
    if client in _SERVED_CLIENTS:
        return
    _SERVED_CLIENTS.add(client)
    pool = ThreadPoolExecutor(_MAX_CONCURRENT_READS)
    reference = weakref.ref(client)  # The client holds the handler.
    client.subscribe_topic(_TOPIC, lambda event: pool.submit(_serve_request, reference(), event[1]))


def _serve_request(client: Any, message: dict[str, Any]) -> None:
    try:
        function, arguments = cloudpickle.loads(message["call"])
        answer = cloudpickle.dumps(function(*arguments))
    except Exception as error:  # It is raised in the task that asked.
        answer = cloudpickle.dumps(error)
    if (worker := message["from"]) in client.nthreads():
        client.run(_deliver, message["request"], answer, workers=[worker], on_error="ignore")


def _deliver(request: str, answer: bytes) -> None:
    if replies := _REPLY_QUEUES.get(request):
        replies.put(answer)


@dataclass(frozen=True)
class UnsavedTable:
    """A table that is still to be written to a folder, with its Parquet `options`."""

    name: str
    table: pa.Table
    options: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: FolderWriter) -> WrittenFile:
        return folder.write_table(self.name, self.table, **self.options)


def try_saving(folder: FolderWriter | None, unsaved: UnsavedTable) -> WrittenFile | UnsavedTable:
    """Save a table from a task. Return it unsaved if there is no `folder` that can be written."""
    try:
        return unsaved if folder is None else unsaved.save(folder)
    except StorageError:
        if current_worker() is None:
            raise
        return unsaved


def finish_saving(folder: FolderWriter, outcome: WrittenFile | UnsavedTable) -> None:
    """On the client, save or record what `try_saving` returned."""
    if isinstance(outcome, UnsavedTable):
        outcome.save(folder)
    else:
        folder.write_log.record(outcome)
