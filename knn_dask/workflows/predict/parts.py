"""Writing an output of any size: one task and one Parquet part a chunk, published together."""

import heapq
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.engine.blocks import BlockRunner
from knn_dask.inspection.requirements import HeldBackError
from knn_dask.parallel.progress import progress
from knn_dask.parallel.running import stream
from knn_dask.parallel.tasks import Call, Task, task
from knn_dask.parallel.worker_files import UnsavedTable, finish_saving, try_saving, workers_can_see
from knn_dask.storage.folders import FolderWriter, publish, publish_joined
from knn_dask.storage.locations import Location, PathLike
from knn_dask.storage.marker import DamagedError, WrittenFile
from knn_dask.tables.formats.safe_csv import csv_bytes
from knn_dask.workflows.predict.input import Chunk
from knn_dask.workflows.predict.scores import ChunkCounts

OUTPUT_FORMAT_VERSION = 1
_COUNTS_KEY = b"knn-dask.tally"
_CHUNKING_KEY = b"knn-dask.chunking"
_PART = re.compile(r"part-([0-9]+)\.parquet")
_OTHER_FORMAT = re.compile(r"(?i)\.(tsv|txt|xlsx?|jsonl?|arff|gz|bz2|xz|zst|zip)$")
#: By default a chunk has at most about this many cells of input and output together.
MAX_CHUNK_CELLS = 1 << 21
MIN_CHUNK_ROWS = 64
#: The row estimate of a small file may be too low, which should not split it needlessly.
MIN_ESTIMATED_ROWS = 4096


@dataclass(frozen=True)
class OutputKind:
    """What sets one command's output apart from another's."""

    #: The kind in the folder's marker.
    name: str
    progress_label: str
    #: The pattern by which an earlier CSV output is recognised, and so may be replaced.
    csv_header: bytes
    parquet_options: dict[str, Any]
    #: The rows that a chunk's part must have.
    part_rows: Callable[[Chunk, ChunkCounts], int]

    def is_own_csv(self, head: bytes) -> bool:
        return bool(re.match(self.csv_header, head))


def check_chunk_rows(chunk_rows: int | None) -> None:
    if chunk_rows is not None and chunk_rows < 1:
        raise InputError(f"--chunk-rows must be at least 1, not {chunk_rows}.")


