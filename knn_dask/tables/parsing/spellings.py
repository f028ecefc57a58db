"""The distinct strings of a column, and what each of them may mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.tables.parsing.amounts import Amounts, parse_amounts
from knn_dask.tables.parsing.date_patterns import TIME_START
from knn_dask.tables.parsing.dates import are_times
from knn_dask.tables.parsing.durations import DURATION_HINT, parse_durations
from knn_dask.tables.parsing.numbers import UNSETTLED, Parsed, Styles, parse_numbers
from knn_dask.tables.parsing.shapes import Shapes
from knn_dask.tables.parsing.strings import blanked, is_filled, matches, tidied

Kind = Literal["number", "time", "flag", "nominal", "text", "list"]

# Among categories only these two are gaps: NA may be North America, and None a true answer.
BLANKS = ("", "?")
GAP_MARKERS = frozenset((*BLANKS, "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"))
_MARKERS = pa.array(sorted(GAP_MARKERS))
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
class Declared:
    """The type that a file states for a column.

    Attributes:
        categories: The stated values of a nominal column, if they are listed.
        literal: Whether gaps are already nulls, so that any text is a value, even '?'.
    """

    kind: Kind
    categories: tuple[str, ...] = ()
    literal: bool = False


@dataclass(frozen=True)
class Notation:
    """What is known about the way in which some cells are written.

    Attributes:
        styles: The ways in which they may be writing numbers.
        missing: The user's own spellings of a gap.
    """

    styles: Styles = UNSETTLED
    missing: tuple[str, ...] = ()
    declared: Declared | None = None

    @property
    def literal(self) -> bool:
        return self.declared is not None and self.declared.literal

    def without_gap_codes(self, numbers: FloatArray) -> FloatArray:
        """Stated gaps are found by value, so that the marker -999 also finds -999.0."""
        if not self.missing:
            return numbers
        codes = parse_numbers(pa.array(self.missing), self.styles).values
        return np.where(np.isin(numbers, codes), np.nan, numbers)


class Spellings:
    """Every property has one entry for each of the `written` strings."""

    def __init__(self, written: pa.Array, notation: Notation) -> None:
        self.written = written
        self._notation = notation

    @cached_property
    def text(self) -> pa.Array:
        """The strings tidied, with nulls for blanks."""
        text, gaps = self.written, self._notation.missing
        if not self._notation.literal:
            text, gaps = tidied(text), (*BLANKS, *gaps)
        return blanked(text, pc.is_in(text, pa.array(gaps, pa.string())))

    @cached_property
    def _lower(self) -> pa.Array:
        return pc.ascii_lower(self.text)

    @cached_property
    def words(self) -> pa.Array:
        """The text with nulls for every usual spelling of a missing value, too."""
        return blanked(self.text, pc.is_in(self._lower, _MARKERS))

    @cached_property
    def is_placeholder(self) -> BoolArray:
        """Which strings are gaps among numbers and times, though not among categories or text."""
        if not self.maybe_values.any():
            return self.maybe_values
        return matches(self.words, _PLACEHOLDER)

    @cached_property
    def values(self) -> pa.Array:
        """The `words` with nulls for placeholders, too."""
        placeholders = self.is_placeholder
        return blanked(self.words, pa.array(placeholders)) if placeholders.any() else self.words

    @cached_property
    def flags(self) -> FloatArray:
        """0 for false and 1 for true, in any letter case, and NaN for anything else."""
        return np.asarray(pc.index_in(self._lower, _FLAGS).to_numpy(False), np.float64)

    @cached_property
    def maybe_values(self) -> BoolArray:
        """Which strings start as a number, an amount or a time does."""
        return matches(self.words, _VALUE_START)

    @cached_property
    def numbers(self) -> Parsed:
        """The numbers that stand alone."""
        count = len(self.written)
        if not self.maybe_values.any():
            return Parsed(np.full(count, np.nan), np.zeros(count, bool))
        return parse_numbers(self.values, self._notation.styles)

    @cached_property
    def _unread(self) -> pa.Array:
        return self.only(self.maybe_values & np.isnan(self.numbers.values))

    @cached_property
    def shapes(self) -> Shapes | None:
        """Those of the strings that start as a value does but are no numbers, if there are any."""
        unread = self._unread
        return Shapes.from_text(unread) if unread.null_count < len(unread) else None

    @cached_property
    def is_date(self) -> BoolArray:
        return are_times(self.shapes) if self.shapes else np.zeros(len(self.written), bool)

    @cached_property
    def durations(self) -> FloatArray:
        """The seconds of each duration, and NaN for anything else."""
        if not self.shapes or not (likely := self.shapes.matches(DURATION_HINT)).any():
            return np.full(len(self.written), np.nan)
        return parse_durations(self.only(likely))

    @cached_property
    def amounts(self) -> Amounts | None:
        """The numbers with a unit, if there are any."""
        if not self.shapes or not (chosen := is_filled(self._unread) & ~self.is_date).any():
            return None
        shapes = None if self.is_date.any() else self.shapes
        amounts = parse_amounts(self.only(chosen), self._notation.styles, shapes)
        return None if np.isnan(amounts.values).all() else amounts

    def only(self, chosen: BoolArray) -> pa.Array:
        """The values, with nulls for those that are not chosen."""
        if not chosen.any():
            return pa.nulls(len(chosen), pa.string())
        return blanked(self.values, pa.array(~chosen))
