"""A model's training rows in its folder: one Parquet file a shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import Floats
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shard_files import open_shards, write_shards
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.storage.folders import FolderReader, FolderWriter
from knn_dask.storage.marker import damaged


def _file(shard: int) -> str:
    return f"rows/{shard:05}.parquet"


def _as_table(rows: Rows, *notes: Floats) -> pa.Table:
    columns: dict[str, Any] = {"row": rows.number, "class": rows.label}
    for prefix, matrix in [("x", rows.values), *((f"note{i}_", n) for i, n in enumerate(notes))]:
        columns |= {f"{prefix}{j}": column for j, column in enumerate(matrix.T.copy())}
    return pa.table(columns)


def write_rows(folder: FolderWriter, rows: ShardedRows, notes: Sequence[Shards[Floats]]) -> None:
    names = [_file(shard) for shard in range(len(rows.sizes))]
    write_shards(folder, names, rows.shards.map(_as_table, *notes), rows.sizes)


@dataclass(frozen=True)
class StoredRows:
    """What the rows must look like. Kernels trust their input, so all of it is checked here."""

    folder: FolderReader
    sizes: Sequence[int]
    width: int
    levels: tuple[int, ...]
    classes: int
    #: The width of each note.
    notes: Mapping[str, int]

    def open(self, sharded: bool) -> tuple[ShardedRows, dict[str, Shards[Floats]]]:
        """The rows and their notes. Shards are read when a task needs them."""
        names = [_file(shard) for shard in range(len(self.sizes))]
        shards = (
            open_shards(self.folder, names, self._read) if sharded else Shards.whole(self._read(0))
        )
        notes = {key: shards.map(itemgetter(i)) for i, key in enumerate(self.notes, 1)}
        return ShardedRows(shards.map(itemgetter(0)), self.sizes, self.width), notes

    def _read(self, shard: int) -> list[Any]:
        table, widths = self.folder.read_table(_file(shard)), [self.width, *self.notes.values()]
        kinds = [pa.int64()] * 2 + [pa.float64()] * (table.num_columns - 2)
        shaped = table.shape == (self.sizes[shard], 2 + sum(widths)) and table.schema.types == kinds
        if not shaped or any(column.null_count for column in table.columns):
            raise damaged(self.folder.root, f"{_file(shard)} does not match model.json")
        number, label, *columns = (column.to_numpy() for column in table.columns)
        ends = np.cumsum([0, *widths])
        values, *notes = (np.column_stack(columns[a:b]) for a, b in pairwise(ends))
        rows = Rows(values, label.copy(), number.copy())
        del table, columns
        pa.default_memory_pool().release_unused()
        if not (self._in_range(rows) and all(np.isfinite(note).all() for note in notes)):
            raise damaged(self.folder.root, f"{_file(shard)} holds impossible values")
        return [rows, *notes]

    def _in_range(self, rows: Rows) -> bool:
        codes = rows.values[:, self.width - len(self.levels) :]
        return bool(
            ((codes >= 0) & (codes < self.levels)).all()
            and ((rows.label >= 0) & (rows.label < self.classes)).all()
            and (np.diff(rows.number, prepend=-1) > 0).all()
            and not np.isinf(rows.values).any()
        )
