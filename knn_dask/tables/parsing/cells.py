"""Convert the cells of a column to numbers, times, booleans or text, never coercing silently.

Machine-written strings are cast in one step. Others are parsed once for each distinct string, which
is called a spelling.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.limits import LARGEST_NUMBER
from knn_dask.tables.parsing.errors import CellError, CellOrigin, CitedCell
from knn_dask.tables.parsing.numbers import (
    DEFAULT_STYLES,
    ParsedAmounts,
    ParsedNumbers,
    Styles,
    as_floats,
    detect_number_style,
    is_currency,
    max_abs,
    parse_amounts,
    parse_numbers,
    parse_plain,
    style_for_decimal,
)
from knn_dask.tables.parsing.strings import (
    StringShapes,
    clean_strings,
    is_not_null,
    joined_bytes,
    matches,
    with_nulls,
)
from knn_dask.tables.parsing.time_patterns import TIME_START
from knn_dask.tables.parsing.times import (
    DURATION,
    DURATION_HINT,
    Times,
    are_times,
    from_digit_dates,
    from_serial_dates,
    parse_durations,
    parse_iso,
    parse_times,
)

#: The types of column. A "flag" is a boolean.
Kind = Literal["number", "time", "flag", "nominal", "text", "list"]

#: The only missing markers among categories: NA may be North America, and None a real answer.
BLANKS = ("", "?")
#: The missing markers among numbers and times, in lower case.
MISSING_MARKERS = frozenset(
    (*BLANKS, "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
)
_MARKERS = pa.array(sorted(MISSING_MARKERS))
_FLAGS = pa.array(["false", "true"])
_VALUE_START = (
    rf"^(?:[^A-Za-z]|[A-Z]{{1,2}}\$|Rs[. \d]|[A-Z]{{3}}(?: |[^ -~])|(?i:inf)|PT?\d|{TIME_START})"
)
#: Only punctuation, or a date of zeros as MySQL writes it. 00.00.00 and 00:00:00 are midnight.
_PLACEHOLDER = (
    "^(?:[-.,:;_*/\\\\?!#'\"() \u2010-\u2015\u2212\u2022\u2026\u00b7]+"
    r"|(?:0000[-/.]00[-/.]00|00[-/.]00[-/.]0000|00/00/00)(?:[ T][0:.]+Z?)?)$"
)


@dataclass(frozen=True)
class DeclaredType:
    """The type that a file declares for a column."""

    kind: Kind
    #: The values of a nominal column, if the file lists them.
    categories: tuple[str, ...] = ()
    #: Whether missing values are already nulls, so that any text is a value, even '?'.
    literal: bool = False


@dataclass(frozen=True)
class Notation:
    """What is known about how some cells are written."""

    #: The number styles that they may use.
    styles: Styles = DEFAULT_STYLES
    #: The user's own markers of a missing value.
    missing: tuple[str, ...] = ()
    declared: DeclaredType | None = None

    @property
    def literal(self) -> bool:
        return self.declared is not None and self.declared.literal

    def mask_missing_codes(self, numbers: FloatArray) -> FloatArray:
        """Replace the user's missing markers by NaN. By value, so that -999 also matches -999.0."""
        if not self.missing:
            return numbers
        codes = parse_numbers(pa.array(self.missing), self.styles).values
        return np.where(np.isin(numbers, codes), np.nan, numbers)


