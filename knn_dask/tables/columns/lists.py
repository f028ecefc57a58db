"""Lists of numbers that all have one length, such as embeddings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import Arrays, FloatArray
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.columns.base import Column, Convention, Role
from knn_dask.tables.limits import MAX_COLUMNS
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.numbers import as_floats
from knn_dask.tables.parsing.places import Place
from knn_dask.tables.parsing.spellings import Notation
from knn_dask.tables.parsing.strings import is_filled

_ROLE: Role = "list"
_ITEM = r"(?:-?\d+(?:\.\d*)?(?:e[-+]\d+)?|nan|\.\.\.)"
#: Three floats or more in brackets. Two may be an interval, and integers may be tags.
_PRINTED = re.compile(rf"(?=[^.]*\.)\[\s*(?:{_ITEM}[\s,]+){{2,}}{_ITEM}\s*\]")


@dataclass(frozen=True)
class ListColumn(Column):
    """One feature for each place in the list."""

    length: int = 1
    kind = "list"

    @classmethod
    def summarise(cls, cells: pd.Series) -> int:
        first = cells.dropna().iloc[0]
        return len(_printed_numbers(first) if isinstance(first, str) else first)

    @classmethod
    def learn(cls, name: str, summaries: Sequence[int], convention: Convention) -> Self:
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
        place = Place(self.name, np.arange(len(cells)))
        lists = Cells(self._as_arrow(cells), place, Notation()).lists(self.length)
        features = np.full((len(cells), self.length), np.nan)
        features[is_filled(lists)] = as_floats(lists.flatten()).reshape(-1, self.length)
        return features

    def _as_arrow(self, cells: pd.Series) -> pa.Array:
        if not cells.count():
            return pa.nulls(len(cells), pa.list_(pa.float64()))
        try:
            if _is_dask_string(cells):
                cells = cells.astype(object).map(_printed_numbers, na_action="ignore")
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
        return _is_dask_string(cells) and bool(_PRINTED.fullmatch(first))
    if isinstance(first, tuple):
        return all(isinstance(item, float) for item in first)
    return isinstance(first, list | np.ndarray)


def _is_dask_string(cells: pd.Series) -> bool:
    """Dask gives this type to every column of objects, and so turns lists into their print."""
    return bool(cells.dtype == pd.StringDtype("pyarrow"))


def _printed_numbers(cell: str) -> list[float]:
    if "..." in cell:
        raise InputError(
            "Dask has turned a column of long arrays into shortened text. Set its option "
            '"dataframe.convert-string" to False before making the DataFrame.'
        )
    return list(map(float, cell.strip("[]").replace(",", " ").split()))
