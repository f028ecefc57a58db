"""Cutting the input into chunks, and choosing who reads them.

A chunk's bounds depend only on the input and the chunk size, so a run can be resumed on any
scheduler. Workers read Parquet that they can reach; the client streams everything else.
"""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.io.blocks import Block, TableFile, rechunk
from knn_dask.io.formats.parquet import ParquetFile
from knn_dask.io.sources import Source
from knn_dask.io.table import Table, named_blocks
from knn_dask.parallel.running import persist
from knn_dask.parallel.scheduler import current_client, workers_can_see
from knn_dask.parallel.tasks import Call, task

#: Parquet cannot be entered in the middle of a row group. A worker holds a group of up to this
#: many cells while its chunks are classified; a larger one is streamed by the client.
_HELD_CELLS = 1 << 25


def count_chunks(group_rows: Sequence[Sequence[int]] | None, rows: int) -> int | None:
    """The number of chunks in Parquet files with these row groups. For text it is unknown."""
    if group_rows is None:
        return None
    return sum(-(-size // rows) for groups in group_rows for _, size in _runs(groups, rows))


def chunks(
    table: Table, names: Sequence[str], rows: int, finished: Container[int]
) -> Iterator[tuple[int, Any]]:
    """The first row of each chunk that is not `finished`, and its block, or a call that gives it.

    An input without rows gives one empty chunk, so that the output still has its columns.
    """
    start, on_workers = 0, None
    for source, file in table.files():
        if not isinstance(file, ParquetFile):
            for block in rechunk(named_blocks(source, file, names), rows, Block.joined):
                if start not in finished:
                    yield start, block
                start += len(block)
            continue
        if on_workers is None:
            on_workers = current_client() is not None and workers_can_see(source.url)
        for groups, size in _runs(file.group_rows, rows):
            starts = range(start, start + size, rows)
            start += size
            if all(first in finished for first in starts):
                continue
            read = _on_workers if on_workers and size * len(names) <= _HELD_CELLS else _on_client
            blocks = read(source, file.row_groups(groups), names, starts)
            yield from (
                pair for pair in zip(starts, blocks, strict=True) if pair[0] not in finished
            )
    if start == 0 and 0 not in finished:
        nothing = dict.fromkeys(names, pa.array([], pa.string()))
        yield 0, Block(nothing, table.name, np.empty(0, np.int64))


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


def _on_client(
    source: Source, file: TableFile, names: Sequence[str], starts: range
) -> Iterator[Any]:
    return rechunk(named_blocks(source, file, names), starts.step, Block.joined)


def _on_workers(
    source: Source, file: TableFile, names: Sequence[str], starts: range
) -> Iterator[Any]:
    if len(starts) == 1:
        yield Call(_pick, Call(_read_chunks, source, file, names, starts), 0)
        return
    held = persist(task(_read_chunks, source, file, names, starts), wait=False)
    for place in range(len(starts)):
        yield Call(_pick, held, place)


def _read_chunks(
    source: Source, file: TableFile, names: Sequence[str], starts: range
) -> list[Block]:
    return list(_on_client(source, file, names, starts))


def _pick(blocks: Sequence[Block], place: int) -> Block:
    return blocks[place]
