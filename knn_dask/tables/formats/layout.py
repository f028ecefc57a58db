"""Locate the table in a CSV file or worksheet: titles, header rows, records and footer.

Here a "value" is a number, a date or an amount of money, and any other text is a "word".
"""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.names import distinct_names, positional_name
from knn_dask.tables.parsing.cells import MISSING_MARKERS
from knn_dask.tables.parsing.numbers import Styles, is_amount, is_number
from knn_dask.tables.parsing.times import is_time

Row = Sequence[str]

#: The layout is inferred from this many rows at the top.
SAMPLE_ROWS = 300
#: A column with at least this many rows for each distinct word has low cardinality.
MIN_ROWS_PER_CATEGORY = 4
#: A first row of 0, 1, 2, ... is a header if it has at least this many numbers.
MIN_NUMBERED_COLUMNS = 4
#: A longer run of irregular rows is treated as a damaged file, not as a footer.
MAX_FOOTER_ROWS = 50
#: Shorter text may be a name or a category, such as New York.
MIN_SENTENCE_WORDS = 3
#: Enough to tell columns of numbers from columns of words.
_TYPE_SAMPLE_ROWS = 5
#: The first full row is looked for among this many rows that are at least half full.
_MAX_HEADER_CANDIDATES = 20
#: Qualtrics writes two, and data loggers up to three.
MAX_SUBHEADERS = 3
_QUALTRICS_MARK = '{"ImportId":'
_SURVEYMONKEY_MARKS = ("Response", "Open-Ended Response")
#: Above only categorical columns, a subheader needs this many questions or equal type names.
MIN_DESCRIPTIONS = 3
#: The column of row names, for which R writes no header.
ROW_NAMES = "row_names"
_is_total = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal):?$").match


@dataclass(frozen=True)
class SheetLayout:
    """Where a table lies among the rows and fields of a CSV file or worksheet."""

    #: The number of rows above the first record.
    start: int
    #: The column names, by field position.
    fields: dict[int, str]
    has_header: bool
    notes: list[str]
    #: See `TableFile.renamed`.
    renamed: dict[str, str] = field(default_factory=dict)

    def to_block(
        self, fields: Sequence[pa.Array], row_numbers: IntArray, file: str, styles: Styles
    ) -> Block:
        """Rows of fields as a block of named columns, without the blank rows."""
        for position, cells in enumerate(fields):
            if position not in self.fields and (filled := _is_nonblank(cells)).any():
                raise InputError(
                    f"{file}, row {row_numbers[filled.argmax()]}: field {position + 1} holds "
                    f"{quoted(cells[filled.argmax()])} but belongs to no column; "
                    "name it in the header or delete it."
                )
        columns = {name: fields[position] for position, name in self.fields.items()}
        kept = np.zeros(len(row_numbers), dtype=bool)
        for cells in columns.values():
            kept |= _is_nonblank(cells)
            if kept.all():
                return Block(columns, file, row_numbers, styles=styles)
        columns = {name: cells.filter(kept) for name, cells in columns.items()}
        return Block(columns, file, row_numbers[kept], styles=styles)


