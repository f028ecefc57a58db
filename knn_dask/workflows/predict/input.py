"""Matching the input to a model, splitting it into chunks, and setting aside unreadable rows."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import getitem
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.engine.model import Model, Origin
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import persist
from knn_dask.parallel.scheduler import current_client
from knn_dask.parallel.tasks import Call, task, value
from knn_dask.parallel.worker_files import ClientDisk, PathSignature, workers_can_see
from knn_dask.storage.folders import publish_file
from knn_dask.storage.locations import PathLike
from knn_dask.tables.categories import category_text
from knn_dask.tables.columns.base import Column
from knn_dask.tables.columns.nominal import NominalColumn
from knn_dask.tables.columns.number import NumberColumn
from knn_dask.tables.files.blocks import Block, TableFile, rechunk
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.queries import EncodedQueries, QueryReader, feature_names
from knn_dask.tables.files.sources import Source
from knn_dask.tables.files.table import Table, column_names, named_blocks
from knn_dask.tables.formats.parquet import ParquetFile
from knn_dask.tables.formats.safe_csv import csv_bytes
from knn_dask.tables.names import match_names, require_names, unused_name
from knn_dask.tables.parsing.cells import ANY_UNIT
from knn_dask.tables.parsing.errors import CellError
from knn_dask.tables.parsing.numbers import is_currency
from knn_dask.workflows.source_files import column_unit

#: For estimating the number of rows in a text file from its size.
_BYTES_PER_CELL = 6
#: Parquet cannot be read from the middle of a row group. A worker holds a group of up to this
#: many cells while its chunks are predicted; a larger one is streamed by the client.
MAX_WORKER_CELLS = 1 << 25
_BAD_ROW_COLUMNS = pa.schema(
    {"row": pa.int64(), "file": pa.string(), "line": pa.int64(), "reason": pa.string()}
)


class PredictionInput:
    """The files to predict, with every header checked against a model.

    `features` and `target` are the input's names for the model's columns and its target.
    `target` is None unless every file has it. `target_unit` is the model's or else that of the
    input's labels. `id_types` has the type of each column to copy: text, unless all files store
    the same other type.

    If all files are Parquet, `group_rows` has the sizes of each file's row groups and
    `estimated_rows` is exact. Otherwise the rows are estimated from the file sizes.
    """

    def __init__(
        self,
        data: PathLike | Sequence[PathLike],
        options: ReadOptions,
        model: Model,
        origin: Origin,
        ids: Sequence[str],
    ) -> None:
        missing = (*origin.missing, *options.missing)
        options = replace(options, missing=missing, verbatim=model.schema.verbatim)
        wanted = model.schema.names
        table = Table(data, options, wanted)
        self.table = table
        self.ids = list(dict.fromkeys(table.require(ids, "--id")))
        self.features, self._by_position = feature_names(table, model.schema, self.ids)
        self.target = find_column(origin.target, list(set(table.names) - set(self.features)))
        self._check_files()
        pairs = zip(self.features, model.schema.columns, strict=True)
        times = [name for name, column in pairs if column.kind == "time"]
        self.options = replace(options, date_order=table.date_order(times) or origin.date_order)
        self.target_unit = origin.target_unit
        if self.target and not model.target.n_classes and not self.target_unit:
            unit = column_unit(table, self.target)
            if unit and (self.target_unit is None or is_currency(unit)):
                self.target_unit = unit
        truth = _target_column(self.target, model, self.target_unit) if self.target else None
        self.reader = QueryReader(model.schema, self.features, self.ids, truth, self.options)

    @property
    def notes(self) -> list[str]:
        """Notes on how the files were read, complete only once all rows have been read."""
        notes = self.table.notes
        if self._by_position:
            notes.append(f"Took {listed(self.features)} as the model's columns, in order.")
        return notes

    def _check_files(self) -> None:
        types: dict[str, set[pa.DataType]] = {name: set() for name in self.ids}
        group_rows = []
        self.estimated_rows = 0
        for source, file in self.table.files():
            names = column_names(source, file)
            require_names(self.features, names, source.name, "the model")
            spellings = require_names(self.ids, names, source.name, "--id")
            if find_column(self.target, names) is None:
                self.target = None
            if isinstance(file, ParquetFile):
                group_rows.append(file.group_rows)
                self.estimated_rows += sum(file.group_rows)
            else:
                self.estimated_rows += source.size // (_BYTES_PER_CELL * len(names))
            for found, name in zip(types.values(), spellings, strict=True):
                found.add(file.stored_type(name))
        self.group_rows = group_rows if len(group_rows) == len(self.table.sources) else None
        self.id_types = {name: _common_type(found) for name, found in types.items()}


def _target_column(name: str, model: Model, unit: str | None) -> Column:
    if not model.target.n_classes:
        return NumberColumn(name, ANY_UNIT if unit is None else unit)
    return NominalColumn(name, tuple(map(category_text, model.classes.tolist())))


def find_column(name: str | None, names: Sequence[str]) -> str | None:
    """How `names` spells the column, if it is among them."""
    return None if name is None else match_names([name], names).get(name)


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    types = types - {pa.null()}
    return types.pop() if len(types) == 1 else pa.string()


def count_chunks(group_rows: Sequence[Sequence[int]] | None, rows: int) -> int | None:
    """The number of chunks in Parquet files with these row groups. For text it is unknown."""
    if group_rows is None:
        return None
    return sum(
        math.ceil(size / rows)
        for groups in group_rows
        for _, size in _row_group_batches(groups, rows)
    )


class Chunk(NamedTuple):
    """A range of input rows. `block` holds them or reads them; it is None if already predicted."""

    start: int
    rows: int
    block: Block | Rows | Call | None


def iter_chunks(
    table: Table, names: Sequence[str], rows: int, finished: Container[int]
) -> Iterator[Chunk]:
    """Yield every chunk in order. Those whose first row is in `finished` have no block.

    The bounds depend only on the input and the chunk size, so a run can be resumed on any
    scheduler. Workers read the Parquet that they can reach; the client streams everything else.
    An input without rows gives one empty chunk, so that the output still has its columns.
    """
    on_workers = current_client() is not None and workers_can_see(table.sources[0].url)
    start = 0
    for source, file in table.files():
        blocks: Iterator[tuple[int, Block | Call | None]]
        if isinstance(file, ParquetFile):
            blocks = _parquet_blocks(source, file, names, start, rows, finished, on_workers)
        else:
            blocks = ((len(block), block) for block in _read_on_client(source, file, names, rows))
        for size, block in blocks:
            yield Chunk(start, size, None if start in finished else block)
            start += size
    if start == 0:
        columns = dict.fromkeys(names, pa.array([], pa.string()))
        empty = Block(columns, table.name, np.empty(0, np.int64))
        yield Chunk(0, 0, None if 0 in finished else empty)


def _parquet_blocks(
    source: Source,
    file: ParquetFile,
    names: Sequence[str],
    start: int,
    rows: int,
    finished: Container[int],
    on_workers: bool,
) -> Iterator[tuple[int, Block | Call | None]]:
    """Yield each chunk's size and block. The sizes come from the file's footer."""
    for groups, size in _row_group_batches(file.group_rows, rows):
        starts = range(start, start + size, rows)
        start += size
        blocks: Iterable[Block | Call | None]
        if all(first in finished for first in starts):
            blocks = [None] * len(starts)
        elif on_workers and size * len(names) <= MAX_WORKER_CELLS:
            blocks = _read_on_workers(source, file.row_groups(groups), names, starts)
        else:
            blocks = _read_on_client(source, file.row_groups(groups), names, rows)
        for first, block in zip(starts, blocks, strict=True):
            yield min(rows, start - first), block


def _row_group_batches(group_rows: Sequence[int], rows: int) -> Iterator[tuple[range, int]]:
    """Batch consecutive row groups up to `rows` rows, and yield each batch with its size."""
    first = size = 0
    for group, group_size in enumerate(group_rows):
        if size and size + group_size > rows:
            yield range(first, group), size
            first, size = group, 0
        size += group_size
    if size:
        yield range(first, len(group_rows)), size


def _read_on_client(
    source: Source, file: TableFile, names: Sequence[str], rows: int
) -> Iterator[Block]:
    return rechunk(named_blocks(source, file, names), rows, Block.concatenate)


def _read_on_workers(
    source: Source, file: TableFile, names: Sequence[str], starts: range
) -> Iterator[Call]:
    disk = ClientDisk(PathSignature.from_url(source.url))
    reading = Call(disk.read, _read_blocks, source, file, names, starts.step)
    blocks = reading if len(starts) == 1 else persist(task(value, reading), wait=False)
    for index in range(len(starts)):
        yield Call(getitem, blocks, index)


def _read_blocks(source: Source, file: TableFile, names: Sequence[str], rows: int) -> list[Block]:
    return list(_read_on_client(source, file, names, rows))


class BadRow(NamedTuple):
    """A row that could not be read, with its `cells` as text."""

    #: Its position in the input, as the output counts rows.
    row: int
    file: str
    #: Its number in its file, as a spreadsheet or an editor shows it.
    line: int
    reason: str
    cells: list[str | None]


class EncodedChunk(NamedTuple):
    """A chunk's readable rows, encoded and with their positions in the input, and its bad rows."""

    positions: IntArray
    queries: EncodedQueries
    bad_rows: list[BadRow]

    def as_rows(self) -> Rows:
        return self.queries.as_rows()


