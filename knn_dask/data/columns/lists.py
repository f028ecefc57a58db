"""Lists of numbers that all have one length, such as embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import Arrays, Floats
from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.data.columns.base import Column, Convention, Role
from knn_dask.data.limits import MAX_COLUMNS
from knn_dask.data.parsing.cells import Cells
from knn_dask.data.parsing.numbers import as_floats
from knn_dask.data.parsing.places import Place
from knn_dask.data.parsing.spellings import Notation
from knn_dask.data.parsing.strings import is_filled

_ROLE: Role = "list"


@dataclass(frozen=True)
class ListColumn(Column):
    """One feature for each place in the list."""

    length: int = 1
    kind = "list"

    @classmethod
    def summarise(cls, cells: pd.Series) -> int:
        return len(cells.dropna().iloc[0])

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

    def encode(self, cells: pd.Series) -> Floats:
        place = Place(self.name, np.arange(len(cells)))
        lists = Cells(self._as_arrow(cells), place, Notation()).lists(self.length)
        features = np.full((len(cells), self.length), np.nan)
        features[is_filled(lists)] = as_floats(lists.flatten()).reshape(-1, self.length)
        return features

    def _as_arrow(self, cells: pd.Series) -> pa.Array:
        if not cells.count():
            return pa.nulls(len(cells), pa.list_(pa.float64()))
        try:
            lists = pa.array(cells, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            raise InputError(
                f"Column {quoted(self.name)} must hold a list of {self.length:,} numbers of one "
                "type, or a gap, in every row."
            ) from None
        return lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists

    def decode(self, features: Floats) -> pd.Series:
        return pd.Series([None if np.isnan(row).all() else row for row in features], dtype=object)

    @classmethod
    def restored(cls, settings: Mapping[str, Any], arrays: Arrays) -> Self:
        require_count("the length of a list", settings["length"])
        return cls(str(settings["name"]), settings["length"])


def holds_lists(cells: pd.Series) -> bool:
    """Whether the first filled cell is a list, a tuple of numbers or an array."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.StringDtype):
        return False
    first = cells.iloc[int(cells.notna().to_numpy().argmax())]
    if isinstance(first, tuple):
        return all(isinstance(item, float) for item in first)
    return isinstance(first, list | np.ndarray)