def find_layout(sample: Sequence[Row], options: ReadOptions, file: str) -> SheetLayout:
    """The layout of a sheet whose first rows, with their cells trimmed, are `sample`."""
    rows = {number: row for number, row in enumerate(sample) if any(row)}
    if not rows:
        raise InputError(f"{file} is empty; a table needs at least a row of column names.")
    header = options.header
    top = min(rows)
    if header is not False and _has_row_names(list(rows.values())):
        rows[top] = [ROW_NAMES, *rows[top]]
        header = True
    elif header is not False:
        top = _first_table_row(rows)
    first = rows[top]
    body = [row for number, row in rows.items() if number > top]
    titles = sum(number < top for number in rows)
    if header is None:
        header = _is_header(first, body)
        # Without a header to mark the start, the rows above might be mostly empty records.
        if header is None or (titles and not header):
            raise InputError(
                f"{file}, row {top + 1}: cannot tell whether {quoted(', '.join(first))} names the "
                "columns or is a record; check that the header names every column, or say which "
                "with --header or --no-header."
            )
    notes = [f"Skipped {counted(titles, 'row')} above the header."] if titles else []
    width = modal_width([first, *body]) if not header else len(first)
    used = [p for p in range(width) if any(_cell_at(row, p) for row in (first, *body))]
    if not header:
        notes.append("There is no header row: the columns are named column_1, column_2 and so on.")
        fields = {p: positional_name(p) for p in range(used[-1] + 1)}
        return SheetLayout(top, fields, has_header=False, notes=notes)
    names, renamed = distinct_names([first[0].removeprefix("# "), *first[1:]], file)
    if subheaders := _count_subheaders(body, options.missing):
        notes.append(
            f"Skipped {counted(subheaders, 'more header row')}, from "
            f"{quoted(', '.join(filter(None, body[0])))}."
        )
    last_header = [number for number in rows if number >= top][subheaders]
    fields = {p: names[p] for p in used}
    return SheetLayout(last_header + 1, fields, has_header=True, notes=notes, renamed=renamed)


def _first_table_row(rows: dict[int, Row]) -> int:
    """Return the first row below any titles, notes and group names, which have blank cells."""
    fill = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = sorted(fill.values())[len(fill) * 3 // 4]
    # The first name may be blank, as above the index that pandas and R write.
    named = {number: fill[number] if row[0] else fill[number] + 1 for number, row in rows.items()}
    wide = [n for n, row in rows.items() if 2 * named[n] > usual]
    for position, number in enumerate(wide[:_MAX_HEADER_CANDIDATES]):
        if named[number] >= usual:
            below = [rows[later] for later in wide[position + 1 :]]
            all_words = not any(map(is_value, rows[number]))
            return number if all_words and _is_header(rows[number], below) else wide[0]
    return wide[0]


def _has_row_names(rows: Sequence[Row]) -> bool:
    """Whether the header is one field short of records that start with distinct names, as in R."""
    header, *body = rows
    if len(header) < 2 or not body or modal_width(body) != len(header) + 1:
        return False
    records = [row for row in body if len(row) == len(header) + 1]
    names = [row[0] for row in records]
    if not any(row[-1] for row in records) or len(set(names) - {""}) < len(names):
        return False
    # Decimals in the first field are data, so the header lacks some other column's name.
    if any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names) or any(map(is_value, header)):
        return False
    if all(name.isdigit() for name in names):
        return True
    return not _is_header(records[0], records[1:])  # Otherwise the first row is a title.


def _is_header(first: Row, body: Sequence[Row]) -> bool | None:
    """Whether `first` names the columns of `body`, or None if the evidence points both ways."""
    body = [row for row in body if row != first] or body
    values = []  # Values above columns of values.
    n_words = 0  # Words above columns of values, which suggest a header.
    n_novel = 0  # New words above low-cardinality columns, which also do.
    n_recurring = 0  # Words that occur again below, which suggest a record.
    for position, cell in enumerate(first):
        if not cell:
            continue
        column = present_cells(body, position)
        if not body or is_mostly_values(column):
            if is_value(cell):
                values.append(cell)
            elif cell.lower() not in MISSING_MARKERS:
                n_words += 1
        elif cell in column:
            n_recurring += 1
        elif _is_low_cardinality(column):
            n_novel += 1
    if n_words > len(values):
        return True
    if not values:
        if n_recurring == 0 or n_novel > n_recurring:
            return True
        return False if 2 * n_recurring > len(first) else None
    if n_recurring:
        return None if n_words else False
    return _are_names(values, has_words=n_words > 0, has_novel=n_novel > 0)


def _are_names(values: list[str], *, has_words: bool, has_novel: bool) -> bool | None:
    """Whether a first row's values are column names: years, wavelengths, or pandas' 0, 1, 2."""
    numbers = [float(value) for value in values if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)]
    increasing = len(numbers) == len(values) > 1 and all(a < b for a, b in pairwise(numbers))
    numbered = len(values) > 1 and values == [str(n) for n in range(len(values))]
    if (has_words and has_novel) or (increasing and (has_words or has_novel)):
        return True
    if numbered and len(values) >= MIN_NUMBERED_COLUMNS:
        return True
    return None if numbered or has_words or has_novel else False


