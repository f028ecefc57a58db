"""A table in one or more files of any format, read as a stream of blocks."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.blocks import Block, TableFile
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Source,
    find_sources,
)
from knn_dask.tables.formats.arff import ArffFile, is_arff
from knn_dask.tables.formats.delimited import DelimitedFile
from knn_dask.tables.formats.json_lines import JsonLinesFile
from knn_dask.tables.formats.parquet import ParquetFile
from knn_dask.tables.formats.workbook import WorkbookFile
from knn_dask.tables.names import match_names, require_names
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.strings import is_not_null
from knn_dask.tables.parsing.times import detect_date_order, starts_with_day_and_month

#: Parquet's magic number, and the byte with which its first page header starts.
_PARQUET_START = b"PAR1\x15"
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".feather", ".npy", ".pkl", ".sav")
#: Notes about files after the first are capped, since each of a thousand files may have a footer.
MAX_LATER_FILE_NOTES = 3


class Table:
    """The records of a file, a folder, a glob or a URL. Files are matched by column name."""

    def __init__(
        self, path: PathLike | Sequence[PathLike], options: ReadOptions, wanted: Sequence[str] = ()
    ) -> None:
        """In a workbook, the table is on the first sheet that has the `wanted` columns."""
        self.name = table_name(path)
        self.options = options
        self.sources = table_sources(path)
        #: The first file, whose column names, order and declared target hold for all files.
        self.first = open_file(self.sources[0], options, wanted)
        self.names = column_names(self.sources[0], self.first)
        self._wanted = wanted
        self._all_names = self.names
        self._loaded: list[dict[str, Cells]] | None = None
        self._later_files_by_note: dict[str, dict[str, None]] = {}

    def files(self) -> Iterator[tuple[Source, TableFile]]:
        yield self.sources[0], self.first
        for source in self.sources[1:]:
            file = open_file(source, self.options, self._wanted)
            yield source, file
            for note in file.notes:
                self._later_files_by_note.setdefault(note, {})[source.name] = None

    @property
    def notes(self) -> list[str]:
        """What the readers skipped or assumed so far. A footer is found only when it is reached."""
        later = [
            f"In {listed(list(files))}: {note}" for note, files in self._later_files_by_note.items()
        ]
        if len(later) > MAX_LATER_FILE_NOTES:
            more = counted(len(later) - MAX_LATER_FILE_NOTES, "more such note")
            later[MAX_LATER_FILE_NOTES:] = [f"The files have {more}."]
        return [*self.first.notes, *later]

    def require(self, names: Sequence[str], needed_by: str) -> list[str]:
        """Return the table's spelling of each of `names`, or raise an error if one is absent."""
        return require_names(names, self.names, self.sources[0].name, needed_by)

    def check_same_columns(self) -> None:
        """Refuse a file with a column that the first file lacks: it would be dropped silently."""
        for source, file in self.files():
            names = column_names(source, file)
            if len(match_names(names, self._all_names)) < len(names):
                self.require(names, source.name)

    def drop_duplicate_columns(self) -> list[str]:
        """Drop columns that repeat another's name and cells. Return a note on each name clash."""
        names = set(self.names)
        renamed = {new: old for new, old in self.first.renamed.items() if {new, old} <= names}
        if not renamed:
            return []
        same = set(renamed)
        for block in self.blocks(list({*renamed, *renamed.values()})):
            same = {new for new in same if block[new].raw.equals(block[renamed[new]].raw)}
            if not same:
                break
        self.names = [name for name in self.names if name not in same]
        return [
            f"A second column named {quoted(old)} "
            + ("is the same, so it is read once." if new in same else f"is read as {quoted(new)}.")
            for new, old in renamed.items()
        ]

    def load(self, names: Sequence[str]) -> None:
        """Keep these columns in memory, so that later passes do not read and parse them again."""
        blocks: list[dict[str, Cells]] = []
        # Arrow releases the GIL, so one block is parsed while the next is being read.
        with ThreadPoolExecutor(1) as helper:
            for block in self.blocks(names):
                if blocks and pa.cpu_count() > 1:
                    helper.submit(_parse_ahead, blocks[-1])
                blocks.append(block)
        self._loaded = blocks

    def blocks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        """All records, in order, as the cells of at least the named columns."""
        if self._loaded is not None:
            yield from self._loaded
            return
        for source, file in self.files():
            for block in named_blocks(source, file, names):
                yield {name: block.cells(name, self.options.missing) for name in names}

    def date_order(self, names: Sequence[str]) -> str | None:
        """Return the stated order of day and month, or else infer it from these date columns."""
        if self.options.date_order or not names:
            return self.options.date_order
        for block in self.blocks(names):
            columns = [block[name] for name in names]
            written = [c for c in columns if c.plain_times is None]
            texts = [cells.distinct.spellings.values for cells in written]
            dates = pa.chunked_array(texts, pa.string()).combine_chunks()
            if order := detect_date_order(dates):
                return order
            all_filled = all(is_not_null(t).any() for t in (*texts, *(c.raw for c in columns)))
            if all_filled and not starts_with_day_and_month(dates).any():
                break  # The dates are in an unambiguous format, such as ISO 8601.
        return None


