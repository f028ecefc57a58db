"""The parts in which predictions are stored, a chunk each, and how they become the output."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.inspection.requirements import HeldBackError
from knn_dask.parallel.progress import progress
from knn_dask.parallel.worker_files import UnsavedTable, try_saving
from knn_dask.storage.folders import FolderWriter, publish, publish_joined
from knn_dask.storage.locations import Location, PathLike
from knn_dask.storage.marker import DamagedError, WrittenFile
from knn_dask.tables.formats.safe_csv import csv_bytes
from knn_dask.workflows.predict.counts import ChunkCounts

KIND = "predictions"
FORMAT_VERSION = 1
_COUNTS_KEY = b"knn-dask.tally"
_PART = re.compile(r"part-([0-9]+)\.parquet")
_OTHER_FORMAT = re.compile(r"(?i)\.(tsv|txt|xlsx?|jsonl?|arff|gz|bz2|xz|zst|zip)$")
_PARQUET_OPTIONS = {
    "use_dictionary": ["prediction"],
    "column_encoding": {"row": "DELTA_BINARY_PACKED"},
    "write_statistics": ["row"],
}


def part_name(start: int) -> str:
    """A part goes by its first row, so that writing it twice does no harm."""
    return f"part-{start:013}.parquet"


def write_part(
    folder: FolderWriter | None, start: int, part: tuple[pa.Table, ChunkCounts]
) -> tuple[WrittenFile | UnsavedTable, ChunkCounts]:
    """As `try_saving`. The counts go into the same file: a resumed run finds both or neither."""
    table, counts = part
    table = table.replace_schema_metadata({_COUNTS_KEY: counts.to_json()})
    return try_saving(folder, UnsavedTable(part_name(start), table, _PARQUET_OPTIONS)), counts


def finished_parts(folder: FolderWriter) -> dict[int, ChunkCounts]:
    """The counts of the sound parts that an interrupted run left, by their first row."""
    finished = {}
    for name in folder.names():
        if part := _PART.fullmatch(name):
            with suppress(DamagedError):  # It is written again.
                metadata = folder.resume_table(name).schema.metadata
                finished[int(part[1])] = ChunkCounts.from_json(metadata[_COUNTS_KEY])
    return finished


@contextmanager
def publish_parts(out: PathLike, inputs: Sequence[str], resume_key: str) -> Iterator[FolderWriter]:
    """A folder for parts that become `out`: the folder itself, or one CSV file made from them."""
    name = Location.from_path(out).name
    if _OTHER_FORMAT.search(name):
        raise InputError(
            f"--out takes a folder for Parquet or a name that ends in .csv, not {out}."
        )
    if name.lower().endswith(".csv"):
        publishing = publish_joined(out, _as_csv, inputs, resume_key, _is_our_csv)
    else:
        publishing = publish(out, KIND, FORMAT_VERSION, inputs, resume_key)
    with publishing as folder:
        try:
            yield folder
        except (InputError, HeldBackError):  # Something must change; then no part can be used.
            for part in folder.names():
                folder.remove(part)
            raise


def _as_csv(folder: FolderWriter, names: list[str]) -> Iterator[bytes]:
    with progress("Writing CSV", len(names)) as advance:
        for name in names:
            yield csv_bytes(folder.read_table(name), header=name == names[0])
            advance()


def _is_our_csv(head: bytes) -> bool:
    return bool(
        re.match(rb'"row",.*"prediction"(\n|,"(proba_|lower"|unfamiliar"|neighbor_1_))', head)
    )
