"""Reading a labelled table to learn from, whole or as shards."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.parallel.progress import progress
from knn_dask.parallel.scheduler import worker_memories
from knn_dask.parallel.shard_files import FrameShards
from knn_dask.parallel.shards import max_shard_bytes
from knn_dask.storage.folders import SCRATCH, FolderWriter
from knn_dask.storage.locations import Location
from knn_dask.study.row_columns import split_row_columns
from knn_dask.tables.files.labelled import LabelledStream, read_labelled, stream_labelled
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.missing_codes import missing_code_notes
from knn_dask.validation.checks import TaskChoice, as_regression, order_matters, task_of_file

#: A worker needs about this many copies of a table to fit it whole.
_COPIES_WHOLE = 8
#: No file grows more than this when it is read as float64, short of a pathological one.
_GREATEST_EXPANSION = 50


@dataclass(frozen=True)
class TrainingTable:
    """An encoded table, with the sentences that say how it was read.

    Attributes:
        ids: The `id` column of the request, for the rows of the data set.
    """

    dataset: Dataset
    target: str
    options: ReadOptions
    notes: list[str]
    ids: pd.Series | None = None


class _Read(NamedTuple):
    """A table before it is encoded. `X` is a DataFrame, or shards of one."""

    X: Any
    y: pd.Series
    numbers: IntArray
    row_columns: pd.DataFrame
    options: ReadOptions
    notes: list[str]


@contextmanager
def open_training(
    request: TableRequest,
    scratch: FolderWriter | None = None,
    needs_classes: str | None = None,
    all_features: bool = False,
) -> Iterator[TrainingTable]:
    """The table, in shards if asked for or if a worker could not hold it.

    Args:
        scratch: Where shards lie until the block ends; by default, in a temporary folder.
        needs_classes: What it is that cannot work on a number to predict, if anything.
    """
    with ExitStack() as stack:
        yield _encoded(request, _read(request, scratch, stack), needs_classes, all_features)


def check_shard_rows(request: TableRequest) -> None:
    if request.shard_rows is not None and request.shard_rows < 1:
        raise InputError(f"--shard-rows must be at least 1, not {request.shard_rows}.")


def _read(request: TableRequest, scratch: FolderWriter | None, stack: ExitStack) -> _Read:
    check_shard_rows(request)
    room = min(worker_memories()) / _COPIES_WHOLE
    stored = sum(source.size for source in request.sources())
    if request.shard_rows is None and stored * _GREATEST_EXPANSION <= room:
        table = read_labelled(request)
    else:
        stream = stream_labelled(request)
        if shard_rows := request.shard_rows or _shard_rows(stream, room):
            if scratch is None:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                scratch = FolderWriter(Location.from_path(folder))
            stack.callback((scratch.location / SCRATCH).remove_folder)
            return _cut(request, stream, shard_rows, scratch)
        table = stream.whole()
    X, row_columns = split_row_columns(table.X, request)
    return _Read(X, table.y, table.rows, row_columns, table.options, table.notes)


def _shard_rows(stream: LabelledStream, room: float) -> int | None:
    """None if the table fits whole."""
    row_bytes = 8 * (stream.width + 2)
    if stream.n_rows * row_bytes <= room:
        return None
    return max(int(max_shard_bytes() / row_bytes), 1)


def _cut(
    request: TableRequest, stream: LabelledStream, shard_rows: int, scratch: FolderWriter
) -> _Read:
    frames = FrameShards(scratch)
    labels, numbers, row_columns = [], [], []
    with progress("Cutting shards", -(-stream.n_rows // shard_rows)) as advance:
        for chunk, y, rows in stream.chunks(shard_rows):
            X, about_rows = split_row_columns(chunk, request)
            frames.add(X)
            labels.append(y if y.dtype.kind in "fiu" else y.astype("category"))
            numbers.append(rows)
            row_columns.append(about_rows)
            advance()
    if isinstance(labels[0].dtype, pd.CategoricalDtype):
        labels = [pd.Series(pd.api.types.union_categoricals(labels), name=stream.target)]
    y, about_rows = (pd.concat(parts, ignore_index=True) for parts in (labels, row_columns))
    return _Read(
        frames.shards(), y, np.concatenate(numbers), about_rows, stream.options, stream.notes
    )


def _encoded(
    request: TableRequest, read: _Read, needs_classes: str | None, all_features: bool
) -> TrainingTable:
    task = task_of_file(read.y, request.task, needs_classes, request.name)
    about = read.row_columns
    dataset = Dataset.from_table(
        read.X,
        read.y,
        read.numbers,
        task=task.name,
        weights=about.get("weights"),
        groups=about.get("groups"),
        time=False if request.no_time else about.get("time"),
        all_features=all_features,
    )
    if dataset.target.n_classes == 1:
        raise InputError(
            f"{request.name}: the rows with a weight above 0 have only one class, so there is "
            "nothing to learn; check --weights."
        )
    if not task.settled and order_matters(dataset):
        dataset, task = as_regression(dataset), TaskChoice.by_order()
    ids = about.get("id")
    if ids is not None:
        used = np.asarray(about.get("weights", np.ones(len(ids))), float) > 0
        ids = ids[used].reset_index(drop=True).rename(request.id)
    notes = [*read.notes, *task.notes]
    if not dataset.target.n_classes:
        notes += missing_code_notes(read.y)
    return TrainingTable(dataset, str(read.y.name), read.options, notes, ids)
