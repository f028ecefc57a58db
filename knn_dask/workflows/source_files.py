"""Facts about source files that a model records: digests, row ranges and units."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.model import SourceFile
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.files.table import Table, TableRequest, named_blocks, table_name
from knn_dask.tables.parsing.times import DURATION


def source_name(path: PathLike | Sequence[PathLike]) -> str:
    """The table's name as it was given, without the parts of a URL that may hold a secret."""
    paths = [path] if isinstance(path, str | os.PathLike) else path
    # fsspec chains URLs with "::".
    return table_name(["::".join(map(_public_part, os.fspath(one).split("::"))) for one in paths])


def _public_part(path: str) -> str:
    if "://" not in path:
        return path
    url = urlsplit(path)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def file_digest(source: Source, options: ReadOptions) -> str:
    """A hash of the file's content, which its name and its compression do not change.

    The chosen sheet and the values of `key=value` folders count as content.
    """
    content = (source.digest(), options.sheet, source.partition)
    return hashlib.sha256(repr(content).encode()).hexdigest()


def training_files(
    table: Table, target: str, digests: Sequence[str], last_row: int
) -> tuple[SourceFile, ...]:
    """The files of a fit, whose rows are numbered by their position among all the records."""
    starts = [0]
    for source, file in table.files():
        if len(starts) == len(digests):  # The last file has all the remaining rows.
            break
        starts.append(starts[-1] + sum(map(len, named_blocks(source, file, [target]))))
    bounds = np.minimum([*starts, last_row + 1], last_row + 1).tolist()
    return tuple(
        SourceFile(digest, start, stop)
        for digest, (start, stop) in zip(digests, pairwise(bounds), strict=False)
    )


def dropped_columns(request: TableRequest, rows: IntArray) -> dict[str, pd.Series]:
    """The text of the columns that `--drop` names, for these rows. Unreadable ones are left out."""
    table, columns = request.open(), {}
    for name in table.require(request.drop, "--drop"):
        with suppress(InputError):
            blocks = [block[name].text().dictionary_encode() for block in table.blocks([name])]
            columns[name] = pa.chunked_array(blocks).to_pandas().iloc[rows]
    return columns


def column_unit(table: Table, name: str) -> str | None:
    """The unit in the first block that has values: "" for bare numbers, None if there are none."""
    for block in table.blocks([name]):
        cells = block[name]
        if cells.plain_numbers is not None and np.isfinite(cells.plain_numbers).any():
            return ""
        if cells.plain_numbers is None:
            if cells.has_compound_durations():
                return DURATION
            spellings = cells.distinct.spellings
            if spellings.amounts or np.isfinite(spellings.numbers[0]).any():
                return next(filter(None, spellings.amounts.units if spellings.amounts else ()), "")
    return None
