"""Reading a labelled table to learn from, whole or as shards."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.data.names import require_names
from knn_dask.engine.dataset import Dataset
from knn_dask.io.labelled import LabelledStream, read_labelled, stream_labelled
from knn_dask.io.options import ReadOptions
from knn_dask.io.request import TableRequest
from knn_dask.io.sources import find_sources
from knn_dask.parallel.progress import progress
from knn_dask.parallel.scheduler import worker_memories
from knn_dask.parallel.shard_files import FrameShards
from knn_dask.storage.folders import FolderWriter
from knn_dask.storage.locations import Location

#: A worker needs about this many copies of a table to fit it whole, and of a shard to search it.
_COPIES_WHOLE, _COPIES_OF_SHARD = 8, 32
#: No file grows more than this when it is read as float64, short of a pathological one.
_GREATEST_EXPANSION = 50
_LARGEST_SHARD_BYTES = 1 << 27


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
    frames = FrameShards(scratch)
    labels, numbers, groups = [], [], []
    with progress("Cutting shards", -(-stream.n_rows // shard_rows)) as advance:
        for X, y, rows in stream.chunks(shard_rows):
            groups.append(_pop_groups(X, request))
            labels.append(y.astype("category"))
            numbers.append(rows)
            frames.add(X)
            advance()
    y = pd.Series(pd.api.types.union_categoricals(labels), name=stream.target)
    dataset = Dataset.of_parts(frames.shards(), y, np.concatenate(numbers))
    subjects = None if request.groups is None else np.concatenate(groups)
    return TrainingTable(dataset, subjects, stream.target, stream.options, stream.notes)