@dataclass(frozen=True)
class TableRequest:
    """Which files to learn from, and the roles of their columns.

    The field names are hashed into the keys of a meta store, so they must not change.
    """

    #: A file, a folder, a glob or an fsspec URL, or several that form one table.
    path: PathLike | Sequence[PathLike]
    #: By default the column that the file declares, or else the last.
    target: str | None = None
    drop: Sequence[str] = ()
    #: Columns to use even if they look like identifiers.
    keep: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    groups: str | None = None
    shard_rows: int | None = None
    time: str | None = None
    weights: str | None = None
    id: str | None = None
    #: "classification" or "regression"; by default it is inferred from the target.
    task: str | None = None
    #: Do not choose a date column as `time` automatically.
    no_time: bool = False

    @property
    def name(self) -> str:
        """What messages call the table."""
        return table_name(self.path)

    def open(self) -> Table:
        """The table with its header read. In a workbook, the named columns choose the sheet."""
        wanted = [name for name in (self.target, *self.row_columns.values()) if name]
        return Table(self.path, self.options, wanted)

    def sources(self) -> list[Source]:
        return table_sources(self.path)

    @property
    def inputs(self) -> list[str]:
        """The URLs of the input files, which no output may overwrite."""
        return [source.url for source in self.sources()]

    @property
    def row_columns(self) -> dict[str, str]:
        """The columns of row metadata (group, time, weight, id), by the option that names each."""
        named = {
            "--groups": self.groups,
            "--time": self.time,
            "--weights": self.weights,
            "--id": self.id,
        }
        return {option: name for option, name in named.items() if name is not None}


def open_file(source: Source, options: ReadOptions, wanted: Sequence[str] = ()) -> TableFile:
    """Open `source` with the reader for its format. The `wanted` columns select a worksheet."""
    if source.suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{source.name} is in a format that is not read; save it as CSV, Parquet or xlsx."
        )
    if source.suffix in WORKBOOK_SUFFIXES:
        return WorkbookFile(source, options, wanted)
    if source.suffix in (*JSON_LINES_SUFFIXES, ".json"):
        return JsonLinesFile(source, options)
    if _is_parquet(source):
        return ParquetFile(source)
    return (ArffFile if is_arff(source, options) else DelimitedFile)(source, options)


def _is_parquet(source: Source) -> bool:
    if source.suffix in PARQUET_SUFFIXES + TEXT_SUFFIXES:
        return source.suffix in PARQUET_SUFFIXES
    with source.open() as stream:
        return stream.read(len(_PARQUET_START)) == _PARQUET_START


def column_names(source: Source, file: TableFile) -> list[str]:
    """The columns of a file, and those that its `key=value` folders add."""
    names = list(dict.fromkeys([*file.names, *dict(source.partition)]))
    if isinstance(file, ParquetFile) and set(file.written_order) == set(names):
        return file.written_order
    return names


def named_blocks(source: Source, file: TableFile, names: Sequence[str]) -> Iterator[Block]:
    """Yield a file's blocks with exactly the columns `names`, however the file spells them."""
    spellings = require_names(names, column_names(source, file), source.name, "the other files")
    spelling_of = dict(zip(names, spellings, strict=True))
    stored = set(file.names)
    folders = {key: value for key, value in source.partition if key not in stored}
    for block in file.blocks([name for name in spellings if name in stored]):
        cells = {
            key: pa.repeat(pa.scalar(v, pa.string()), len(block)) for key, v in folders.items()
        }
        cells |= block.columns
        block = replace(
            block,
            columns={name: cells[spelling_of[name]] for name in names},
            declared={
                n: block.declared[own] for n, own in spelling_of.items() if own in block.declared
            },
        )
        block.check_cell_sizes()
        yield block


def table_name(path: PathLike | Sequence[PathLike]) -> str:
    """What messages call the table at one path or several."""
    first, *others = _paths(path)
    return f"{first} (with {counted(len(others), 'more path')})" if others else first


def table_sources(path: PathLike | Sequence[PathLike]) -> list[Source]:
    """The files at one path or several. A file that two paths lead to counts once."""
    found = (source for one in _paths(path) for source in find_sources(one))
    return list({source.url: source for source in found}.values())


def _parse_ahead(block: dict[str, Cells]) -> None:
    """Fill the cells' cached properties. An error is ignored here, and recurs on their use."""
    for cells in block.values():
        if cells.plain_numbers is None and cells.plain_times is None:
            _ = cells.distinct


def _paths(path: PathLike | Sequence[PathLike]) -> list[str]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    return [os.fspath(one) for one in paths]
