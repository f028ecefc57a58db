"""Files that a worker may not be able to reach, as one with a disk of its own can join at any time.

A worker that fails to read asks the client, which reads in its place and sends the result. A
worker that fails to write returns its table. So `workers_can_see` only chooses the cheaper way.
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
from knn_dask.storage.ledger import Receipt

if TYPE_CHECKING:
    from distributed import Client

_T = TypeVar("_T")
_Signature = tuple[int, int, int]

#: The events by which workers ask this process.
_TOPIC = f"knn-dask-{uuid.uuid4().hex}"
_READS_AT_ONCE = 4
_ANSWER_SECONDS = 600
_SERVING: "weakref.WeakSet[Client]" = weakref.WeakSet()
#: On a worker: where each open request's answer is to be put.
_INBOXES: dict[str, queue.SimpleQueue[bytes]] = {}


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
    return all(client.run(Witness.of(text).is_here, on_error="ignore").values())


@dataclass(frozen=True)
class Witness:
    """A path as the client saw it, by which a worker tells it from a namesake on its own disk."""

    path: str
    signature: _Signature | None

    @classmethod
    def of(cls, url: str) -> "Witness":
        """For a glob or a missing file, the nearest folder that exists."""
        if "://" in (text := url.removeprefix("file://")):
            return cls(text, None)
        path = next(one for one in (Path(text), *Path(text).parents) if os.path.exists(one))
        return cls(str(path), _signature(str(path)))

    def is_here(self) -> bool:
        return self.signature is None or _signature(self.path) == self.signature


def _signature(path: str) -> _Signature | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


@dataclass(frozen=True)
class ClientDisk:
    """The storage of the process that made this object, for tasks that run anywhere.

    Give a `witness` if a reading function cannot itself tell a namesake from the right file.
    """

    witness: Witness | None = None
    topic: str = _TOPIC

    def is_here(self) -> bool:
        return self.witness is None or current_worker() is None or self.witness.is_here()

    def read(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """``function(*arguments)``, here if that succeeds and otherwise on the client."""
        if self.is_here():
            try:
                return function(*arguments)
            except (InputError, RunError):
                if current_worker() is None:
                    raise
        return self.ask_client(function, *arguments)

    def ask_client(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """``function(*arguments)`` on the client. Only a task on a worker can ask."""
        worker = current_worker()
        request = uuid.uuid4().hex
        inbox = _INBOXES[request] = queue.SimpleQueue()
        try:
            call = cloudpickle.dumps((function, arguments))
            worker.log_event(self.topic, {"request": request, "from": worker.address, "call": call})
            answer: _T | Exception = cloudpickle.loads(_await_answer(inbox, worker))
        finally:
            del _INBOXES[request]
        if isinstance(answer, Exception):
            raise answer
        return answer


def _await_answer(inbox: queue.SimpleQueue[bytes], worker: Any) -> bytes:
    deadline = time.monotonic() + _ANSWER_SECONDS
    own = worker.state.tasks[worker.get_current_task()]
    while time.monotonic() < deadline and own.state != "cancelled":
        try:
            return inbox.get(timeout=1)
        except queue.Empty:
            continue
    raise RunError(f"Worker {worker.address} cannot read a file, and the client did not send it.")


def serve_reads(client: "Client") -> None:
    """From now on, read for the client's workers whatever they cannot."""
    if client in _SERVING:
        return
    _SERVING.add(client)
    pool = ThreadPoolExecutor(_READS_AT_ONCE)
    reference = weakref.ref(client)  # The client holds the handler.
    client.subscribe_topic(_TOPIC, lambda event: pool.submit(_answer, reference(), event[1]))


def _answer(client: Any, message: dict[str, Any]) -> None:
    try:
        function, arguments = cloudpickle.loads(message["call"])
        answer = cloudpickle.dumps(function(*arguments))
    except Exception as error:  # It is raised in the task that asked.
        answer = cloudpickle.dumps(error)
    if message["from"] in client.nthreads():
        asker = [message["from"]]
        client.run(_deliver, message["request"], answer, workers=asker, on_error="ignore")


def _deliver(request: str, answer: bytes) -> None:
    if inbox := _INBOXES.get(request):
        inbox.put(answer)


@dataclass(frozen=True)
class UnsavedTable:
    """A table on its way into a folder, with its Parquet `options`."""

    name: str
    table: pa.Table
    options: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: FolderWriter) -> Receipt:
        return folder.write_table(self.name, self.table, **self.options)


def try_saving(folder: FolderWriter | None, unsaved: UnsavedTable) -> Receipt | UnsavedTable:
    """For a task. Without a `folder`, or one that it can write, the table goes to the client."""
    try:
        return unsaved if folder is None else unsaved.save(folder)
    except StorageError:
        if current_worker() is None:
            raise
        return unsaved


def finish_saving(folder: FolderWriter, tried: Receipt | UnsavedTable) -> None:
    """For the client, with what `try_saving` returned."""
    if isinstance(tried, UnsavedTable):
        tried.save(folder)
    else:
        folder.ledger.record(tried)
