"""Shards as files in a folder, which the workers may or may not be able to reach."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from knn_dask.parallel.running import broadcast, stream
from knn_dask.parallel.shards import Shards
from knn_dask.parallel.tasks import Call, task
from knn_dask.parallel.worker_files import (
    ClientDisk,
    UnsavedTable,
    finish_saving,
    try_saving,
    workers_can_see,
)
from knn_dask.storage.folders import SCRATCH, FolderReader, FolderWriter
from knn_dask.storage.marker import DamagedError, WrittenFile, incomplete

_T = TypeVar("_T")

_PARQUET_OPTIONS = {"use_dictionary": ["class"], "write_statistics": False}
#: How many shards may be on their way to the client at once.
_MAX_SHARDS_IN_TRANSIT = 2


def write_shards(
    folder: FolderWriter, names: Sequence[str], tables: Shards[pa.Table], sizes: Sequence[int]
) -> None:
    """Write each shard from its worker if possible, and otherwise through the client.

    The folder will not be published unless each file has the rows that `sizes` gives.
    """
    for name, rows in zip(names, sizes, strict=True):
        folder.write_log.expect(name, rows)
    if not tables.lazy:
        _write(folder, names[0], tables.items[0])
        return
    shared = folder if workers_can_see(folder.location.url) else None
    writes = [task(_write, shared, *pair) for pair in zip(names, tables.items, strict=True)]
    window = None if shared else _MAX_SHARDS_IN_TRANSIT
    for _, outcome in stream(writes, "Saving shards", window=window):
        finish_saving(folder, outcome)
        pa.default_memory_pool().release_unused()


def _write(folder: FolderWriter | None, name: str, table: pa.Table) -> WrittenFile | UnsavedTable:
    outcome = try_saving(folder, UnsavedTable(name, table, _PARQUET_OPTIONS))
    pa.default_memory_pool().release_unused()
    return outcome


def open_shards(
    folder: FolderReader, names: Sequence[str], read: Callable[[int], _T]
) -> Shards[_T]:
    """Make a shard of ``read(i)`` for each file. It is deferred if the workers see the files."""
    shards = range(len(names))
    if workers_can_see(folder.url(names[0])):
        return Shards([Call(ClientDisk().read, read, shard) for shard in shards], lazy=True)
    return Shards([broadcast(read(shard)) for shard in shards], lazy=True)


class FrameShards:
    """Collects DataFrames as shards, in scratch files if the workers can read those."""

    def __init__(self, scratch: FolderWriter) -> None:
        self._scratch = FolderWriter(scratch.location)  # A new write log: these are not published.
        self._shared = workers_can_see(scratch.location.url)
        self._items: list[Any] = []

    def add(self, frame: pd.DataFrame) -> None:
        if not self._shared:
            self._items.append(broadcast(frame))
            return
        name = f"{SCRATCH}/{len(self._items):05}.parquet"
        table = pa.Table.from_pandas(frame, preserve_index=False)
        written = self._scratch.write_table(name, table, compression="none", use_dictionary=False)
        reading = Call(ClientDisk().read, _read_frame, self._scratch, written, frame.attrs)
        self._items.append(reading)

    def shards(self) -> Shards[pd.DataFrame]:
        return Shards(self._items, lazy=True)


def _read_frame(scratch: FolderWriter, written: WrittenFile, attrs: dict[str, Any]) -> pd.DataFrame:
    url = scratch.url(written.name)
    try:
        table = scratch.read_table(written.name)
    except DamagedError as error:  # This is a failure of the run, and not bad input.
        raise incomplete(url, "was lost or damaged during the run") from error
    if table.num_rows != written.rows:
        raise incomplete(url, f"has {table.num_rows} of its {written.rows} rows")
    # Arrow's own pool would keep the freed frame, which counts against the worker's limit.
    pool = pa.system_memory_pool()
    frame = table.to_pandas(memory_pool=pool, use_threads=False, self_destruct=True)
    frame.attrs = attrs  # Only recent versions of Arrow store them.
    del table
    pa.default_memory_pool().release_unused()
    return frame
