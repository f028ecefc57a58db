"""Infer the kind of each column of an in-memory table, and fit it.

`survey_table` summarises one shard, and `fit_column` combines a column's summaries from all shards.
Most dtypes determine the kind. Strings are parsed as in a file, which needs the distinct strings of
all shards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.categories import category_text, factorize_as_text
from knn_dask.tables.columns.base import Column, EmptyColumn, ValueFormat
from knn_dask.tables.columns.lists import ListColumn, holds_lists
from knn_dask.tables.columns.nominal import CategoryCounts, NominalColumn
from knn_dask.tables.columns.number import (
    DURATION_DTYPES,
    NUMBER_DTYPES,
    NumberColumn,
    PercentScale,
)
from knn_dask.tables.columns.text import TextColumn
from knn_dask.tables.columns.time import TIME_DTYPES, TimeColumn
from knn_dask.tables.frames import (
    FrameMetadata,
    as_table,
    column_names,
    columns_of,
    has_names,
    has_only_numeric_dtypes,
)
from knn_dask.tables.names import check_width
from knn_dask.tables.parsing.cells import Cells, string_cells
from knn_dask.tables.parsing.column_type import feature_type
from knn_dask.tables.parsing.errors import FRAME_REMEDIES, CellError
from knn_dask.tables.parsing.numbers import PERCENT
from knn_dask.tables.parsing.survey import MAX_PHRASES, ColumnSurvey
from knn_dask.tables.parsing.times import CLOCK_ORDER, DURATION, detect_date_order

_HEAD_ROWS = 100
COLUMN_CLASSES: dict[str, type[Column]] = {
    column.kind: column
    for column in (NumberColumn, NominalColumn, TimeColumn, TextColumn, ListColumn, EmptyColumn)
}


def _column_class_for_dtype(cells: pd.Series) -> type[Column] | None:
    """The column class that the dtype implies, or None for strings, which must be parsed."""
    content = pd.api.types.infer_dtype(cells)
    if content == "categorical":
        return NominalColumn
    if pd.isna(cells.array).all():
        return EmptyColumn
    if content in NUMBER_DTYPES or content in DURATION_DTYPES:
        return NumberColumn
    if content in TIME_DTYPES:
        return TimeColumn
    if content == "boolean":
        return NominalColumn
    if content == "complex":
        raise InputError(f"Column {quoted(cells.name)}: Complex data not supported.")
    return ListColumn if holds_lists(cells) else None


@dataclass(frozen=True)
class TypedSummary:
    """One shard of a column whose kind is known, with the statistics that fitting it needs."""

    column_class: type[Column]
    statistics: Any = None
    value_format: ValueFormat = ValueFormat()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class StringSummary:
    """One shard of a string column: its distinct strings, with the count and first row of each."""

    texts: pa.Array
    row_counts: IntArray
    first_rows: IntArray


ShardSummary = TypedSummary | StringSummary
#: Shared by all plain numeric columns, so that wide tables are quick to fit.
_PLAIN_NUMBERS = TypedSummary(NumberColumn)


def _summarise_column(
    cells: pd.Series, kind: str | None, value_format: ValueFormat
) -> ShardSummary:
    """Summarise one shard of a column. `kind` overrides the inferred kind."""
    column = _column_class_for_dtype(cells) if kind is None else COLUMN_CLASSES[kind]
    if column is NumberColumn:
        if cells.dtype.kind in "mO" and pd.api.types.infer_dtype(cells) in DURATION_DTYPES:
            value_format = replace(value_format, unit=DURATION)
        scale = PercentScale.from_values(cells) if value_format.unit == PERCENT else None
        return TypedSummary(column, scale, value_format)
    if column is not None:
        return TypedSummary(column, column.summarise(cells), value_format)
    codes, distinct = factorize_as_text(cells)
    indices = codes + np.int64(1)  # Index 0 is for missing values.
    row_counts = np.bincount(indices, minlength=len(distinct) + 1)
    first_rows = np.zeros(len(row_counts), np.int64)
    # Assigning in reverse leaves the earliest row of each value.
    first_rows[indices[::-1]] = np.arange(len(indices))[::-1]
    strings = StringSummary(pa.array([None, *distinct], pa.string()), row_counts, first_rows)
    return _decide_early(str(cells.name), strings) if len(distinct) > MAX_PHRASES else strings


def _decide_early(name: str, strings: StringSummary) -> ShardSummary:
    """Decide the kind now if the strings are numbers, dates or text, to avoid keeping them."""
    cells, survey = _survey_strings(name, strings, ValueFormat())
    try:
        kind = feature_type(survey, stored_as_text=True).kind
        if kind in ("number", "time") or len(survey.phrases) >= MAX_PHRASES:
            return _summarise_parsed(cells, survey, strings.row_counts, ValueFormat())
    except CellError:
        pass  # Other shards may resolve it. If not, `fit_column` raises it again.
    return strings


def fit_column(
    name: str, summaries: Sequence[ShardSummary], sizes: Sequence[int], *, plain: bool
) -> Column:
    """Fit a column to the summaries of its shards, which have `sizes` rows."""
    if all(summary is _PLAIN_NUMBERS for summary in summaries):
        return NumberColumn(name)
    typed = [
        s for s in summaries if isinstance(s, TypedSummary) and s.column_class is not EmptyColumn
    ]
    if strings := _concatenate_strings(summaries, sizes):
        if any(part.column_class is TextColumn for part in typed):
            typed.append(_summarise_text(strings.texts))
        else:
            known = _merge_formats(typed)
            cells, survey = _survey_strings(name, strings, known)
            survey.formatted |= any(part.column_class is NumberColumn for part in typed)
            typed.append(_summarise_parsed(cells, survey, strings.row_counts, known))
    typed = [part for part in typed if part.column_class is not EmptyColumn]
    classes = {part.column_class for part in typed} or {EmptyColumn}
    if len(classes) > 1:
        raise InputError(
            f"Column {quoted(name)} holds only numbers or dates in some partitions and text in "
            "others: use NaN for a gap, or make the whole column text."
        )
    statistics = [part.statistics for part in typed]
    if NominalColumn in classes and any(map(_is_all_missing, summaries, sizes)):
        statistics.append(CategoryCounts([None]))
    (column_class,) = classes
    fit = column_class.fit_plain if plain else column_class.fit
    return fit(name, statistics, _merge_formats(typed))


def _is_all_missing(summary: ShardSummary, size: int) -> bool:
    return size > 0 and isinstance(summary, TypedSummary) and summary.column_class is EmptyColumn


def _concatenate_strings(
    summaries: Sequence[ShardSummary], sizes: Sequence[int]
) -> StringSummary | None:
    parts, start = [], 0
    for summary, size in zip(summaries, sizes, strict=True):
        if isinstance(summary, StringSummary):
            parts.append(replace(summary, first_rows=summary.first_rows + start))
        start += size
    if len(parts) <= 1:
        return parts[0] if parts else None
    return StringSummary(
        pa.concat_arrays([part.texts for part in parts]),
        np.concatenate([part.row_counts for part in parts]),
        np.concatenate([part.first_rows for part in parts]),
    )


def _merge_formats(parts: Sequence[TypedSummary]) -> ValueFormat:
    """Take each setting from the first shard that has it. Encoding rejects cells that disagree."""
    known = [part.value_format for part in parts]
    if len(known) == 1:
        return known[0]
    return ValueFormat(
        unit=next((c.unit for c in known if c.unit), ""),
        decimal=next((c.decimal for c in known if c.decimal), None),
        date_order=next((c.date_order for c in known if c.date_order), None),
    )


def _survey_strings(
    name: str, strings: StringSummary, known: ValueFormat
) -> tuple[Cells, ColumnSurvey]:
    cells = string_cells(name, strings.texts, known.decimal, strings.first_rows)
    survey = ColumnSurvey(name, FRAME_REMEDIES)
    survey.add(cells, strings.row_counts)
    return cells, survey


def _summarise_parsed(
    cells: Cells, survey: ColumnSurvey, row_counts: IntArray, known: ValueFormat
) -> TypedSummary:
    """Decide the kind of surveyed strings, parse them as that kind, and summarise the values."""
    decided = feature_type(survey, stored_as_text=True)
    if decided.kind == "text":
        return _summarise_text(cells.raw)
    if decided.kind == "time":
        order = detect_date_order(cells.distinct.spellings.values) or known.date_order
        times = cells.times(CLOCK_ORDER if decided.time_of_day else order)
        coverage = TimeColumn.summarise(pd.Series(times))
        return TypedSummary(TimeColumn, coverage, ValueFormat(date_order=order))
    if decided.kind == "number":
        numbers = cells.numbers(decided.unit)
        if np.isnan(numbers).all():
            return TypedSummary(EmptyColumn)
        first, *others = cells.notation.styles
        decimal = None if others else first.decimal
        scale = PercentScale.from_values(numbers, row_counts) if decided.unit == PERCENT else None
        return TypedSummary(NumberColumn, scale, ValueFormat(decided.unit, decimal))
    texts = cells.flags() if decided.kind == "flag" else cells.text()
    counts = CategoryCounts()
    for text, rows in zip(texts.to_pylist(), row_counts.tolist(), strict=True):
        if rows:
            counts[None if text is None else category_text(text)] += rows
    return TypedSummary(NominalColumn, counts)


def _summarise_text(texts: pa.Array) -> TypedSummary:
    return TypedSummary(TextColumn, TextColumn.summarise(texts.to_pandas()))


class TableSurvey(NamedTuple):
    """The summaries of all the columns of one shard."""

    names: list[str]
    named: bool
    n_rows: int
    summaries: list[ShardSummary]


def survey_table(data: Any, kinds: Mapping[str, str]) -> TableSurvey:
    table = as_table(data)
    check_width(table.shape[1], "X")
    names = column_names(table)
    summaries: list[ShardSummary] = [_PLAIN_NUMBERS] * len(names)
    if isinstance(table, pd.DataFrame) and table.columns.has_duplicates:
        raise InputError("X has more than one column of the same name; rename them.")
    if kinds or not _holds_only_numbers(table):
        summaries = _summarise_columns(table, kinds)
    return TableSurvey(names, has_names(table), len(table), summaries)


def _holds_only_numbers(table: Any) -> bool:
    """Whether all columns are plain numbers: none is boolean, has a unit or may be empty."""
    if not has_only_numeric_dtypes(table):
        return False
    if isinstance(table, np.ndarray):
        return True
    if np.dtype(bool) in set(table.dtypes) or FrameMetadata.from_frame(table).units:
        return False
    head = table.iloc[:_HEAD_ROWS].to_numpy(np.float64)
    return not np.isnan(head).all(axis=0).any()


def _summarise_columns(table: Any, kinds: Mapping[str, str]) -> list[ShardSummary]:
    metadata = FrameMetadata() if isinstance(table, np.ndarray) else FrameMetadata.from_frame(table)
    summaries = []
    for cells in columns_of(table):
        is_text = cells.name in metadata.text and pd.api.types.is_string_dtype(cells.dtype)
        kind = kinds.get(cells.name, "text" if is_text else None)
        unit = metadata.units.get(cells.name, "")
        value_format = ValueFormat(unit, date_order=metadata.date_order)
        summaries.append(_summarise_column(cells, kind, value_format))
    return summaries
