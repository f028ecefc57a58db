"""Parquet files, read a few pages at a time however large their row groups are."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from knn_dask.tables.files.blocks import Block, TableFile
from knn_dask.tables.files.sources import Source
from knn_dask.tables.frames import is_text, plain_array
from knn_dask.tables.names import tidy_names
from knn_dask.tables.parsing.cells import DeclaredType
from knn_dask.tables.parsing.numbers import DEFAULT_STYLES

_BLOCK_ROWS = 2**16
MIN_BLOCK_ROWS = 256
_BLOCK_CELLS = 2**20
_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")


class ParquetFile(TableFile):
    """One Parquet file."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source
        with source.open() as stream:
            file = _open(stream)
            schema = file.schema_arrow
            footer = file.metadata
        #: The number of rows in each row group.
        self.group_rows = [footer.row_group(g).num_rows for g in range(footer.num_row_groups)]
        self._groups = range(footer.num_row_groups)
        # `written_order` is the column order of the DataFrame that was saved, if it was one.
        indexes, self.written_order = _pandas_layout(schema)
        # pandas stores its index last, where it would be taken for the target.
        fields = sorted(
            (field for field in schema if not field.name.startswith(_UNNAMED_INDEXES)),
            key=lambda field: field.name not in indexes,
        )
        self.names = tidy_names([field.name for field in fields], source.name)
        self._fields = dict(zip(self.names, fields, strict=True))
        categorical = _pandas_categoricals(schema)
        for name, field in self._fields.items():
            if pa.types.is_dictionary(field.type) or field.name in categorical:
                self.declared[name] = DeclaredType("nominal", literal=True)
            elif is_text(field.type):
                self.declared[name] = DeclaredType("text")

    def row_groups(self, groups: range) -> "ParquetFile":
        """The part of the file that these row groups make up."""
        part = copy(self)
        part._groups = groups
        return part

    def stored_type(self, name: str) -> pa.DataType:
        field = self._fields.get(name, pa.field(name, pa.string()))
        dtype = field.type
        return dtype if pa.types.is_null(dtype) else plain_array(pa.nulls(0, dtype), field).type

    def blocks(self, names: Sequence[str]) -> Iterator[Block]:
        fields = {name: self._fields[name] for name in names or self.names[:1]}
        row = sum(self.group_rows[: self._groups.start]) + 1
        batch_size = min(_BLOCK_ROWS, max(MIN_BLOCK_ROWS, _BLOCK_CELLS // len(fields)))
        stored_names = [field.name for field in fields.values()]
        with self._source.open() as stream:
            file = _open(stream)
            for group in self._groups:
                for batch in file.iter_batches(
                    batch_size, [group], stored_names, use_threads=False
                ):
                    columns = {name: plain_array(batch[f.name], f) for name, f in fields.items()}
                    row_numbers = np.arange(row, row + batch.num_rows)
                    row += batch.num_rows
                    yield Block(
                        columns,
                        self._source.name,
                        row_numbers,
                        styles=DEFAULT_STYLES,
                        declared=self.declared,
                    )


def _open(stream: IO[bytes]) -> pq.ParquetFile:
    # Without a buffer size, a whole column of a row group is fetched at once.
    # In nanoseconds, an INT96 time beyond 2262 would overflow.
    return pq.ParquetFile(
        stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def _pandas_layout(schema: pa.Schema) -> tuple[list[object], list[str]]:
    """The index columns, and all the others in order, as pandas recorded them."""
    try:
        recorded = schema.pandas_metadata
        indexes = list(recorded["index_columns"])
        return indexes, [str(c["name"]) for c in recorded["columns"] if c["name"] not in indexes]
    except (TypeError, KeyError, ValueError):
        return [], []


def _pandas_categoricals(schema: pa.Schema) -> set[str]:
    """The columns that pandas held as categories. Arrow restores only those of text."""
    try:
        columns = schema.pandas_metadata["columns"]
        return {c["field_name"] for c in columns if c["pandas_type"] == "categorical"}
    except (TypeError, KeyError, ValueError):
        return set()