def ragged_reasons(block: Block) -> dict[int, str]:
    """By position in the block, what is wrong with each row that has too few or too many cells."""
    return {
        record: f"{ragged.message} It reads: {ragged.text}"
        for record, ragged in block.ragged_by_position.items()
    }


def read_chunk(reader: QueryReader, start: int, block: Block, set_aside: bool) -> EncodedChunk:
    """Encode a block. An unreadable cell is an error, unless its row may be `set_aside`."""
    reasons = ragged_reasons(block)
    while True:
        readable = np.delete(np.arange(len(block)), list(reasons))
        try:
            queries = reader.read(block.take(readable) if reasons else block)
            break
        except CellError as error:
            if not (set_aside and (more := error.reasons())):
                raise
            reasons |= {int(readable[record]): reason for record, reason in more.items()}
    bad_rows = []
    for record, reason in sorted(reasons.items()):
        cells = (block.columns[name][record].as_py() for name in reader.names)
        texts = [None if cell is None else str(cell) for cell in cells]
        line = int(block.row_numbers[record])
        bad_rows.append(BadRow(start + record, block.file, line, reason, texts))
    return EncodedChunk(start + readable, queries, bad_rows)


@contextmanager
def listing_bad_rows(
    path: PathLike | None, names: Sequence[str], inputs: Sequence[str]
) -> Iterator[Callable[[Sequence[BadRow]], object]]:
    """Yield a function that appends bad rows to a CSV file, which replaces `path` on success."""
    if path is None:
        yield lambda bad_rows: None
        return
    if not str(path).lower().endswith(".csv"):
        raise InputError(f"--bad-rows takes a name that ends in .csv, not {path}.")
    schema = _BAD_ROW_COLUMNS
    for name in names:
        schema = schema.append(pa.field(unused_name(name, schema.names), pa.string()))
    with publish_file(path, inputs, _is_bad_rows_csv) as file:
        file.write(csv_bytes(schema.empty_table()))

        def append(bad_rows: Sequence[BadRow]) -> None:
            if bad_rows:
                rows = ((bad.row, bad.file, bad.line, bad.reason, *bad.cells) for bad in bad_rows)
                columns = [list(column) for column in zip(*rows, strict=True)]
                file.write(csv_bytes(pa.table(columns, schema=schema), header=False))

        yield append


def _is_bad_rows_csv(head: bytes) -> bool:
    return head.startswith(csv_bytes(_BAD_ROW_COLUMNS.empty_table()).rstrip())
