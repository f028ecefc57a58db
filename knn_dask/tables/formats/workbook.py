"""Excel workbooks, whose cells are converted to the text that a clean CSV file would hold."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice, zip_longest
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.tables.files.blocks import Block, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.formats.layout import (
    MAX_FOOTER_ROWS,
    SAMPLE_ROWS,
    FooterDetector,
    find_layout,
    footer_note,
    is_mostly_values,
    present_cells,
    refuse_totals_row,
)
from knn_dask.tables.limits import MAX_WORKBOOK_BYTES
from knn_dask.tables.names import match_names
from knn_dask.tables.parsing.numbers import (
    DEFAULT_STYLES,
    PERCENT_PADDING,
    POINT,
    in_comma_style,
    in_point_style,
)

#: Parts of a number format that are only shown: quoted and escaped text, and [$ currencies].
_LITERAL = r'"[^"]*"|\\.|\[[^]]*\]'
#: `_x` leaves a space as wide as x, and `*x` fills the cell with x.
_PADDING = r"[_*]."
_BLOCK_ROWS = 4096
_NOTES_TITLE = re.compile(
    r"(?i)\b(notes?|read ?me|info|about|cover|contents|instructions?|metadata|dictionary|codebook"
    r"|legend|description|definitions)\b"
)
#: A sheet of no more rows than this, and with no column of numbers, is not the data.
MAX_NOTES_SHEET_ROWS = 10


class Workbook:
    """An opened xlsx file that yields its cells as text. A cell that shows 12% reads as "12%"."""

    def __init__(self, stream: IO[bytes], file: str, options: ReadOptions) -> None:
        members = zipfile.ZipFile(stream).infolist()
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{file} unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 30} GB; "
                "save the sheet as CSV."
            )
        self._stream = stream
        self._file = file
        self._percent_signs = not options.verbatim
        self._decimal = options.decimal_mark
        # Text cells such as "1,5" and "1.234". A sheet that has both is ambiguous.
        self._comma_cell: str | None = None
        self._grouped_cell: Any = None
        self._sheets = self._load(saved_values=False)
        self.visible_sheets = [t for t, s in self._sheets.items() if s.sheet_state == "visible"]

    def rows(self, title: str) -> Iterator[list[str]]:
        """A sheet's rows, with the saved value of each formula."""
        if title not in self._sheets:
            raise InputError(
                f"{self._file} has no sheet {quoted(title)}; "
                f"give --sheet one of {listed(list(self._sheets))}."
            )
        # openpyxl gives either formulas or values, so a sheet with formulas is read twice.
        saved_rows = None
        self._comma_cell = self._grouped_cell = None
        for position, row in enumerate(self._sheets[title].rows):
            if saved_rows is None and any(cell.data_type == "f" for cell in row):
                saved_rows = islice(self._load(saved_values=True)[title].rows, position, None)
            saved = (
                row
                if saved_rows is None
                else self._require_saved_values(row, next(saved_rows), title)
            )
            yield [self._as_text(cell) for cell in saved]

    def _require_saved_values(self, row: Any, saved: Any, title: str) -> Any:
        for cell, result in zip(row, saved, strict=True):
            # A formula that gave empty text has no value either, but has the type of text.
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise InputError(
                    f"{self._file}, sheet {quoted(title)}, cell {cell.coordinate}: the formula has "
                    "no saved value; open the workbook in a spreadsheet program and save it."
                )
        return saved

    def _load(self, *, saved_values: bool) -> dict[str, Any]:
        try:
            import openpyxl
        except ImportError:
            raise InputError(
                f"{self._file} is a workbook; install knn-dask[xlsx] to read it, or save it as CSV."
            ) from None
        book = openpyxl.load_workbook(self._stream, read_only=True, data_only=saved_values)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
        return {sheet.title: sheet for sheet in book.worksheets}

    def _as_text(self, cell: Any) -> str:
        value = cell.value
        if value is None:
            return ""
        if isinstance(value, str):
            return self._normalize_decimal(cell) if "," in value or "." in value else value
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, timedelta):
            return str(value.total_seconds())
        if isinstance(value, datetime) and value.time() == time():
            return str(value.date())
        if self._percent_signs and isinstance(value, int | float) and "%" in cell.number_format:
            if _is_percent_format(cell.number_format):
                return f"{Decimal(f'{value:.15g}').scaleb(2):f}%"
            if "%" in re.sub(_LITERAL, "", cell.number_format):
                return f"{value}{PERCENT_PADDING}"
        return str(value)

    def _normalize_decimal(self, cell: Any) -> str:
        """Rewrite text such as "1,5" with a decimal point, which numeric cells also get."""
        text = str(cell.value)
        if self._decimal == "." or not in_comma_style(text.strip()):
            return text
        if self._decimal == ",":
            return text.replace(".", "").replace(",", ".")
        if "," not in text:
            self._grouped_cell = self._grouped_cell or cell
        elif not in_point_style(text.strip()):
            self._comma_cell = text
        if self._grouped_cell and self._comma_cell:
            raise InputError(
                f"{self._file}, cell {self._grouped_cell.coordinate}: "
                f"{quoted(self._grouped_cell.value)} may have a decimal mark or a thousands mark, "
                f"since another cell is {quoted(self._comma_cell)}; state --decimal."
            )
        return text


