"""Searching for chunks of queries, and turning their nearest rows into pairs."""

from collections import Counter
from collections.abc import Container, Generator, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import Answer, IntArray
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import make_runner
from knn_dask.engine.row_metadata import RowIds
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NO_ROW, TIE_TOLERANCE
from knn_dask.parallel.running import broadcast
from knn_dask.parallel.shards import ShardedRows, even_slices
from knn_dask.parallel.tasks import Call, task, value
from knn_dask.workflows.predict.input import (
    Chunk,
    EncodedChunk,
    PredictionInput,
    count_chunks,
    iter_chunks,
    read_chunk,
)
from knn_dask.workflows.predict.parts import PartWriter, chunk_size
from knn_dask.workflows.predict.scores import ChunkCounts

#: The output's row, rank, neighbor_row and distance, for sizing the chunks.
COLUMNS_PER_PAIR = 4


@dataclass(frozen=True)
class PairBuilder:
    """Turns the nearest rows of a chunk into a part of the output. It is sent to workers."""

    max_distance: float
    reference_ids: RowIds | None
    #: The type of the queries' own identifiers, if they come from a file that has them.
    id_type: pa.DataType | None

    def reference_part(self, rows: Rows, answer: Answer) -> tuple[pa.Table, ChunkCounts]:
        ids = None if self.reference_ids is None else self.reference_ids.lookup(rows.number)
        return self._build(rows.number, ids, answer)

    def file_part(self, chunk: EncodedChunk, answer: Answer) -> tuple[pa.Table, ChunkCounts]:
        ids = None if self.id_type is None else chunk.queries.ids[0].cast(self.id_type)
        table, counts = self._build(chunk.positions, ids, answer)
        counts.unseen = Counter(chunk.queries.unseen)
        return table, counts

    def _build(
        self, numbers: IntArray, ids: pa.Array | None, answer: Answer
    ) -> tuple[pa.Table, ChunkCounts]:
        distance, row = answer["distance"], answer["row"]
        is_pair = (row != NO_ROW) & (distance <= self.max_distance * (1 + TIE_TOLERANCE))
        query, place = np.nonzero(is_pair)
        columns = {
            "row": numbers[query],
            "rank": place + 1,
            "neighbor_row": row[is_pair],
            "distance": distance[is_pair],
        }
        if ids is not None:
            columns["id"] = ids.take(query)
        if self.reference_ids is not None:
            columns["neighbor_id"] = self.reference_ids.lookup(columns["neighbor_row"])
        n_without = int(np.count_nonzero(~is_pair[:, 0]))
        counts = ChunkCounts(rows=len(numbers), pairs=len(query), without_neighbors=n_without)
        return pa.table(columns), counts


class JoinTasks:
    """The tasks that search for the rows of `source`, or else for the model's own, in chunks."""

    def __init__(
        self,
        model: Model,
        source: PredictionInput | None,
        k: int,
        max_distance: float | None,
        chunk_rows: int | None,
    ) -> None:
        self._rows = model.rows.without_baseline()
        self._source = source
        k = min(k, model.n_rows)
        outputs = Outputs(prediction=False, n_nearest=k, skips_own_row=source is None)
        self._runner = make_runner(model, outputs)
        self._builder = PairBuilder(
            max_distance=np.inf if max_distance is None else max_distance,
            reference_ids=model.ids,
            id_type=source and next(iter(source.id_types.values()), None),
        )
        n_queries = source.estimated_rows if source else model.n_rows
        width = model.schema.width + COLUMNS_PER_PAIR * k
        self._chunk_rows = chunk_size(self._runner, n_queries, width, chunk_rows)

    @property
    def chunking(self) -> str:
        """What the bounds of the chunks depend on. Shards follow the workers' memory."""
        return repr((self._chunk_rows, None if self._source else max(self._rows.sizes)))

    def run(self, parts: PartWriter) -> Generator[ChunkCounts, None, None]:
        source, runner, size = self._source, self._runner, self._chunk_rows
        builder = broadcast(self._builder)
        reader = source and broadcast(source.reader)

        def part(chunk: Chunk) -> Call:
            if source is None:
                rows = task(value, chunk.block)
                return Call(PairBuilder.reference_part, builder, rows, runner.task(rows))
            read = task(read_chunk, reader, chunk.start, chunk.block, False)
            answer = runner.task(Call(EncodedChunk.as_rows, read))
            return Call(PairBuilder.file_part, builder, read, answer)

        if source is None:
            chunks = list(_own_chunks(self._rows, size, parts.finished))
            return parts.write(chunks, part, len(chunks), runner.window)
        return parts.write(
            iter_chunks(source.table, source.reader.names, size, parts.finished),
            part,
            count_chunks(source.group_rows, size),
            runner.window,
        )


def _own_chunks(rows: ShardedRows, max_rows: int, finished: Container[int]) -> Iterator[Chunk]:
    start = 0
    for size, blocks in zip(rows.sizes, rows.blocks(max_rows), strict=True):
        for span, block in zip(even_slices(size, max_rows), blocks, strict=True):
            yield Chunk(start, span.stop - span.start, None if start in finished else block)
            start += span.stop - span.start
