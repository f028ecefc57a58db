"""In-memory tables: conversion of DataFrames, arrays and Arrow types, and metadata from files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.errors import InputError

_PERIOD = "pandas.period"


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def plain_array(cells: pa.Array, field: pa.Field | None = None) -> pa.Array:
    """Convert text and UUIDs to strings, periods to their start times, and tensors to lists.

    `field` identifies an extension type that this process has not registered.
    """
    metadata = (field.metadata if field is not None else None) or {}
    extension = metadata.get(b"ARROW:extension:name", b"").decode()
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if isinstance(cells.type, pa.BaseExtensionType):
        extension = cells.type.extension_name
        if extension == _PERIOD:
            return _period_starts(cells.storage, cells.type.freq)
        cells = cells.cast(pa.bool_()) if extension == "arrow.bool8" else cells.storage
    if extension == _PERIOD:
        return _period_starts(cells, json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    if extension == "arrow.uuid":
        return pa.array([cell and str(UUID(bytes=cell)) for cell in cells.to_pylist()], pa.string())
    if is_text(cells.type) or pa.types.is_null(cells.type):
        return cells.cast(pa.string())
    return cells


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    filled = np.asarray(ordinals.fill_null(pd.NaT.value))
    starts = pd.PeriodIndex.from_ordinals(filled, freq=frequency).to_timestamp()
    return pa.array(starts.as_unit("us"), pa.timestamp("us"))


def needs_plain_type(dtype: object) -> bool:
    """Whether a pandas dtype wraps an Arrow type on which pandas cannot compute."""
    if not isinstance(dtype, pd.ArrowDtype):
        return False
    wrapped = dtype.pyarrow_dtype
    return isinstance(wrapped, pa.BaseExtensionType) or bool(wrapped == pa.string_view())


def plain_series(cells: pd.Series) -> pd.Series:
    """Convert `cells` to a dtype on which pandas can compute."""
    if not needs_plain_type(cells.dtype):
        return cells
    array = pa.array(cells.array)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return pd.Series(
        pd.arrays.ArrowExtensionArray(plain_array(array)), cells.index, name=cells.name
    )


_ATTRS_KEY = "reading"


@dataclass(frozen=True)
class FrameMetadata:
    """What was learned while reading a file that dtypes cannot hold. It is kept in `attrs`."""

    #: The names of the free-text columns.
    text: list[str] = field(default_factory=list)
    #: The unit of each column that had one.
    units: Mapping[str, str] = field(default_factory=dict)
    #: "dmy" or "mdy", if the dates had an order of day and month.
    date_order: str | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        stored = frame.attrs.get(_ATTRS_KEY)
        known = isinstance(stored, dict) and stored.keys() == asdict(cls()).keys()
        return cls(**stored) if known else cls()

    def attach_to(self, frame: pd.DataFrame) -> None:
        if self != FrameMetadata():
            frame.attrs[_ATTRS_KEY] = asdict(self)


def as_table(data: Any) -> Any:
    """Return a DataFrame, or else a 2-D array in which numbers are not converted to strings."""
    if isinstance(data, pd.DataFrame):
        return _with_plain_types(data)
    if hasattr(data, "toarray"):
        raise TypeError("Sparse input is not supported: pass X.toarray().")
    if records := as_records(data):
        return pd.DataFrame(list(map(dict, records)))
    if isinstance(data, Mapping):
        return _frame_from_columns(data)
    if hasattr(data, "to_pandas"):  # Arrow and Polars tables
        return data.to_pandas()
    matrix = np.asarray(data)
    if matrix.dtype.kind in "US":
        matrix = np.asarray(data, dtype=object)
    if matrix.ndim != 2:
        raise InputError(
            f"X must have rows and columns, but has {matrix.ndim} dimension(s). Reshape your data: "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    return matrix


def as_records(data: Any) -> Sequence[Mapping[Any, Any]]:
    """The rows of a list of dicts, or of a dict that is one row. Empty for other data."""
    if isinstance(data, Mapping):
        holds_columns = data and all(map(pd.api.types.is_list_like, data.values()))
        return () if holds_columns else [data]
    if not (isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)):
        return ()
    for position, row in enumerate(data):
        if not isinstance(row, Mapping):
            raise InputError(f"Row {position} of X is not a dict, unlike the first.")
    return data


def _frame_from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(columns))
    except (TypeError, ValueError) as error:
        raise InputError(f"X is a dict of columns that do not form a table: {error}") from None


def _with_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    dtypes = frame.dtypes.tolist()
    if pd.ArrowDtype not in set(map(type, dtypes)):
        return frame
    plain = frame.copy(deep=False)
    for position, dtype in enumerate(dtypes):
        if needs_plain_type(dtype):
            plain.isetitem(position, plain_series(frame.iloc[:, position]).array)
    return plain


def column_names(table: Any) -> list[str]:
    """The names of a frame's columns as text, or x0, x1 and so on for a matrix."""
    if isinstance(table, pd.DataFrame):
        return [str(name) for name in table.columns.tolist()]
    return [f"x{position}" for position in range(table.shape[1])]


def has_names(table: Any) -> bool:
    """Whether the table has column names. As in scikit-learn, integers do not count."""
    return isinstance(table, pd.DataFrame) and any(isinstance(n, str) for n in table.columns)


def has_only_numeric_dtypes(table: Any) -> bool:
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else [table.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)


def columns_of(table: Any) -> list[pd.Series]:
    """Split a DataFrame or a matrix into Series, each with a string as its name."""
    columns = [cells for _, cells in pd.DataFrame(table).items()]
    names = column_names(table)
    pairs = zip(columns, names, strict=True)
    return [cells if cells.name == name else cells.rename(name) for cells, name in pairs]


def column_at(table: Any, position: int, name: str) -> pd.Series:
    """One column of a DataFrame or a matrix."""
    cells = table.iloc[:, position] if isinstance(table, pd.DataFrame) else table[:, position]
    return pd.Series(cells, name=name)
