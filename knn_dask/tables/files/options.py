"""Options for reading a table, for what cannot be inferred from the file itself."""

import io
from dataclasses import dataclass

from knn_dask.common.errors import InputError

DATE_ORDERS = ("dmy", "mdy")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table; `None` means that the value is inferred from the file.

    `read_table` documents the options. Their names are hashed into the keys of a meta store, so
    they must not change.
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
    #: Read as models of format 1 expect: R's unquoted NA is a word, and a workbook's 12% is 0.12.
    verbatim: bool = False
    #: Keep a row with the wrong number of fields as missing values, instead of refusing the file.
    keep_ragged: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "nominal", "text"):
            given = getattr(self, name) or ()
            values = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, name, tuple(str(value) for value in values))
        if self.separator in _SEPARATOR_NAMES:
            object.__setattr__(self, "separator", _SEPARATOR_NAMES[self.separator])
        self._check_formats()
        self._check_encoding()

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if it is stated or follows from the thousands mark."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")

    def _check_formats(self) -> None:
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