def chunk_size(runner: BlockRunner, n_queries: int, cells_per_row: int, asked: int | None) -> int:
    """The rows of a chunk: as many as were `asked` for, if the runner can take them."""
    if asked is not None:
        return min(asked, runner.max_block_rows or asked)
    # A chunk costs tasks for every shard, so it may be as large as one.
    max_cells = max(MAX_CHUNK_CELLS, runner.shard_cells)
    max_rows = max(max_cells // cells_per_row, MIN_CHUNK_ROWS)
    return min(runner.block_rows(max(n_queries, MIN_ESTIMATED_ROWS)), max_rows)


def refuse_nested(option: str, path: PathLike, *others: PathLike) -> None:
    """Refuse an output inside an input folder, where the next run would read it as input."""
    for other in others:
        if Location.from_path(other).holds(Location.from_path(path)):
            raise InputError(
                f"{option} {path} would replace or lie inside {other}; choose another path."
            )


@contextmanager
def publish_parts(
    out: PathLike, kind: OutputKind, inputs: Sequence[str], resume_key: str
) -> Iterator[FolderWriter]:
    """A folder for parts that become `out`: the folder itself, or one CSV file made from them."""
    name = Location.from_path(out).name
    if _OTHER_FORMAT.search(name):
        raise InputError(
            f"--out takes a folder for Parquet or a name that ends in .csv, not {out}."
        )
    if name.lower().endswith(".csv"):
        publishing = publish_joined(out, _as_csv, inputs, resume_key, kind.is_own_csv)
    else:
        publishing = publish(out, kind.name, OUTPUT_FORMAT_VERSION, inputs, resume_key)
    with publishing as folder:
        try:
            yield folder
        except (InputError, HeldBackError):  # A corrected run could not reuse the parts.
            for part in folder.names():
                folder.remove(part)
            raise


def _as_csv(folder: FolderWriter, names: list[str]) -> Iterator[bytes]:
    with progress("Writing CSV", len(names)) as advance:
        for name in names:
            yield csv_bytes(folder.read_table(name), header=name == names[0])
            advance()


class PartWriter:
    """Writes the parts that an interrupted run has not `finished`.

    If the bounds of the chunks depend on more than the folder's resume key, `chunking` must say on
    what. Parts that were cut in another way are then removed.
    """

    def __init__(self, folder: FolderWriter, kind: OutputKind, chunking: str = "") -> None:
        self._folder = folder
        self._kind = kind
        self._chunking = chunking.encode()
        #: The counts of the intact parts, by their first row.
        self.finished: dict[int, ChunkCounts] = {}
        for name in folder.names():
            if part := _PART.fullmatch(name):
                self._resume(name, int(part[1]))

    def _resume(self, name: str, start: int) -> None:
        with suppress(DamagedError):
            metadata = self._folder.resume_table(name).schema.metadata
            if metadata.get(_CHUNKING_KEY) == self._chunking:
                self.finished[start] = ChunkCounts.from_json(metadata[_COUNTS_KEY])
                return
        self._folder.remove(name)

    @property
    def resumed_rows(self) -> int:
        return sum(counts.rows for counts in self.finished.values())

    def write(
        self,
        chunks: Iterable[Chunk],
        part: Callable[[Chunk], Call],
        n_chunks: int | None,
        window: int | None,
    ) -> Generator[ChunkCounts, None, None]:
        """Yield every chunk's counts in order. ``part(chunk)`` computes a table and its counts."""
        planned: list[Chunk] = []
        total = n_chunks - len(self.finished) if n_chunks else None
        tasks = self._tasks(chunks, part, planned)
        # In order, so that of several faulty rows the first is always the one that is reported.
        label = self._kind.progress_label
        results = stream(tasks, label, total=total, window=window, in_order=True)

        def written() -> Iterator[tuple[int, ChunkCounts]]:
            for index, (saved, counts) in results:
                finish_saving(self._folder, saved)
                self._expect(planned[index], counts)
                yield planned[index].start, counts

        with closing(results):
            earlier = sorted(self.finished.items(), key=itemgetter(0))
            for _, counts in heapq.merge(earlier, written(), key=itemgetter(0)):
                yield counts

    def _tasks(
        self, chunks: Iterable[Chunk], part: Callable[[Chunk], Call], planned: list[Chunk]
    ) -> Iterator[Task]:
        shared = self._folder if workers_can_see(self._folder.location.url) else None
        options = self._kind.parquet_options
        for chunk in chunks:
            self._expect(chunk, self.finished.get(chunk.start, ChunkCounts()))
            if chunk.block is not None:
                planned.append(chunk._replace(block=None))
                yield task(write_part, shared, chunk.start, part(chunk), self._chunking, options)

    def _expect(self, chunk: Chunk, counts: ChunkCounts) -> None:
        self._folder.write_log.expect(part_name(chunk.start), self._kind.part_rows(chunk, counts))


def part_name(start: int) -> str:
    """Name a part by its first row, so that writing it twice does no harm."""
    return f"part-{start:013}.parquet"


def write_part(
    folder: FolderWriter | None,
    start: int,
    part: tuple[pa.Table, ChunkCounts],
    chunking: bytes,
    parquet_options: dict[str, Any],
) -> tuple[WrittenFile | UnsavedTable, ChunkCounts]:
    """Save a part with its counts in one file, so that a resumed run finds both or neither."""
    table, counts = part
    table = table.replace_schema_metadata({_COUNTS_KEY: counts.to_json(), _CHUNKING_KEY: chunking})
    return try_saving(folder, UnsavedTable(part_name(start), table, parquet_options)), counts
