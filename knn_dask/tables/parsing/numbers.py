"""Numbers as people write them: either decimal mark, with or without thousands separators."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.tables.parsing.strings import blanked, joined_bytes, matches

SPACERS = " '\u00a0\u202f\u2009\u2019"
MINUS = "\u2212"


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
        return rf"^[-+{MINUS}]?(?:{digits}(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"

    def parse(self, text: pa.Array) -> FloatArray:
        """The value of each cell, or NaN where it is not a number in this style."""
        fitting = matches(text, self.pattern)
        if not fitting.any():
            return np.full(len(text), np.nan)
        text = blanked(text, pa.array(~fitting))
        content = joined_bytes(text)
        changes = dict.fromkeys(self.grouping, "") | {self.decimal: ".", MINUS: "-"}
        for mark, plain in changes.items():
            if mark != plain and mark.encode() in content:
                text = pc.replace_substring(text, mark, plain)
        return as_floats(text)


POINT = NumberStyle(".", "," + SPACERS)
COMMA = NumberStyle(",", "." + SPACERS)
Styles = tuple[NumberStyle, ...]
# Where nothing tells the decimal mark, 1.234 is taken at face value but 1,234 is in doubt.
UNSETTLED: Styles = (POINT, NumberStyle(",", SPACERS))

_IN_POINT_STYLE = re.compile(POINT.pattern, re.ASCII).match
_IN_COMMA_STYLE = re.compile(COMMA.pattern, re.ASCII).match


def is_number(cell: str) -> bool:
    """Whether `cell` is a number in some style."""
    return bool(_IN_POINT_STYLE(cell) or _IN_COMMA_STYLE(cell))


def style_of(decimal: str) -> NumberStyle:
    return POINT if decimal == "." else COMMA


def proven_style(text: pa.Array, *, points_group: bool = False) -> NumberStyle | None:
    """The style that most of the cells which are numbers in only one style are in.

    Unless `points_group` digits in this file, 192.168.100.200 is more likely an address.
    """
    point = matches(text, POINT.pattern)
    comma = matches(text, COMMA.pattern)
    points = np.count_nonzero(point & ~comma)
    commas = np.count_nonzero(comma & ~point & (points_group or matches(text, ",")))
    if not points and not commas:
        return None
    return POINT if points >= commas else COMMA


def as_floats(cells: pa.Array) -> FloatArray:
    """`cells` as float64, with NaN for nulls."""
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # Arrow's direct cast can miss the nearest float.
    values: FloatArray = pc.cast(cells, pa.float64(), safe=False).to_numpy(False)
    return values


def largest_size(values: FloatArray) -> float:
    """The greatest absolute value, gaps aside, without a copy of the values."""
    flat = values.ravel()
    return float(max(np.fmax.reduce(flat, initial=0), -np.fmin.reduce(flat, initial=0)))


def parse_plain(text: pa.Array, styles: Styles) -> FloatArray | None:
    """The values, if every cell is written as programs write numbers: the usual, quick case."""
    if COMMA in styles and b"." in joined_bytes(text):
        return None
    try:
        as_floats(text[:32])  # A cast is slow to fail on a whole column of words.
        return as_floats(text)
    except pa.ArrowInvalid:
        return None


class Parsed(NamedTuple):
    """Each cell's number or NaN, and whether it depends on an unknown decimal mark."""

    values: FloatArray
    doubtful: BoolArray


def parse_numbers(text: pa.Array, styles: Styles) -> Parsed:
    """The cells as numbers in any of `styles`. They are in doubt where the styles disagree."""
    values = parse_plain(text, styles)
    doubtful = np.zeros(len(text), dtype=bool)
    if values is None:
        values = styles[0].parse(text)
        for style in styles[1:]:
            other = style.parse(text)
            doubtful |= (values != other) & ~np.isnan(values) & ~np.isnan(other)
            values = np.where(np.isnan(values), other, values)
    return Parsed(values, doubtful)
