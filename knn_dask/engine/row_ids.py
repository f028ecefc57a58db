"""What the user calls the training rows."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.parallel.collections import computed


@dataclass(frozen=True)
class RowIds:
    """An identifier, or a null, for each of some ascending row `numbers`."""

    numbers: IntArray
    values: pa.Array

    @classmethod
    def of(cls, numbers: IntArray, ids: pd.Series) -> Self:
        if isinstance(ids.dtype, pd.CategoricalDtype):
            ids = ids.astype(object)
        try:
            values = pa.array(ids, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # of mixed types, or ones that Parquet lacks
            values = pa.array(ids.astype("string"))
        return cls(
            numbers, values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        )

    def named(self, numbers: IntArray) -> pa.Array:
        """The identifiers of these rows. A row that has none gets a null."""
        places = np.minimum(np.searchsorted(self.numbers, numbers), len(self.numbers) - 1)
        unknown = self.numbers[places] != numbers
        return self.values.take(pa.array(places, mask=unknown))

    def followed_by(self, later: "RowIds") -> "RowIds":
        """Later identifiers take the type of these if that changes none; else all become text."""
        text = later.values.cast(pa.large_string())
        values = [self.values.cast(pa.large_string()), text]
        with suppress(pa.ArrowException):
            if (typed := later.values.cast(self.values.type)).cast(text.type).equals(text):
                values = [self.values, typed]
        return RowIds(np.concatenate([self.numbers, later.numbers]), pa.concat_arrays(values))


def id_column(ids: Any, rows: int) -> pd.Series:
    """What a user gave as the identifiers of so many rows."""
    ids = computed(ids)
    if np.ndim(ids) != 1 or len(ids) != rows:
        raise InputError(f"ids needs one value for each of the {rows:,} rows.")
    return pd.Series(ids).reset_index(drop=True)
