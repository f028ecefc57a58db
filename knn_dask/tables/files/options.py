"""What a user may state about a file when it cannot be told from the file itself."""

import io
from dataclasses import dataclass

from knn_dask.common.errors import InputError

DATE_ORDERS = ("dmy", "mdy")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. `None` leaves the matter to the evidence in the file.

    Attributes:
        separator: One character, or "tab"; "space" stands for any run of blanks.
        decimal: The decimal mark, "." or ",".
        thousands: The mark between groups of three digits.
        encoding: The text encoding, which is never guessed.
        missing: Further spellings of a missing value, in any column.
        nominal: Columns to read as categories, whatever they look like.
        text: Columns to read as free text, whatever they look like.
        header: Whether the first row names the columns.
        date_order: "dmy" or "mdy", for dates such as 01/02/2024.
        sheet: The name of the worksheet in an xlsx file.
        verbatim: Read as models of format 1 expect: R's bare NA is a word, and a percentage in a
            workbook is a fraction.
        keep_ragged: Read a row of text with the wrong number of fields as gaps, and list it in
            `Block.faults`, instead of refusing the file.
    """

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    missing: tuple[str, ...] = ()
    nominal: tuple[str, ...] = ()
    header: bool | None = None
    date_order: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    verbatim: bool = False
    keep_ragged: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "nominal", "text"):
            given = getattr(self, name) or ()
            values = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, tuple(str(value) for value in values))
        if self.separator in _SEPARATOR_NAMES:
            object.__setattr__(self, "separator", _SEPARATOR_NAMES[self.separator])
        self._check_marks()
        self._check_encoding()

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if it is stated or follows from the thousands mark."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    def _check_marks(self) -> None:
        mark = self.separator
        if mark is not None and not (len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'):
            raise InputError(f"--separator takes one character, 'tab' or 'space', not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise InputError(
                f"--thousands takes '.', ',', a space or an apostrophe, not {self.thousands!r}."
            )
        if self.decimal is not None and self.decimal == self.thousands:
            raise InputError("--decimal and --thousands must name different marks.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"--date-order takes dmy or mdy, not {self.date_order!r}.")

    def _check_encoding(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is not a text encoding; "
                "common ones are utf-8, cp1252, latin-1 and utf-16."
            ) from None
