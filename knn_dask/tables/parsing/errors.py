"""Errors that name the file, row and column of a cell that cannot be read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted


class Remedies(NamedTuple):
    """The advice in error messages, which differs between files and DataFrames."""

    gap: str
    nominal: str
    decimal: str
    date_order: str


FILE_REMEDIES = Remedies(
    gap="name it with --missing if it marks a gap",
    nominal="read the column as categories with --nominal",
    decimal="state --decimal",
    date_order="say which with --date-order dmy or mdy",
)
FRAME_REMEDIES = Remedies(
    gap="use NaN if it marks a gap",
    nominal="give the column the category dtype",
    decimal="convert the column to numbers",
    date_order="convert the column with pandas.to_datetime",
)


@dataclass(frozen=True)
class CellOrigin:
    """Where some cells of one column come from."""

    column: str
    #: Each cell's row or line number, as shown to the user.
    rows: IntArray
    #: None for a table in memory.
    file: str | None = None
    #: What `rows` counts: "row" or "line".
    row_unit: str = "row"

    @property
    def remedies(self) -> Remedies:
        return FRAME_REMEDIES if self.file is None else FILE_REMEDIES

    def cell(self, record: int, text: str) -> "CitedCell":
        return CitedCell(self.file, self.row_unit, int(self.rows[record]), self.column, text)


class CitedCell(NamedTuple):
    """One cell, as a message shows it."""

    file: str | None
    row_unit: str
    row: int
    column: str
    text: str

    def __str__(self) -> str:
        start = "Row" if self.file is None else f"{self.file}, {self.row_unit}"
        return f"{start} {self.row}, column {quoted(self.column)}: {quoted(self.text)}"


class CellError(InputError):
    """A cell that cannot be read.

    `reason` says why, such as "is not a number". `records` holds the positions in the block of all
    the cells with the same fault, where known.
    """

    def __init__(
        self,
        cell: CitedCell,
        reason: str,
        remedy: str,
        records: Sequence[int] = (),
        cite: Callable[[int], CitedCell] | None = None,
    ) -> None:
        super().__init__(f"{cell} {reason}; {remedy}.")
        self.cell = cell
        self.reason = reason
        self.remedy = remedy
        self.records = records
        self._cite = cite

    def reasons(self) -> dict[int, str]:
        """A message for each of the `records`. It is empty once the error has been pickled."""
        if self._cite is None:
            return {}
        return {record: f"{self._cite(record)} {self.reason}." for record in self.records}

    def __reduce__(self) -> tuple[type["CellError"], tuple[CitedCell, str, str]]:
        """Pickle without `_cite`, which refers to the whole block."""
        return CellError, (self.cell, self.reason, self.remedy)
