"""A table whose columns have been surveyed, as typed chunks and as DataFrames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from knn_dask.io.blocks import Block
from knn_dask.io.parsing.cells import Cells
from knn_dask.io.parsing.survey import ColumnSurvey, ColumnType
from knn_dask.io.table import Table

_ARROW_TYPES = {
    "number": pa.float64(),
    "time": pa.timestamp("us"),
    "flag": pa.bool_(),
    "text": pa.string(),
}


class TypedTable:
    """Some columns of a table, each with one type that a first pass over all records has settled.

    Attributes:
        options: The table's options, with the order of day and month that its dates prove.
    """

    def __init__(self, table: Table, names: Sequence[str], target: str | None = None) -> None:
        self._table = table
        table.check_same_columns()
        nominal = set(table.require(table.options.nominal, "--nominal"))
        surveys = {name: ColumnSurvey(name) for name in names if name not in nominal}
        for block in table.blocks(names):
            for name, survey in surveys.items():
                survey.add(Cells(block, name, table.options))
        self.types = dict.fromkeys(names, ColumnType("text"))
        self.types |= {name: s.decide(is_target=name == target) for name, s in surveys.items()}
        for name, declared in table.first.declared.items():
            if name in surveys and not surveys[name].rows:
                self.types[name] = ColumnType(declared.kind, categories=declared.categories)
        times = [name for name, column in self.types.items() if column.kind == "time"]
        self.options = replace(table.options, date_order=table.date_order(times))

    def notes(self, names: Sequence[str]) -> list[str]:
        """What the user should know about how the file and these columns were read."""
        return [*self._table.first.notes, *(n for name in names if (n := self.types[name].note))]

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """The named columns, converted block by block. There is always at least one batch."""
        schema = pa.schema([(name, _arrow_type(self.types[name])) for name in names])
        yield schema.empty_table()
        for block in self._table.blocks(names):
            yield pa.table([self.convert(block, name) for name in names], schema=schema)

    def convert(self, block: Block, name: str) -> pa.Array:
        column, cells = self.types[name], Cells(block, name, self.options)
        values = cells.convert(column.kind)
        if not column.whole:
            return values
        if pa.types.is_integer(cells.raw.type):  # These may be too large for floats.
            values = pc.if_else(values.is_valid(), cells.raw, None)
        return values.cast(pa.int64())

    def frame(self, batch: pa.Table) -> pd.DataFrame:
        """A NumPy-backed frame whose dtypes do not depend on which rows `batch` holds."""
        columns = zip(batch.column_names, batch.columns, strict=True)
        return pd.DataFrame({name: _to_pandas(cells, self.types[name]) for name, cells in columns})


def _arrow_type(column: ColumnType) -> pa.DataType:
    return pa.int64() if column.whole else _ARROW_TYPES[column.kind]


def _to_pandas(cells: pa.ChunkedArray, column: ColumnType) -> Any:
    if column.kind == "text":
        seen = sorted(cells.unique().drop_null().to_pylist())
        return _categorical(cells, list(dict.fromkeys([*column.categories, *seen])))
    if column.kind == "flag" and column.gaps:
        return _categorical(cells, [False, True])
    if column.whole and column.gaps:
        return cells.cast(pa.float64(), safe=False).to_numpy()
    return cells.to_numpy()


def _categorical(cells: pa.ChunkedArray, categories: list[Any]) -> pd.Categorical:
    codes = pc.index_in(cells, pa.array(categories, cells.type)).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes, pd.Index(categories, dtype=object))
