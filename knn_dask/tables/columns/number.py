"""Numbers, which may be written with a unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, FloatArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.columns.base import Column, Convention
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.percentages import (
    PERCENT,
    PERCENT_PADDING,
    PercentScale,
    look_like_fractions,
    typical_size,
)
from knn_dask.tables.parsing.series import as_strings, string_cells
from knn_dask.tables.parsing.strings import matches

#: What `pandas.api.types.infer_dtype` calls numbers.
NUMBER_CONTENTS = ("integer", "floating", "mixed-integer-float", "decimal")
DURATION_CONTENTS = ("timedelta", "timedelta64")
#: Fewer floats may all be small percentages by chance.
_MIN_FRACTIONS = 5
_FRACTION_REMEDY = "write the values with a percent sign, as in 61.3% for 0.613"


@dataclass(frozen=True)
class NumberColumn(Column):
    """One feature: the number, or the seconds of a duration.

    Attributes:
        typical_percent: The typical size of a column of percentages. Release 0.2 stored none.
    """

    unit: str = ""
    decimal: str | None = None
    typical_percent: float | None = None
    kind = "number"

    @classmethod
    def learn(
        cls, name: str, summaries: Sequence[PercentScale | None], convention: Convention
    ) -> Self:
        typical = typical_size(filter(None, summaries)) if convention.unit == PERCENT else None
        return cls(name, convention.unit, convention.decimal, typical)

    def read(self, cells: Cells, date_order: str | None) -> FloatArray:
        numbers = cells.numbers(self.unit)
        if self.unit != PERCENT:
            return numbers
        if self.typical_percent is None:
            return _with_padding_as_percent(cells, numbers)
        bare = cells.bare_numbers()
        if look_like_fractions(bare, self.typical_percent):
            cells.refuse(np.abs(bare) > 0, self._fraction_reason(), _FRACTION_REMEDY)
        return numbers

    def refuse_fractions(self, cells: pd.Series) -> None:
        """Refuse floats that are a hundred times too small, as `pandas.read_excel` gives them."""
        if not self.typical_percent or cells.dtype.kind != "f":
            return
        numbers = self._numbers(cells)
        enough = np.count_nonzero(np.abs(numbers) > 0) >= _MIN_FRACTIONS
        if enough and look_like_fractions(numbers, self.typical_percent):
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

    def _numbers(self, cells: pd.Series) -> FloatArray:
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiub":
            return np.asarray(cells.array, np.float64)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        content = pd.api.types.infer_dtype(cells)
        if content in DURATION_CONTENTS:
            cells = pd.to_timedelta(cells).dt.total_seconds()
        elif content not in (*NUMBER_CONTENTS, "boolean"):
            return self.read(string_cells(self.name, as_strings(cells), self.decimal), None)
        elif cells.dtype.kind not in "fiub":
            cells = pd.to_numeric(cells.astype(object))
        return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))

    def decode(self, features: FloatArray) -> FloatArray:
        return features[:, 0]

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        name, unit = str(settings["name"]), str(settings.get("unit", ""))
        return cls(name, unit, settings.get("decimal"), settings.get("typical_percent"))


def _with_padding_as_percent(cells: Cells, numbers: FloatArray) -> FloatArray:
    """As release 0.2 read a workbook's format such as `#,##0_%`, which its models expect."""
    if cells.stored_kind != "text":
        return numbers
    padded = np.flatnonzero(matches(cells.raw.cast("string"), f"{PERCENT_PADDING}$"))
    numbers = numbers.copy()
    numbers[padded] = [float(Decimal(f"{number:.15g}").scaleb(2)) for number in numbers[padded]]
    return numbers
