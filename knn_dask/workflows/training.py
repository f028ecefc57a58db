"""Reading a table to learn from or to search, whole or as shards."""

import math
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
from knn_dask.parallel.shard_files import FrameShards
from knn_dask.parallel.shards import bytes_per_row, max_shard_bytes, max_whole_bytes
from knn_dask.storage.folders import SCRATCH, FolderWriter
from knn_dask.storage.locations import Location
from knn_dask.study.row_columns import split_row_columns
from knn_dask.tables.files.labelled import LabelledStream
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.missing_codes import missing_code_notes
from knn_dask.validation.checks import TaskChoice, as_regression, order_matters, task_of_file

#: No file grows more than this when it is read as float64, short of a pathological one.
MAX_EXPANSION = 50


@dataclass(frozen=True)
class TrainingTable:
    """An encoded table, with notes on how it was read."""

    dataset: Dataset
    target: str
    options: ReadOptions
    notes: list[str]
    #: The request's `id` column, for the rows of the dataset.
    ids: pd.Series | None = None


class _UnencodedTable(NamedTuple):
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
    """Read and encode the table, in shards if asked for or if a worker could not hold it.

    Shards stay in `scratch`, or in a temporary folder, until the block ends. `needs_classes`
    names the rule or option, if any, that rules out regression.
    """
    with ExitStack() as stack:
        yield _encode(request, _read(request, scratch, stack), needs_classes, all_features)


@contextmanager
def open_unlabelled(request: TableRequest, scratch: FolderWriter) -> Iterator[TrainingTable]:
    """As `open_training`, for a table without a target."""
    with ExitStack() as stack:
        table = _read(request, scratch, stack, has_target=False)
        dataset = Dataset.without_labels(table.X)
        yield TrainingTable(dataset, "", table.options, table.notes, table.row_columns.get("id"))


def check_shard_rows(request: TableRequest) -> None:
    if request.shard_rows is not None and request.shard_rows < 1:
        raise InputError(f"--shard-rows must be at least 1, not {request.shard_rows}.")


def _read(
    request: TableRequest, scratch: FolderWriter | None, stack: ExitStack, has_target: bool = True
) -> _UnencodedTable:
    check_shard_rows(request)
    max_bytes = max_whole_bytes()
    file_bytes = sum(source.size for source in request.sources())
    in_memory = request.shard_rows is None and file_bytes * MAX_EXPANSION <= max_bytes
    stream = LabelledStream(request, in_memory=in_memory, has_target=has_target)
    if not in_memory and (shard_rows := request.shard_rows or _shard_rows(stream, max_bytes)):
        if scratch is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            scratch = FolderWriter(Location.from_path(folder))
        stack.callback((scratch.location / SCRATCH).remove_folder)
        return _read_shards(request, stream, shard_rows, scratch)
    table = stream.whole()
    X, row_columns = split_row_columns(table.X, request)
    return _UnencodedTable(X, table.y, table.rows, row_columns, table.options, table.notes)


def _shard_rows(stream: LabelledStream, max_bytes: float) -> int | None:
    """The rows of a shard, or None if the table fits in `max_bytes` whole."""
    row_bytes = bytes_per_row(stream.width)
    if stream.n_rows * row_bytes <= max_bytes:
        return None
    return max(int(max_shard_bytes() / row_bytes), 1)


def _read_shards(
    request: TableRequest, stream: LabelledStream, shard_rows: int, scratch: FolderWriter
) -> _UnencodedTable:
    frames = FrameShards(scratch)
    labels, numbers, row_columns = [], [], []
    with progress("Cutting shards", math.ceil(stream.n_rows / shard_rows)) as advance:
        for chunk, y, rows in stream.chunks(shard_rows):
            X, metadata = split_row_columns(chunk, request)
            frames.add(X)
            labels.append(y if y.dtype.kind in "fiu" else y.astype("category"))
            numbers.append(rows)
            row_columns.append(metadata)
            advance()
    if isinstance(labels[0].dtype, pd.CategoricalDtype):
        labels = [pd.Series(pd.api.types.union_categoricals(labels), name=stream.target)]
    y = pd.concat(labels, ignore_index=True)
    metadata = pd.concat(row_columns, ignore_index=True)
    return _UnencodedTable(
        frames.shards(), y, np.concatenate(numbers), metadata, stream.options, stream.notes
    )


def _encode(
    request: TableRequest, table: _UnencodedTable, needs_classes: str | None, all_features: bool
) -> TrainingTable:
    task = task_of_file(table.y, request.task, needs_classes, request.name)
    metadata = table.row_columns
    dataset = Dataset.from_table(
        table.X,
        table.y,
        table.numbers,
        task=task.name,
        weights=metadata.get("weights"),
        groups=metadata.get("groups"),
        time=False if request.no_time else metadata.get("time"),
        all_features=all_features,
    )
    if dataset.target.n_classes == 1:
        raise InputError(
            f"{request.name}: the rows with a weight above 0 have only one class, so there is "
            "nothing to learn; check --weights."
        )
    if not task.settled and order_matters(dataset):
        dataset, task = as_regression(dataset), TaskChoice.by_order()
    ids = metadata.get("id")
    if ids is not None:
        used = np.asarray(metadata.get("weights", np.ones(len(ids))), float) > 0
        ids = ids[used].reset_index(drop=True).rename(request.id)
    notes = [*table.notes, *task.notes]
    if not dataset.target.n_classes:
        notes += missing_code_notes(table.y)
    return TrainingTable(dataset, str(table.y.name), table.options, notes, ids)
