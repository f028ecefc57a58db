"""Tables in memory, and what a frame that was read from a file remembers of it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.tables.parsing.arrow_types import needs_plain_type, plain_series

_ATTRIBUTE = "reading"


@dataclass(frozen=True)
class FrameReading:
    """What reading a file settled that dtypes cannot say. It travels in `DataFrame.attrs`.

    Attributes:
        text: The columns of free text.
        units: The unit that each column's numbers were written with.
        date_order: The order of day and month, if the dates had one.
    """

    text: list[str] = field(default_factory=list)
    units: Mapping[str, str] = field(default_factory=dict)
    date_order: str | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        stored = frame.attrs.get(_ATTRIBUTE)
        known = isinstance(stored, dict) and stored.keys() == asdict(cls()).keys()
        return cls(**stored) if known else cls()

    def attach_to(self, frame: pd.DataFrame) -> None:
        if self != FrameReading():
            frame.attrs[_ATTRIBUTE] = asdict(self)


def as_table(data: Any) -> Any:
    """A DataFrame as it is; anything else as a matrix, in which numbers stay numbers."""
    if isinstance(data, pd.DataFrame):
        return _with_plain_types(data)
    if hasattr(data, "to_pandas"):  # Arrow and Polars tables
        return data.to_pandas()
    if hasattr(data, "toarray"):
        raise TypeError("Sparse input is not supported: pass X.toarray().")
    matrix = np.asarray(data)
    if matrix.dtype.kind in "US":
        matrix = np.asarray(data, dtype=object)
    if matrix.ndim != 2:
        raise InputError(
            f"X must have rows and columns, but has {matrix.ndim} dimension(s). Reshape your data: "
            "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    return matrix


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
    """As in scikit-learn, integers are no names."""
    return isinstance(table, pd.DataFrame) and any(isinstance(n, str) for n in table.columns)


def all_plain_numbers(table: Any) -> bool:
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else [table.dtype]
    return all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)


def columns_of(table: Any) -> list[pd.Series]:
    """The columns of a frame or a matrix, each under its name as text."""
    columns = [cells for _, cells in pd.DataFrame(table).items()]
    names = column_names(table)
    return [c if c.name == n else c.rename(n) for c, n in zip(columns, names, strict=True)]
