"""Numeric columns, and the check that fractions (0.613) are not passed as percentages (61.3)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.categories import as_strings
from knn_dask.tables.columns.base import Column, ValueFormat
from knn_dask.tables.limits import LARGEST_NUMBER
from knn_dask.tables.parsing.cells import Cells, string_cells
from knn_dask.tables.parsing.numbers import PERCENT, PERCENT_PADDING
from knn_dask.tables.parsing.strings import matches

#: Halfway between a fraction and its percentage, on a logarithmic scale.
_FRACTION_RATIO = 10


class PercentScale(NamedTuple):
    """The sum of the binary exponents of the nonzero values, and their count.

    Both are integers, so their totals do not depend on how the rows are sharded.
    """

    exponents: int
    n_values: int

    @classmethod
    def from_values(cls, values: Any, row_counts: IntArray | None = None) -> Self:
        values = np.asarray(values, np.float64)
        counts = (np.abs(values) > 0) * (1 if row_counts is None else row_counts)
        return cls(int((np.frexp(values)[1] * counts).sum()), int(counts.sum()))


def _typical_size(scales: Iterable[PercentScale]) -> float:
    """Approximate the geometric mean of the absolute values, or return 0 if there are none."""
    exponents, n_values = map(sum, zip(PercentScale(0, 0), *scales, strict=True))
    return float(f"{2 ** (exponents / n_values - 0.5):.3g}") if n_values else 0.0


def _look_like_fractions(numbers: FloatArray, typical: float) -> bool:
    """Whether `numbers` are nearer to a hundredth of the `typical` percentage than to it."""
    return 0 < _typical_size([PercentScale.from_values(numbers)]) < typical / _FRACTION_RATIO


#: What `pandas.api.types.infer_dtype` calls numbers.
NUMBER_DTYPES = ("integer", "floating", "mixed-integer-float", "decimal")
DURATION_DTYPES = ("timedelta", "timedelta64")
#: Fewer values than this could all be small percentages by chance.
MIN_FRACTIONS = 5
_FRACTION_REMEDY = "write the values with a percent sign, as in 61.3% for 0.613"


@dataclass(frozen=True)
class NumberColumn(Column):
    """Encodes a number, or a duration in seconds, as one feature."""

    unit: str = ""
    decimal: str | None = None
    #: The typical size of the values, if they are percentages. Release 0.2 did not store it.
    typical_percent: float | None = None
    kind = "number"

    @classmethod
    def fit(
        cls, name: str, summaries: Sequence[PercentScale | None], value_format: ValueFormat
    ) -> Self:
        typical = _typical_size(filter(None, summaries)) if value_format.unit == PERCENT else None
        return cls(name, value_format.unit, value_format.decimal, typical)

    def read(self, cells: Cells, date_order: str | None) -> FloatArray:
        numbers = cells.numbers(self.unit)
        if self.unit != PERCENT:
            return numbers
        if self.typical_percent is None:
            return _with_padding_as_percent(cells, numbers)
        unitless = cells.unitless_numbers()
        if _look_like_fractions(unitless, self.typical_percent):
            cells.reject(np.abs(unitless) > 0, self._fraction_reason(), _FRACTION_REMEDY)
        return numbers

    def reject_fractions(self, cells: pd.Series) -> None:
        """Reject floats that are a hundred times too small, as `pandas.read_excel` gives them."""
        if not self.typical_percent or cells.dtype.kind != "f":
            return
        numbers = self._numbers(cells)
        enough = np.count_nonzero(np.abs(numbers) > 0) >= MIN_FRACTIONS
        if enough and _look_like_fractions(numbers, self.typical_percent):
            raise InputError(
                f"Column {quoted(self.name)} {self._fraction_reason()}; {_FRACTION_REMEDY}."
            )

    def _fraction_reason(self) -> str:
        return (
            "has no percent sign and looks like a fraction, but training had percentages of "
            f"about {self.typical_percent:g}%"
        )

    def encode(self, cells: pd.Series) -> FloatArray:
        return self._numbers(cells)[:, None]

    def encode_plain(self, cell: Any) -> float | None:
        if cell is None:
            return np.nan
        is_plain = isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < LARGEST_NUMBER)
        return float(cell) if is_plain else None

    def _numbers(self, cells: pd.Series) -> FloatArray:
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiub":
            return np.asarray(cells.array, np.float64)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        content = pd.api.types.infer_dtype(cells)
        if content in DURATION_DTYPES:
            cells = pd.to_timedelta(cells).dt.total_seconds()
        elif content not in (*NUMBER_DTYPES, "boolean"):
            return self.read(string_cells(self.name, as_strings(cells), self.decimal), None)
        elif cells.dtype.kind not in "fiub":
            try:
                cells = pd.to_numeric(cells.astype(object))
            except OverflowError:
                raise InputError(
                    f"Column {quoted(self.name)} has a number beyond {LARGEST_NUMBER:g}."
                ) from None
        return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))

    def decode(self, features: FloatArray) -> FloatArray:
        return features[:, 0]

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        name, unit = str(settings["name"]), str(settings.get("unit", ""))
        percent = settings.get("typical_percent")
        return cls(name, unit, settings.get("decimal"), None if percent is None else float(percent))


def _with_padding_as_percent(cells: Cells, numbers: FloatArray) -> FloatArray:
    """Read a workbook's format such as `#,##0_%` as percent, as models of release 0.2 expect."""
    if cells.stored_kind != "text":
        return numbers
    padded = np.flatnonzero(matches(cells.raw.cast("string"), f"{PERCENT_PADDING}$"))
    numbers = numbers.copy()
    numbers[padded] = [float(Decimal(f"{number:.15g}").scaleb(2)) for number in numbers[padded]]
    return numbers
