"""Infer the types of a table's columns, and convert its cells to DataFrames."""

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
from knn_dask.storage.locations import PathLike
from knn_dask.tables.categories import may_have_variants, merge_variants
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.table import Table
from knn_dask.tables.frames import FrameMetadata
from knn_dask.tables.missing_codes import missing_code_notes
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


def read_table(path: PathLike | Sequence[PathLike], **options: Any) -> pd.DataFrame:
    """Read a CSV, Parquet, JSON Lines, xlsx, ARFF or KEEL table into a DataFrame.

    Parameters
    ----------
    path : path or list of paths
        A file, a folder, a glob or an fsspec URL. Several files are matched by column name.
    **options
        Whatever is not given is inferred from the file, except for the encoding.

        - ``separator``: one character, "tab", or "space" for any run of blanks.
        - ``decimal``, ``thousands``: the decimal mark ("." or ",") and the thousands mark.
        - ``encoding``: the text encoding, by default "utf-8".
        - ``missing``: further spellings of a missing value, in any column.
        - ``nominal``, ``text``: columns to read as categories, or as free text.
        - ``header``: whether the first row names the columns.
        - ``date_order``: "dmy" or "mdy", for dates such as 01/02/2024.
        - ``sheet``: the name of the worksheet in an xlsx file.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        Nominal columns are ``category``, dates ``datetime64``, free text strings, lists arrays
        and missing values NaN. ``attrs["target"]`` is the target that the file declares, or None;
        ``attrs["ranges"]`` holds the bounds in a KEEL header; ``attrs["notes"]`` says what was
        skipped or assumed.

    Raises
    ------
    InputError
        If the file is damaged, or could be read in more than one way.

    Examples
    --------
    >>> from knn_dask import read_table
    >>> read_table("data/samples/iris.csv").shape
    (150, 5)
    """
    table = Table(path, ReadOptions(**options))
    notes = table.drop_duplicate_columns()
    table.load(table.names)
    typed = TypedTable(table, table.names)
    frame = typed.frame(pa.concat_tables(batch for batch, _ in typed.batches(table.names)))
    for name, column in typed.types.items():
        if column.kind == "nominal" and not column.categories:
            _merge_spellings(frame, name)
    notes += typed.notes(table.names)
    notes += missing_code_notes(frame[table.first.target or table.names[-1]])
    frame.attrs.update(target=table.first.target, ranges=table.first.ranges, notes=notes)
    return frame


def _merge_spellings(frame: pd.DataFrame, name: str) -> None:
    """Merge the spelling variants of each category into the most frequent, as a model does."""
    if may_have_variants(frame[name].array.categories.tolist()):
        merged = merge_variants(frame[name].value_counts().to_dict())
        kept = frame[name].array.categories.drop(list(merged))
        frame[name] = pd.Categorical(frame[name].map(lambda c: merged.get(c, c)), kept)


class TypedTable:
    """Columns of a table, with the types that a first pass over all records has inferred."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        labels: str | None = None,
        row_names: str | None = None,
        target: str | None = None,
    ) -> None:
        """`labels` names a column of classes, and `row_names` one that is kept as text.

        Rows whose `target` is blank are left out, so their other cells do not affect the types.
        """
        self._target = target
        self._table = table
        self._row_names = row_names
        table.check_same_columns()
        stated = self._user_types()
        surveys = {name: ColumnSurvey(name, FILE_REMEDIES) for name in names if name not in stated}
        for name, declared in table.first.declared.items():
            if name in surveys:
                surveys[name].declare(declared)
        self.n_rows = 0
        self.n_kept = 0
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
        #: The table's options, with the order of day and month that was inferred.
        self.options = replace(table.options, date_order=table.date_order(times))

    def _user_types(self) -> dict[str, ColumnType]:
        nominal = self._table.require(self._table.options.nominal, "--nominal")
        text = self._table.require(self._table.options.text, "--text")
        if both := [name for name in nominal if name in text]:
            raise InputError(f"--nominal and --text both name {listed(both)}; choose one.")
        strings = [*text, self._row_names] if self._row_names else text
        stated = dict.fromkeys(nominal, ColumnType("nominal"))
        return stated | dict.fromkeys(strings, ColumnType("text"))

    def blocks(self, names: Sequence[str]) -> Iterator[tuple[dict[str, Cells], BoolArray]]:
        """Yield the cells of each block's kept rows, and a mask of those rows in the block."""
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
        """The cells in their column's type, with nulls where missing. A bad cell is an error."""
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
        """Convert a batch to a DataFrame whose dtypes do not depend on which rows it holds."""
        types = {name: self.types[name] for name in batch.column_names}
        columns = zip(types.items(), batch.columns, strict=True)
        values = {name: _to_pandas(cells, column) for (name, column), cells in columns}
        frame = pd.DataFrame(values, copy=False)
        text = [name for name, column in types.items() if column.kind == "text"]
        FrameMetadata(
            text=[name for name in text if name != self._row_names],
            units={name: column.unit for name, column in types.items() if column.unit},
            date_order=self.options.date_order,
        ).attach_to(frame)
        return frame


def _arrow_type(column: ColumnType) -> pa.DataType:
    return pa.int64() if column.whole else _ARROW_TYPES[column.kind]


def _numbers(cells: Cells, column: ColumnType) -> pa.Array:
    numbers = cells.numbers(column.unit)
    missing = np.isnan(numbers)
    mask = missing if missing.any() else None
    if not column.whole:
        return pa.array(numbers, mask=mask)
    if cells.stored_kind == "number":  # These may be too large for floats.
        return pc.if_else(missing, None, cells.raw).cast(pa.int64())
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
    """Unify the chunks' dictionaries: first the declared categories, then the others, sorted."""
    chunks = [(chunk, chunk.indices.unique().drop_null().to_numpy()) for chunk in cells.chunks]
    dictionaries = [chunk.dictionary.take(used) for chunk, used in chunks]
    spellings = pa.chunked_array(dictionaries, pa.string()).combine_chunks()
    ranks = pc.rank(spellings, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    index_of_rank = np.empty(ranks.max(initial=-1) + 1, np.int64)
    index_of_rank[ranks] = np.arange(len(ranks))
    names = spellings.take(index_of_rank)
    if declared:
        names = pa.concat_arrays([pa.array(declared, pa.string()), names]).unique()
        ranks = pc.index_in(spellings, names).to_numpy()
    codes = [np.empty(0, np.int32)]
    start = 0
    for chunk, used in chunks:
        null_index = len(chunk.dictionary)
        code_of_index = np.full(null_index + 1, -1, np.int32)
        code_of_index[used] = ranks[start : start + len(used)]
        codes.append(code_of_index.take(chunk.indices.fill_null(null_index).to_numpy()))
        start += len(used)
    categories = pd.Index(names.to_numpy(False), dtype=object)
    return pd.Categorical.from_codes(np.concatenate(codes), categories, validate=False)
