"""The tasks that answer the chunks of a prediction run and write its parts."""

import heapq
from collections.abc import Generator, Iterator
from contextlib import closing
from operator import getitem, itemgetter

from knn_dask.engine.blocks import BlockRunner
from knn_dask.engine.model import Model, RowFinder
from knn_dask.engine.predict import make_runner
from knn_dask.parallel.running import broadcast, stream
from knn_dask.parallel.tasks import Call, Task, task
from knn_dask.parallel.worker_files import finish_saving, workers_can_see
from knn_dask.storage.folders import FolderWriter
from knn_dask.workflows.predict.bad_rows import ReadChunk, read_chunk
from knn_dask.workflows.predict.chunks import Chunk, chunks, count_chunks
from knn_dask.workflows.predict.counts import ChunkCounts
from knn_dask.workflows.predict.extras import Extras
from knn_dask.workflows.predict.input import PredictionInput
from knn_dask.workflows.predict.output import PartMaker
from knn_dask.workflows.predict.parts import part_name, write_part

#: By default a chunk has at most about this many cells of input and output together.
_CHUNK_CELLS = 1 << 21
#: A guess at the rows of a small file may be too low, and should not split it needlessly.
_LEAST_ESTIMATE = 4096
_NEIGHBOR_COLUMNS = 6


class ChunkTasks:
    """Chunks have up to so many `rows`. If the source keeps ragged rows, bad rows are set aside."""

    def __init__(
        self,
        source: PredictionInput,
        model: Model,
        maker: PartMaker,
        chunk_rows: int | None,
    ) -> None:
        self._maker = maker
        self._source = source
        self._model = model
        self._runner = make_runner(model.persisted(), maker.outputs())
        self.rows = _chunk_rows(
            chunk_rows, self._runner, model, maker.extras, source.estimated_rows
        )

    def run(
        self, folder: FolderWriter, finished: dict[int, ChunkCounts]
    ) -> Generator[ChunkCounts, None, None]:
        """Write the parts that are not `finished`, and give every chunk's counts in order."""
        planned: list[Chunk] = []
        n_chunks = count_chunks(self._source.group_rows, self.rows)
        total = n_chunks - len(finished) if n_chunks else None
        tasks = self._tasks(folder, finished, planned)
        window = self._runner.window
        # In order, so that of several faulty rows the first is always the one that is reported.
        with closing(
            stream(tasks, "Predicting", total=total, window=window, in_order=True)
        ) as results:

            def written() -> Iterator[tuple[int, ChunkCounts]]:
                for place, (tried, counts) in results:
                    finish_saving(folder, tried)
                    _expect(folder, planned[place], counts)
                    yield planned[place].start, counts

            earlier = sorted(finished.items(), key=itemgetter(0))
            for _, counts in heapq.merge(earlier, written(), key=itemgetter(0)):
                yield counts

    def _tasks(
        self, folder: FolderWriter, finished: dict[int, ChunkCounts], planned: list[Chunk]
    ) -> Iterator[Task]:
        source = self._source
        shared = folder if workers_can_see(folder.location.url) else None
        reader, maker = broadcast(source.reader), broadcast(self._maker)
        finder = RowFinder(self._model.rows) if self._maker.extras.explain else None
        for chunk in chunks(source.table, source.reader.names, self.rows, finished):
            _expect(folder, chunk, finished.get(chunk.start, ChunkCounts()))
            if chunk.block is None:
                continue
            planned.append(chunk._replace(block=None))
            read = task(read_chunk, reader, chunk.start, chunk.block, source.options.keep_ragged)
            answer = self._runner.task(Call(ReadChunk.as_rows, read))
            neighbors = finder.task(task(getitem, answer, "neighbor_row")) if finder else None
            part = Call(PartMaker.make, maker, read, answer, neighbors)
            yield task(write_part, shared, chunk.start, part)


def _expect(folder: FolderWriter, chunk: Chunk, counts: ChunkCounts) -> None:
    """Every row of the input must be either in its part or listed as bad."""
    folder.write_log.expect(part_name(chunk.start), chunk.rows - len(counts.bad_rows))


def _chunk_rows(
    given: int | None, runner: BlockRunner, model: Model, extras: Extras, queries: int
) -> int:
    if given is not None:
        return min(given, runner.max_block_rows or given)
    width = model.schema.width + model.target.width + _NEIGHBOR_COLUMNS * extras.explain
    return min(runner.block_rows(max(queries, _LEAST_ESTIMATE)), max(_CHUNK_CELLS // width, 64))
