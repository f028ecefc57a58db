"""Lists of numbers that all have one length, such as embeddings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import Arrays, FloatArray
from knn_dask.common.errors import InputError, require_count
from knn_dask.common.wording import quoted
from knn_dask.tables.columns.base import Column, Role, ValueFormat
from knn_dask.tables.limits import MAX_COLUMNS
from knn_dask.tables.parsing.cells import Cells, Notation
from knn_dask.tables.parsing.errors import CellOrigin
from knn_dask.tables.parsing.numbers import as_floats
from knn_dask.tables.parsing.strings import is_not_null

_ROLE: Role = "list"
_ITEM = r"(?:-?\d+(?:\.\d*)?(?:e[-+]\d+)?|nan|\.\.\.)"
#: Three floats or more in brackets. Two may be an interval, and integers may be tags.
_PRINTED_LIST = re.compile(rf"(?=[^.]*\.)\[\s*(?:{_ITEM}[\s,]+){{2,}}{_ITEM}\s*\]")


@dataclass(frozen=True)
class ListColumn(Column):
    """Encodes each element of the list as one feature."""

    length: int = 1
    kind = "list"

    @classmethod
    def summarise(cls, cells: pd.Series) -> int:
        first = cells.dropna().iloc[0]
        return len(_parse_printed_list(first) if isinstance(first, str) else first)

    @classmethod
    def fit(cls, name: str, summaries: Sequence[int], value_format: ValueFormat) -> Self:
        if summaries[0] > MAX_COLUMNS:
            raise InputError(
                f"Column {quoted(name)} has lists longer than the limit of {MAX_COLUMNS:,}."
            )
        return cls(name, max(summaries[0], 1))

    @property
    def roles(self) -> tuple[Role, ...]:
        return (_ROLE,) * self.length

    def read(self, cells: Cells, date_order: str | None) -> Any:
        return pd.arrays.ArrowExtensionArray(cells.lists(self.length))

    def encode(self, cells: pd.Series) -> FloatArray:
        origin = CellOrigin(self.name, np.arange(len(cells)))
        lists = Cells(self._as_arrow(cells), origin, Notation()).lists(self.length)
        features = np.full((len(cells), self.length), np.nan)
        features[is_not_null(lists)] = as_floats(lists.flatten()).reshape(-1, self.length)
        return features

    def _as_arrow(self, cells: pd.Series) -> pa.Array:
        if not cells.count():
            return pa.nulls(len(cells), pa.list_(pa.float64()))
        try:
            if _is_dask_string(cells):
                cells = cells.astype(object).map(_parse_printed_list, na_action="ignore")
            lists = pa.array(cells, from_pandas=True)
        except (ValueError, pa.ArrowTypeError):
            raise InputError(
                f"Column {quoted(self.name)} must hold a list of {self.length:,} numbers of one "
                "type, or a gap, in every row."
            ) from None
        return lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists

    def decode(self, features: FloatArray) -> pd.Series:
        return pd.Series([None if np.isnan(row).all() else row for row in features], dtype=object)

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        require_count("the length of a list", settings["length"])
        return cls(str(settings["name"]), settings["length"])


def holds_lists(cells: pd.Series) -> bool:
    """Whether the first filled cell is a list, a tuple of numbers or an array."""
    if cells.dtype.kind != "O":
        return False
    first = cells.iloc[int(cells.notna().to_numpy().argmax())]
    if isinstance(first, str):
        return _is_dask_string(cells) and bool(_PRINTED_LIST.fullmatch(first))
    if isinstance(first, tuple):
        return all(isinstance(item, float) for item in first)
    return isinstance(first, list | np.ndarray)


def _is_dask_string(cells: pd.Series) -> bool:
    """Whether the dtype is the one to which Dask converts objects, turning lists into strings."""
    return bool(cells.dtype == pd.StringDtype("pyarrow"))


def _parse_printed_list(cell: str) -> list[float]:
    if "..." in cell:
        raise InputError(
            "Dask has turned a column of long arrays into shortened text. Set its option "
            '"dataframe.convert-string" to False before making the DataFrame.'
        )
    return list(map(float, cell.strip("[]").replace(",", " ").split()))
