"""How each column of a model's training rows was read."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.model import Model
from knn_dask.inspection.feature_statistics import feature_extremes
from knn_dask.inspection.report.page_table import PageTable, number_range
from knn_dask.tables.columns.base import Column
from knn_dask.tables.columns.lists import ListColumn
from knn_dask.tables.columns.number import NumberColumn
from knn_dask.tables.columns.time import TimeColumn

#: Keeps the page of a very wide table small enough to send and to print.
MAX_COLUMNS_LISTED = 1000


def column_table(model: Model) -> PageTable:
    """A row for each listed column, in the order of the training table."""
    schema = model.schema
    missing_counts = model.training_dataset().missing_counts()
    extremes = feature_extremes(model.rows)
    rows = []
    for position in _listed_positions(schema.columns, missing_counts):
        column = schema.columns[position]
        rows.append(
            [
                column.name,
                f"list of {column.length:,}" if isinstance(column, ListColumn) else column.kind,
                column.unit if isinstance(column, NumberColumn) else "",
                f"{len(column.categories):,}" if column.coded else "",
                f"{missing_counts[position]:,}",
                _value_range(column, extremes[schema.feature_indices[position]]),
            ]
        )
    header = ["Column", "Kind", "Unit", "Categories", "Missing cells", "Range"]
    return PageTable(header, rows, n_text_columns=3)


def kind_counts(columns: Sequence[Column]) -> list[tuple[str, int]]:
    """The number of columns of each kind, the commonest first."""
    return Counter(column.kind for column in columns).most_common()


def _listed_positions(columns: Sequence[Column], missing_counts: Sequence[int]) -> list[int]:
    """If they are too many, prefer columns of a rarer kind, then those with more missing cells."""
    n_of_kind = dict(kind_counts(columns))
    by_priority = sorted(
        range(len(columns)), key=lambda j: (n_of_kind[columns[j].kind], -missing_counts[j])
    )
    return sorted(by_priority[:MAX_COLUMNS_LISTED])


def _value_range(column: Column, extremes: FloatArray) -> str:
    """`extremes` has the least and the greatest value of each of the column's features."""
    if np.isnan(extremes[0]).any():
        return ""
    if isinstance(column, TimeColumn):
        return _time_range(column, extremes)
    if isinstance(column, NumberColumn | ListColumn):
        return number_range(np.nanmin(extremes), np.nanmax(extremes))
    return ""


def _time_range(column: TimeColumn, extremes: FloatArray) -> str:
    ends = np.datetime_as_string(column.decode(extremes.T), unit="s")
    dates, clock_times = zip(*(end.split("T") for end in ends), strict=True)
    if column.time_of_day:
        return " to ".join(clock_times)
    if set(clock_times) == {"00:00:00"}:
        return " to ".join(dates)
    return " to ".join(ends).replace("T", " ")
