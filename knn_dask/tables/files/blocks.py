"""What every file format is read into: blocks of raw cells that know where they came from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.wording import quoted
from knn_dask.tables.limits import MAX_CELL_BYTES
from knn_dask.tables.parsing.cells import Cells, DeclaredType, Notation
from knn_dask.tables.parsing.errors import CellOrigin
from knn_dask.tables.parsing.numbers import POINT, Styles


class Ragged(NamedTuple):
    """A row with too few or too many fields."""

    message: str
    text: str


@dataclass(frozen=True)
class Block:
    """Consecutive records of one file, as text or, where the format has types, typed.

    Attributes:
        places: Each record's number as its user sees it in a spreadsheet or an editor.
        unit: What `places` count, "row" or "line".
        styles: The ways in which the file may be writing its numbers.
        ragged: By place, the rows that were kept as all gaps: see `ReadOptions.keep_ragged`.
    """

    columns: Mapping[str, pa.Array]
    file: str
    places: NDArray[np.int64]
    unit: str = "row"
    styles: Styles = (POINT,)
    declared: Mapping[str, DeclaredType] = field(default_factory=dict)
    ragged: Mapping[int, Ragged] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, span: slice) -> "Block":
        columns = {name: cells[span] for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=self.places[span])

    def take(self, records: Sequence[int] | NDArray[np.int64]) -> "Block":
        chosen = np.asarray(records, np.int64)
        columns = {name: cells.take(chosen) for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=self.places[chosen])

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        """Blocks of one file as one copy. A mere slice would pickle all that it was cut from."""
        first = blocks[0]
        columns = {n: pa.concat_arrays([b.columns[n] for b in blocks]) for n in first.columns}
        places = np.concatenate([block.places for block in blocks])
        ragged = {int(b.places[r]): row for b in blocks for r, row in b.faults.items()}
        return replace(first, columns=columns, places=places, ragged=ragged)

    def with_ragged(self, ragged: Mapping[int, Ragged]) -> "Block":
        """With a record of gaps at each of these places."""
        if not ragged:
            return self
        places = np.concatenate([self.places, list(ragged)])
        order = np.argsort(places)
        records = pa.array(order, mask=order >= len(self))
        columns = {name: cells.take(records) for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=places[order], ragged=ragged)

    @property
    def faults(self) -> dict[int, Ragged]:
        """The ragged rows, by their position in the block."""
        records = np.flatnonzero(np.isin(self.places, list(self.ragged))).tolist()
        return {record: self.ragged[int(self.places[record])] for record in records}

    def where(self, record: int, column: str) -> str:
        return f"{self.file}, {self.unit} {self.places[record]}, column {quoted(column)}"

    def cells(self, name: str, missing: tuple[str, ...] = ()) -> Cells:
        """One column, in which the user's `missing` markers are gaps too."""
        place = CellOrigin(name, self.places, self.file, self.unit)
        return Cells(
            self.columns[name], place, Notation(self.styles, missing, self.declared.get(name))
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


_Records = TypeVar("_Records", Block, pa.Table)


def rechunk(
    pieces: Iterable[_Records], rows: int, join: Callable[[list[_Records]], _Records]
) -> Iterator[_Records]:
    """The same records in chunks of exactly `rows`, and then any that are left over."""
    held: list[_Records] = []
    room = rows
    for piece in pieces:
        while len(piece) >= room:
            yield join([*held, piece[:room]])
            held, piece, room = [], piece[room:], rows
        held.append(piece)
        room -= len(piece)
    if room < rows:
        yield join(held)


class TableFile(ABC):
    """An opened file: its header is read, and its records can be read any number of times.

    Attributes:
        target: The class column, if the file names one.
        inputs: The feature columns, if the file lists them.
        row_names: The column that only names the rows, if the format has one.
        ranges: The least and greatest value of each column for which the file states them.
        twins: For each column that was renamed, the earlier one whose name it had.
        notes: Sentences about whatever the reader skipped or assumed.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.has_header = True
        self.declared: dict[str, DeclaredType] = {}
        self.target: str | None = None
        self.inputs: list[str] | None = None
        self.row_names: str | None = None
        self.ranges: dict[str, tuple[float, float]] = {}
        self.twins: dict[str, str] = {}
        self.notes: list[str] = []

    def stored_type(self, name: str) -> pa.DataType:
        """A type that holds a column's cells exactly as they were written."""
        return pa.string()

    @abstractmethod
    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        """All records, with at least the named columns. Blocks are cut by the file alone."""
