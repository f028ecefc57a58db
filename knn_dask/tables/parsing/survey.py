"""The evidence on what a column holds, gathered from all of its cells in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.tables.parsing.amounts import Amounts
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.dates import CLOCK_DIGITS, from_digits, from_serials
from knn_dask.tables.parsing.durations import CLOCK_TIME
from knn_dask.tables.parsing.numbers import largest_size
from knn_dask.tables.parsing.places import CitedCell, Remedies
from knn_dask.tables.parsing.spellings import Declared, Spellings
from knn_dask.tables.parsing.strings import is_filled, joined_bytes, matches
from knn_dask.tables.parsing.triples import TripleCounts
from knn_dask.tables.parsing.words import phrases

#: More distinct numbers than this are measurements; fewer may be codes, as in 2, 3, 4, 5more.
FEW = 20
#: A column with this many distinct phrases is text, however often they repeat.
MANY_PHRASES = 10_000
_RARE_SHARE = 0.05
_EXACT_INTEGERS = 2.0**53
_LARGEST_INTEGER = 2.0**63
#: A number with a decimal mark that the rest of its file does not use, or in other digits.
_OTHER_MARK = (
    r"^-?(\d+[.,]\d+|\d{1,3}([.' ]\d{3})+,\d+|\d{1,3}([,' ]\d{3})+\.\d+"
    "|[\uff10-\uff19\uff0e\uff0c\u0660-\u066c\u06f0-\u06f9]{3,})$"
)


@dataclass
class CellCount:
    """The cells of one sort in a column: their number, a few of their values, and the first."""

    count: int = 0
    distinct: set[object] = field(default_factory=set)
    first: CitedCell | None = None

    @property
    def varied(self) -> bool:
        return len(self.distinct) > FEW

    def __add__(self, other: "CellCount") -> "CellCount":
        distinct = self.distinct | other.distinct
        return CellCount(self.count + other.count, distinct, self.first or other.first)

    def strays_among(self, regular: "CellCount") -> bool:
        """Whether these cells are mistakes or gap markers in a column of `regular` cells."""
        rare = self.count <= max(1, _RARE_SHARE * (self.count + regular.count))
        return (rare and self.count < regular.count) or (regular.varied and not self.varied)


@dataclass(frozen=True)
class _Entries:
    """Cells, or their spellings. `repeats` is the number of rows for each, if it is not 1."""

    values: NDArray[np.generic] | pa.Array
    repeats: IntArray | None
    cite: Callable[[int], CitedCell]

    def count_into(self, total: CellCount, chosen: BoolArray) -> None:
        if not chosen.any():
            return
        rows = np.count_nonzero(chosen) if self.repeats is None else self.repeats[chosen].sum()
        total.count += int(rows)
        total.first = total.first or self.cite(int(chosen.argmax()))
        if total.varied:
            return
        if isinstance(self.values, np.ndarray):
            some = self.values[chosen]
            distinct = pd.unique(some[: 10 * FEW])
            total.distinct.update((distinct if len(distinct) > FEW else pd.unique(some))[: FEW + 1])
        else:
            total.distinct.update(self.values.take(np.flatnonzero(chosen)[: FEW + 1]).to_pylist())


@dataclass
class ColumnSurvey:
    """Every cell is a gap, a number, an amount (a number with a unit), a date, a flag or a word.

    Attributes:
        placeholders: Cells such as a dash, which are either gaps or words.
        durations: The cells that may be durations. They are also among the amounts, dates or words.
        compound_durations: The number of those that are neither amounts nor times of day.
        stored_durations: Whether the numbers come from a type for durations.
        other_marks: The words that would be numbers with the other decimal mark.
        units: The first cell with each of the first few units.
        first_bare: The first number without a unit, other than 0.
        phrases: The distinct strings of several words, until there are many.
        length: That of the first list.
        inexact: Whether some whole numbers are written as decimals, or too large for integers.
        formatted: Whether some numbers group their digits, or some gaps have a marker.
        serials: Whether every cell may be a spreadsheet's number for a date.
        digit_dates: Whether every cell is a date as YYYYMMDD, perhaps followed by HHMMSS.
        digit_clocks: Whether all of those are followed by HHMMSS.
    """

    name: str
    remedies: Remedies
    declared: Declared | None = None
    categories: dict[str, None] = field(default_factory=dict)
    rows: int = 0
    numbers: CellCount = field(default_factory=CellCount)
    amounts: CellCount = field(default_factory=CellCount)
    dates: CellCount = field(default_factory=CellCount)
    flags: CellCount = field(default_factory=CellCount)
    words: CellCount = field(default_factory=CellCount)
    other_marks: CellCount = field(default_factory=CellCount)
    placeholders: CellCount = field(default_factory=CellCount)
    durations: CellCount = field(default_factory=CellCount)
    compound_durations: int = 0
    stored_durations: bool = False
    triples: TripleCounts = field(default_factory=TripleCounts)
    units: dict[str, CitedCell] = field(default_factory=dict)
    phrases: set[str] = field(default_factory=set)
    length: int = 0
    fractions: bool = False
    amounts_with_fractions: bool = False
    inexact: bool = False
    huge: bool = False
    leading_zeros: bool = False
    plus_signs: bool = False
    formatted: bool = False
    serials: bool = True
    digit_dates: bool = True
    digit_clocks: bool = True
    first_bare: CitedCell | None = None

    @property
    def others(self) -> CellCount:
        """The cells that are neither gaps nor bare numbers."""
        return self.words + self.amounts + self.flags + self.dates

    def declare(self, declared: Declared) -> None:
        self.declared = declared
        self.categories |= dict.fromkeys(declared.categories)

    def add(self, cells: Cells, repeats: IntArray | None = None) -> None:
        """Take in some cells, each of which may stand for several rows."""
        self.rows += len(cells.raw) if repeats is None else int(repeats.sum())
        if cells.notation.declared:
            self.declare(cells.notation.declared)
        if len(self.phrases) >= MANY_PHRASES:
            return
        if cells.stored_kind == "list":
            lengths = pc.list_value_length(cells.raw).drop_null()
            self.length = self.length or (max(lengths[0].as_py(), 1) if len(lengths) else 0)
        elif cells.stored_kind == "flag":
            flags = _Entries(cells.plain_numbers, repeats, cells.cite)
            flags.count_into(self.flags, is_filled(cells.raw))
        elif cells.stored_kind == "text" and cells.notation.literal:
            text = cells.distinct.spellings.text
            self.words.count += int(_repeats(cells, repeats)[is_filled(text)].sum())
            self._add_phrases(text)
        elif (numbers := cells.plain_numbers) is not None:
            self._add_numbers(cells, _Entries(numbers, repeats, cells.cite), numbers, cells.raw)
            self.stored_durations |= pa.types.is_duration(cells.raw.type)
        elif (times := cells.plain_times) is not None:
            _Entries(times, repeats, cells.cite).count_into(self.dates, ~np.isnat(times))
        else:
            self._add_spellings(cells, _repeats(cells, repeats))

    def _add_spellings(self, cells: Cells, repeats: IntArray) -> None:
        spellings = cells.distinct.spellings
        entries = _Entries(spellings.words, repeats, partial(_first_with_spelling, cells))
        numbers = cells.notation.without_gap_codes(spellings.numbers.values)
        self._add_numbers(
            cells, _Entries(numbers, repeats, entries.cite), numbers, spellings.values
        )
        self.formatted = True
        entries.count_into(self.placeholders, spellings.is_placeholder)
        others = is_filled(spellings.values) & np.isnan(spellings.numbers.values)
        if not others.any():
            return
        flags = ~np.isnan(spellings.flags)
        words = others & ~flags & ~spellings.is_date
        if amounts := spellings.amounts:
            words &= np.isnan(amounts.values)
            self._add_amounts(entries, amounts)
        entries.count_into(self.flags, flags)
        entries.count_into(self.dates, spellings.is_date)
        entries.count_into(self.words, words)
        if (unread := words & spellings.maybe_values).any():
            entries.count_into(self.other_marks, matches(spellings.only(unread), _OTHER_MARK))
        self._add_phrases(spellings.only(words))
        if spellings.shapes:
            self._add_durations(entries, spellings, repeats)
            self.triples.add(spellings.values, spellings.shapes, repeats)

    def _add_durations(self, entries: _Entries, spellings: Spellings, repeats: IntArray) -> None:
        found = ~np.isnan(spellings.durations)
        if not found.any():
            return
        entries.count_into(self.durations, found)
        compound = found & ~matches(spellings.only(found), CLOCK_TIME)
        if amounts := spellings.amounts:
            compound &= np.isnan(amounts.values)
        self.compound_durations += int(repeats[compound].sum())

    def _add_numbers(
        self, cells: Cells, entries: _Entries, numbers: FloatArray, written: pa.Array
    ) -> None:
        present = ~np.isnan(numbers)
        entries.count_into(self.numbers, present)
        self.serials = self.serials and from_serials(numbers) is not None
        self.digit_dates = self.digit_dates and from_digits(numbers) is not None
        if self.digit_dates:
            self.digit_clocks &= not (numbers < CLOCK_DIGITS**2).any()
        if self.first_bare is None and (nonzero := present & (numbers != 0)).any():
            self.first_bare = entries.cite(int(nonzero.argmax()))
        self.fractions = self.fractions or bool((numbers > np.floor(numbers)).any())
        if self.fractions or not present.any():
            return
        largest = largest_size(numbers)
        if pa.types.is_integer(written.type):
            self.huge |= largest >= _LARGEST_INTEGER
            return
        self.huge |= largest >= _EXACT_INTEGERS
        if not pa.types.is_string(written.type):
            self.inexact |= not (pa.types.is_decimal(written.type) and written.type.scale <= 0)
            return
        written = written if present.all() else written.filter(present)
        content = joined_bytes(written)
        marks = "eE" + "".join(style.decimal for style in cells.notation.styles)
        self.inexact |= any(mark.encode() in content for mark in marks)
        self.plus_signs |= b"+" in content and bool(matches(written, r"^\+").any())
        self.leading_zeros |= _has_leading_zeros(written)

    def _add_amounts(self, entries: _Entries, amounts: Amounts) -> None:
        present = ~np.isnan(amounts.values)
        entries.count_into(self.amounts, present)
        self.amounts_with_fractions |= bool((amounts.values > np.floor(amounts.values)).any())
        self.leading_zeros |= _has_leading_zeros(amounts.digits)
        for unit in pd.unique(amounts.units[present])[:FEW]:
            if unit and unit not in self.units and len(self.units) < FEW:
                self.units[unit] = entries.cite(int((present & (amounts.units == unit)).argmax()))

    def _add_phrases(self, text: pa.Array) -> None:
        self.phrases.update(phrases(text).unique()[:MANY_PHRASES].to_pylist())


def _repeats(cells: Cells, repeats: IntArray | None) -> IntArray:
    """The number of rows with each spelling."""
    spellings, places = cells.distinct
    return np.bincount(places, repeats, len(spellings.written)).astype(np.int64)


def _first_with_spelling(cells: Cells, spelling: int) -> CitedCell:
    return cells.cite(int((cells.distinct.places == spelling).argmax()))


def _has_leading_zeros(text: pa.Array) -> bool:
    suspects = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return bool(suspects.true_count and matches(text.filter(suspects), r"^0\d+$").any())
