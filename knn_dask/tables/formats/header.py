"""Finding the table in a sheet of cells: the titles above it, its header, a totals row below."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.formats.first_row import Row, cell_at, is_header, is_value
from knn_dask.tables.formats.subheader import count_subheaders
from knn_dask.tables.names import distinct_names, positional_name
from knn_dask.tables.parsing.numbers import Styles

SAMPLE_ROWS = 300
#: The column of row names, for which R writes no header.
ROW_NAMES = "row_names"

_is_total = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal):?$").match


@dataclass(frozen=True)
class Layout:
    """Where a table lies among the rows and fields of a sheet.

    Attributes:
        start: The number of rows above the first record.
        fields: The name of each field that holds a column, by position.
        twins: For each column that was renamed, the earlier one whose name it had.
    """

    start: int
    fields: dict[int, str]
    has_header: bool
    notes: list[str]
    twins: dict[str, str] = field(default_factory=dict)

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


def find_layout(sample: Sequence[Row], options: ReadOptions, file: str) -> Layout:
    """The layout of a sheet whose first rows, with their cells trimmed, are `sample`."""
    rows = {number: row for number, row in enumerate(sample) if any(row)}
    if not rows:
        raise InputError(f"{file} is empty; a table needs at least a row of column names.")
    header = options.header
    top = min(rows)
    if header is not False and _has_row_names(list(rows.values())):
        rows[top], header = [ROW_NAMES, *rows[top]], True
    elif header is not False:
        top = _first_table_row(rows)
    first = rows[top]
    body = [row for number, row in rows.items() if number > top]
    titles = sum(number < top for number in rows)
    if header is None:
        header = is_header(first, body)
        # Without a header to mark the start, the rows above might be records with many gaps.
        if header is None or (titles and not header):
            raise InputError(
                f"{file}, row {top + 1}: cannot tell whether {quoted(', '.join(first))} names the "
                "columns or is a record; check that the header names every column, or say which "
                "with --header or --no-header."
            )
    notes = [f"Skipped {counted(titles, 'row')} above the header."] if titles else []
    width = usual_width([first, *body]) if not header else len(first)
    used = [p for p in range(width) if any(cell_at(row, p) for row in (first, *body))]
    if not header:
        notes.append("There is no header row: the columns are named column_1, column_2 and so on.")
        return Layout(top, {p: positional_name(p) for p in range(used[-1] + 1)}, False, notes)
    names, twins = distinct_names([first[0].removeprefix("# "), *first[1:]], file)
    if subheaders := count_subheaders(body, options.missing):
        notes.append(
            f"Skipped {counted(subheaders, 'more header row')}, from "
            f"{quoted(', '.join(filter(None, body[0])))}."
        )
    last_header = [number for number in rows if number >= top][subheaders]
    return Layout(last_header + 1, {p: names[p] for p in used}, True, notes, twins)


def _has_row_names(rows: Sequence[Row]) -> bool:
    """Whether the header is one field short of records that start with distinct names, as in R."""
    header, *body = rows
    if len(header) < 2 or not body or usual_width(body) != len(header) + 1:
        return False
    records = [row for row in body if len(row) == len(header) + 1]
    names = [row[0] for row in records]
    if not any(row[-1] for row in records) or len(set(names) - {""}) < len(names):
        return False
    # Fractions in the first field are data: it is some other name that is absent.
    if any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names) or any(map(is_value, header)):
        return False
    if all(name.isdigit() for name in names):
        return True
    return not is_header(records[0], records[1:])  # Otherwise the first row is a title.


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
    blank = pc.or_(pc.utf8_is_space(cells), pc.equal(cells, ""))
    return ~np.asarray(blank.fill_null(True))


def _first_table_row(rows: dict[int, Row]) -> int:
    """The first row that is no title: a title, a note or a row of group names leaves gaps."""
    fill = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = sorted(fill.values())[len(fill) * 3 // 4]
    # The first name may be blank, as above the index that pandas and R write.
    named = {number: fill[number] if row[0] else fill[number] + 1 for number, row in rows.items()}
    wide = [n for n, row in rows.items() if 2 * named[n] > usual]
    for position, number in enumerate(wide[:20]):
        if named[number] >= usual:
            below = [rows[later] for later in wide[position + 1 :]]
            wordy = not any(map(is_value, rows[number]))
            return number if wordy and is_header(rows[number], below) else wide[0]
    return wide[0]
