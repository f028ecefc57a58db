"""Parse numbers with either decimal mark, and amounts: numbers with a unit, such as $5 or 3 kg."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.tables.parsing.strings import (
    TRIAL_CAST_ROWS,
    StringShapes,
    joined_bytes,
    matches,
    shape_of,
    with_nulls,
)

SPACERS = " '\u00a0\u202f\u2009\u2019"
MINUS = "\u2212"
PERCENT = "%"
#: Ends a workbook's number whose format pads it by the width of a percent sign. It counts as
#: whitespace, except for models of release 0.2, which learned such numbers as percentages.
PERCENT_PADDING = "\u2007"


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
        valid = matches(text, self.pattern)
        if not valid.any():
            return np.full(len(text), np.nan)
        text = with_nulls(text, pa.array(~valid))
        content = joined_bytes(text)
        changes = dict.fromkeys(self.grouping, "") | {self.decimal: ".", MINUS: "-"}
        for mark, plain in changes.items():
            if mark != plain and mark.encode() in content:
                text = pc.replace_substring(text, mark, plain)
        return as_floats(text)


POINT = NumberStyle(".", "," + SPACERS)
COMMA = NumberStyle(",", "." + SPACERS)
Styles = tuple[NumberStyle, ...]
#: For an unknown decimal mark: 1.234 is read as a decimal, and 1,234 is ambiguous.
DEFAULT_STYLES: Styles = (POINT, NumberStyle(",", SPACERS))

in_point_style = re.compile(POINT.pattern, re.ASCII).match
in_comma_style = re.compile(COMMA.pattern, re.ASCII).match


def is_number(cell: str) -> bool:
    """Whether `cell` is a number in some style."""
    return bool(in_point_style(cell) or in_comma_style(cell))


def style_for_decimal(decimal: str) -> NumberStyle:
    return POINT if decimal == "." else COMMA


def detect_number_style(text: pa.Array, *, points_group: bool = False) -> NumberStyle | None:
    """Return the majority style of the cells that are valid in only one style, if there are any.

    A cell with only points, such as 192.168.100.200, counts for `COMMA` only if `points_group`.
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


def max_abs(values: FloatArray) -> float:
    """The largest absolute value, ignoring NaN, computed without copying the values."""
    flat = values.ravel()
    return float(max(np.fmax.reduce(flat, initial=0), -np.fmin.reduce(flat, initial=0)))


def parse_plain(text: pa.Array, styles: Styles) -> FloatArray | None:
    """The fast path: cast the strings to floats, or return None if any needs real parsing."""
    if COMMA in styles and b"." in joined_bytes(text):
        return None
    try:
        as_floats(text[:TRIAL_CAST_ROWS])
        return as_floats(text)
    except pa.ArrowInvalid:
        return None


class ParsedNumbers(NamedTuple):
    """Each cell's number or NaN, and whether it depends on an unknown decimal mark."""

    values: FloatArray
    ambiguous: BoolArray


def parse_numbers(text: pa.Array, styles: Styles) -> ParsedNumbers:
    """Parse each cell in the first style that fits. It is ambiguous if two styles disagree."""
    values = parse_plain(text, styles)
    ambiguous = np.zeros(len(text), dtype=bool)
    if values is None:
        values = styles[0].parse(text)
        for style in styles[1:]:
            other = style.parse(text)
            ambiguous |= (values != other) & ~np.isnan(values) & ~np.isnan(other)
            values = np.where(np.isnan(values), other, values)
    return ParsedNumbers(values, ambiguous)


_CURRENCY_SYMBOLS = "$¢£¤¥֏৳฿\u20a0-\u20c0\uffe0\uffe1\uffe5\uffe6"
_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
_CURRENCY = rf"[{_CURRENCY_SYMBOLS}]|[A-Z]{{1,2}}\$|Rs\.?|(?:{_CURRENCY_CODES})(?=\s|$)"
_LETTER = r"[^\W\d_]"
_UNIT = rf"[%‰{_CURRENCY_SYMBOLS}]|(?:°|(?:sq|cu|fl)\.? |{_LETTER})(?:{_LETTER}|[/²³]){{0,11}}\.?"
_SIGN = rf"[-+({MINUS}]"
#: Matches the shape of an amount, in which every digit is 1.
_AMOUNT_SHAPE = re.compile(
    rf"(?P<before>{_SIGN}?(?:(?P<currency>{_CURRENCY})\s*{_SIGN}?\s*)?)"
    rf"\.?1(?:[1.,{SPACERS}]*1)?"
    rf"(?P<after>\)?\s*(?P<unit>{_UNIT})?[-)]?)"
)
MAX_AMOUNT_BYTES = 48
#: Common units, in lower case and singular. Other suffixes of whole numbers may be parts of codes.
_KNOWN_UNITS = re.compile(
    r"[kmcnµμ]?(?:m|g|l|s|w|v|hz|pa|j|wh|cal)[23]?|[kmgt]i?b(?:p|ps|it)?|byte|k|bn|mn|mio|t|h|d"
    r"|lb|oz|st|in|inch|inche|ft|feet|foot|yd|yard|mi|mile|gal|gallon|cc|hp|psi|bar|mph|kph|ha|acre"
    r"|(?:kilo|centi|milli)?(?:gram|meter|metre|liter|litre)|kilo|pound|ounce|ton|tonne|sqft|sqm"
    r"|sec|second|min|minute|hr|hour|day|wk|week|mo|month|yr|year|thousand|million|billion|lakh|cr"
    r"|crore|cent|dollar|euro|°.*|.+/.+|(?:sq|cu|fl)\.? .+|[%‰]"
)
#: After these currency signs, a comma is a thousands separator.
_POINT_CURRENCIES = ("$", "£", "¥", "₹", "US$")


