"""Count what the cells of a column hold, block by block and in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, IntArray
from knn_dask.tables.limits import MAX_EXACT_INTEGER
from knn_dask.tables.parsing.cells import Cells, DeclaredType, Spellings
from knn_dask.tables.parsing.errors import CitedCell, Remedies
from knn_dask.tables.parsing.numbers import ParsedAmounts, max_abs
from knn_dask.tables.parsing.strings import (
    StringShapes,
    is_not_null,
    joined_bytes,
    matches,
    phrases,
)
from knn_dask.tables.parsing.time_patterns import DOTTED_CLOCK
from knn_dask.tables.parsing.times import (
    CLOCK_DIGITS,
    CLOCK_TIME,
    are_times,
    from_digit_dates,
    from_serial_dates,
    parse_times,
)

_DOTTED_NUMBERS = (
    r"^(?:\d\d-\d\d-\d\d|\d+\.\d+\.\d+|\d\d?\.\d\d\.\d\d(?:[.,]\d{3,})?(?: ?[aApP][mM])?)$"
)
#: Dates must lie from here to `MAX_DATE`: 1.2.3456 is a version, not a day in that year.
MIN_DATE = np.datetime64("1500")
MAX_DATE = np.datetime64("2200")
#: A column with a larger share of impossible dates holds codes, not dates with mistakes.
MAX_INVALID_SHARE = 0.05


@dataclass
class DottedNumberCounts:
    """Counts cells such as 10.11.12, which may be dates, clock times or version numbers."""

    count: int = 0
    #: How many are valid as hours, minutes and seconds.
    clocks: int = 0
    #: Whether any has a leading zero, a fraction or AM or PM, which versions seldom do.
    padded: bool = False
    #: Whether any middle number is from 32 to 59, and so cannot be a day or a month.
    late_minutes: bool = False
    #: How many have the form of a date, and how many are valid dates in each order.
    date_like: int = 0
    day_first: int = 0
    month_first: int = 0

    def add(self, spellings: pa.Array, shapes: StringShapes, row_counts: IntArray) -> None:
        chosen = shapes.matches(_DOTTED_NUMBERS)
        if not chosen.any():
            return
        text, row_counts = spellings.filter(chosen), row_counts[chosen]
        self.count += int(row_counts.sum())
        self.clocks += int(row_counts[matches(text, DOTTED_CLOCK)].sum())
        self.padded |= bool(matches(text, r"(?:^|[-.])0\d|\.\d\d[.,]\d{3,}$|[mM]$").any())
        self.late_minutes |= bool(matches(text, r"^\d+\.(?:3[2-9]|[45]\d)\.").any())
        like_dates = are_times(StringShapes.from_text(text))
        text, row_counts = text.filter(like_dates), row_counts[like_dates]
        self.date_like += int(row_counts.sum())
        self.day_first += int(row_counts[_are_dates(text, "dmy")].sum())
        self.month_first += int(row_counts[_are_dates(text, "mdy")].sum())

    def are_clock_times(self, *, named_as_time: bool) -> bool:
        if not self.count or self.clocks < (1 - MAX_INVALID_SHARE) * self.count:
            return False
        if not self._valid_dates:
            return named_as_time or (self.padded and (self.date_like > 0 or self.late_minutes))
        if self._valid_dates >= (1 - MAX_INVALID_SHARE) * self.count:
            return False
        return named_as_time or (self.padded and self.late_minutes)

    def are_codes(self) -> bool:
        impossible = self.count - self._valid_dates
        allowed = max(1, MAX_INVALID_SHARE * self.count) if self.padded else 0
        return self.date_like > 0 and impossible > allowed

    @property
    def _valid_dates(self) -> int:
        return max(self.day_first, self.month_first)


def _are_dates(text: pa.Array, order: str) -> BoolArray:
    times = parse_times(text, order)
    return (times >= MIN_DATE) & (times < MAX_DATE)


#: More distinct numbers than this are measurements; fewer may be codes, as in 2, 3, 4, 5more.
MAX_TRACKED_VALUES = 20
#: A column with this many distinct phrases is text, however often they repeat.
MAX_PHRASES = 10_000
MAX_ANOMALY_SHARE = 0.05
_INT64_LIMIT = 2.0**63
#: A number with a decimal mark that the rest of its file does not use, or in other digits.
_OTHER_DECIMAL_MARK = (
    r"^-?(\d+[.,]\d+|\d{1,3}([.' ]\d{3})+,\d+|\d{1,3}([,' ]\d{3})+\.\d+"
    "|[\uff10-\uff19\uff0e\uff0c\u0660-\u066c\u06f0-\u06f9]{3,})$"
)


@dataclass
class CellCount:
    """The cells of one type in a column: their count, some distinct values, and the first cell."""

    count: int = 0
    distinct: set[object] = field(default_factory=set)
    first: CitedCell | None = None

    @property
    def varied(self) -> bool:
        return len(self.distinct) > MAX_TRACKED_VALUES

    def __add__(self, other: "CellCount") -> "CellCount":
        distinct = self.distinct | other.distinct
        return CellCount(self.count + other.count, distinct, self.first or other.first)

    def are_anomalies_among(self, regular: "CellCount") -> bool:
        """Whether these cells are typos or missing markers in a column of `regular` cells."""
        rare = self.count <= max(1, MAX_ANOMALY_SHARE * (self.count + regular.count))
        return (rare and self.count < regular.count) or (regular.varied and not self.varied)


@dataclass(frozen=True)
class _CountedValues:
    """Values with the number of rows that hold each. `row_counts` is None if that is always 1."""

    values: NDArray[np.generic] | pa.Array
    row_counts: IntArray | None
    cite: Callable[[int], CitedCell]

    def count_into(self, total: CellCount, chosen: BoolArray) -> None:
        if not chosen.any():
            return
        rows = (
            np.count_nonzero(chosen) if self.row_counts is None else self.row_counts[chosen].sum()
        )
        total.count += int(rows)
        total.first = total.first or self.cite(int(chosen.argmax()))
        if total.varied:
            return
        if isinstance(self.values, np.ndarray):
            values = self.values[chosen]
            distinct = pd.unique(values[: 10 * MAX_TRACKED_VALUES])  # These often suffice.
            if len(distinct) <= MAX_TRACKED_VALUES:
                distinct = pd.unique(values)
            total.distinct.update(distinct[: MAX_TRACKED_VALUES + 1])
        else:
            indices = np.flatnonzero(chosen)[: MAX_TRACKED_VALUES + 1]
            total.distinct.update(self.values.take(indices).to_pylist())


@dataclass
class ColumnSurvey:
    """Counts of a column's numbers, amounts (numbers with a unit), dates, booleans and words."""

    name: str
    remedies: Remedies
    declared: DeclaredType | None = None
    categories: dict[str, None] = field(default_factory=dict)
    rows: int = 0
    numbers: CellCount = field(default_factory=CellCount)
    amounts: CellCount = field(default_factory=CellCount)
    dates: CellCount = field(default_factory=CellCount)
    flags: CellCount = field(default_factory=CellCount)
    words: CellCount = field(default_factory=CellCount)
    #: The words that would be numbers with the other decimal mark.
    other_decimal_marks: CellCount = field(default_factory=CellCount)
    #: Cells such as a dash, which are either missing values or words.
    placeholders: CellCount = field(default_factory=CellCount)
    #: The cells that may be durations. They are also counted as amounts, dates or words.
    durations: CellCount = field(default_factory=CellCount)
    #: The number of durations that are neither amounts nor times of day.
    compound_durations: int = 0
    #: Whether the numbers are stored in a duration type.
    stored_durations: bool = False
    dotted: DottedNumberCounts = field(default_factory=DottedNumberCounts)
    #: The first cell with each of the first few units.
    units: dict[str, CitedCell] = field(default_factory=dict)
    #: The distinct strings of several words, until there are `MAX_PHRASES`.
    phrases: set[str] = field(default_factory=set)
    #: The length of the first list.
    length: int = 0
    #: Whether some numbers are not whole.
    fractions: bool = False
    amounts_with_fractions: bool = False
    #: Whether some whole numbers are stored or written as floats.
    inexact: bool = False
    #: Whether some whole numbers are too large to be held exactly.
    huge: bool = False
    leading_zeros: bool = False
    plus_signs: bool = False
    #: Whether some cells needed parsing, such as 1,000 or NA.
    formatted: bool = False
    #: Whether every number could be a spreadsheet's serial date.
    serials: bool = True
    #: Whether every number is a date as YYYYMMDD, perhaps followed by HHMMSS.
    digit_dates: bool = True
    #: Whether all of those dates are followed by HHMMSS.
    digit_clocks: bool = True
    #: The first nonzero number without a unit.
    first_unitless: CitedCell | None = None

    @property
    def others(self) -> CellCount:
        """The cells that are neither missing nor numbers without a unit."""
        return self.words + self.amounts + self.flags + self.dates

    def declare(self, declared: DeclaredType) -> None:
        self.declared = declared
        self.categories |= dict.fromkeys(declared.categories)

    def add(self, cells: Cells, row_counts: IntArray | None = None) -> None:
        """Add a block of cells. `row_counts` is the number of rows that each represents."""
        self.rows += len(cells.raw) if row_counts is None else int(row_counts.sum())
        if cells.notation.declared:
            self.declare(cells.notation.declared)
        if len(self.phrases) >= MAX_PHRASES:
            return
        if cells.stored_kind == "list":
            lengths = pc.list_value_length(cells.raw).drop_null()
            self.length = self.length or (max(lengths[0].as_py(), 1) if len(lengths) else 0)
        elif cells.stored_kind == "flag":
            flags = _CountedValues(cells.plain_numbers, row_counts, cells.cite)
            flags.count_into(self.flags, is_not_null(cells.raw))
        elif cells.stored_kind == "text" and cells.notation.literal:
            text = cells.distinct.spellings.text
            self.words.count += int(_rows_per_spelling(cells, row_counts)[is_not_null(text)].sum())
            self._add_phrases(text)
        elif (numbers := cells.plain_numbers) is not None:
            self._add_numbers(cells, _CountedValues(numbers, row_counts, cells.cite), cells.raw)
            self.stored_durations |= pa.types.is_duration(cells.raw.type)
        elif (times := cells.plain_times) is not None:
            _CountedValues(times, row_counts, cells.cite).count_into(self.dates, ~np.isnat(times))
        else:
            self._add_spellings(cells, _rows_per_spelling(cells, row_counts))

    def _add_spellings(self, cells: Cells, row_counts: IntArray) -> None:
        spellings = cells.distinct.spellings
        counted = _CountedValues(spellings.words, row_counts, partial(_first_with_spelling, cells))
        numbers = cells.notation.mask_missing_codes(spellings.numbers.values)
        self._add_numbers(
            cells, _CountedValues(numbers, row_counts, counted.cite), spellings.values
        )
        self.formatted = True
        counted.count_into(self.placeholders, spellings.is_placeholder)
        others = is_not_null(spellings.values) & np.isnan(spellings.numbers.values)
        if not others.any():
            return
        flags = ~np.isnan(spellings.flags)
        words = others & ~flags & ~spellings.is_date
        if amounts := spellings.amounts:
            words &= np.isnan(amounts.values)
            self._add_amounts(counted, amounts)
        counted.count_into(self.flags, flags)
        counted.count_into(self.dates, spellings.is_date)
        counted.count_into(self.words, words)
        if (non_numeric := words & spellings.maybe_values).any():
            counted.count_into(
                self.other_decimal_marks,
                matches(spellings.select(non_numeric), _OTHER_DECIMAL_MARK),
            )
        self._add_phrases(spellings.select(words))
        if spellings.shapes:
            self._add_durations(counted, spellings, row_counts)
            self.dotted.add(spellings.values, spellings.shapes, row_counts)

    def _add_durations(
        self, counted: _CountedValues, spellings: Spellings, row_counts: IntArray
    ) -> None:
        found = ~np.isnan(spellings.durations)
        if not found.any():
            return
        counted.count_into(self.durations, found)
        compound = found & ~matches(spellings.select(found), CLOCK_TIME)
        if amounts := spellings.amounts:
            compound &= np.isnan(amounts.values)
        self.compound_durations += int(row_counts[compound].sum())

    def _add_numbers(self, cells: Cells, counted: _CountedValues, written: pa.Array) -> None:
        numbers = np.asarray(counted.values, np.float64)
        present = ~np.isnan(numbers)
        counted.count_into(self.numbers, present)
        self.serials = self.serials and from_serial_dates(numbers) is not None
        self.digit_dates = self.digit_dates and from_digit_dates(numbers) is not None
        if self.digit_dates:
            self.digit_clocks &= not (numbers < CLOCK_DIGITS**2).any()
        if self.first_unitless is None and (nonzero := present & (numbers != 0)).any():
            self.first_unitless = counted.cite(int(nonzero.argmax()))
        self.fractions = self.fractions or bool((numbers > np.floor(numbers)).any())
        if self.fractions or not present.any():
            return
        largest = max_abs(numbers)
        if pa.types.is_integer(written.type):
            self.huge |= largest >= _INT64_LIMIT
            return
        self.huge |= largest >= MAX_EXACT_INTEGER
        if not pa.types.is_string(written.type):
            self.inexact |= not (pa.types.is_decimal(written.type) and written.type.scale <= 0)
            return
        written = written if present.all() else written.filter(present)
        content = joined_bytes(written)
        marks = "eE" + "".join(style.decimal for style in cells.notation.styles)
        self.inexact |= any(mark.encode() in content for mark in marks)
        self.plus_signs |= b"+" in content and bool(matches(written, r"^\+").any())
        self.leading_zeros |= _has_leading_zeros(written)

    def _add_amounts(self, counted: _CountedValues, amounts: ParsedAmounts) -> None:
        present = ~np.isnan(amounts.values)
        counted.count_into(self.amounts, present)
        self.amounts_with_fractions |= bool((amounts.values > np.floor(amounts.values)).any())
        self.leading_zeros |= _has_leading_zeros(amounts.digits)
        for unit in pd.unique(amounts.units[present])[:MAX_TRACKED_VALUES]:
            if unit and unit not in self.units and len(self.units) < MAX_TRACKED_VALUES:
                self.units[unit] = counted.cite(int((present & (amounts.units == unit)).argmax()))

    def _add_phrases(self, text: pa.Array) -> None:
        self.phrases.update(phrases(text).unique()[:MAX_PHRASES].to_pylist())


def _rows_per_spelling(cells: Cells, row_counts: IntArray | None) -> IntArray:
    """The number of rows with each spelling."""
    spellings, indices = cells.distinct
    return np.bincount(indices, row_counts, len(spellings.written)).astype(np.int64)


def _first_with_spelling(cells: Cells, spelling: int) -> CitedCell:
    return cells.cite(int((cells.distinct.indices == spelling).argmax()))


def _has_leading_zeros(text: pa.Array) -> bool:
    suspects = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return bool(suspects.true_count and matches(text.filter(suspects), r"^0\d+$").any())
