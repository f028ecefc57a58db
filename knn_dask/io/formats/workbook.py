"""Excel workbooks."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.data.names import match_names
from knn_dask.data.parsing.numbers import POINT, UNSETTLED
from knn_dask.io.blocks import Block, TableFile
from knn_dask.io.formats.header import SAMPLE_ROWS, find_layout, refuse_totals_row
from knn_dask.io.formats.sheets import Workbook
from knn_dask.io.options import ReadOptions
from knn_dask.io.sources import Source

_BLOCK_ROWS = 4096


class WorkbookFile(TableFile):
    """One sheet of an xlsx file. It is read once and kept: sheets are small, and slow to parse."""

    def __init__(self, source: Source, options: ReadOptions, wanted: Sequence[str] = ()) -> None:
        """Unless the options name a sheet, it is the first that has the `wanted` columns."""
        super().__init__()
        self._blocks: list[Block] = []
        with source.open() as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and validation.
            try:
                book = Workbook(stream, source.name, percent_signs=not options.verbatim)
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
        fitting = (title for title in titles if _has_columns(book.rows(title), wanted, options))
        chosen = next(fitting, titles[0])
        others = [title for title in titles if title != chosen]
        self.notes.append(
            f"Read the sheet {quoted(chosen)} of {file}; --sheet takes {listed(others)} instead."
        )
        return chosen

    def _read(self, rows: Iterator[list[str]], options: ReadOptions, file: str) -> None:
        sample = list(islice(rows, SAMPLE_ROWS))
        padded = _padded(sample)
        layout = find_layout(padded, options.header, file)
        self.names = list(layout.fields.values())
        self.has_header = layout.has_header
        self.twins = layout.twins
        self.notes += layout.notes
        width = len(padded[0])
        styles = (POINT,) if options.decimal_mark == "." else UNSETTLED
        rows = chain(sample[layout.start :], rows)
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

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        return iter(self._blocks)


def _padded(sample: Sequence[list[str]]) -> list[list[str]]:
    width = max(map(len, sample), default=0)
    return [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in sample]


def _has_columns(rows: Iterator[list[str]], wanted: Sequence[str], options: ReadOptions) -> bool:
    """Whether a sheet holds a table with the `wanted` columns, if any are wanted."""
    try:
        layout = find_layout(_padded(list(islice(rows, SAMPLE_ROWS))), options.header, "")
    except InputError:
        return not wanted
    return len(match_names(wanted, list(layout.fields.values()))) == len(set(wanted))