class Spellings:
    """Lazily parses strings in every possible way. Each property is aligned with `written`."""

    def __init__(self, written: pa.Array, notation: Notation) -> None:
        self.written = written
        self._notation = notation

    @cached_property
    def text(self) -> pa.Array:
        """The cleaned strings, with nulls for blanks and the user's missing markers."""
        text, markers = self.written, self._notation.missing
        if not self._notation.literal:
            text, markers = clean_strings(text), (*BLANKS, *markers)
        return with_nulls(text, pc.is_in(text, pa.array(markers, pa.string())))

    @cached_property
    def _lower(self) -> pa.Array:
        return pc.ascii_lower(self.text)

    @cached_property
    def words(self) -> pa.Array:
        """`text`, with nulls also for the usual missing markers, such as NA."""
        return with_nulls(self.text, pc.is_in(self._lower, _MARKERS))

    @cached_property
    def is_placeholder(self) -> BoolArray:
        """Which strings, such as a dash, are missing among numbers and times but not elsewhere."""
        if not self.maybe_values.any():
            return self.maybe_values
        return matches(self.words, _PLACEHOLDER)

    @cached_property
    def values(self) -> pa.Array:
        """`words`, with nulls also for placeholders."""
        placeholders = self.is_placeholder
        return with_nulls(self.words, pa.array(placeholders)) if placeholders.any() else self.words

    @cached_property
    def flags(self) -> FloatArray:
        """0 for false and 1 for true, in any letter case, and NaN for anything else."""
        return np.asarray(pc.index_in(self._lower, _FLAGS).to_numpy(False), np.float64)

    @cached_property
    def maybe_values(self) -> BoolArray:
        """Which strings start as a number, an amount or a time does."""
        return matches(self.words, _VALUE_START)

    @cached_property
    def numbers(self) -> ParsedNumbers:
        """The numbers that have no unit."""
        count = len(self.written)
        if not self.maybe_values.any():
            return ParsedNumbers(np.full(count, np.nan), np.zeros(count, bool))
        return parse_numbers(self.values, self._notation.styles)

    @cached_property
    def _non_numeric(self) -> pa.Array:
        return self.select(self.maybe_values & np.isnan(self.numbers.values))

    @cached_property
    def shapes(self) -> StringShapes | None:
        """The shapes of the strings that may be times, durations or amounts, if there are any."""
        non_numeric = self._non_numeric
        return (
            StringShapes.from_text(non_numeric)
            if non_numeric.null_count < len(non_numeric)
            else None
        )

    @cached_property
    def is_date(self) -> BoolArray:
        return are_times(self.shapes) if self.shapes else np.zeros(len(self.written), bool)

    @cached_property
    def durations(self) -> FloatArray:
        """The seconds of each duration, and NaN for anything else."""
        if not self.shapes or not (likely := self.shapes.matches(DURATION_HINT)).any():
            return np.full(len(self.written), np.nan)
        return parse_durations(self.select(likely))

    @cached_property
    def amounts(self) -> ParsedAmounts | None:
        """The numbers with a unit, if there are any."""
        if not self.shapes or not (chosen := is_not_null(self._non_numeric) & ~self.is_date).any():
            return None
        shapes = None if self.is_date.any() else self.shapes
        amounts = parse_amounts(self.select(chosen), self._notation.styles, shapes)
        return None if np.isnan(amounts.values).all() else amounts

    def select(self, chosen: BoolArray) -> pa.Array:
        """Return `values`, with nulls where `chosen` is false."""
        if not chosen.any():
            return pa.nulls(len(chosen), pa.string())
        return with_nulls(self.values, pa.array(~chosen))


#: Accepts any one unit. It is for cells whose unit is not known, such as those of a target.
ANY_UNIT = "*"
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class DistinctCells(NamedTuple):
    """The distinct strings of some cells, and each cell's index into them."""

    spellings: Spellings
    indices: IntArray


