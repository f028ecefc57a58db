"""Reading a labelled table to learn from, whole or as shards."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.errors import InputError
from knn_dask.parallel.graph import Call
from knn_dask.parallel.parts import Parts
from knn_dask.parallel.progress import progress
from knn_dask.parallel.running import share
from knn_dask.parallel.scheduler import worker_memories, workers_can_see
from knn_dask.selection.dataset import Dataset
from knn_dask.storage.folders import FolderWriter
from knn_dask.storage.locations import Location, PathLike
from knn_dask.tables.labelled import LabelledStream, read_labelled, stream_labelled
from knn_dask.tables.names import require_names
from knn_dask.tables.options import ReadOptions
from knn_dask.tables.sources import find_sources

#: A worker needs about this many copies of a table to fit it whole, and of a shard to search it.
_COPIES_WHOLE, _COPIES_OF_SHARD = 8, 32
#: No file grows more than this when it is read as float64, short of a pathological one.
_GREATEST_EXPANSION = 50
_LARGEST_SHARD_BYTES = 1 << 27


@dataclass(frozen=True)
class TableRequest:
    """Which file to learn from, and how to read it. `groups` names a column of subjects."""

    path: PathLike
    target: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    groups: str | None = None
    shard_rows: int | None = None

    @property
    def inputs(self) -> list[str]:
        """The files that no output may replace."""
        return [source.url for source in find_sources(self.path)]


@dataclass(frozen=True)
class TrainingTable:
    """An encoded table, with the sentences that say how it was read."""

    dataset: Dataset
    groups: Any
    target: str
    options: ReadOptions
    notes: list[str]


@contextmanager
def open_training(
    request: TableRequest, scratch: FolderWriter | None = None
) -> Iterator[TrainingTable]:
    """The table, in shards if asked for or if a worker could not hold it.

    Shards are files in `scratch`, or in a temporary folder, until the block ends.
    """
    keep = [*request.keep, *filter(None, [request.groups])]
    reading = request.path, request.target, request.drop, keep, request.options
    shard_rows = request.shard_rows
    if shard_rows is not None and shard_rows < 1:
        raise InputError(f"--shard-rows must be at least 1, not {shard_rows}.")
    room = min(worker_memories()) / _COPIES_WHOLE
    stored = sum(source.size for source in find_sources(request.path))
    stream = None
    if shard_rows or stored * _GREATEST_EXPANSION > room:
        stream = stream_labelled(*reading)
        row_bytes = 8 * (stream.n_columns + 2)
        if shard_rows is None and stream.n_rows * row_bytes > room:
            shard_bytes = min(room * _COPIES_WHOLE / _COPIES_OF_SHARD, _LARGEST_SHARD_BYTES)
            shard_rows = max(int(shard_bytes / row_bytes), 1)
    if stream is None or shard_rows is None:
        yield _whole(request, reading)
        return
    with ExitStack() as stack:
        if scratch is None:
            scratch = FolderWriter(Location.of(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback((scratch.location / "_input").remove_folder)
        yield _sharded(request, stream, shard_rows, scratch)


def _whole(request: TableRequest, reading: tuple[Any, ...]) -> TrainingTable:
    table = read_labelled(*reading)
    groups = _pop_groups(table.X, request)
    dataset = Dataset.of(table.X, table.y, table.rows)
    return TrainingTable(dataset, groups, table.target, table.options, table.notes)


def _pop_groups(X: pd.DataFrame, request: TableRequest) -> Any:
    if request.groups is None:
        return None
    (name,) = require_names([request.groups], list(X.columns), str(request.path), "--groups")
    return X.pop(name).to_numpy()


def _sharded(
    request: TableRequest, stream: LabelledStream, shard_rows: int, scratch: FolderWriter
) -> TrainingTable:
    shared = workers_can_see(scratch.location.url)
    shards, labels, numbers, groups = list[Any](), [], [], []
    with progress("Cutting shards", -(-stream.n_rows // shard_rows)) as advance:
        for X, y, rows in stream.chunks(shard_rows):
            groups.append(_pop_groups(X, request))
            labels.append(y.astype("category"))
            numbers.append(rows)
            if shared:
                name = f"_input/{len(shards):05}.parquet"
                table = pa.Table.from_pandas(X, preserve_index=False)
                scratch.write_table(name, table, compression="none", use_dictionary=False)
            shards.append(Call(_read_shard, scratch, name) if shared else share(X))
            advance()
    y = pd.Series(pd.api.types.union_categoricals(labels), name=stream.target)
    dataset = Dataset.of_parts(Parts(shards, lazy=True), y, np.concatenate(numbers))
    subjects = None if request.groups is None else np.concatenate(groups)
    return TrainingTable(dataset, subjects, stream.target, stream.options, stream.notes)


def _read_shard(scratch: FolderWriter, name: str) -> pd.DataFrame:
    # Arrow's own pool would keep the freed frame, which counts against the worker's limit.
    pool, table = pa.system_memory_pool(), scratch.read_table(name)
    frame = table.to_pandas(memory_pool=pool, use_threads=False, self_destruct=True)
    del table
    pa.default_memory_pool().release_unused()
    return frame
