"""The kinds of column, and which of them a pandas dtype stands for."""

import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.columns.base import Column
from knn_dask.tables.columns.empty import EmptyColumn
from knn_dask.tables.columns.lists import ListColumn, holds_lists
from knn_dask.tables.columns.nominal import NominalColumn
from knn_dask.tables.columns.number import DURATION_CONTENTS, NUMBER_CONTENTS, NumberColumn
from knn_dask.tables.columns.text import TextColumn
from knn_dask.tables.columns.time import TIME_CONTENTS, TimeColumn

KINDS: dict[str, type[Column]] = {
    column.kind: column
    for column in (NumberColumn, NominalColumn, TimeColumn, TextColumn, ListColumn, EmptyColumn)
}


def kind_of_values(cells: pd.Series) -> type[Column] | None:
    """The kind that the type of the cells settles, or None for strings, which must be read."""
    content = pd.api.types.infer_dtype(cells)
    if content == "categorical":
        return NominalColumn
    if pd.isna(cells.array).all():
        return EmptyColumn
    if content in NUMBER_CONTENTS or content in DURATION_CONTENTS:
        return NumberColumn
    if content in TIME_CONTENTS:
        return TimeColumn
    if content == "boolean":
        return NominalColumn
    if content == "complex":
        raise InputError(f"Column {quoted(cells.name)}: Complex data not supported.")
    if holds_lists(cells):
        return ListColumn
    return None
