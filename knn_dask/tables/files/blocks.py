"""The interface of all file readers: a `TableFile` yields `Block`s of unparsed cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import IntArray
from knn_dask.common.wording import quoted
from knn_dask.tables.limits import MAX_CELL_BYTES
from knn_dask.tables.parsing.cells import Cells, DeclaredType, Notation
from knn_dask.tables.parsing.errors import CellOrigin
from knn_dask.tables.parsing.numbers import POINT, Styles


class RaggedRow(NamedTuple):
    """A row with too few or too many fields."""

    message: str
    text: str


@dataclass(frozen=True)
class Block:
    """Consecutive records of one file: strings, or typed arrays if the format has types."""

    columns: Mapping[str, pa.Array]
    file: str
    #: Each record's number as a spreadsheet or an editor shows it.
    row_numbers: IntArray
    #: What `row_numbers` count: "row" or "line".
    row_unit: str = "row"
    #: The number formats (decimal and thousands marks) that the file may be using.
    styles: Styles = (POINT,)
    declared: Mapping[str, DeclaredType] = field(default_factory=dict)
    #: By row number, the rows that `ReadOptions.keep_ragged` has kept as missing values.
    ragged: Mapping[int, RaggedRow] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, span: slice) -> "Block":
        columns = {name: cells[span] for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[span])

    def take(self, records: Sequence[int] | IntArray) -> "Block":
        chosen = np.asarray(records, np.int64)
        columns = {name: cells.take(chosen) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[chosen])

    @staticmethod
    def concatenate(blocks: Sequence["Block"]) -> "Block":
        """Copy blocks of one file into one. A pickled slice would carry its whole parent along."""
        first = blocks[0]
        columns = {n: pa.concat_arrays([b.columns[n] for b in blocks]) for n in first.columns}
        row_numbers = np.concatenate([block.row_numbers for block in blocks])
        ragged = {
            int(block.row_numbers[position]): row
            for block in blocks
            for position, row in block.ragged_by_position.items()
        }
        return replace(first, columns=columns, row_numbers=row_numbers, ragged=ragged)

    def with_ragged(self, ragged: Mapping[int, RaggedRow]) -> "Block":
        """Insert a record of missing values at the row number of each ragged row."""
        if not ragged:
            return self
        row_numbers = np.concatenate([self.row_numbers, list(ragged)])
        order = np.argsort(row_numbers)
        records = pa.array(order, mask=order >= len(self))
        columns = {name: cells.take(records) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=row_numbers[order], ragged=ragged)

    @property
    def ragged_by_position(self) -> dict[int, RaggedRow]:
        """The ragged rows, by their position in the block."""
        records = np.flatnonzero(np.isin(self.row_numbers, list(self.ragged))).tolist()
        return {record: self.ragged[int(self.row_numbers[record])] for record in records}

    def cell_address(self, record: int, column: str) -> str:
        return f"{self.file}, {self.row_unit} {self.row_numbers[record]}, column {quoted(column)}"

    def cells(self, name: str, missing: tuple[str, ...] = ()) -> Cells:
        """Return one column, in which the user's `missing` markers also count as missing."""
        origin = CellOrigin(name, self.row_numbers, self.file, self.row_unit)
        return Cells(
            self.columns[name], origin, Notation(self.styles, missing, self.declared.get(name))
        )

    def check_cell_sizes(self) -> None:
        for name, cells in self.columns.items():
            if cells.type == pa.string() and cells.nbytes > MAX_CELL_BYTES:
                sizes = pc.binary_length(cells).fill_null(0).to_numpy()
                self.cells(name).reject(
                    sizes > MAX_CELL_BYTES,
                    f"is larger than the limit of {MAX_CELL_BYTES >> 20} MB a cell",
                    "shorten it or leave the column out",
                )


_Rows = TypeVar("_Rows", Block, pa.Table)


def rechunk(
    pieces: Iterable[_Rows], chunk_rows: int, concatenate: Callable[[list[_Rows]], _Rows]
) -> Iterator[_Rows]:
    """Yield the same records in chunks of `chunk_rows`; only the last may be shorter."""
    pending: list[_Rows] = []
    needed = chunk_rows
    for piece in pieces:
        while len(piece) >= needed:
            yield concatenate([*pending, piece[:needed]])
            piece = piece[needed:]
            pending = []
            needed = chunk_rows
        pending.append(piece)
        needed -= len(piece)
    if needed < chunk_rows:
        yield concatenate(pending)


class TableFile(ABC):
    """A file whose header has been read. Its records can be read any number of times."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.has_header = True
        self.declared: dict[str, DeclaredType] = {}
        #: The target and the feature columns, if the file declares them.
        self.target: str | None = None
        self.inputs: list[str] | None = None
        #: The column that only names the rows, if there is one.
        self.row_names: str | None = None
        #: The minimum and maximum of each column for which the file declares them.
        self.ranges: dict[str, tuple[float, float]] = {}
        #: The original name of each column that was renamed because an earlier one has that name.
        self.renamed: dict[str, str] = {}
        #: Sentences for the user about what the reader skipped or assumed.
        self.notes: list[str] = []

    def stored_type(self, name: str) -> pa.DataType:
        """A type that holds a column's cells exactly as they were written."""
        return pa.string()

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """Yield all records, with at least these columns. Block sizes depend only on the file."""
