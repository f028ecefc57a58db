"""Deciding what each column holds, from all of its cells and in bounded memory."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.errors import InputError
from knn_dask.tables.blocks import Declared, Kind
from knn_dask.tables.cells import Cells
from knn_dask.tables.dates import DATE_PATTERN
from knn_dask.tables.names import quoted

# More distinct numbers than this are measurements; fewer may be codes, as in 2, 3, 4, 5more.
_FEW = 20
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


class ColumnSurvey:
    """The evidence about one column, gathered block by block."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = self.flags = self.dates = 0
        self.numbers, self.words, self.amounts, self.undated = Tally(), Tally(), Tally(), Tally()
        self.declared: Declared | None = None
        self.categories: dict[str, None] = {}
        self.fractions = self.integers_as_decimals = self.huge = False
        self.leading_zeros = self.plus_signs = self.sure_amounts = False

    def add(self, cells: Cells) -> None:
        self.rows += len(cells.raw)
        if cells.declared:
            self.declared = cells.declared
            self.categories |= dict.fromkeys(cells.declared.categories)
            if cells.declared.literal:
                return
        if cells.stored_kind == "flag":
            self.flags += len(cells.raw) - cells.raw.null_count
        elif cells.stored_kind == "time":
            self.dates += len(cells.raw) - cells.raw.null_count
        else:
            self._add_numbers(cells)
            if (words := cells.words()).any():
                self._add_words(cells, words)

    def _add_numbers(self, cells: Cells) -> None:
        present = ~np.isnan(cells.parsed[0])
        self.numbers.add(cells, present)
        values = cells.parsed[0][present]
        self.fractions = self.fractions or bool((values != np.floor(values)).any())
        if self.fractions or not len(values):
            return
        if cells.stored_kind == "number":
            self.integers_as_decimals |= not pa.types.is_integer(cells.raw.type)
            self.huge |= bool(np.abs(values).max() >= 2.0**63)
            return
        self.huge |= bool(np.abs(values).max() >= _EXACT_INTEGERS)
        spellings = pc.utf8_trim_whitespace(cells.raw.filter(present).unique())
        marks = "".join(style.decimal for style in cells.block.styles)
        self.integers_as_decimals |= _matches(spellings, f"[eE{marks}]").any()
        self.leading_zeros |= _matches(spellings, r"^0\d+$").any()
        self.plus_signs |= _matches(spellings, r"^\+").any()

    def _add_words(self, cells: Cells, words: NDArray[np.bool_]) -> None:
        flags = np.asarray(cells.flag_codes().is_valid())
        dates = _matches(cells.values, DATE_PATTERN)
        amounts = words & ~dates & _matches(cells.values, _AMOUNT)
        self.flags += int(flags.sum())
        self.dates += int(dates.sum())
        self.words.add(cells, words)
        self.undated.add(cells, words & ~dates)
        self.amounts.add(cells, amounts)
        self.sure_amounts |= _matches(cells.values.filter(amounts), _SURE_AMOUNT).any()

    def decide(self, *, is_target: bool = False) -> ColumnType:
        """The column's type. Raises where numbers would otherwise pass for categories."""
        declared = self.declared
        if declared and declared.kind != "text":
            whole = is_target and self._whole
            return ColumnType(declared.kind, whole, self.numbers.count < self.rows)
        if declared and (declared.literal or is_target):
            return ColumnType("text", categories=tuple(self.categories))
        numbers, others = self.numbers.count, self.undated.count
        if self.flags and self.flags >= others and not numbers and not self.dates:
            return ColumnType("flag", gaps=self.flags < self.rows)
        if self.dates and _are_strays(others + numbers, self.dates):
            return ColumnType("text" if is_target else "time")
        if not self.words.count and not self.flags and not self.dates:
            return self._number_type(is_target)
        return ColumnType("text") if is_target else self._mixed_type()

    @property
    def _whole(self) -> bool:
        return not (self.fractions or self.integers_as_decimals or self.huge)

    def _number_type(self, is_target: bool) -> ColumnType:
        if not self.fractions:
            if is_target and (self.leading_zeros or self.plus_signs or self.huge):
                return ColumnType("text")
            if self.leading_zeros:
                return self._categories("has codes with leading zeros")
            if self.declared and self.numbers.count:
                return self._categories("is stored as text")
        return ColumnType("number", self._whole, self.numbers.count < self.rows)

    def _mixed_type(self) -> ColumnType:
        numbers, words, amounts = self.numbers, self.words, self.amounts
        remedy = f"or read the column as categories with --nominal {quoted(self.name)}"
        coded = (self.leading_zeros or self.declared) and not self.fractions
        measured = self.fractions or numbers.varied
        if words.count and not coded:
            if _are_strays(words.count, numbers.count) or (
                measured and len(words.distinct) < len(numbers.distinct)
            ):
                raise InputError(
                    f"{words.first} is not a number, unlike {numbers.count:,} other cells of the "
                    "column; correct it, name it with --missing if it marks a gap, state "
                    f"--decimal if the mark is what differs, {remedy}."
                )
            spread = amounts.varied or (
                self.sure_amounts and 2 * len(amounts.distinct) > min(amounts.count, _FEW)
            )
            if spread and (
                amounts.count == words.count
                or _are_strays(words.count - amounts.count, amounts.count)
            ):
                raise InputError(
                    f"{amounts.first} looks like a number with a unit or another decimal mark; "
                    f"write the column as plain numbers, state --decimal, {remedy}."
                )
        if numbers.count or self.dates:
            return self._categories(f"mixes {'numbers' if numbers.count else 'dates'} and words")
        return ColumnType("text")

    def _categories(self, reason: str) -> ColumnType:
        note = f"Column {quoted(self.name)} {reason}, so it is read as categories."
        return ColumnType("text", note=note)


def _are_strays(odd: int, regular: int) -> bool:
    """Whether `odd` cells are so few beside the `regular` ones that they must be mistakes."""
    return odd < regular and odd <= max(1, _RARE_SHARE * (odd + regular))


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    encoded = text.dictionary_encode()
    matched = pc.match_substring_regex(encoded.dictionary, pattern)
    return np.asarray(matched.take(encoded.indices).fill_null(False))
