"""Whether the first row of a table names its columns or is a record."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from knn_dask.tables.parsing.cells import MISSING_MARKERS
from knn_dask.tables.parsing.numbers import is_amount, is_number
from knn_dask.tables.parsing.times import is_time

_ROWS_PER_WORD = 4
_SURELY_NUMBERED = 4
Row = Sequence[str]


def cell_at(row: Row, position: int) -> str:
    return row[position] if position < len(row) else ""


def filled_cells(rows: Sequence[Row], position: int) -> list[str]:
    """One column of `rows`, without its gaps."""
    return [cell for row in rows if (cell := cell_at(row, position)).lower() not in MISSING_MARKERS]


def holds_values(cells: Sequence[str]) -> bool:
    """Whether at least half of the cells are values."""
    values = others = 0
    for cell, count in Counter(cells).items():
        if is_value(cell):
            values += count
        else:
            others += count
        if 2 * max(values, others) > len(cells):
            break
    return values > 0 and values >= others


def repeats_few(cells: Sequence[str]) -> bool:
    """Whether a few words make up all the cells, so that a new one stands out."""
    return bool(cells) and len(cells) >= _ROWS_PER_WORD * len(set(cells))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a sum of money. 2nd and 5km may well be names."""
    cell = cell.strip("'")
    return is_number(cell) or is_time(cell) or (is_amount(cell) and not cell[-1].isalpha())


@dataclass
class _FirstRow:
    """How the cells of a first row compare with the columns below them.

    Attributes:
        words: The number of words above columns of values, which speak for a header.
        values: The values above columns of values.
        recurring: The number of words that turn up again below, which speak for a record.
        novel: The number of new words above columns that repeat a few others.
    """

    width: int
    words: int = 0
    values: list[str] = field(default_factory=list)
    recurring: int = 0
    novel: int = 0

    def compare(self, top: str, below: Sequence[str], *, is_alone: bool) -> None:
        of_values = is_alone or holds_values(below)
        if of_values and is_value(top):
            self.values.append(top)
        elif of_values:
            if top.lower() not in MISSING_MARKERS:
                self.words += 1
        elif top in below:
            self.recurring += 1
        elif repeats_few(below):
            self.novel += 1

    def is_header(self) -> bool | None:
        """The first case that holds decides. None means that the evidence points both ways."""
        cases = self._cases_with_values() if self.values else self._cases_with_words()
        return next(verdict for holds, verdict in cases if holds)

    def _cases_with_words(self) -> list[tuple[bool, bool | None]]:
        return [
            (self.words > 0, True),
            (self.recurring == 0, True),
            (self.novel > self.recurring, True),
            (2 * self.recurring > self.width, False),
            (True, None),
        ]

    def _cases_with_values(self) -> list[tuple[bool, bool | None]]:
        """Numbers can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes."""
        values = self.values
        numbers = [float(value) for value in values if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)]
        rising = len(numbers) == len(values) > 1 and all(a < b for a, b in pairwise(numbers))
        numbered = len(values) > 1 and values == [str(n) for n in range(len(values))]
        has_words = self.words > 0
        has_novel = self.novel > 0
        return [
            (self.words > len(values), True),
            (self.recurring > 0 and has_words, None),
            (self.recurring > 0, False),
            (has_words and (rising or has_novel), True),
            (has_novel and rising, True),
            (numbered and len(values) >= _SURELY_NUMBERED, True),
            (numbered or has_words or has_novel, None),
            (True, False),
        ]


def is_header(first: Row, body: Sequence[Row]) -> bool | None:
    """Whether `first` names the columns of `body`, or None if the evidence points both ways."""
    body = [row for row in body if row != first] or body
    evidence = _FirstRow(len(first))
    for position, top in enumerate(first):
        if top:
            evidence.compare(top, filled_cells(body, position), is_alone=not body)
    return evidence.is_header()
