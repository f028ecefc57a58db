"""What one shard shows of all the columns of a table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.tables.columns.base import Convention
from knn_dask.tables.frames import (
    FrameReading,
    all_plain_numbers,
    as_table,
    column_names,
    columns_of,
    has_names,
)
from knn_dask.tables.names import check_width
from knn_dask.tables.sightings import BARE_NUMBERS, Sighting, sight

_HEAD_ROWS = 100


class TableSurvey(NamedTuple):
    """What one shard shows of a table."""

    names: list[str]
    named: bool
    n_rows: int
    sightings: list[Sighting]


def survey_table(data: Any, kinds: Mapping[str, str]) -> TableSurvey:
    table = as_table(data)
    check_width(table.shape[1], "X")
    names = column_names(table)
    sightings: list[Sighting] = [BARE_NUMBERS] * len(names)
    if isinstance(table, pd.DataFrame) and table.columns.has_duplicates:
        raise InputError("X has more than one column of the same name; rename them.")
    if kinds or not _holds_only_numbers(table):
        sightings = _sight_frame(table, kinds)
    return TableSurvey(names, has_names(table), len(table), sightings)


def _holds_only_numbers(table: Any) -> bool:
    """Whether no column needs a closer look, as one of flags, units or only gaps does."""
    if not all_plain_numbers(table):
        return False
    if isinstance(table, np.ndarray):
        return True
    if np.dtype(bool) in set(table.dtypes) or FrameReading.of(table).units:
        return False
    head = table.iloc[:_HEAD_ROWS].to_numpy(np.float64)
    return not np.isnan(head).all(axis=0).any()


def _sight_frame(table: Any, kinds: Mapping[str, str]) -> list[Sighting]:
    reading = FrameReading() if isinstance(table, np.ndarray) else FrameReading.of(table)
    sightings = []
    for cells in columns_of(table):
        is_text = cells.name in reading.text and pd.api.types.is_string_dtype(cells.dtype)
        kind = kinds.get(cells.name, "text" if is_text else None)
        convention = Convention(reading.units.get(cells.name, ""), None, reading.date_order)
        sightings.append(sight(cells, kind, convention))
    return sightings
