"""Numbers with a unit, a currency or a percent sign, and debits as accountants write them."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.tables.parsing.numbers import (
    COMMA,
    MINUS,
    POINT,
    SPACERS,
    Parsed,
    Styles,
    parse_numbers,
)
from knn_dask.tables.parsing.shapes import Shapes, shape_of
from knn_dask.tables.parsing.strings import blanked

_SIGNS = "$¢£¤¥֏৳฿\u20a0-\u20c0\uffe0\uffe1\uffe5\uffe6"
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
_CURRENCY = rf"[{_SIGNS}]|[A-Z]{{1,2}}\$|Rs\.?|(?:{_CODES})(?=\s|$)"
_LETTER = r"[^\W\d_]"
_UNIT = rf"[%‰{_SIGNS}]|(?:°|(?:sq|cu|fl)\.? |{_LETTER})(?:{_LETTER}|[/²³]){{0,11}}\.?"
_SIGN = rf"[-+({MINUS}]"
# In a shape every digit is 1.
_SHAPE = re.compile(
    rf"(?P<before>{_SIGN}?(?:(?P<currency>{_CURRENCY})\s*{_SIGN}?\s*)?)"
    rf"\.?1(?:[1.,{SPACERS}]*1)?"
    rf"(?P<after>\)?\s*(?P<unit>{_UNIT})?[-)]?)"
)
_LONGEST_BYTES = 48
#: Common units, in lower case and singular. Other suffixes of whole numbers may be parts of codes.
_MEASURES = re.compile(
    r"[kmcnµμ]?(?:m|g|l|s|w|v|hz|pa|j|wh|cal)[23]?|[kmgt]i?b(?:p|ps|it)?|byte|k|bn|mn|mio|t|h|d"
    r"|lb|oz|st|in|inch|inche|ft|feet|foot|yd|yard|mi|mile|gal|gallon|cc|hp|psi|bar|mph|kph|ha|acre"
    r"|(?:kilo|centi|milli)?(?:gram|meter|metre|liter|litre)|kilo|pound|ounce|ton|tonne|sqft|sqm"
    r"|sec|second|min|minute|hr|hour|day|wk|week|mo|month|yr|year|thousand|million|billion|lakh|cr"
    r"|crore|cent|dollar|euro|°.*|.+/.+|(?:sq|cu|fl)\.? .+|[%‰]"
)
#: Where these stand in front, a comma groups thousands.
_POINT_CURRENCIES = ("$", "£", "¥", "₹", "US$")


class Amounts(NamedTuple):
    """What some cells hold if they are amounts.

    Attributes:
        values: NaN for a cell that is no amount.
        doubtful: Whether the value depends on an unknown decimal mark.
        units: "" for none, as in (12.50).
        digits: The cells without their units and signs.
    """

    values: FloatArray
    doubtful: BoolArray
    units: NDArray[np.object_]
    digits: pa.Array


class _Dress(NamedTuple):
    """What surrounds the digits of an amount."""

    before: str
    after: str
    unit: str
    negative: bool


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_measure(unit: str) -> bool:
    """Whether `unit` is a currency or a common unit of measurement."""
    return is_currency(unit) or bool(_MEASURES.fullmatch(unit.lower()))


def is_amount(cell: str) -> bool:
    return _dress(shape_of(cell)) is not None


def parse_amounts(text: pa.Array, styles: Styles, shapes: Shapes | None = None) -> Amounts:
    """The amounts among `text`. The patterns are tried on the few shapes that its cells have."""
    shapes = shapes or Shapes.from_text(text)
    index = shapes.inverse
    too_long = pc.greater(pc.binary_length(shapes.distinct), _LONGEST_BYTES)
    dresses = [_dress(shape or "") for shape in blanked(shapes.distinct, too_long).to_pylist()]
    units = np.array([dress.unit if dress else "" for dress in dresses], object)
    if not any(dresses):
        nothing = np.full(len(text), np.nan)
        return Amounts(nothing, ~np.isnan(nothing), units[index], pa.nulls(len(text), text.type))
    signs = np.array([_sign(dress) for dress in dresses])[index]
    digits = blanked(text, pa.array(np.isnan(signs)))
    digits = pc.utf8_ltrim(digits, "".join({dress.before for dress in dresses if dress}))
    digits = pc.utf8_rtrim(digits, "".join({dress.after for dress in dresses if dress}))
    values, doubtful = _parse_digits(digits, styles)
    if doubtful.any() and styles[0] == POINT:
        in_front = [bool(d and d.unit in _POINT_CURRENCIES and d.unit in d.before) for d in dresses]
        doubtful &= ~(np.array(in_front)[index] & (values % 1 == 0))
    return Amounts(signs * values, doubtful, units[index], digits)


def _parse_digits(digits: pa.Array, styles: Styles) -> Parsed:
    """Money is often formatted for another country than the bare numbers beside it."""
    parsed = parse_numbers(digits, styles)
    if np.count_nonzero(np.isnan(parsed.values)) == digits.null_count:
        return parsed
    either = parse_numbers(digits, (POINT, COMMA))
    return either if (np.isnan(parsed.values) & ~np.isnan(either.values)).any() else parsed


def _dress(shape: str) -> _Dress | None:
    match = _SHAPE.fullmatch(shape)
    if match is None or (match["currency"] and match["unit"]):
        return None
    around = match["before"] + match["after"]
    minuses = sum(map(around.count, ("-", MINUS, "(")))
    if around.count("(") != around.count(")") or minuses > 1:
        return None
    unit = match["currency"] or match["unit"] or ""
    if not unit and not (around == "()" or match["after"] == "-"):
        return None
    return _Dress(match["before"], match["after"], _singular(unit), minuses == 1)


def _sign(dress: _Dress | None) -> float:
    if dress is None:
        return np.nan
    return -1.0 if dress.negative else 1.0


def _singular(unit: str) -> str:
    """1 year and 2 years have one unit, but 1 m and 2 ms do not."""
    unit = unicodedata.normalize("NFKC", unit).removesuffix(".")
    return unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit
