"""Deciding what each column holds, from all of its cells and in bounded memory."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted
from knn_dask.io.blocks import Declared, Kind
from knn_dask.io.parsing.cells import Cells
from knn_dask.io.parsing.dates import DATE_PATTERN

# More distinct numbers than this are measurements; fewer may be codes, as in 2, 3, 4, 5more.
_FEW = 20
_CODES_PER_WORD = 5
_RARE_SHARE = 0.05
_EXACT_INTEGERS = 2.0**53
_CURRENCY = r"(?:\p{Sc}|[A-Z]{1,2}\$|(?:USD|EUR|GBP|CHF) )"
_UNIT = r"(?:[%°\p{Sc}]|\p{L})[\p{L}/²³.]{0,9}"
# A number in any dress: $5, 12%, 3.5 kg, (12), 12-, or with the other decimal mark.
_AMOUNT = rf"^[-+(]?{_CURRENCY}? ?-?\p{{Nd}}[\p{{Nd}}.,' ]*[\s\x{{a0}}]?(?:{_UNIT})?[-)]?$"
_SURE_AMOUNT = r"\d[.,]\d|[%\p{Sc}]"


@dataclass(frozen=True)
class ColumnType:
    """How a column is read.

    Attributes:
        whole: Whether the numbers are integers.
        gaps: Whether any value is missing.
        categories: The values that the file declares, in its order.
        note: A sentence for the user, if the decision may surprise.
    """

    kind: Kind
    whole: bool = False
    gaps: bool = False
    categories: tuple[str, ...] = ()
    note: str | None = None


@dataclass
class Tally:
    """The cells of one sort in a column: their number, a few of their values, and the first."""

    count: int = 0
    distinct: set[object] = field(default_factory=set)
    first: str = ""

    def add(self, cells: Cells, chosen: NDArray[np.bool_]) -> None:
        if not chosen.any():
            return
        self.count += int(chosen.sum())
        self.first = self.first or cells.describe(int(chosen.argmax()))
        if not self.varied:
            self.distinct.update(cells.raw.filter(chosen).unique()[: _FEW + 1].to_pylist())

    @property
    def varied(self) -> bool:
        return len(self.distinct) > _FEW

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.count + other.count, self.distinct | other.distinct, self.first or other.first
        )

    def strays_among(self, regular: "Tally") -> bool:
        """Whether these cells are mistakes or gap markers in a column of `regular` cells."""
        rare = self.count <= max(1, _RARE_SHARE * (self.count + regular.count))
        return (rare and self.count < regular.count) or (regular.varied and not self.varied)


class ColumnSurvey:
    """The evidence about one column, gathered block by block.

    Every cell is a gap, a number, a date, a flag (true or false) or a word. Amounts are the words
    that resemble numbers.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.numbers, self.dates, self.flags = Tally(), Tally(), Tally()
        self.words, self.amounts = Tally(), Tally()
        self.declared: Declared | None = None
        self.categories: dict[str, None] = {}
        self.fractions = self.integers_as_decimals = self.huge = False
        self.leading_zeros = self.plus_signs = self.sure_amounts = self.other_marks = False

    def add(self, cells: Cells) -> None:
        self.rows += len(cells.raw)
        if cells.declared:
            self.declared = cells.declared
            self.categories |= dict.fromkeys(cells.declared.categories)
            if cells.declared.literal:
                return
        if cells.stored_kind in ("flag", "time"):
            tally = self.flags if cells.stored_kind == "flag" else self.dates
            tally.add(cells, np.asarray(cells.raw.is_valid()))
            return
        self._add_numbers(cells)
        if (others := cells.non_numbers()).any():
            self._add_others(cells, others)

    def _add_numbers(self, cells: Cells) -> None:
        present = ~np.isnan(cells.parsed[0])
        self.numbers.add(cells, present)
        values = cells.parsed[0][present]
        self.fractions = self.fractions or bool((values != np.floor(values)).any())
        if self.fractions or not len(values):
            return
        largest = float(np.abs(values).max())
        if cells.stored_kind == "number":
            self.integers_as_decimals |= not pa.types.is_integer(cells.raw.type)
            self.huge |= largest >= 2.0**63
            return
        self.huge |= largest >= _EXACT_INTEGERS
        spellings = pc.utf8_trim_whitespace(cells.raw.filter(present).unique())
        marks = "".join(style.decimal for style in cells.block.styles)
        self.integers_as_decimals |= _any_matches(spellings, f"[eE{marks}]")
        self.leading_zeros |= _any_matches(spellings, r"^0\d+$")
        self.plus_signs |= _any_matches(spellings, r"^\+")

    def _add_others(self, cells: Cells, others: NDArray[np.bool_]) -> None:
        flags = np.asarray(cells.flag_codes().is_valid())
        dates = others & _matches(cells.values, DATE_PATTERN)
        words = others & ~flags & ~dates
        amounts = words & _matches(cells.values, _AMOUNT)
        self.flags.add(cells, flags)
        self.dates.add(cells, dates)
        self.words.add(cells, words)
        self.amounts.add(cells, amounts)
        spellings = cells.values.filter(amounts).unique()
        self.sure_amounts |= _any_matches(spellings, _SURE_AMOUNT)
        self.other_marks |= _any_matches(spellings, r"^-?\d+[.,]\d+$")

    def decide(self, *, is_target: bool = False) -> ColumnType:
        """The column's type. Raises where numbers would otherwise pass for categories."""
        declared = self.declared
        if declared and declared.kind != "text":
            return ColumnType(declared.kind, is_target and self._whole, self._has_gaps)
        if declared and (declared.literal or is_target):
            return ColumnType("text", categories=tuple(self.categories))
        others = self.words + self.flags + self.dates
        if not others.count:
            return self._number_type(is_target)
        if self.flags.count == others.count + self.numbers.count:
            return ColumnType("flag", gaps=self.flags.count < self.rows)
        if is_target:
            return ColumnType("text")
        if (self.words + self.flags + self.numbers).strays_among(self.dates):
            return ColumnType("time")  # Converting it will name the strays, if there are any.
        if self.fractions or not (self.leading_zeros or declared):
            self._refuse_damaged_numbers(others)
        if self.numbers.count or self.dates.count:
            return self._nominal(f"mixes {'numbers' if self.numbers.count else 'dates'} and words")
        if self.sure_amounts:
            return self._nominal("has units or signs beside its numbers")
        return ColumnType("text")

    @property
    def _whole(self) -> bool:
        inexact = self.fractions or self.integers_as_decimals or self.huge
        return self.numbers.count > 0 and not inexact

    @property
    def _has_gaps(self) -> bool:
        return self.numbers.count < self.rows

    def _number_type(self, is_target: bool) -> ColumnType:
        if not self.fractions:
            if is_target and (self.leading_zeros or self.plus_signs or self.huge):
                return ColumnType("text")
            if self.leading_zeros:
                return self._nominal("has codes with leading zeros")
            if self.declared and self.numbers.count:
                return self._nominal("is stored as text")
        return ColumnType("number", self._whole, self._has_gaps)

    def _refuse_damaged_numbers(self, others: Tally) -> None:
        numbers, amounts = self.numbers, self.amounts
        remedy = f"or read the column as categories with --nominal {quoted(self.name)}"
        lead = 1 if self.fractions else _CODES_PER_WORD
        if len(numbers.distinct) > lead * len(others.distinct) or others.strays_among(numbers):
            raise InputError(
                f"{others.first} is not a number, unlike {counted(numbers.count, 'other cell')} of "
                f"the column; correct it, name it with --missing if it marks a gap, {remedy}."
            )
        # A few recurring amounts, such as 1.6L and 2.0L or $5 and $10, serve well as categories.
        spread = amounts.varied or (self.sure_amounts and 2 * len(amounts.distinct) > amounts.count)
        if (spread or self.other_marks) and 2 * amounts.count > others.count:
            raise InputError(
                f"{amounts.first} looks like a number with a unit or another decimal mark; "
                f"write the column as plain numbers, state --decimal, {remedy}."
            )

    def _nominal(self, reason: str) -> ColumnType:
        note = f"Column {quoted(self.name)} {reason}, so it is read as categories."
        return ColumnType("text", note=note)


def _any_matches(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    encoded = text.dictionary_encode()
    matched = pc.match_substring_regex(encoded.dictionary, pattern)
    return np.asarray(matched.take(encoded.indices).fill_null(False))
