"""Turning one column of a block into numbers, times, flags or text. Nothing is coerced silently."""

import unicodedata
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.io.blocks import Block, Kind
from knn_dask.io.options import ReadOptions
from knn_dask.io.parsing.dates import parse_times
from knn_dask.io.parsing.numbers import as_floats, parse_numbers, parse_plain

# Among categories only these two are gaps: NA may be North America, and None a true answer.
BLANKS = ("", "?")
GAP_MARKERS = frozenset((*BLANKS, "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"))
_FLAGS = pa.array(["false", "true"])
_TIME = pa.timestamp("us")


class Cells:
    """One column of a block."""

    def __init__(self, block: Block, name: str, options: ReadOptions) -> None:
        self.block, self.name, self.options = block, name, options
        self.raw = block.columns[name]
        self.declared = block.declared.get(name)

    @cached_property
    def stored_kind(self) -> Kind:
        """The kind in which the file stores the cells, which for most formats is text."""
        dtype, types = self.raw.type, pa.types
        if types.is_string(dtype):
            return "text"
        if types.is_boolean(dtype):
            return "flag"
        if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
            return "number"
        if types.is_duration(dtype):
            return "number"
        if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_time(dtype):
            return "time"
        raise InputError(
            f"{self.block.file}, column {quoted(self.name)}: values of type {dtype} cannot be "
            "compared; make plain columns of them or leave the column out with --drop."
        )

    def convert(self, kind: Kind) -> pa.Array:
        """The cells as `kind`, with nulls for gaps. A cell that is not of that kind is an error."""
        if kind == "number":
            return pa.array(self.numbers(), from_pandas=True)
        if kind == "time":
            return self._times()
        return self._flags() if kind == "flag" else self.text

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text without padding, in one Unicode form, and with nulls for blanks."""
        if self.stored_kind != "text":
            gaps = np.isnan(self.parsed[0]) if self.stored_kind == "number" else False
            return pc.if_else(gaps, None, self.raw).cast(pa.string())
        if self.declared and self.declared.literal:
            return _without(self.raw, self.options.missing)
        text = _composed(pc.utf8_trim_whitespace(self.raw))
        return _without(text, (*BLANKS, *self.options.missing))

    @cached_property
    def values(self) -> pa.Array:
        """The text with nulls for every usual spelling of a missing value, too."""
        gaps = pc.is_in(pc.ascii_lower(self.text), pa.array(list(GAP_MARKERS)))
        return pc.if_else(gaps, None, self.text)

    @cached_property
    def plain(self) -> NDArray[np.float64] | None:
        """The numbers, if they are stored as such or written without any frills."""
        if pa.types.is_duration(self.raw.type):
            return np.asarray(self.raw.to_numpy(False) / np.timedelta64(1, "s"))
        if self.stored_kind in ("number", "flag"):
            return as_floats(self.raw)
        return parse_plain(self.raw, self.block.styles) if self.stored_kind == "text" else None

    @cached_property
    def _written(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        if self.plain is None:
            return parse_numbers(self.values, self.block.styles)
        return self.plain, np.zeros(len(self.raw), dtype=bool)

    @cached_property
    def parsed(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each cell's number or NaN, and whether it depends on an unknown decimal mark."""
        numbers, doubtful = self._written
        if self.options.missing:  # By value, so that the marker -999 also finds -999.0.
            codes, _ = parse_numbers(pa.array(self.options.missing), self.block.styles)
            numbers = np.where(np.isin(numbers, codes), np.nan, numbers)
        return numbers, doubtful

    def non_numbers(self) -> NDArray[np.bool_]:
        """Which cells are neither a number nor a gap."""
        if self.plain is not None:
            return np.zeros(len(self.raw), dtype=bool)
        return np.asarray(np.isnan(self._written[0]) & np.asarray(self.values.is_valid()))

    def numbers(self) -> NDArray[np.float64]:
        numbers, doubtful = self.parsed
        self._refuse(
            self.non_numbers(),
            "is not a number; correct it, name it with --missing if it marks a gap, "
            "or state --decimal if only its mark is unexpected",
        )
        self._refuse(doubtful, "may have a decimal mark or a thousands mark; state --decimal")
        self._refuse(np.isinf(numbers), "is infinite; correct it, or name it with --missing")
        return numbers

    def _times(self) -> pa.Array:
        if self.stored_kind == "time" and not pa.types.is_time(self.raw.type):
            return self.raw.cast(_TIME, safe=False)
        order = self.options.date_order
        times = parse_times(self.values, order or "dmy")
        self._refuse(
            np.isnat(times) & np.asarray(self.values.is_valid()),
            f"is not a date{f' in the order {order}' if order else ''}; write it as 2024-01-31, "
            "name it with --missing if it marks a gap, or train with the column as --nominal",
        )
        if order is None:
            self._refuse(
                (times != parse_times(self.values, "mdy")) & ~np.isnat(times),
                "may put the day or the month first; say which with --date-order dmy or mdy",
            )
        return pa.array(times, _TIME, from_pandas=True)

    def flag_codes(self) -> pa.Array:
        """0 for false and 1 for true, in any letter case, and null for anything else."""
        return pc.index_in(pc.ascii_lower(self.values), _FLAGS)

    def _flags(self) -> pa.Array:
        return self.raw if self.stored_kind == "flag" else self.flag_codes().cast(pa.bool_())

    def describe(self, record: int) -> str:
        """The start of a message about one cell: its file, row, column and content."""
        return f"{self.block.where(record, self.name)}: {quoted(str(self.raw[record]).strip())}"

    def _refuse(self, faulty: NDArray[np.bool_], problem: str) -> None:
        if faulty.any():
            raise InputError(f"{self.describe(int(faulty.argmax()))} {problem}.")


def _without(text: pa.Array, markers: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(markers)), None, text) if markers else text


def _composed(text: pa.Array) -> pa.Array:
    """`text` with accents joined to their letters: macOS stores them apart."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    encoded = text.dictionary_encode()
    values = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
    return pa.array(values, pa.string()).take(encoded.indices)
