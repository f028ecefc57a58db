"""Where cells come from, and errors that point at one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted


class Remedies(NamedTuple):
    """How a user settles a doubt, in words that fit where the cells come from."""

    gap: str
    nominal: str
    decimal: str
    date_order: str


FOR_FILES = Remedies(
    gap="name it with --missing if it marks a gap",
    nominal="read the column as categories with --nominal",
    decimal="state --decimal",
    date_order="say which with --date-order dmy or mdy",
)
FOR_FRAMES = Remedies(
    gap="use NaN if it marks a gap",
    nominal="give the column the category dtype",
    decimal="convert the column to numbers",
    date_order="convert the column with pandas.to_datetime",
)


@dataclass(frozen=True)
class Place:
    """Some cells of one column.

    Attributes:
        rows: Each cell's number as its user sees it.
        file: None for a table in memory.
        counting: What `rows` count, "row" or "line".
    """

    column: str
    rows: IntArray
    file: str | None = None
    counting: str = "row"

    @property
    def remedies(self) -> Remedies:
        return FOR_FRAMES if self.file is None else FOR_FILES

    def cell(self, record: int, text: str) -> "CitedCell":
        return CitedCell(self.file, self.counting, int(self.rows[record]), self.column, text)


class CitedCell(NamedTuple):
    """One cell, as a message shows it."""

    file: str | None
    counting: str
    row: int
    column: str
    text: str

    def __str__(self) -> str:
        start = "Row" if self.file is None else f"{self.file}, {self.counting}"
        return f"{start} {self.row}, column {quoted(self.column)}: {quoted(self.text)}"


class CellError(InputError):
    """A cell that cannot be read.

    Attributes:
        cell: Its file, row, column and text.
        reason: What is wrong with it, such as "is not a number".
        records: The positions in its block of all the cells with this fault, where known.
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
        """What is wrong with each of the `records`, in the process that read them."""
        if self._cite is None:
            return {}
        return {record: f"{self._cite(record)} {self.reason}." for record in self.records}

    def __reduce__(self) -> tuple[type["CellError"], tuple[CitedCell, str, str]]:
        """The block stays behind."""
        return CellError, (self.cell, self.reason, self.remedy)