class Cells:
    """Consecutive cells of one column: strings, or typed values if the file format has types."""

    def __init__(self, raw: pa.Array, origin: CellOrigin, notation: Notation) -> None:
        self.raw = raw
        self.origin = origin
        self.notation = notation

    @cached_property
    def stored_kind(self) -> Kind:
        """The kind in which the cells are stored, which for most formats is text."""
        dtype, types = self.raw.type, pa.types
        if types.is_string(dtype) or types.is_time(dtype):
            return "text"
        if types.is_boolean(dtype):
            return "flag"
        if _is_number(dtype) or types.is_duration(dtype):
            return "number"
        if types.is_timestamp(dtype) or types.is_date(dtype):
            return "time"
        if isinstance(dtype, _LIST_TYPES) and _is_number(dtype.value_type):
            return "list"
        source = "Column" if self.origin.file is None else f"{self.origin.file}, column"
        raise InputError(
            f"{source} {quoted(self.origin.column)}: values of type {dtype} cannot be compared; "
            "make plain columns of them, or leave the column out (--drop)."
        )

    @cached_property
    def distinct(self) -> DistinctCells:
        raw = self.raw
        if self.stored_kind == "list":
            self.reject(is_not_null(raw), "is a list, unlike this column in training", "correct it")
            raw = pa.nulls(len(raw))
        if self.stored_kind == "number":
            raw = pc.if_else(np.isnan(self.plain_numbers), None, raw)  # type: ignore[arg-type]
        encoded = raw.cast(pa.string()).dictionary_encode(null_encoding="encode")
        return DistinctCells(
            Spellings(encoded.dictionary, self.notation), encoded.indices.to_numpy()
        )

    @cached_property
    def plain_numbers(self) -> FloatArray | None:
        """The numbers, if the cells are stored as numbers or can be cast to them directly."""
        numbers: FloatArray | None = None
        if pa.types.is_duration(self.raw.type):
            numbers = self.raw.to_numpy(False) / np.timedelta64(1, "s")
        elif self.stored_kind in ("number", "flag"):
            numbers = as_floats(self.raw)
        elif pa.types.is_string(self.raw.type):
            numbers = parse_plain(self.raw, self.notation.styles)
        return None if numbers is None else self.notation.mask_missing_codes(numbers)

    @cached_property
    def plain_times(self) -> Times | None:
        """The times, if they are stored as such or written in ISO form."""
        if self.stored_kind == "time":
            return np.asarray(self.raw.cast(pa.timestamp("us"), safe=False).to_numpy(False))
        if pa.types.is_string(self.raw.type) and not self.notation.missing:
            return parse_iso(self.raw)
        return None

    def numbers(self, unit: str = "") -> FloatArray:
        """Convert to numbers, with NaN for missing values. The cells may carry `unit`."""
        numbers = self.plain_numbers
        if numbers is None:
            numbers = self._parse_numbers(unit)
        if max_abs(numbers) > LARGEST_NUMBER:
            too_large = np.abs(numbers) > LARGEST_NUMBER
            remedy = f"correct it, or {self.origin.remedies.gap}"
            self.reject(np.isinf(numbers), "is infinite", remedy)
            self.reject(too_large, f"is beyond the limit of {LARGEST_NUMBER:g}", remedy)
        return numbers

    def _parse_numbers(self, unit: str) -> FloatArray:
        spellings, indices = self.distinct
        remedies = self.origin.remedies
        numbers, ambiguous = spellings.numbers
        numbers = np.where(np.isnan(numbers), spellings.flags, numbers)
        is_duration = unit == DURATION or (unit == ANY_UNIT and self.has_compound_durations())
        if is_duration:
            numbers = np.where(np.isnan(numbers), spellings.durations, numbers)
        elif amounts := spellings.amounts:
            self._check_units(amounts, unit)
            numbers = np.where(np.isnan(numbers), amounts.values, numbers)
            ambiguous = ambiguous | amounts.ambiguous
        self._reject_spellings(
            np.isnan(numbers) & is_not_null(spellings.values),
            "is not a duration" if is_duration else "is not a number",
            f"correct it, {remedies.gap}, or {remedies.decimal} if only its mark is unexpected",
        )
        self._reject_spellings(
            ambiguous, "may have a decimal mark or a thousands mark", remedies.decimal
        )
        return self.notation.mask_missing_codes(numbers)[indices]

    def has_compound_durations(self) -> bool:
        """Whether the cells are durations, and not simply amounts in one unit."""
        spellings = self.distinct.spellings
        found = ~np.isnan(spellings.durations)
        amounts = spellings.amounts
        if amounts is None or not found.any():
            return bool(found.any())
        return bool(np.isnan(amounts.values[found]).any()) or len(set(amounts.units[found])) > 1

    def unitless_numbers(self) -> FloatArray:
        """The numbers that are written without a unit, and NaN for the other cells."""
        if self.plain_numbers is not None:
            return self.plain_numbers
        spellings, indices = self.distinct
        return self.notation.mask_missing_codes(spellings.numbers.values)[indices]

    def _check_units(self, amounts: ParsedAmounts, unit: str) -> None:
        """Reject other units than `unit`. A column without one accepts a single currency sign."""
        if unit == ANY_UNIT:
            unit = next(filter(None, amounts.units), "")
        found = set(amounts.units) - {"", unit}
        if not found or (not unit and len(found) == 1 and is_currency(*found)):
            return
        usual = f"in {quoted(unit)}" if unit else "bare numbers"
        self._reject_spellings(
            np.isin(amounts.units, list(found)),
            f"is not a number in the unit of this column, whose values are {usual}",
            "convert it",
        )

    def times(self, order: str | None) -> Times:
        """Convert to times, with NaT for missing values. `order` is "dmy" or "mdy", if known."""
        if self.plain_times is not None:
            return self.plain_times
        if self.plain_numbers is not None or self._has_only_numbers():
            for convert in (from_serial_dates, from_digit_dates):
                if (converted := convert(self.unitless_numbers())) is not None:
                    return converted
        spellings, indices = self.distinct
        remedies = self.origin.remedies
        times = parse_times(spellings.values, order or "dmy")
        if order is None:
            other = parse_times(spellings.values, "mdy")
            self._reject_spellings(
                (times != other) & ~np.isnat(other),
                "may put the day or the month first",
                remedies.date_order,
            )
        expected = f"date in the order {order}" if order in ("dmy", "mdy") else "date or time"
        self._reject_spellings(
            np.isnat(times) & is_not_null(spellings.values),
            f"is not a {expected}",
            f"write it as 2024-01-31, {remedies.gap}, or in training {remedies.nominal}",
        )
        return times[indices]

    def _has_only_numbers(self) -> bool:
        spellings = self.distinct.spellings
        return not (is_not_null(spellings.values) & np.isnan(spellings.numbers.values)).any()

    def take(self, records: IntArray) -> "Cells":
        origin = replace(self.origin, rows=self.origin.rows[records])
        return Cells(self.raw.take(records), origin, self.notation)

    def is_blank(self) -> BoolArray:
        """Which cells are missing whatever the type of their column."""
        if self.stored_kind != "text":
            return ~is_not_null(self.raw)
        if self.plain_numbers is not None and not np.isnan(self.plain_numbers).any():
            return np.zeros(len(self.raw), bool)
        spellings, indices = self.distinct
        return ~is_not_null(spellings.text)[indices]

    def flags(self) -> pa.Array:
        if self.stored_kind == "flag":
            return self.raw
        return pa.array(self.numbers(), from_pandas=True).cast(pa.bool_())

    @cached_property
    def categories(self) -> pa.DictionaryArray:
        """The cleaned text, dictionary-encoded, with nulls for blanks."""
        spellings, indices = self.distinct
        if spellings.text.null_count == 0 and spellings.text.equals(spellings.written):
            return pa.DictionaryArray.from_arrays(indices, spellings.text)
        return spellings.text.dictionary_encode().take(indices)

    def text(self) -> pa.Array:
        """The cleaned text, with nulls for blanks. It suits cells that seldom repeat."""
        if pa.types.is_string(self.raw.type):
            return Spellings(self.raw, self.notation).text
        return self.categories.dictionary_decode()

    def lists(self, length: int) -> pa.Array:
        """The cells as lists of `length` numbers."""
        remedy = "give every row a list of the same length, or leave the column out"
        if self.stored_kind != "list":
            self.reject(is_not_null(self.text()), "is not a list of numbers", remedy)
            return pa.nulls(len(self.raw), pa.list_(pa.float64()))
        lengths = pc.list_value_length(self.raw).fill_null(length).to_numpy()
        self.reject(lengths != length, f"is not a list of {length:,} numbers", remedy)
        lists = self.raw.cast(pa.list_(pa.float64()), safe=False)
        too_large = np.zeros(len(lists), bool)
        numbers = as_floats(lists.flatten()).reshape(-1, length)
        too_large[is_not_null(lists)] = (np.abs(numbers) > LARGEST_NUMBER).any(axis=1)
        self.reject(too_large, f"holds a number beyond {LARGEST_NUMBER:g}", "correct it")
        return lists

    def cite(self, record: int) -> CitedCell:
        return self.origin.cell(record, str(self.raw[record].as_py()).strip())

    def reject(self, invalid: BoolArray, reason: str, remedy: str) -> None:
        """Raise a CellError for the first `invalid` cell, if there is one."""
        if invalid.any():
            records = np.flatnonzero(invalid).tolist()
            raise CellError(self.cite(records[0]), reason, remedy, records, self.cite)

    def _reject_spellings(self, invalid: BoolArray, reason: str, remedy: str) -> None:
        if invalid.any():
            self.reject(invalid[self.distinct.indices], reason, remedy)


def _is_number(dtype: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype))


def string_cells(
    name: str, text: pa.Array, decimal: str | None, rows: IntArray | None = None
) -> Cells:
    """Wrap a DataFrame's strings as cells. `decimal` applies if they do not reveal their mark."""
    styles = DEFAULT_STYLES if decimal is None else (style_for_decimal(decimal),)
    content = joined_bytes(text)
    has_marks = b"," in content or b"." in content
    if has_marks and (detected := detect_number_style(clean_strings(text.unique()))):
        styles = (detected,)
    origin = CellOrigin(name, np.arange(len(text)) if rows is None else rows)
    return Cells(text, origin, Notation(styles))
