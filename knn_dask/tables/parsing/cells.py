"""Turning some cells of a column into numbers, times, flags or text. Nothing is coerced silently.

Strings that programs wrote are cast in one step. All others are read once for each spelling.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.limits import LARGEST_NUMBER
from knn_dask.tables.parsing.amounts import Amounts, is_currency
from knn_dask.tables.parsing.dates import Times, from_digits, from_serials, parse_iso, parse_times
from knn_dask.tables.parsing.durations import DURATION
from knn_dask.tables.parsing.numbers import as_floats, largest_size, parse_plain
from knn_dask.tables.parsing.places import CellError, CitedCell, Place
from knn_dask.tables.parsing.spellings import Kind, Notation, Spellings
from knn_dask.tables.parsing.strings import is_filled

#: For cells whose unit is not known, such as those of a target: they must only agree on one.
ANY_UNIT = "*"
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class Distinct(NamedTuple):
    """The spellings of some cells, and each cell's place among them."""

    spellings: Spellings
    places: IntArray


class Cells:
    """Consecutive cells of one column, as strings or, where their source has types, typed."""

    def __init__(self, raw: pa.Array, place: Place, notation: Notation) -> None:
        self.raw = raw
        self.place = place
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
        if isinstance(dtype, _LISTS) and _is_number(dtype.value_type):
            return "list"
        source = "Column" if self.place.file is None else f"{self.place.file}, column"
        raise InputError(
            f"{source} {quoted(self.place.column)}: values of type {dtype} cannot be compared; "
            "make plain columns of them, or leave the column out (--drop)."
        )

    @cached_property
    def distinct(self) -> Distinct:
        raw = self.raw
        if self.stored_kind == "list":
            self.refuse(is_filled(raw), "is a list, unlike this column in training", "correct it")
            raw = pa.nulls(len(raw))
        if self.stored_kind == "number":
            raw = pc.if_else(np.isnan(self.plain_numbers), None, raw)  # type: ignore[arg-type]
        encoded = raw.cast(pa.string()).dictionary_encode(null_encoding="encode")
        return Distinct(Spellings(encoded.dictionary, self.notation), encoded.indices.to_numpy())

    @cached_property
    def plain_numbers(self) -> FloatArray | None:
        """The numbers, if they are stored as such or written without any frills."""
        numbers: FloatArray | None = None
        if pa.types.is_duration(self.raw.type):
            numbers = self.raw.to_numpy(False) / np.timedelta64(1, "s")
        elif self.stored_kind in ("number", "flag"):
            numbers = as_floats(self.raw)
        elif pa.types.is_string(self.raw.type):
            numbers = parse_plain(self.raw, self.notation.styles)
        return None if numbers is None else self.notation.without_gap_codes(numbers)

    @cached_property
    def plain_times(self) -> Times | None:
        """The times, if they are stored as such or written in ISO form."""
        if self.stored_kind == "time":
            return np.asarray(self.raw.cast(pa.timestamp("us"), safe=False).to_numpy(False))
        if pa.types.is_string(self.raw.type) and not self.notation.missing:
            return parse_iso(self.raw)
        return None

    def numbers(self, unit: str = "") -> FloatArray:
        """The cells as numbers, with NaN for gaps. They may be written with `unit`."""
        numbers = self.plain_numbers
        if numbers is None:
            numbers = self._written_numbers(unit)
        if largest_size(numbers) > LARGEST_NUMBER:
            too_large = np.abs(numbers) > LARGEST_NUMBER
            remedy = f"correct it, or {self.place.remedies.gap}"
            self.refuse(np.isinf(numbers), "is infinite", remedy)
            self.refuse(too_large, f"is beyond the limit of {LARGEST_NUMBER:g}", remedy)
        return numbers

    def _written_numbers(self, unit: str) -> FloatArray:
        spellings, places = self.distinct
        remedies = self.place.remedies
        numbers, doubtful = spellings.numbers
        numbers = np.where(np.isnan(numbers), spellings.flags, numbers)
        is_duration = unit == DURATION or (unit == ANY_UNIT and self.has_compound_durations())
        if is_duration:
            numbers = np.where(np.isnan(numbers), spellings.durations, numbers)
        elif amounts := spellings.amounts:
            self._check_units(amounts, unit)
            numbers = np.where(np.isnan(numbers), amounts.values, numbers)
            doubtful = doubtful | amounts.doubtful
        self._refuse_spellings(
            np.isnan(numbers) & is_filled(spellings.values),
            "is not a duration" if is_duration else "is not a number",
            f"correct it, {remedies.gap}, or {remedies.decimal} if only its mark is unexpected",
        )
        self._refuse_spellings(
            doubtful, "may have a decimal mark or a thousands mark", remedies.decimal
        )
        return self.notation.without_gap_codes(numbers)[places]

    def has_compound_durations(self) -> bool:
        """Whether the cells are durations, and not simply amounts in one unit."""
        spellings = self.distinct.spellings
        found = ~np.isnan(spellings.durations)
        amounts = spellings.amounts
        if amounts is None or not found.any():
            return bool(found.any())
        return bool(np.isnan(amounts.values[found]).any()) or len(set(amounts.units[found])) > 1

    def bare_numbers(self) -> FloatArray:
        """The numbers that are written without a unit, and NaN for the other cells."""
        if self.plain_numbers is not None:
            return self.plain_numbers
        spellings, places = self.distinct
        return self.notation.without_gap_codes(spellings.numbers.values)[places]

    def _check_units(self, amounts: Amounts, unit: str) -> None:
        """A column of bare numbers may gain a currency sign, but 5k is not 5."""
        if unit == ANY_UNIT:
            unit = next(filter(None, amounts.units), "")
        found = set(amounts.units) - {"", unit}
        if not found or (not unit and len(found) == 1 and is_currency(*found)):
            return
        usual = f"in {quoted(unit)}" if unit else "bare numbers"
        self._refuse_spellings(
            np.isin(amounts.units, list(found)),
            f"is not a number in the unit of this column, whose values are {usual}",
            "convert it",
        )

    def times(self, order: str | None) -> Times:
        """The cells as times, with NaT for gaps. `order` is that of day and month, if known."""
        if self.plain_times is not None:
            return self.plain_times
        if self.plain_numbers is not None or self._has_only_numbers():
            for convert in (from_serials, from_digits):
                if (converted := convert(self.bare_numbers())) is not None:
                    return converted
        spellings, places = self.distinct
        remedies = self.place.remedies
        times = parse_times(spellings.values, order or "dmy")
        if order is None:
            other = parse_times(spellings.values, "mdy")
            self._refuse_spellings(
                (times != other) & ~np.isnat(other),
                "may put the day or the month first",
                remedies.date_order,
            )
        self._refuse_spellings(
            np.isnat(times) & is_filled(spellings.values),
            f"is not a date{f' in the order {order}' if order in ('dmy', 'mdy') else ' or time'}",
            f"write it as 2024-01-31, {remedies.gap}, or in training {remedies.nominal}",
        )
        return times[places]

    def _has_only_numbers(self) -> bool:
        spellings = self.distinct.spellings
        return not (is_filled(spellings.values) & np.isnan(spellings.numbers.values)).any()

    def take(self, records: IntArray) -> "Cells":
        place = replace(self.place, rows=self.place.rows[records])
        return Cells(self.raw.take(records), place, self.notation)

    def is_blank(self) -> BoolArray:
        """Which cells are gaps whatever the type of their column."""
        if self.stored_kind != "text":
            return ~is_filled(self.raw)
        if self.plain_numbers is not None and not np.isnan(self.plain_numbers).any():
            return np.zeros(len(self.raw), bool)
        spellings, places = self.distinct
        return ~is_filled(spellings.text)[places]

    def flags(self) -> pa.Array:
        if self.stored_kind == "flag":
            return self.raw
        return pa.array(self.numbers(), from_pandas=True).cast(pa.bool_())

    @cached_property
    def categories(self) -> pa.DictionaryArray:
        """The cells as tidy text, with nulls for blanks."""
        spellings, places = self.distinct
        if spellings.text.null_count == 0 and spellings.text.equals(spellings.written):
            return pa.DictionaryArray.from_arrays(places, spellings.text)
        return spellings.text.dictionary_encode().take(places)

    def text(self) -> pa.Array:
        """As `categories`, for cells that seldom repeat."""
        if pa.types.is_string(self.raw.type):
            return Spellings(self.raw, self.notation).text
        return self.categories.dictionary_decode()

    def lists(self, length: int) -> pa.Array:
        """The cells as lists of `length` numbers."""
        remedy = "give every row a list of the same length, or leave the column out"
        if self.stored_kind != "list":
            self.refuse(is_filled(self.text()), "is not a list of numbers", remedy)
            return pa.nulls(len(self.raw), pa.list_(pa.float64()))
        lengths = pc.list_value_length(self.raw).fill_null(length).to_numpy()
        self.refuse(lengths != length, f"is not a list of {length:,} numbers", remedy)
        lists = self.raw.cast(pa.list_(pa.float64()), safe=False)
        too_large = np.zeros(len(lists), bool)
        numbers = as_floats(lists.flatten()).reshape(-1, length)
        too_large[is_filled(lists)] = (np.abs(numbers) > LARGEST_NUMBER).any(axis=1)
        self.refuse(too_large, f"holds a number beyond {LARGEST_NUMBER:g}", "correct it")
        return lists

    def cite(self, record: int) -> CitedCell:
        return self.place.cell(record, str(self.raw[record].as_py()).strip())

    def refuse(self, faulty: BoolArray, reason: str, remedy: str) -> None:
        if faulty.any():
            records = np.flatnonzero(faulty).tolist()
            raise CellError(self.cite(records[0]), reason, remedy, records, self.cite)

    def _refuse_spellings(self, faulty: BoolArray, reason: str, remedy: str) -> None:
        if faulty.any():
            self.refuse(faulty[self.distinct.places], reason, remedy)


def _is_number(dtype: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype))
