"""Cutting the input into chunks, and choosing who reads them.

A chunk's bounds depend only on the input and the chunk size, so a run can be resumed on any
scheduler. Workers read Parquet that they can reach; the client streams everything else.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from operator import getitem
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from knn_dask.parallel.running import persist
from knn_dask.parallel.scheduler import current_client
from knn_dask.parallel.tasks import Call, task, value
from knn_dask.parallel.worker_files import ClientDisk, PathSignature, workers_can_see
from knn_dask.tables.files.blocks import Block, TableFile, rechunk
from knn_dask.tables.files.sources import Source
from knn_dask.tables.files.table import Table, named_blocks
from knn_dask.tables.formats.parquet import ParquetFile

#: Parquet cannot be entered in the middle of a row group. A worker holds a group of up to this
#: many cells while its chunks are classified; a larger one is streamed by the client.
_HELD_CELLS = 1 << 25


def count_chunks(group_rows: Sequence[Sequence[int]] | None, rows: int) -> int | None:
    """The number of chunks in Parquet files with these row groups. For text it is unknown."""
    if group_rows is None:
        return None
    return sum(-(-size // rows) for groups in group_rows for _, size in _runs(groups, rows))


class Chunk(NamedTuple):
    """`block` is the rows, or a call that gives them; it is None if the chunk is finished."""

    start: int
    rows: int
    block: Block | Call | None


def chunks(
    table: Table, names: Sequence[str], rows: int, finished: Container[int]
) -> Iterator[Chunk]:
    """Every chunk in order. Those whose first row is `finished` are read only to find the next.

    An input without rows gives one empty chunk, so that the output still has its columns.
    """
    on_workers = current_client() is not None and workers_can_see(table.sources[0].url)
    start = 0
    for source, file in table.files():
        if isinstance(file, ParquetFile):
            found = _parquet_chunks(source, file, names, start, rows, finished, on_workers)
        else:
            found = _streamed_chunks(source, file, names, start, rows)
        for chunk in found:
            start += chunk.rows
            yield chunk._replace(block=None) if chunk.start in finished else chunk
    if start == 0:
        nothing = dict.fromkeys(names, pa.array([], pa.string()))
        empty = Block(nothing, table.name, np.empty(0, np.int64))
        yield Chunk(0, 0, None if 0 in finished else empty)


def _streamed_chunks(
    source: Source, file: TableFile, names: Sequence[str], start: int, rows: int
) -> Iterator[Chunk]:
    for block in _on_client(source, file, names, rows):
        yield Chunk(start, len(block), block)
        start += len(block)


def _parquet_chunks(
    source: Source,
    file: ParquetFile,
    names: Sequence[str],
    start: int,
    rows: int,
    finished: Container[int],
    on_workers: bool,
) -> Iterator[Chunk]:
    """Their sizes come from the file's footer, not from what reading gives."""
    for groups, size in _runs(file.group_rows, rows):
        starts = range(start, start + size, rows)
        start += size
        blocks: Iterable[Block | Call | None]
        if all(first in finished for first in starts):
            blocks = [None] * len(starts)
        elif on_workers and size * len(names) <= _HELD_CELLS:
            blocks = _on_workers(source, file.row_groups(groups), names, starts)
        else:
            blocks = _on_client(source, file.row_groups(groups), names, rows)
        for first, block in zip(starts, blocks, strict=True):
            yield Chunk(first, min(rows, start - first), block)


def _runs(group_rows: Sequence[int], rows: int) -> Iterator[tuple[range, int]]:
    """Row groups in runs of at most `rows` rows, or else alone, with the rows of each run."""
    first = size = 0
    for group, more in enumerate(group_rows):
        if size and size + more > rows:
            yield range(first, group), size
            first, size = group, 0
        size += more
    if size:
        yield range(first, len(group_rows)), size


def _on_client(source: Source, file: TableFile, names: Sequence[str], rows: int) -> Iterator[Block]:
    return rechunk(named_blocks(source, file, names), rows, Block.concatenate)


def _on_workers(
    source: Source, file: TableFile, names: Sequence[str], starts: range
) -> Iterator[Call]:
    disk = ClientDisk(PathSignature.from_url(source.url))
    reading = Call(disk.read, _read_blocks, source, file, names, starts.step)
    blocks = reading if len(starts) == 1 else persist(task(value, reading), wait=False)
    for place in range(len(starts)):
        yield Call(getitem, blocks, place)


def _read_blocks(source: Source, file: TableFile, names: Sequence[str], rows: int) -> list[Block]:
    return list(_on_client(source, file, names, rows))
