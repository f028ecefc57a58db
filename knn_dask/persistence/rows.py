"""A model's training rows in its folder: one Parquet file a shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import FloatArray
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shard_files import open_shards, write_shards
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.storage.folders import FolderReader, FolderWriter
from knn_dask.storage.marker import damaged

FOLDER = "rows/"
_WEIGHT_COLUMN = "weight"


def _file_name(shard: int) -> str:
    return f"{FOLDER}{shard:05}.parquet"


def _file_names(n_shards: int) -> list[str]:
    return [_file_name(shard) for shard in range(n_shards)]


def _as_table(rows: Rows, *row_data: FloatArray) -> pa.Table:
    label = "class" if rows.has_classes else "value"
    columns: dict[str, Any] = {"row": rows.number, label: rows.label}
    matrices = {"x": rows.values, "baseline": rows.baseline_or_empty}
    matrices |= {f"data{i}_": matrix for i, matrix in enumerate(row_data)}
    for prefix, matrix in matrices.items():
        columns |= {f"{prefix}{j}": column for j, column in enumerate(matrix.T.astype(float, "C"))}
    return pa.table(columns if rows.weight is None else columns | {_WEIGHT_COLUMN: rows.weight})


def write_rows(
    folder: FolderWriter, rows: ShardedRows, row_data: Sequence[Shards[FloatArray]]
) -> None:
    names = _file_names(len(rows.sizes))
    write_shards(folder, names, rows.shards.map(_as_table, *row_data), rows.sizes)


@dataclass(frozen=True)
class StoredRows:
    """Reads the rows, and checks them against the description, since kernels trust their input."""

    folder: FolderReader
    sizes: Sequence[int]
    layout: Layout
    n_classes: int
    #: The width of the rows' baseline.
    n_outputs: int
    #: The number of columns in each matrix of what the rules learned about the rows.
    widths: Sequence[int]

    def open(self, sharded: bool) -> tuple[ShardedRows, list[Shards[FloatArray]]]:
        """The rows and their data. Shards are read when a task needs them."""
        if len(self.sizes) != sum(name.startswith(FOLDER) for name in self.folder.names()):
            raise ValueError("the shards are not those of the folder")
        shards: Shards[list[Any]]
        if sharded:
            shards = open_shards(self.folder, _file_names(len(self.sizes)), self._read)
        else:
            shards = Shards.whole(self._read(0))
        rows, *row_data = (shards.map(itemgetter(i)) for i in range(1 + len(self.widths)))
        return ShardedRows(rows, self.sizes, self.layout.width, self.n_outputs), row_data

    def _read(self, shard: int) -> list[Any]:
        table = self.folder.read_table(_file_name(shard))
        baseline_widths = [self.n_outputs] if self.n_outputs else []
        ends = np.cumsum([0, self.layout.width, *baseline_widths, *self.widths])
        weighted = table.column_names[-1:] == [_WEIGHT_COLUMN]
        if not self._has_shape(table, self.sizes[shard], int(ends[-1]) + int(weighted)):
            raise damaged(self.folder.root, f"{_file_name(shard)} does not match model.json")
        number, label, *columns = (column.to_numpy() for column in table.columns)
        values, *row_data = (np.column_stack(columns[a:b]) for a, b in pairwise(ends))
        weight = columns[-1].copy() if weighted else None
        rows = Rows(values, label.copy(), number.copy(), weight)
        del table, columns  # Arrow's pool would otherwise keep a second copy of the shard.
        pa.default_memory_pool().release_unused()
        if not (self._in_range(rows) and all(np.isfinite(matrix).all() for matrix in row_data)):
            raise damaged(self.folder.root, f"{_file_name(shard)} holds impossible values")
        if self.n_outputs:
            rows = rows.with_baseline(row_data.pop(0))
        return [rows, *row_data]

    def _has_shape(self, table: pa.Table, n_rows: int, n_floats: int) -> bool:
        label = pa.int64() if self.n_classes else pa.float64()
        if len(table) != n_rows or table.num_columns != 2 + n_floats:
            return False
        has_nulls = any(column.null_count for column in table.columns)
        types = [pa.int64(), label, *[pa.float64()] * n_floats]
        return not has_nulls and table.schema.types == types

    def _in_range(self, rows: Rows) -> bool:
        codes = rows.values[:, self.layout.numeric :]
        return bool(
            ((codes >= 0) & (codes < self.layout.levels)).all()
            and labels_in_range(rows.label, self.n_classes)
            and (np.isfinite(rows.weight_or_ones) & (rows.weight_or_ones > 0)).all()
            and (np.diff(rows.number, prepend=-1) > 0).all()
            and not np.isinf(rows.values).any()
        )


def labels_in_range(labels: Any, n_classes: int) -> bool:
    """Whether these are class indices or, if there are no classes, finite numbers."""
    if n_classes:
        return labels.dtype == np.int64 and bool(((labels >= 0) & (labels < n_classes)).all())
    return labels.dtype == np.float64 and bool(np.isfinite(labels).all())