def _count_subheaders(body: Sequence[Row], missing: Container[str]) -> int:
    """Count the further header rows that start `body`, such as units or a survey's questions."""
    for position, row in enumerate(body[:MAX_SUBHEADERS]):
        if any(cell.startswith(_QUALTRICS_MARK) for cell in row):
            return position + 1
    count = 0
    while count < min(MAX_SUBHEADERS, len(body)):
        if not _is_subheader(body[count], body[count + 1 :], missing):
            break
        count += 1
    return count


def _is_subheader(row: Row, below: Sequence[Row], missing: Container[str]) -> bool:
    """A subheader has no number or date, and its words occur nowhere in their columns."""
    if any(map(is_value, row)):
        return False
    above_values: set[str] = set()
    unseen: list[str] = []
    blanks_above_values = questions = marks = 0
    recurs = False
    for position, cell in enumerate(row):
        column = present_cells(below, position)
        if cell in column:
            recurs = True
        elif not _is_word(cell, missing):
            blanks_above_values += is_mostly_values(column)
        else:
            marks += cell in _SURVEYMONKEY_MARKS
            if is_mostly_values(column):
                above_values.add(cell)
            elif _is_low_cardinality(column):
                unseen.append(cell)
                questions += _is_question(cell, column)

    # SurveyMonkey puts the answer above a column of check boxes, so it recurs below.
    if marks > 1 or (marks and (above_values or blanks_above_values)):
        return True
    if recurs:
        return False
    if above_values:
        return len(above_values) + len(unseen) > 1
    # Rare categories prove nothing: a sorted table may well start with its one unusual record.
    return max([questions, *Counter(unseen).values()]) >= MIN_DESCRIPTIONS


def _is_question(cell: str, answers: Sequence[str]) -> bool:
    """Whether a cell ends in ? or :, or is a sentence that is longer than every answer."""
    is_longest = len(cell.split()) > max(len(answer.split()) for answer in answers)
    return cell.endswith(("?", ":")) or (is_longest and len(cell.split()) >= MIN_SENTENCE_WORDS)


def _is_word(cell: str, missing: Container[str]) -> bool:
    """Whether a cell is a word, and not a missing value, a bound (<0.1) or an error (#REF!)."""
    if cell.lower() in MISSING_MARKERS or cell in missing or cell.startswith(("<", ">", "#")):
        return False
    return cell == "%" or any(map(str.isalpha, cell))


