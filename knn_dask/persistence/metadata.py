"""The groups, times and text hashes of a model's rows, from which it can relearn."""

from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.storage.folders import FolderReader, FolderWriter

METADATA_FILE = "metadata.parquet"
#: The fields of `RowMetadata` that are columns of that file.
_COLUMN_TYPES = {
    "groups": pa.int64(),
    "group_hashes": pa.uint64(),
    "time": pa.float64(),
    "time_values": pa.float64(),
    "text_hashes": pa.uint64(),
}
#: Its fields that are in the description.
_FLAGS = ("detect_time", "groups_are_dates", "times_are_dates")
_STORED_TOGETHER = (("groups", "group_hashes"), ("time", "time_values"))


def write_metadata(metadata: RowMetadata, folder: FolderWriter) -> dict[str, Any]:
    """Write the file, if there is a column for it, and return the description."""
    fields = vars(metadata)
    columns = {name: fields[name] for name in _COLUMN_TYPES if fields[name] is not None}
    if columns:
        folder.write_table(METADATA_FILE, pa.table(columns))
    return {"columns": list(columns)} | {name: fields[name] for name in _FLAGS}


def read_metadata(stored: Any, folder: FolderReader, n_rows: int) -> RowMetadata:
    fields: dict[str, Any] = {name: bool(stored[name]) for name in _FLAGS}
    names = list(stored["columns"])
    if any((first in names) != (second in names) for first, second in _STORED_TOGETHER):
        raise ValueError("a column of the rows' metadata is absent")
    if names:
        table = folder.read_table(METADATA_FILE)
        for name in names:
            column = table[name]
            if column.type != _COLUMN_TYPES[name] or len(column) != n_rows or column.null_count:
                raise ValueError("the metadata do not fit the rows")
            fields[name] = np.array(column)
    metadata = RowMetadata(**fields)
    if metadata.groups is not None and metadata.groups.min() < 0:
        raise ValueError("a group's code is negative")
    return metadata
