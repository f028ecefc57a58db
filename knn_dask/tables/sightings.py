"""What each shard of a table shows of a column, and the column that they add up to.

A dtype settles the kind of a column. Strings are read as they would be in a file, which takes the
spellings of all the shards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.tables.columns.base import Column, Convention
from knn_dask.tables.columns.empty import EmptyColumn
from knn_dask.tables.columns.nominal import Counts, NominalColumn
from knn_dask.tables.columns.number import DURATION_CONTENTS, NumberColumn
from knn_dask.tables.columns.registry import KINDS, kind_of_values
from knn_dask.tables.columns.text import TextColumn
from knn_dask.tables.columns.time import TimeColumn
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.dates import CLOCK_ORDER, proven_order
from knn_dask.tables.parsing.decision import feature_type
from knn_dask.tables.parsing.durations import DURATION
from knn_dask.tables.parsing.percentages import PERCENT, PercentScale
from knn_dask.tables.parsing.places import FOR_FRAMES, CellError
from knn_dask.tables.parsing.series import category_text, factorized, string_cells
from knn_dask.tables.parsing.survey import MANY_PHRASES, ColumnSurvey


@dataclass(frozen=True)
class Settled:
    """Cells of a known kind, as that kind summarises them."""

    kind: type[Column]
    summary: Any = None
    convention: Convention = Convention()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Written:
    """Distinct strings, with the number of rows that hold each and the first of those rows."""

    texts: pa.Array
    repeats: IntArray
    rows: IntArray


Sighting = Settled | Written
BARE_NUMBERS = Settled(NumberColumn)


def sight(cells: pd.Series, kind: str | None, convention: Convention) -> Sighting:
    """What one shard shows of the column `cells.name`, whose `kind` may have been stated."""
    column = kind_of_values(cells) if kind is None else KINDS[kind]
    if column is NumberColumn:
        if cells.dtype.kind in "mO" and pd.api.types.infer_dtype(cells) in DURATION_CONTENTS:
            convention = replace(convention, unit=DURATION)
        summary = PercentScale.from_values(cells) if convention.unit == PERCENT else None
        return Settled(column, summary, convention)
    if column is not None:
        return Settled(column, column.summarise(cells), convention)
    found, distinct = factorized(cells)
    places = found + np.int64(1)
    repeats = np.bincount(places, minlength=len(distinct) + 1)
    rows = np.zeros(len(repeats), np.int64)
    rows[places[::-1]] = np.arange(len(places))[::-1]
    written = Written(pa.array([None, *distinct], pa.string()), repeats, rows)
    return _condensed(str(cells.name), written) if len(distinct) > MANY_PHRASES else written


def _condensed(name: str, written: Written) -> Sighting:
    """Many numbers, dates or phrases are that whatever other shards hold, and need not be kept."""
    cells, survey = _surveyed(name, written, Convention())
    try:
        kind = feature_type(survey, stored_as_text=True).kind
        if kind in ("number", "time") or len(survey.phrases) >= MANY_PHRASES:
            return _settled(cells, survey, written.repeats, Convention())
    except CellError:
        pass  # The other shards may settle the doubt. If not, it is raised again.
    return written


def learn_column(
    name: str, sightings: Sequence[Sighting], sizes: Sequence[int], *, plain: bool
) -> Column:
    """The column of a table from the sightings of its shards, which have `sizes` rows."""
    if all(sighting is BARE_NUMBERS for sighting in sightings):  # A wide table has many of them.
        return NumberColumn(name)
    settled = [s for s in sightings if isinstance(s, Settled) and s.kind is not EmptyColumn]
    if written := _joined(sightings, sizes):
        if any(part.kind is TextColumn for part in settled):
            settled.append(_as_text(written.texts))
        else:
            known = _agreed(settled)
            cells, survey = _surveyed(name, written, known)
            survey.formatted |= any(part.kind is NumberColumn for part in settled)
            settled.append(_settled(cells, survey, written.repeats, known))
    settled = [part for part in settled if part.kind is not EmptyColumn]
    kinds = {part.kind for part in settled} or {EmptyColumn}
    if len(kinds) > 1:
        raise InputError(
            f"Column {quoted(name)} holds only numbers or dates in some partitions and text in "
            "others: use NaN for a gap, or make the whole column text."
        )
    summaries = [part.summary for part in settled]
    if NominalColumn in kinds and any(map(_is_all_gaps, sightings, sizes)):
        summaries.append(Counts([None]))
    (kind,) = kinds
    return (kind.learn_plain if plain else kind.learn)(name, summaries, _agreed(settled))


def _is_all_gaps(sighting: Sighting, size: int) -> bool:
    return size > 0 and isinstance(sighting, Settled) and sighting.kind is EmptyColumn


def _joined(sightings: Sequence[Sighting], sizes: Sequence[int]) -> Written | None:
    parts, start = [], 0
    for sighting, size in zip(sightings, sizes, strict=True):
        if isinstance(sighting, Written):
            parts.append(replace(sighting, rows=sighting.rows + start))
        start += size
    if len(parts) <= 1:
        return parts[0] if parts else None
    return Written(
        pa.concat_arrays([part.texts for part in parts]),
        np.concatenate([part.repeats for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )


def _agreed(parts: Sequence[Settled]) -> Convention:
    """Whatever some shard knows. Encoding refuses the cells of a shard that disagrees."""
    known = [part.convention for part in parts]
    if len(known) == 1:
        return known[0]
    return Convention(
        next((c.unit for c in known if c.unit), ""),
        next((c.decimal for c in known if c.decimal), None),
        next((c.date_order for c in known if c.date_order), None),
    )


def _surveyed(name: str, written: Written, known: Convention) -> tuple[Cells, ColumnSurvey]:
    cells = string_cells(name, written.texts, known.decimal, written.rows)
    survey = ColumnSurvey(name, FOR_FRAMES)
    survey.add(cells, written.repeats)
    return cells, survey


def _settled(cells: Cells, survey: ColumnSurvey, repeats: IntArray, known: Convention) -> Settled:
    decided = feature_type(survey, stored_as_text=True)
    if decided.kind == "text":
        return _as_text(cells.raw)
    if decided.kind == "time":
        order = proven_order(cells.distinct.spellings.values) or known.date_order
        times = cells.times(CLOCK_ORDER if decided.time_of_day else order)
        summary = TimeColumn.summarise(pd.Series(times))
        return Settled(TimeColumn, summary, Convention(date_order=order))
    if decided.kind == "number":
        numbers = cells.numbers(decided.unit)
        if np.isnan(numbers).all():
            return Settled(EmptyColumn)
        first, *others = cells.notation.styles
        decimal = None if others else first.decimal
        scale = PercentScale.from_values(numbers, repeats) if decided.unit == PERCENT else None
        return Settled(NumberColumn, scale, Convention(decided.unit, decimal))
    texts = cells.flags() if decided.kind == "flag" else cells.text()
    counts = Counts()
    for text, rows in zip(texts.to_pylist(), repeats.tolist(), strict=True):
        if rows:
            counts[None if text is None else category_text(text)] += rows
    return Settled(NominalColumn, counts)


def _as_text(texts: pa.Array) -> Settled:
    return Settled(TextColumn, TextColumn.summarise(texts.to_pandas()))
