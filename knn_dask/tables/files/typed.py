"""A table whose columns have been surveyed, as typed chunks and as DataFrames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.common.arrays import BoolArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.tables.files.table import Table
from knn_dask.tables.frames import FrameMetadata
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.column_type import ColumnType, feature_type, target_type
from knn_dask.tables.parsing.errors import FILE_REMEDIES
from knn_dask.tables.parsing.survey import ColumnSurvey
from knn_dask.tables.parsing.times import CLOCK_ORDER

_ARROW_TYPES = {
    "number": pa.float64(),
    "time": pa.timestamp("us"),
    "flag": pa.bool_(),
    "nominal": pa.dictionary(pa.int32(), pa.string()),
    "text": pa.string(),
    "list": pa.list_(pa.float64()),
}


class TypedTable:
    """Some columns of a table, each with one type that a first pass over all records has settled.

    Attributes:
        options: The table's options, with the order of day and month that its dates prove.
        n_rows, n_kept: The number of all records, and of those that are not left out.
    """

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        labels: str | None = None,
        row_names: str | None = None,
        target: str | None = None,
    ) -> None:
        """The column of `labels` holds classes, and that of `row_names` is kept as written.

        Rows whose `target` is blank are left out, so their other cells may hold anything.
        """
        self._target = target
        self._table = table
        self._row_names = row_names
        table.check_same_columns()
        stated = self._stated_types()
        surveys = {name: ColumnSurvey(name, FILE_REMEDIES) for name in names if name not in stated}
        for name, declared in table.first.declared.items():
            if name in surveys:
                surveys[name].declare(declared)
        self.n_rows = self.n_kept = 0
        for block, kept in self.blocks(names):
            self.n_rows += len(kept)
            self.n_kept += int(kept.sum())
            for name, survey in surveys.items():
                survey.add(block[name])
        decided = {n: (target_type if n == labels else feature_type)(s) for n, s in surveys.items()}
        self.types = {name: stated.get(name) or decided[name] for name in names}
        times = [
            name
            for name, column in self.types.items()
            if column.kind == "time" and not column.time_of_day
        ]
        self.options = replace(table.options, date_order=table.date_order(times))

    def _stated_types(self) -> dict[str, ColumnType]:
        nominal = self._table.require(self._table.options.nominal, "--nominal")
        text = self._table.require(self._table.options.text, "--text")
        if both := [name for name in nominal if name in text]:
            raise InputError(f"--nominal and --text both name {listed(both)}; choose one.")
        strings = [*text, self._row_names] if self._row_names else text
        stated = dict.fromkeys(nominal, ColumnType("nominal"))
        return stated | dict.fromkeys(strings, ColumnType("text"))

    def blocks(self, names: Sequence[str]) -> Iterator[tuple[dict[str, Cells], BoolArray]]:
        """The cells of the rows that are not left out, and which rows of each block those are."""
        for block in self._table.blocks(names):
            if self._target is None:
                yield block, np.ones(len(block[names[0]].raw), bool)
                continue
            kept = ~block[self._target].is_blank()
            if not kept.all():
                block = {name: block[name].take(np.flatnonzero(kept)) for name in names}
            yield block, kept

    def notes(self, names: Sequence[str]) -> list[str]:
        """What the user should know about how the file and these columns were read."""
        return [*self._table.notes, *(n for name in names if (n := self.types[name].note))]

    def batches(self, names: Sequence[str]) -> Iterator[tuple[pa.Table, IntArray]]:
        """The named columns, converted block by block, and the position of each row in the table.

        There is always at least one batch.
        """
        schema = pa.schema([(name, _arrow_type(self.types[name])) for name in names])
        yield schema.empty_table(), np.empty(0, np.int64)
        start = 0
        for block, kept in self.blocks(names):
            batch = pa.table([self.convert(block[name]) for name in names], schema=schema)
            yield batch, start + np.flatnonzero(kept)
            start += len(kept)

    def convert(self, cells: Cells) -> pa.Array:
        """The cells in their column's type, with nulls for gaps. Any other cell is an error."""
        column = self.types[cells.origin.column]
        match column.kind:
            case "number":
                return _numbers(cells, column)
            case "time":
                order = CLOCK_ORDER if column.time_of_day else self.options.date_order
                return pa.array(cells.times(order), _ARROW_TYPES["time"])
            case "flag":
                return cells.flags()
            case "nominal":
                return cells.categories
            case "text":
                return cells.text()
            case "list":
                return cells.lists(column.length)

    def frame(self, batch: pa.Table) -> pd.DataFrame:
        """A frame whose dtypes do not depend on which rows `batch` holds."""
        types = {name: self.types[name] for name in batch.column_names}
        columns = zip(types.items(), batch.columns, strict=True)
        values = {name: _to_pandas(cells, column) for (name, column), cells in columns}
        frame = pd.DataFrame(values, copy=False)
        FrameMetadata(
            text=[
                n for n, column in types.items() if column.kind == "text" and n != self._row_names
            ],
            units={name: column.unit for name, column in types.items() if column.unit},
            date_order=self.options.date_order,
        ).attach_to(frame)
        return frame


def _arrow_type(column: ColumnType) -> pa.DataType:
    return pa.int64() if column.whole else _ARROW_TYPES[column.kind]


def _numbers(cells: Cells, column: ColumnType) -> pa.Array:
    numbers = cells.numbers(column.unit)
    gaps = np.isnan(numbers)
    mask = gaps if gaps.any() else None
    if not column.whole:
        return pa.array(numbers, mask=mask)
    if cells.stored_kind == "number":  # These may be too large for floats.
        return pc.if_else(gaps, None, cells.raw).cast(pa.int64())
    return pa.array(numbers, mask=mask).cast(pa.int64(), safe=False)


def _to_pandas(cells: pa.ChunkedArray, column: ColumnType) -> Any:
    if column.kind == "nominal":
        return _categorical(cells, column.categories)
    if column.kind == "text":
        return cells.to_pandas()
    if column.kind == "flag" and column.gaps:
        codes = cells.cast(pa.int8()).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, pd.Index([False, True], dtype=object))
    if column.whole and column.gaps:
        cells = cells.cast(pa.float64(), safe=False)
    return np.require(cells.to_numpy(), requirements="W")


def _categorical(cells: pa.ChunkedArray, declared: Sequence[str]) -> pd.Categorical:
    """With the declared categories, and then the others that the cells hold, sorted."""
    used = [chunk.indices.unique().drop_null().to_numpy() for chunk in cells.chunks]
    parts = list(zip(cells.chunks, used, strict=True))
    spellings = pa.chunked_array([chunk.dictionary.take(own) for chunk, own in parts], pa.string())
    spellings = spellings.combine_chunks()
    ranks = pc.rank(spellings, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    holder = np.empty(ranks.max(initial=-1) + 1, np.int64)
    holder[ranks] = np.arange(len(ranks))
    names = spellings.take(holder)
    if declared:
        names = pa.concat_arrays([pa.array(declared, pa.string()), names]).unique()
        ranks = pc.index_in(spellings, names).to_numpy()
    codes = [np.empty(0, np.int32)]
    start = 0
    for chunk, own in parts:
        gap = len(chunk.dictionary)
        code_of = np.full(gap + 1, -1, np.int32)
        code_of[own] = ranks[start : start + len(own)]
        codes.append(code_of.take(chunk.indices.fill_null(gap).to_numpy()))
        start += len(own)
    categories = pd.Index(names.to_numpy(False), dtype=object)
    return pd.Categorical.from_codes(np.concatenate(codes), categories, validate=False)