def _is_percent_format(number_format: str) -> bool:
    """The section for positive numbers decides, so that all cells of one format have one scale."""
    positive, *_ = re.sub(f"{_LITERAL}|{_PADDING}", "", number_format).split(";")
    return "%" in positive


class WorkbookFile(TableFile):
    """One sheet of an xlsx file. It is read once and kept: sheets are small, and slow to parse."""

    def __init__(self, source: Source, options: ReadOptions, wanted: Sequence[str] = ()) -> None:
        """Read the sheet that `options` names, or else the first with the `wanted` columns."""
        super().__init__()
        self._blocks: list[Block] = []
        with source.open() as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and validation.
            try:
                book = Workbook(stream, source.name, options)
                title = options.sheet or self._choose_sheet(book, wanted, options, source.name)
                self._read(book.rows(title), options, source.name)
            except InputError:
                raise
            except (KeyError, IndexError, TypeError, ValueError, ParseError) as error:
                raise OSError("it is not a sound xlsx workbook") from error

    def _choose_sheet(
        self, book: Workbook, wanted: Sequence[str], options: ReadOptions, file: str
    ) -> str:
        titles = book.visible_sheets
        if len(titles) == 1:
            return titles[0]
        samples = {title: _padded(list(islice(book.rows(title), SAMPLE_ROWS))) for title in titles}
        matching = [title for title in titles if _has_columns(samples[title], wanted, options)]
        tables = [title for title in matching if not _is_notes_sheet(title, samples[title])]
        chosen = (tables or matching or titles)[0]
        others = [title for title in titles if title != chosen]
        self.notes.append(
            f"Read the sheet {quoted(chosen)} of {file}; --sheet takes {listed(others)} instead."
        )
        return chosen

    def _read(self, rows: Iterator[list[str]], options: ReadOptions, file: str) -> None:
        sample = list(islice(rows, SAMPLE_ROWS))
        padded = _padded(sample)
        layout = find_layout(padded, options, file)
        self.names = list(layout.fields.values())
        self.has_header = layout.has_header
        self.renamed = layout.renamed
        self.notes += layout.notes
        width = len(padded[0])
        styles = (POINT,) if options.decimal_mark == "." else DEFAULT_STYLES
        detector = FooterDetector(padded[layout.start :], list(layout.fields))
        rows = self._without_footer(chain(sample[layout.start :], rows), detector)
        row = layout.start + 1
        while batch := list(islice(rows, _BLOCK_ROWS)):
            # A first row of full width makes every field appear, however short the others are.
            fields = [
                pa.array([cell or None for cell in cells[1:]], pa.string())
                for cells in zip_longest([""] * width, *batch)
            ]
            block = layout.to_block(fields, np.arange(row, row + len(batch)), file, styles)
            row += len(batch)
            if len(block):
                self._blocks.append(block)
        if self._blocks:
            refuse_totals_row(self._blocks[-1])

    def _without_footer(
        self, rows: Iterator[list[str]], detector: FooterDetector
    ) -> Iterator[list[str]]:
        pending: list[list[str]] = []
        for row in rows:
            pending.append(row)
            if not detector.may_be_note(row):
                yield from pending
                pending = []
        tail = _padded(pending)
        count = detector.count_footer_rows(tail)
        if 0 < sum(map(any, tail[len(tail) - count :])) <= MAX_FOOTER_ROWS:
            self.notes.append(footer_note(tail[-count:]))
            pending = pending[:-count]
        yield from pending

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        return iter(self._blocks)


def _padded(sample: Sequence[list[str]]) -> list[list[str]]:
    width = max(map(len, sample), default=0)
    return [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in sample]


def _is_notes_sheet(title: str, sample: Sequence[list[str]]) -> bool:
    """Whether a sheet has a title such as Notes, a single column, or a few lines with no table."""
    rows = [row for row in sample if sum(map(bool, row)) > 1]
    if _NOTES_TITLE.search(title) or len(rows) < 2:
        return True
    columns = (present_cells(rows[1:], position) for position in range(len(rows[0])))
    return len(rows) <= MAX_NOTES_SHEET_ROWS and not any(map(is_mostly_values, columns))


def _has_columns(sample: Sequence[list[str]], wanted: Sequence[str], options: ReadOptions) -> bool:
    """Whether a sheet holds a table with the `wanted` columns, if any are wanted."""
    try:
        layout = find_layout(sample, options, "")
    except InputError:
        return not wanted
    return len(match_names(wanted, list(layout.fields.values()))) == len(set(wanted))
