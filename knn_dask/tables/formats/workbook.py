"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.tables.files.blocks import Block, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.formats.first_row import filled_cells, holds_values
from knn_dask.tables.formats.footer import MAX_FOOTER_ROWS, FooterRule, footer_note
from knn_dask.tables.formats.header import SAMPLE_ROWS, find_layout, refuse_totals_row
from knn_dask.tables.formats.sheets import Workbook
from knn_dask.tables.names import match_names
from knn_dask.tables.parsing.numbers import DEFAULT_STYLES, POINT

_BLOCK_ROWS = 4096
_NOTES_TITLE = re.compile(
    r"(?i)\b(notes?|read ?me|info|about|cover|contents|instructions?|metadata|dictionary|codebook"
    r"|legend|description|definitions)\b"
)
#: A sheet of no more rows than this, and with no column of numbers, is not the data.
_MAX_NOTE_ROWS = 10


class WorkbookFile(TableFile):
    """One sheet of an xlsx file. It is read once and kept: sheets are small, and slow to parse."""

    def __init__(self, source: Source, options: ReadOptions, wanted: Sequence[str] = ()) -> None:
        """Unless the options name a sheet, it is the first table with the `wanted` columns."""
        super().__init__()
        self._blocks: list[Block] = []
        with source.open() as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and validation.
            try:
                book = Workbook(
                    stream,
                    source.name,
                    percent_signs=not options.verbatim,
                    decimal=options.decimal_mark,
                )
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
        samples = (
            (title, _padded(list(islice(book.rows(title), SAMPLE_ROWS)))) for title in titles
        )
        fitting = [(t, rows) for t, rows in samples if _has_columns(rows, wanted, options)]
        tables = [title for title, rows in fitting if not _holds_notes(title, rows)]
        chosen = [*tables, *dict(fitting), *titles][0]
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
        self.twins = layout.twins
        self.notes += layout.notes
        width = len(padded[0])
        styles = (POINT,) if options.decimal_mark == "." else DEFAULT_STYLES
        rule = FooterRule(padded[layout.start :], list(layout.fields))
        rows = self._without_footer(chain(sample[layout.start :], rows), rule)
        row = layout.start + 1
        while batch := list(islice(rows, _BLOCK_ROWS)):
            # A first row of full width makes every field appear, however short the others are.
            fields = [
                pa.array([cell or None for cell in cells[1:]], pa.string())
                for cells in zip_longest([""] * width, *batch)
            ]
            block = layout.block(fields, np.arange(row, row + len(batch)), file, styles)
            row += len(batch)
            if len(block):
                self._blocks.append(block)
        if self._blocks:
            refuse_totals_row(self._blocks[-1])

    def _without_footer(self, rows: Iterator[list[str]], rule: FooterRule) -> Iterator[list[str]]:
        held: list[list[str]] = []
        for row in rows:
            held.append(row)
            if not rule.may_be_note(row):
                yield from held
                held = []
        tail = _padded(held)
        count = rule.count_footer_rows(tail)
        if 0 < sum(map(any, tail[len(tail) - count :])) <= MAX_FOOTER_ROWS:
            self.notes.append(footer_note(tail[-count:]))
            held = held[:-count]
        yield from held

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        return iter(self._blocks)


def _padded(sample: Sequence[list[str]]) -> list[list[str]]:
    width = max(map(len, sample), default=0)
    return [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in sample]


def _holds_notes(title: str, sample: Sequence[list[str]]) -> bool:
    """Whether a sheet has a title such as Notes, a single column, or a few lines with no table."""
    rows = [row for row in sample if sum(map(bool, row)) > 1]
    if _NOTES_TITLE.search(title) or len(rows) < 2:
        return True
    columns = (filled_cells(rows[1:], position) for position in range(len(rows[0])))
    return len(rows) <= _MAX_NOTE_ROWS and not any(map(holds_values, columns))


def _has_columns(sample: Sequence[list[str]], wanted: Sequence[str], options: ReadOptions) -> bool:
    """Whether a sheet holds a table with the `wanted` columns, if any are wanted."""
    try:
        layout = find_layout(sample, options, "")
    except InputError:
        return not wanted
    return len(match_names(wanted, list(layout.fields.values()))) == len(set(wanted))