class FooterDetector:
    """Finds notes below a table, such as its source or the time of its export.

    A note is text in the first field alone, where that column holds no such text. A truncated
    record starts as the others do, so it is never taken for a note. `records` are the first rows
    below the header, and may include the footer; `positions` are the fields that hold columns.
    """

    def __init__(self, records: Sequence[Row], positions: Sequence[int]) -> None:
        self._positions = positions
        self._first = positions[0]
        self._sample = [
            row for row in records if len(row) > positions[-1] and any(row[self._first + 1 :])
        ]

    @cached_property
    def _value_positions(self) -> list[int]:
        sample = self._sample[:_TYPE_SAMPLE_ROWS]
        return [p for p in self._positions if is_mostly_values(present_cells(sample, p))]

    def fits_columns(self, row: Row) -> bool:
        """Whether a row may be a record, however much of it is absent or wrong.

        It may if it has a value in some column of values, except that a sentence can end in a year.
        """
        complete = len(row) == self._positions[-1] + 1
        if not self._value_positions:
            return complete
        valued = [p for p in self._value_positions if is_value(_cell_at(row, p))]
        if self._first in self._value_positions and self._first not in valued:
            return complete and _count_words(_cell_at(row, self._first)) <= 1
        if not complete:
            return self._first in valued
        is_sentence = _count_words(_cell_at(row, self._first)) >= MIN_SENTENCE_WORDS
        return valued == self._value_positions or (bool(valued) and not is_sentence)

    def may_be_note(self, row: Row) -> bool:
        """Whether a row is blank, has only a first cell, or is a pair such as `Exported:,2024`."""
        if not self._sample or any(row[self._first + 2 :]):
            return False
        return not any(row[self._first + 1 :]) or row[self._first].endswith(":")

    def count_footer_rows(self, tail: Sequence[Row]) -> int:
        """How many rows at the end of `tail` are the footer, with any blank rows among them."""
        start = len(tail)
        while start and self.may_be_note(tail[start - 1]):
            start -= 1
        first_cells = present_cells(self._sample, self._first)
        after_blank = False
        for position in range(start, len(tail)):
            row = tail[position]
            if any(row) and self._starts_footer(
                row, tail[position + 1 :], first_cells, after_blank
            ):
                return len(tail) - position
            after_blank = not any(row)
        return 0

    def _starts_footer(
        self, row: Row, below: Sequence[Row], first_cells: Sequence[str], after_blank: bool
    ) -> bool:
        text = next(filter(None, row))
        if is_value(text) or text in first_cells:
            return False
        if any(_cell_at(later, self._first) in first_cells for later in below):
            return False
        words = _count_words(text)
        is_heading = text.endswith(":") if words else any(map(any, below))
        if is_mostly_values(first_cells):
            return is_heading or words > 1 or after_blank
        if not is_heading and words < MIN_SENTENCE_WORDS:
            return False
        is_complete = len(row) > self._positions[-1]
        if is_complete and not is_heading:  # In a column of text, the last may be the longest.
            words = min(words, MIN_SENTENCE_WORDS)
        has_sentences = any(_count_words(cell) >= words for cell in first_cells) and words > 1
        # With two columns, a row with only the first may be a query without its target.
        is_incomplete = len(self._positions) > 2 or not is_complete
        return after_blank or (is_incomplete and not has_sentences)


def footer_note(footer: Sequence[Row]) -> str:
    texts = [next(filter(None, row)) for row in footer if any(row)]
    return f"Skipped {counted(len(texts), 'row')} below the table, from {quoted(texts[0])}."


def refuse_totals_row(last: Block) -> None:
    """Refuse a file whose last block ends in a spreadsheet's totals, which are not a record."""
    for name, cells in last.columns.items():
        if len(cells) > 1 and (text := (cells[-1].as_py() or "").strip()):
            if _is_total(text) and pc.index(cells, cells[-1]).as_py() == len(cells) - 1:
                raise InputError(
                    f"{last.cell_address(-1, name)}: {quoted(text)} looks like the start of a "
                    "totals row, not of a record; delete the row."
                )
            return


def _cell_at(row: Row, position: int) -> str:
    return row[position] if position < len(row) else ""


def present_cells(rows: Sequence[Row], position: int) -> list[str]:
    """Return one column of `rows`, without its missing values."""
    return [
        cell for row in rows if (cell := _cell_at(row, position)).lower() not in MISSING_MARKERS
    ]


def is_mostly_values(cells: Sequence[str]) -> bool:
    """Whether at least half of the cells are values. It stops once one side has a majority."""
    values = others = 0
    for cell, count in Counter(cells).items():
        if is_value(cell):
            values += count
        else:
            others += count
        if 2 * max(values, others) > len(cells):
            break
    return values > 0 and values >= others


def _is_low_cardinality(cells: Sequence[str]) -> bool:
    """Whether the cells repeat a few words, so that a new word is unlikely to be one of them."""
    return bool(cells) and len(cells) >= MIN_ROWS_PER_CATEGORY * len(set(cells))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a sum of money. 2nd and 5km may well be names."""
    cell = cell.strip("'")
    return is_number(cell) or is_time(cell) or (is_amount(cell) and not cell[-1].isalpha())


def _count_words(text: str) -> int:
    return sum(any(map(str.isalnum, word)) for word in text.split())


def modal_width(rows: Sequence[Row]) -> int:
    """The most frequent number of fields in a row; the greatest, if several are as frequent."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _is_nonblank(cells: pa.Array) -> BoolArray:
    blank = pc.or_(pc.utf8_is_space(cells), pc.equal(cells, ""))
    return ~np.asarray(blank.fill_null(True))
