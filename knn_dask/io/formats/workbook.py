"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from itertools import chain, islice, zip_longest
from typing import IO, Any
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.data.limits import MAX_WORKBOOK_BYTES
from knn_dask.io.blocks import Block, TableFile
from knn_dask.io.formats.header import SAMPLE_ROWS, find_layout, refuse_totals_row
from knn_dask.io.options import ReadOptions
from knn_dask.io.parsing.numbers import UNSETTLED
from knn_dask.io.sources import Source

_BLOCK_ROWS = 4096


class WorkbookFile(TableFile):
    """One sheet of an xlsx file. It is read once and kept: sheets are small, and slow to parse."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        super().__init__()
        self._blocks: list[Block] = []
        with source.open() as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and validation.
            try:
                sheet = self._sheet(_load(stream, source.name), options.sheet, source.name)
                sheet.reset_dimensions()  # Some programs state a wrong size.
                rows = ([_as_text(cell) for cell in row] for row in sheet.values)
                self._read(rows, options, source.name)
            except InputError:
                raise
            except (KeyError, IndexError, TypeError, ValueError, ParseError) as error:
                raise OSError("it is not a sound xlsx workbook") from error

    def _sheet(self, book: Any, wanted: str | None, file: str) -> Any:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if wanted is None:
            visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
            wanted = visible[0]
            if len(visible) > 1:
                self.notes.append(
                    f"Read the sheet {quoted(wanted)}; --sheet takes {listed(visible[1:])} instead."
                )
        if wanted not in sheets:
            raise InputError(
                f"{file} has no sheet {quoted(wanted)}; give --sheet one of {listed(list(sheets))}."
            )
        return sheets[wanted]

    def _read(self, rows: Iterator[list[str]], options: ReadOptions, file: str) -> None:
        sample = list(islice(rows, SAMPLE_ROWS))
        width = max(map(len, sample), default=0)
        padded = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in sample]
        layout = find_layout(padded, options.header, file)
        self.names, self.has_header = list(layout.fields.values()), layout.has_header
        self.notes += layout.notes
        rows, row = chain(sample[layout.start :], rows), layout.start + 1
        while batch := list(islice(rows, _BLOCK_ROWS)):
            # A first row of full width makes every field appear, however short the others are.
            fields = [
                pa.array([cell or None for cell in cells[1:]], pa.string())
                for cells in zip_longest([""] * width, *batch)
            ]
            block = layout.block(fields, np.arange(row, row + len(batch)), file, UNSETTLED)
            row += len(batch)
            if len(block):
                self._blocks.append(block)
        if self._blocks:
            refuse_totals_row(self._blocks[-1])

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        return iter(self._blocks)


def _load(stream: IO[bytes], file: str) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            f"{file} is a workbook; install knn-dask[xlsx] to read it, or save it as CSV."
        ) from None
    if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{file} unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 30} GB; "
            "save the sheet as CSV."
        )
    return openpyxl.load_workbook(stream, read_only=True, data_only=True)


def _as_text(cell: object) -> str:
    """A cell as a clean CSV file would hold it, so that both formats are read alike."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return "" if cell is None else str(cell)
