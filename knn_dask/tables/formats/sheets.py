"""The cells of a workbook's sheets, as a clean CSV file would hold them."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any

from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.tables.limits import MAX_WORKBOOK_BYTES
from knn_dask.tables.parsing.numbers import COMMA, PERCENT_PADDING, POINT

#: Parts of a number format that are only shown: quoted and escaped text, and [$ currencies].
_LITERAL = r'"[^"]*"|\\.|\[[^]]*\]'
#: `_x` leaves a space as wide as x, and `*x` fills the cell with x.
_PADDING = r"[_*]."
_in_comma_style = re.compile(COMMA.pattern, re.ASCII).match
_in_point_style = re.compile(POINT.pattern, re.ASCII).match


class Workbook:
    """An opened xlsx file. With `percent_signs`, a cell that shows 12% reads so, and not 0.12.

    `decimal` is the stated decimal mark of numbers that are stored as text.
    """

    def __init__(
        self, stream: IO[bytes], file: str, *, percent_signs: bool, decimal: str | None
    ) -> None:
        members = zipfile.ZipFile(stream).infolist()
        if sum(member.file_size for member in members) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{file} unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 30} GB; "
                "save the sheet as CSV."
            )
        self._stream = stream
        self._file = file
        self._percent_signs = percent_signs
        self._decimal = decimal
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
        # openpyxl gives either formulas or values, so a sheet with formulas is read twice over.
        saved_rows = None
        self._comma_cell = self._grouped_cell = None
        for position, row in enumerate(self._sheets[title].rows):
            if saved_rows is None and any(cell.data_type == "f" for cell in row):
                saved_rows = islice(self._load(saved_values=True)[title].rows, position, None)
            saved = row if saved_rows is None else self._checked(row, next(saved_rows), title)
            yield [self._as_text(cell) for cell in saved]

    def _checked(self, row: Any, saved: Any, title: str) -> Any:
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
            return self._from_text(cell) if "," in value or "." in value else value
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

    def _from_text(self, cell: Any) -> str:
        """True numbers are given with a decimal point, so text in the other style is rewritten."""
        text = str(cell.value)
        if self._decimal == "." or not _in_comma_style(text.strip()):
            return text
        if self._decimal == ",":
            return text.replace(".", "").replace(",", ".")
        if "," not in text:
            self._grouped_cell = self._grouped_cell or cell
        elif not _in_point_style(text.strip()):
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
