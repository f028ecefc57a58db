"""Numbers as people write them: either decimal mark, with or without thousands separators."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.io.options import ReadOptions

_SPACERS = " '\u00a0\u202f\u2009\u2019"
_MINUS = "\u2212"


@dataclass(frozen=True)
class NumberStyle:
    """One way to write numbers: a decimal mark, and the marks that may group digits."""

    decimal: str
    grouping: str

    @property
    def pattern(self) -> str:
        mark, group = re.escape(self.decimal), f"[{self.grouping}]"
        # Inner groups of two digits are the Indian lakh and crore.
        grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})*|(?:,\d\d)+){group}\d{{3}}"
        digits = rf"(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)"
        return rf"^[-+{_MINUS}]?(?:{digits}(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"

    def parse(self, text: pa.Array) -> NDArray[np.float64]:
        """The value of each cell, or NaN where it is not a number in this style."""
        text = pc.if_else(pc.match_substring_regex(text, self.pattern), text, None)
        text = pc.replace_substring_regex(text, f"[{self.grouping}]", "")
        text = pc.replace_substring(pc.replace_substring(text, self.decimal, "."), _MINUS, "-")
        return as_floats(text)


POINT = NumberStyle(".", "," + _SPACERS)
COMMA = NumberStyle(",", "." + _SPACERS)
Styles = tuple[NumberStyle, ...]
# Where nothing tells the decimal mark, 1.234 is taken at face value but 1,234 is in doubt.
UNSETTLED: Styles = (POINT, NumberStyle(",", _SPACERS))

_IN_POINT_STYLE = re.compile(POINT.pattern, re.ASCII).match
_IN_COMMA_STYLE = re.compile(COMMA.pattern, re.ASCII).match


def is_number(cell: str) -> bool:
    """Whether `cell` is a number in some style."""
    return bool(_IN_POINT_STYLE(cell) or _IN_COMMA_STYLE(cell))


def possible_styles(cells: Iterable[str], separator: str | None, options: ReadOptions) -> Styles:
    """The styles that a file may be in, given the options and a sample of its cells."""
    if options.decimal == "." or options.thousands == ",":
        return (POINT,)
    if options.decimal == "," or options.thousands == ".":
        return (COMMA,)
    points = commas = 0
    for cell in cells:
        point, comma = _IN_POINT_STYLE(cell), _IN_COMMA_STYLE(cell)
        points += bool(point and not comma)
        # Without semicolons, 192.168.100.200 is more likely an address than a number.
        commas += bool(comma and not point and ("," in cell or separator == ";"))
    if points or commas:
        return (POINT,) if points >= commas else (COMMA,)
    # Spreadsheets use semicolons where the comma is the decimal mark, and 1.234 is 1234 there.
    return (POINT, COMMA) if separator == ";" else UNSETTLED


def as_floats(cells: pa.Array) -> NDArray[np.float64]:
    """`cells` as float64, with NaN for nulls."""
    values: NDArray[np.float64] = pc.cast(cells, pa.float64(), safe=False).to_numpy(False)
    return values


def parse_plain(text: pa.Array, styles: Styles) -> NDArray[np.float64] | None:
    """The values, if every cell is written as programs write numbers: the usual, quick case."""
    if COMMA in styles and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    try:
        as_floats(text[:32])  # A cast is slow to fail on a whole column of words.
        return as_floats(text)
    except pa.ArrowInvalid:
        return None


def parse_numbers(text: pa.Array, styles: Styles) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each cell's value (NaN if it has none), and whether the styles disagree about it."""
    values = parse_plain(text, styles)
    doubtful = np.zeros(len(text), dtype=bool)
    if values is None:
        values = styles[0].parse(text)
        for style in styles[1:]:
            other = style.parse(text)
            doubtful |= (values != other) & ~np.isnan(values) & ~np.isnan(other)
            values = np.where(np.isnan(values), other, values)
    return values, doubtful
