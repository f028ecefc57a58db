"""Arrow's many types, reduced to the few that the rest of the package reads."""

import json
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

_PERIOD = "pandas.period"


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def plain_array(cells: pa.Array, field: pa.Field | None = None) -> pa.Array:
    """Text and UUIDs as strings, periods as their first moments, and tensors as flat lists.

    The `field` names an extension type that this process has not registered.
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
    """`cells` in a type on which pandas can compute."""
    if not needs_plain_type(cells.dtype):
        return cells
    array = pa.array(cells.array)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return pd.Series(
        pd.arrays.ArrowExtensionArray(plain_array(array)), cells.index, name=cells.name
    )
