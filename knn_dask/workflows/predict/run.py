"""From a model folder and a table of any size to predictions, a few chunks at a time."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from knn_dask import __version__
from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.engine.model import Model
from knn_dask.engine.predictor import Predictor
from knn_dask.estimators.saving import folder as saving
from knn_dask.io.options import ReadOptions
from knn_dask.io.queries import Queries, QueryReader
from knn_dask.parallel.disks import finish_saving, workers_can_see
from knn_dask.parallel.running import broadcast, stream
from knn_dask.parallel.tasks import Call, Task, task
from knn_dask.storage.folders import FolderWriter, open_folder
from knn_dask.storage.locations import Location
from knn_dask.workflows.predict.chunks import chunks, count_chunks
from knn_dask.workflows.predict.counts import ChunkCounts, Score
from knn_dask.workflows.predict.input import PredictionInput
from knn_dask.workflows.predict.output import Extras, PartMaker
from knn_dask.workflows.predict.parts import finished_parts, part_name, publish_parts, write_part

#: By default a chunk has at most about this many cells of input and output together.
_CHUNK_CELLS = 1 << 21
#: A guess at the rows of a small file may be too low, and should not split it needlessly.
_LEAST_ESTIMATE = 4096


@dataclass(frozen=True)
class Predicted:
    """What a run did and met.

    Attributes:
        resumed_rows: The rows that an interrupted run had already classified.
        predictions: The number of rows given to each class, as pairs of label and count.
        missing: The number of gaps in each feature column that has any.
        unseen: Likewise, of the cells with a category that training lacked.
        unseen_examples: A few of those categories.
        score: Against the target column, if the input has it.
    """

    rows: int
    resumed_rows: int
    abstained: int
    predictions: list[tuple[Any, int]]
    missing: dict[str, int]
    unseen: dict[str, int]
    unseen_examples: dict[str, list[str]]
    target: str | None
    score: Score | None
    notes: list[str]


def predict(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    ids: Sequence[str] = (),
    extras: Extras | None = None,
    options: ReadOptions | None = None,
    chunk_rows: int | None = None,
) -> Predicted:
    """Classify every row of `data` on the current scheduler, and publish the result as `out`.

    A run that fails leaves any earlier result as it was. The next run reuses its finished chunks,
    provided that the model, the input and the options are still the same.

    Args:
        data: A file, a folder, a glob or an fsspec URL.
        out: A folder for Parquet, or one file if the name ends in .csv.
        ids: Columns of the input to copy to the output.
    """
    extras = extras or Extras()
    if chunk_rows is not None and chunk_rows < 1:
        raise InputError(f"--chunk-rows must be at least 1, not {chunk_rows}.")
    _refuse_nested(out, model, data)
    saved = open_folder(model, saving.KIND, saving.FORMAT_VERSION)
    estimator = saving.read_model(saved)
    fitted = estimator.fitted_model()
    if extras.explain > fitted.n_rows:
        raise InputError(f"--explain takes at most the model's {fitted.n_rows:,} training rows.")
    source = PredictionInput(data, options or ReadOptions(), fitted, estimator.origin_, ids)
    predictor = fitted.persisted().predictor(extras.explain, extras.triples)
    rows = _chunk_rows(chunk_rows, predictor, fitted, extras, source.estimated_rows)
    stamps = source.stamps()
    key = repr((__version__, saved.fingerprint, stamps, source.options, source.ids, extras, rows))
    maker = PartMaker(fitted.classes, source.id_types, extras)
    with publish_parts(out, [saved.root.url, *stamps], key) as folder:
        finished = finished_parts(folder)
        counts = ChunkCounts()
        for earlier in finished.values():
            counts.add(earlier)
        resumed_rows = counts.rows
        _classify(source, rows, finished, predictor, maker, folder, counts)
        if source.stamps() != stamps:
            raise InputError(f"{data} changed while it was read; run again when it is complete.")
    return _summary(counts, resumed_rows, fitted, source)


def _refuse_nested(out: PathLike, *folders: PathLike) -> None:
    """An output inside an input folder would be taken for a part of it next time."""
    for folder in folders:
        if Location.of(folder).holds(Location.of(out)):
            raise InputError(
                f"--out {out} would replace or lie inside the input {folder}; choose another path."
            )


def _chunk_rows(
    given: int | None, predictor: Predictor, model: Model, extras: Extras, queries: int
) -> int:
    if given is not None:
        return min(given, predictor.most_rows or given)
    width = len(model.schema.columns) + len(model.classes) + 4 * extras.explain
    return min(predictor.block_rows(max(queries, _LEAST_ESTIMATE)), max(_CHUNK_CELLS // width, 64))


def _classify(
    source: PredictionInput,
    rows: int,
    finished: dict[int, ChunkCounts],
    predictor: Predictor,
    maker: PartMaker,
    folder: FolderWriter,
    counts: ChunkCounts,
) -> None:
    """Write the parts that are not `finished`, and add theirs to `counts`."""
    shared = folder if workers_can_see(folder.location.url) else None
    reader = broadcast(source.reader)

    def tasks() -> Iterator[Task]:
        for start, size, block in chunks(source.table, source.reader.names, rows, finished):
            folder.ledger.expect(part_name(start), size)
            if block is not None:
                queries = task(QueryReader.read, reader, block)
                answer = predictor.task(Call(Queries.as_rows, queries))
                yield task(write_part, shared, start, Call(maker, start, queries, answer))

    n_chunks = count_chunks(source.group_rows, rows)
    total = n_chunks - len(finished) if n_chunks else None
    # In order, so that of several faulty rows the first is always the one that is reported.
    results = stream(tasks(), "Predicting", total=total, window=predictor.window, in_order=True)
    with closing(results):
        for _, (tried, chunk_counts) in results:
            finish_saving(folder, tried)
            counts.add(chunk_counts)


def _summary(
    counts: ChunkCounts, resumed_rows: int, model: Model, source: PredictionInput
) -> Predicted:
    def in_order(by_column: dict[str, Any]) -> dict[str, Any]:
        return {name: by_column[name] for name in source.features if name in by_column}

    return Predicted(
        rows=counts.rows,
        resumed_rows=resumed_rows,
        abstained=counts.abstained,
        predictions=[(c, counts.predictions_of(j)) for j, c in enumerate(model.classes.tolist())],
        missing=in_order(counts.missing),
        unseen=in_order(counts.unseen),
        unseen_examples=in_order(counts.examples),
        target=source.target,
        score=counts.score(),
        notes=source.notes,
    )
