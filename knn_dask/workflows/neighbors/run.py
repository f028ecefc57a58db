"""The neighbour join: for each row of a table of any size, its nearest rows in a reference."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from knn_dask import __version__
from knn_dask.common.errors import InputError, require_count, require_number
from knn_dask.common.wording import listed, quoted
from knn_dask.engine.join import index_in_own_distance, index_table
from knn_dask.engine.model import Model, Origin
from knn_dask.engine.row_metadata import RowIds
from knn_dask.neighbors.metric import Metric
from knn_dask.persistence.reading import read_saved
from knn_dask.persistence.writing import FORMAT_VERSION, KIND
from knn_dask.spaces.scaling import check_scale
from knn_dask.storage.folders import FolderReader, FolderWriter, open_folder
from knn_dask.storage.locations import Location, PathLike
from knn_dask.storage.marker import has_kind
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import stamps_by_url
from knn_dask.tables.files.table import Table, TableRequest, table_sources
from knn_dask.tables.names import match_names
from knn_dask.workflows.neighbors.pairs import JoinTasks
from knn_dask.workflows.predict.input import PredictionInput, find_column
from knn_dask.workflows.predict.parts import (
    OutputKind,
    PartWriter,
    check_chunk_rows,
    publish_parts,
    refuse_nested,
)
from knn_dask.workflows.predict.scores import ChunkCounts
from knn_dask.workflows.training import open_unlabelled

OUTPUT = OutputKind(
    name="neighbors",
    progress_label="Searching",
    csv_header=rb'"row","rank","neighbor_row","distance"',
    parquet_options={
        "use_dictionary": ["rank"],
        "column_encoding": dict.fromkeys(("row", "neighbor_row"), "DELTA_BINARY_PACKED"),
        "compression": dict.fromkeys(("rank", "id", "neighbor_id"), "snappy"),
        "write_statistics": ["row"],
    },
    part_rows=lambda chunk, counts: counts.pairs,
)


@dataclass(frozen=True)
class JoinOptions:
    """Which pairs are wanted, and how a reference that is a table is read and scaled."""

    k: int = 5
    same: Sequence[str] = ()
    max_distance: float | None = None
    #: The column that names the rows, in whichever of the two tables has it.
    id: str | None = None
    scale: str | None = None
    metric: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    shard_rows: int | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        require_count("-k", self.k)
        if self.max_distance is not None:
            require_number("--max-distance", self.max_distance, "at least 0", lambda d: d >= 0)
        check_scale(self.scale)
        Metric(self.metric or "euclidean")


@dataclass(frozen=True)
class JoinResult:
    """The field names are the keys of ``--json``."""

    rows: int
    reference_rows: int
    pairs: int
    without_neighbors: int
    resumed_rows: int
    #: The columns that the distance reads.
    columns: list[str]
    #: By column, the number of queries with a category that the reference lacks.
    unseen: dict[str, int]
    notes: list[str]


def neighbors(
    reference: PathLike,
    queries: PathLike | None,
    out: PathLike,
    options: JoinOptions,
    chunk_rows: int | None = None,
) -> JoinResult:
    """Find the nearest rows of `reference`, a model folder or a table, and publish the pairs.

    Without `queries`, they are found for its own rows. The run streams and resumes as `predict`.
    """
    check_chunk_rows(chunk_rows)
    paths = [reference] if queries is None else [reference, queries]
    refuse_nested("--out", out, *paths)
    is_model = has_kind(Location.from_path(reference), KIND)
    model_folder = open_folder(reference, KIND, FORMAT_VERSION) if is_model else None
    tables = paths[1:] if is_model else paths
    stamps = _stamps(tables)
    key = repr((__version__, model_folder and model_folder.fingerprint, stamps, options))
    inputs = [url for table in stamps for url in table]
    inputs += [model_folder.root.url] if model_folder else []
    with (
        publish_parts(out, OUTPUT, inputs, key) as folder,
        _open_reference(model_folder or reference, options, folder) as (model, notes),
    ):
        source = None if queries is None else _open_queries(queries, model, options, is_model)
        if options.id and not (source and source.ids) and not _has_ids(model, options.id):
            raise InputError(f"--id names {quoted(options.id)}, but no such column was found.")
        tasks = JoinTasks(model, source, options.k, options.max_distance, chunk_rows)
        parts = PartWriter(folder, OUTPUT, tasks.chunking)
        total = ChunkCounts()
        with closing(tasks.run(parts)) as chunk_counts:
            for counts in chunk_counts:
                total.add(counts)
        if _stamps(tables) != stamps:
            raise InputError("An input changed while it was read; run again when it is complete.")
    return JoinResult(
        rows=total.rows,
        reference_rows=model.n_rows,
        pairs=total.pairs,
        without_neighbors=total.without_neighbors,
        resumed_rows=parts.resumed_rows,
        columns=_distance_columns(model, is_model),
        unseen=dict(total.unseen),
        notes=[*notes, *(source.notes if source else ())],
    )


def _distance_columns(model: Model, is_model: bool) -> list[str]:
    same = () if is_model else model.views[0].index.space.same
    left_out = {model.schema.features[feature].column for feature in same}
    return [column.name for j, column in enumerate(model.schema.columns) if j not in left_out]


def _stamps(tables: Sequence[PathLike]) -> list[dict[str, str]]:
    return [stamps_by_url(table_sources(table)) for table in tables]


def _has_ids(model: Model, name: str) -> bool:
    """Identifiers that were given in Python go by any name."""
    return model.ids is not None and bool(match_names([name], [model.origin.id or name]))


class _Reference(NamedTuple):
    model: Model
    notes: list[str]


@contextmanager
def _open_reference(
    reference: FolderReader | PathLike, options: JoinOptions, scratch: FolderWriter
) -> Iterator[_Reference]:
    if isinstance(reference, FolderReader):
        _refuse_table_options(options)
        yield _Reference(index_in_own_distance(read_saved(reference).model, options.same), [])
        return
    header = Table(reference, options.reading)
    same = header.require(options.same, "--same")
    id_column = find_column(options.id, header.names)
    left_out = [id_column, *header.require(options.drop, "--drop")]
    if conflicts := [name for name in same if name in left_out]:
        raise InputError(f"--same needs {listed(conflicts)}, which --id or --drop leaves out.")
    request = TableRequest(
        reference,
        drop=options.drop,
        keep=[*options.keep, *same],
        options=options.reading,
        shard_rows=options.shard_rows,
        id=id_column,
    )
    with open_unlabelled(request, scratch) as table:
        dataset = table.dataset
        model = index_table(dataset, options.scale or "minmax", options.metric or "euclidean", same)
        ids = None if table.ids is None else RowIds.from_series(dataset.numbers, table.ids)
        origin = Origin(id=request.id, date_order=table.options.date_order)
        yield _Reference(replace(model, ids=ids, origin=origin), table.notes)


def _refuse_table_options(options: JoinOptions) -> None:
    names = ("scale", "metric", "drop", "keep", "shard_rows")
    if given := [name for name in names if getattr(options, name)]:
        raise InputError(
            f"--{given[0].replace('_', '-')} applies to a table, but the reference is a model, "
            "which has its own columns, distance and shards."
        )


def _open_queries(
    queries: PathLike, model: Model, options: JoinOptions, is_model: bool
) -> PredictionInput:
    columns = model.schema.names
    table = Table(queries, options.reading, columns)
    found = match_names(columns, table.names)
    if not is_model and found and len(found) < len(columns):
        absent = [name for name in columns if name not in found]
        raise InputError(
            f"{table.name} has no column {listed(absent)}, which the reference has; "
            "leave it out with --drop."
        )
    origin = replace(model.origin, target=None)
    id_column = find_column(options.id, table.names)
    return PredictionInput(
        queries, options.reading, model, origin, [id_column] if id_column else []
    )
