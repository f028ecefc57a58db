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
from knn_dask.parallel.running import broadcast, stream
from knn_dask.parallel.scheduler import workers_can_see
from knn_dask.parallel.tasks import Call, Task, task, value
from knn_dask.storage.folders import FolderWriter, open_folder
from knn_dask.storage.locations import Location
from knn_dask.workflows.predict.chunks import chunks, count_chunks
from knn_dask.workflows.predict.input import PredictionInput
from knn_dask.workflows.predict.output import (
    Extras,
    PartMaker,
    finished_parts,
    publish_parts,
    write_part,
)
from knn_dask.workflows.predict.tally import Score, Tally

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
        tally = Tally()
        for earlier in finished.values():
            tally.add(earlier)
        resumed_rows = tally.rows
        _classify(source, rows, finished, predictor, maker, folder, tally)
        if source.stamps() != stamps:
            raise InputError(f"{data} changed while it was read; run again when it is complete.")
    return _summary(tally, resumed_rows, fitted, source)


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
    finished: dict[int, Tally],
    predictor: Predictor,
    maker: PartMaker,
    folder: FolderWriter,
    tally: Tally,
) -> None:
    """Write the parts that are not `finished`, and add their counts to `tally`."""
    on_workers = workers_can_see(folder.location.url)
    reader, starts = broadcast(source.reader), list[int]()

    def tasks() -> Iterator[Task]:
        for start, block in chunks(source.table, source.reader.names, rows, finished):
            queries = task(QueryReader.read, reader, block)
            part = Call(maker, start, queries, predictor.task(Call(Queries.as_rows, queries)))
            starts.append(start)
            yield task(write_part, folder, start, part) if on_workers else task(value, part)

    n_chunks = count_chunks(source.group_rows, rows)
    total = n_chunks - len(finished) if n_chunks else None
    # In order, so that of several faulty rows the first is always the one that is reported.
    results = stream(tasks(), "Predicting", total=total, window=predictor.window, in_order=True)
    with closing(results):
        for place, result in results:
            tally.add(result if on_workers else write_part(folder, starts[place], result))


def _summary(tally: Tally, resumed_rows: int, model: Model, source: PredictionInput) -> Predicted:
    def in_order(counts: dict[str, Any]) -> dict[str, Any]:
        return {name: counts[name] for name in source.features if name in counts}

    return Predicted(
        rows=tally.rows,
        resumed_rows=resumed_rows,
        abstained=tally.abstained,
        predictions=[(c, tally.predictions_of(j)) for j, c in enumerate(model.classes.tolist())],
        missing=in_order(tally.missing),
        unseen=in_order(tally.unseen),
        unseen_examples=in_order(tally.examples),
        target=source.target,
        score=tally.score(),
        notes=source.notes,
    )
