"""Finding the table in a sheet of cells: the titles above it, its header, a totals row below."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.data.names import positional_name, tidy_names
from knn_dask.io.blocks import Block
from knn_dask.io.parsing.cells import GAP_MARKERS
from knn_dask.io.parsing.dates import DATE_PATTERN
from knn_dask.io.parsing.numbers import Styles, is_number

SAMPLE_ROWS = 300
Row = Sequence[str]

_is_date = re.compile(DATE_PATTERN, re.ASCII).match
_is_total = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal):?$").match


@dataclass(frozen=True)
class Layout:
    """Where a table lies among the rows and fields of a sheet.

    Attributes:
        start: The number of rows above the first record.
        fields: The name of each field that holds a column, by position.
    """

    start: int
    fields: dict[int, str]
    has_header: bool
    notes: list[str]

    def block(
        self, fields: Sequence[pa.Array], places: NDArray[np.int64], file: str, styles: Styles
    ) -> Block:
        """Rows of fields as a block of named columns, without the blank rows."""
        for position, cells in enumerate(fields):
            if position not in self.fields and (filled := _filled(cells)).any():
                raise InputError(
                    f"{file}, row {places[filled.argmax()]}: field {position + 1} holds "
                    f"{quoted(cells[filled.argmax()])} but belongs to no column; "
                    "name it in the header or delete it."
                )
        columns = {name: fields[position] for position, name in self.fields.items()}
        kept = np.zeros(len(places), dtype=bool)
        for cells in columns.values():
            kept |= _filled(cells)
            if kept.all():
                return Block(columns, file, places, styles=styles)
        columns = {name: cells.filter(kept) for name, cells in columns.items()}
        return Block(columns, file, places[kept], styles=styles)


def find_layout(sample: Sequence[Row], header: bool | None, file: str) -> Layout:
    """The layout of a sheet whose first rows, with their cells trimmed, are `sample`."""
    rows = {number: row for number, row in enumerate(sample) if any(row)}
    if not rows:
        raise InputError(f"{file} is empty; a table needs at least a row of column names.")
    top = min(rows) if header is False else _first_table_row(rows)
    first, body = rows[top], [row for number, row in rows.items() if number > top]
    titles = sum(number < top for number in rows)
    if header is None:
        header = _is_header(first, body)
        # Without a header to mark the start, the rows above might be records with many gaps.
        if header is None or (titles and not header):
            raise InputError(
                f"{file}, row {top + 1}: cannot tell whether {quoted(', '.join(first))} names the "
                "columns or is a record; check that the header names every column, or say which "
                "with --header or --no-header."
            )
    notes = [f"Skipped {counted(titles, 'row')} above the header."] if titles else []
    width = usual_width([first, *body]) if not header else len(first)
    used = [p for p in range(width) if any(_cell(row, p) for row in (first, *body))]
    if not header:
        notes.append("There is no header row: the columns are named column_1, column_2 and so on.")
        return Layout(top, {p: positional_name(p) for p in range(used[-1] + 1)}, False, notes)
    names = tidy_names([first[0].removeprefix("# "), *first[1:]], file)
    return Layout(top + 1, {position: names[position] for position in used}, True, notes)


def usual_width(rows: Sequence[Row]) -> int:
    """The most frequent number of fields in a row; the greatest, if several are as frequent."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def refuse_totals_row(last: Block) -> None:
    """Refuse a file whose last block ends in a spreadsheet's totals, which are not a record."""
    for name, cells in last.columns.items():
        if len(cells) > 1 and (text := (cells[-1].as_py() or "").strip()):
            if _is_total(text) and pc.index(cells, cells[-1]).as_py() == len(cells) - 1:
                raise InputError(
                    f"{last.where(-1, name)}: {quoted(text)} looks like the start of a totals "
                    "row, not of a record; delete the row."
                )
            return


def _filled(cells: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False))


def _cell(row: Row, position: int) -> str:
    return row[position] if position < len(row) else ""


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_is_date(cell))


def _first_table_row(rows: dict[int, Row]) -> int:
    """The first row that is no title: a title, a note or a row of group names leaves gaps."""
    fill = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = sorted(fill.values())[len(fill) * 3 // 4]
    # The first name may be blank, as above the index that pandas and R write.
    wide = [n for n, row in rows.items() if 2 * (fill[n] + (not row[0])) > usual]
    for position, number in enumerate(wide[:20]):
        if fill[number] + (not rows[number][0]) >= usual:
            below = [rows[later] for later in wide[position + 1 :]]
            wordy = not any(map(_is_value, rows[number]))
            return number if wordy and _is_header(rows[number], below) else wide[0]
    return wide[0]


def _is_header(first: Row, body: Sequence[Row]) -> bool | None:
    """Whether `first` names the columns of `body`, or None if the evidence points both ways."""
    body = [row for row in body if row != first] or body
    words, values, recurring, novel = 0, [], 0, 0
    for position, top in enumerate(first):
        below = [c for row in body if (c := _cell(row, position)).lower() not in GAP_MARKERS]
        if not top:
            continue
        if 2 * sum(map(_is_value, below)) >= len(below) and (below or not body):
            if _is_value(top):
                values.append(top)
            else:
                words += top.lower() not in GAP_MARKERS
        elif top in below:
            recurring += 1
        else:
            novel += len(below) >= 4 * len(set(below)) > 0
    if values:
        return _is_header_with_numbers(values, words, recurring, novel)
    if words or not recurring or novel > recurring:
        return True
    return False if 2 * recurring > len(first) else None


def _is_header_with_numbers(
    values: list[str], words: int, recurring: int, novel: int
) -> bool | None:
    """Numbers can be names too: years, wavelengths, or the 0, 1, 2 that pandas writes."""
    numbers = [float(value) for value in values if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)]
    rising = len(numbers) == len(values) > 1 and all(a < b for a, b in pairwise(numbers))
    numbered = len(values) > 1 and values == [str(n) for n in range(len(values))]
    if words > len(values) or (words and not recurring and (rising or novel)):
        return True
    if not recurring and (numbered or (novel and rising)):
        return True if novel or len(values) > 3 else None
    return None if words or (novel and not recurring) else False