class ParsedAmounts(NamedTuple):
    """Cells parsed as amounts: numbers with a unit, or negatives such as (12.50) and 12.50-."""

    #: NaN for a cell that is not an amount.
    values: FloatArray
    #: Whether the value depends on an unknown decimal mark.
    ambiguous: BoolArray
    #: Each cell's unit, or "" if it has none.
    units: NDArray[np.object_]
    #: The cells without their units and signs.
    digits: pa.Array


class _Affixes(NamedTuple):
    """The text before and after the digits of an amount, and the unit and sign that it gives."""

    before: str
    after: str
    unit: str
    sign: float


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_known_unit(unit: str) -> bool:
    """Whether `unit` is a currency or a common unit of measurement."""
    return is_currency(unit) or bool(_KNOWN_UNITS.fullmatch(unit.lower()))


def is_amount(cell: str) -> bool:
    return _find_affixes(shape_of(cell)) is not None


def parse_amounts(
    text: pa.Array, styles: Styles, shapes: StringShapes | None = None
) -> ParsedAmounts:
    """Parse the amounts in `text`. Patterns are matched once for each distinct shape."""
    shapes = shapes or StringShapes.from_text(text)
    index = shapes.inverse
    too_long = pc.greater(pc.binary_length(shapes.distinct), MAX_AMOUNT_BYTES)
    affixes = [
        _find_affixes(shape or "") for shape in with_nulls(shapes.distinct, too_long).to_pylist()
    ]
    units = np.array([affix.unit if affix else "" for affix in affixes], object)
    if not any(affixes):
        nothing = np.full(len(text), np.nan)
        return ParsedAmounts(
            nothing, ~np.isnan(nothing), units[index], pa.nulls(len(text), text.type)
        )
    signs = np.array([affix.sign if affix else np.nan for affix in affixes])[index]
    digits = with_nulls(text, pa.array(np.isnan(signs)))
    digits = pc.utf8_ltrim(digits, "".join({affix.before for affix in affixes if affix}))
    digits = pc.utf8_rtrim(digits, "".join({affix.after for affix in affixes if affix}))
    values, ambiguous = _parse_digits(digits, styles)
    if ambiguous.any() and styles[0] == POINT:
        in_front = [bool(a and a.unit in _POINT_CURRENCIES and a.unit in a.before) for a in affixes]
        ambiguous &= ~(np.array(in_front)[index] & (values % 1 == 0))
    return ParsedAmounts(signs * values, ambiguous, units[index], digits)


def _parse_digits(digits: pa.Array, styles: Styles) -> ParsedNumbers:
    """Parse in `styles`, or else in any style: money often uses another locale than its file."""
    parsed = parse_numbers(digits, styles)
    if np.count_nonzero(np.isnan(parsed.values)) == digits.null_count:
        return parsed
    either = parse_numbers(digits, (POINT, COMMA))
    return either if (np.isnan(parsed.values) & ~np.isnan(either.values)).any() else parsed


def _find_affixes(shape: str) -> _Affixes | None:
    match = _AMOUNT_SHAPE.fullmatch(shape)
    if match is None or (match["currency"] and match["unit"]):
        return None
    around = match["before"] + match["after"]
    minuses = sum(map(around.count, ("-", MINUS, "(")))
    if around.count("(") != around.count(")") or minuses > 1:
        return None
    unit = match["currency"] or match["unit"] or ""
    if not unit and not (around == "()" or match["after"] == "-"):
        return None
    return _Affixes(match["before"], match["after"], _singular(unit), sign=-1.0 if minuses else 1.0)


def _singular(unit: str) -> str:
    """Drop a plural s, so that year and years are one unit, but m and ms are not."""
    unit = unicodedata.normalize("NFKC", unit).removesuffix(".")
    return unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit
