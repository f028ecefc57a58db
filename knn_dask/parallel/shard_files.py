"""Shards as files in a folder, which the workers may or may not be able to reach."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from knn_dask.parallel.running import broadcast, stream
from knn_dask.parallel.scheduler import workers_can_see
from knn_dask.parallel.shards import Shards
from knn_dask.parallel.tasks import Call, task
from knn_dask.storage.folders import FolderReader, FolderWriter

_T = TypeVar("_T")


def _write(folder: FolderWriter, name: str, table: pa.Table) -> None:
    folder.write_table(name, table, use_dictionary=["class"], write_statistics=False)
    pa.default_memory_pool().release_unused()


def write_shards(
    folder: FolderWriter, names: Sequence[str], tables: Shards[pa.Table], sizes: Sequence[int]
) -> None:
    """The workers write their shards if they can; otherwise these pass through the client."""
    if not tables.lazy:
        _write(folder, names[0], tables.items[0])
    elif workers_can_see(folder.location.url):
        writes = [task(_write, folder, *pair) for pair in zip(names, tables.items, strict=True)]
        for _ in stream(writes, "Saving shards"):
            pass
    else:
        for shard, table in stream(tables.tasks(), "Saving shards", window=2):
            _write(folder, names[shard], table)


def open_shards(
    folder: FolderReader, names: Sequence[str], read: Callable[[int], _T]
) -> Shards[_T]:
    """``read(i)`` for each of the named files, called when a task needs it."""
    if workers_can_see(folder.url(names[0])):
        return Shards([Call(read, shard) for shard in range(len(names))], lazy=True)
    return Shards([broadcast(read(shard)) for shard in range(len(names))], lazy=True)


class FrameShards:
    """DataFrames put aside one at a time under `_input` in a folder, for tasks to read."""

    def __init__(self, scratch: FolderWriter) -> None:
        self._scratch = scratch
        self._shared = workers_can_see(scratch.location.url)
        self._items: list[Any] = []

    def add(self, frame: pd.DataFrame) -> None:
        if not self._shared:
            self._items.append(broadcast(frame))
            return
        name = f"_input/{len(self._items):05}.parquet"
        table = pa.Table.from_pandas(frame, preserve_index=False)
        self._scratch.write_table(name, table, compression="none", use_dictionary=False)
        self._items.append(Call(_read_frame, self._scratch, name))

    def shards(self) -> Shards[pd.DataFrame]:
        return Shards(self._items, lazy=True)


def _read_frame(scratch: FolderWriter, name: str) -> pd.DataFrame:
    # Arrow's own pool would keep the freed frame, which counts against the worker's limit.
    pool, table = pa.system_memory_pool(), scratch.read_table(name)
    frame = table.to_pandas(memory_pool=pool, use_threads=False, self_destruct=True)
    del table
    pa.default_memory_pool().release_unused()
    return frame
