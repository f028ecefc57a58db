"""Setting aside the rows that cannot be read, and listing them with their reasons."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.neighbors.rows import Rows
from knn_dask.storage.folders import publish_file
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.queries import EncodedQueries, QueryReader
from knn_dask.tables.formats.safe_csv import csv_bytes
from knn_dask.tables.parsing.errors import CellError

_OWN_COLUMNS = pa.schema(
    {"row": pa.int64(), "file": pa.string(), "line": pa.int64(), "reason": pa.string()}
)


class BadRow(NamedTuple):
    """A row that could not be read.

    Attributes:
        row: Its position in the input, as the output counts rows.
        line: Its number in its file, as a spreadsheet or an editor shows it.
        cells: Those that were to be read, as text.
    """

    row: int
    file: str
    line: int
    reason: str
    cells: list[str | None]


class ReadChunk(NamedTuple):
    """The rows of a chunk that were read, with their positions in the input; and the others."""

    positions: IntArray
    queries: EncodedQueries
    bad_rows: list[BadRow]

    def as_rows(self) -> Rows:
        return self.queries.as_rows()


def read_chunk(reader: QueryReader, start: int, block: Block, set_aside: bool) -> ReadChunk:
    """Unless such rows are `set_aside`, the first cell that cannot be read is an error."""
    reasons = {
        record: f"{ragged.message} It reads: {ragged.text}"
        for record, ragged in block.ragged_by_position.items()
    }
    while True:
        sound = np.delete(np.arange(len(block)), list(reasons))
        try:
            queries = reader.read(block.take(sound) if reasons else block)
            break
        except CellError as error:
            if not (set_aside and (more := error.reasons())):
                raise
            reasons |= {int(sound[record]): reason for record, reason in more.items()}
    bad_rows = [
        BadRow(
            start + record,
            block.file,
            int(block.row_numbers[record]),
            reason,
            _texts(block, record, reader.names),
        )
        for record, reason in sorted(reasons.items())
    ]
    return ReadChunk(start + sound, queries, bad_rows)


def _texts(block: Block, record: int, names: Sequence[str]) -> list[str | None]:
    cells = (block.columns[name][record].as_py() for name in names)
    return [None if cell is None else str(cell) for cell in cells]


@contextmanager
def listing_bad_rows(
    path: PathLike | None, names: Sequence[str], inputs: Sequence[str]
) -> Iterator[Callable[[Sequence[BadRow]], object]]:
    """A function that adds rows to a CSV file, which replaces `path` if the block ends well."""
    if path is None:
        yield lambda bad_rows: None
        return
    if not str(path).lower().endswith(".csv"):
        raise InputError(f"--bad-rows takes a name that ends in .csv, not {path}.")
    schema = _OWN_COLUMNS
    for name in names:
        schema = schema.append(pa.field(unused_name(name, schema.names), pa.string()))
    with publish_file(path, inputs, _is_our_list) as file:
        file.write(csv_bytes(schema.empty_table()))
        yield (
            lambda bad_rows: (
                bad_rows and file.write(csv_bytes(_as_table(bad_rows, schema), header=False))
            )
        )


def unused_name(name: str, taken: Sequence[str]) -> str:
    """For a column of the input that is copied beside columns of our own."""
    while name in taken:
        name = f"input_{name}"
    return name


def _as_table(bad_rows: Sequence[BadRow], schema: pa.Schema) -> pa.Table:
    lines = ((bad.row, bad.file, bad.line, bad.reason, *bad.cells) for bad in bad_rows)
    return pa.table(list(map(list, zip(*lines, strict=True))), schema=schema)


def _is_our_list(head: bytes) -> bool:
    return head.startswith(csv_bytes(_OWN_COLUMNS.empty_table()).rstrip())
