"""Numbers, which may be written with a unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Arrays, Floats
from knn_dask.data.columns.base import Column, Convention
from knn_dask.data.parsing.cells import Cells
from knn_dask.data.parsing.series import as_strings, string_cells

#: What `pandas.api.types.infer_dtype` calls numbers.
NUMBER_CONTENTS = ("integer", "floating", "mixed-integer-float", "decimal")
DURATION_CONTENTS = ("timedelta", "timedelta64")


@dataclass(frozen=True)
class NumberColumn(Column):
    """One feature: the number, or the seconds of a duration."""

    unit: str = ""
    decimal: str | None = None
    kind = "number"

    @classmethod
    def learn(cls, name: str, summaries: Sequence[None], convention: Convention) -> Self:
        return cls(name, convention.unit, convention.decimal)

    def read(self, cells: Cells, date_order: str | None) -> Floats:
        return cells.numbers(self.unit)

    def encode(self, cells: pd.Series) -> Floats:
        return self._numbers(cells)[:, None]

    def _numbers(self, cells: pd.Series) -> Floats:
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

    def decode(self, features: Floats) -> Floats:
        return features[:, 0]

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        return cls(str(settings["name"]), str(settings.get("unit", "")), settings.get("decimal"))
