"""From a model folder and a table of any size to predictions, a few chunks at a time."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from knn_dask import __version__
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.inspection.familiarity import require_neighborhoods
from knn_dask.inspection.feature_statistics import with_feature_statistics
from knn_dask.inspection.requirements import Requirement
from knn_dask.persistence.reading import read_saved
from knn_dask.persistence.writing import FORMAT_VERSION, KIND, SavedModel
from knn_dask.storage.folders import open_folder
from knn_dask.storage.locations import Location, PathLike
from knn_dask.tables.files.options import ReadOptions
from knn_dask.workflows.predict.bad_rows import listing_bad_rows
from knn_dask.workflows.predict.counts import ChunkCounts
from knn_dask.workflows.predict.extras import Extras, Limits
from knn_dask.workflows.predict.input import PredictionInput
from knn_dask.workflows.predict.output import PartMaker
from knn_dask.workflows.predict.parts import finished_parts, publish_parts
from knn_dask.workflows.predict.summary import Predicted, hold_back_if_bad
from knn_dask.workflows.predict.tasks import ChunkTasks


def predict(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    ids: Sequence[str] = (),
    extras: Extras | None = None,
    options: ReadOptions | None = None,
    chunk_rows: int | None = None,
    limits: Limits | None = None,
    bad_rows: PathLike | None = None,
) -> Predicted:
    """Answer every row of `data` on the current scheduler, and publish the result as `out`.

    A run that fails leaves any earlier result as it was. The next run reuses its finished chunks,
    provided that the model, the input and the options are still the same.

    Args:
        data: A file, a folder, a glob or an fsspec URL.
        out: A folder for Parquet, or one file if the name ends in .csv.
        ids: Columns of the input to copy to the output.
        bad_rows: A CSV file for the rows that cannot be read. Without it, such a row is an error.

    Raises:
        PredictionsHeldBackError: The result is beyond the `limits`.
    """
    extras = extras or Extras()
    limits = limits or Limits()
    if chunk_rows is not None and chunk_rows < 1:
        raise InputError(f"--chunk-rows must be at least 1, not {chunk_rows}.")
    _refuse_nested("--out", out, model, data)
    if bad_rows is not None:
        _refuse_nested("--bad-rows", bad_rows, model, data, out)
    model_folder = open_folder(model, KIND, FORMAT_VERSION)
    saved = read_saved(model_folder)
    fitted = with_feature_statistics(saved.model)
    if extras.explain > fitted.n_rows:
        raise InputError(f"--explain takes at most the model's {fitted.n_rows:,} training rows.")
    options = replace(options or ReadOptions(), keep_ragged=bad_rows is not None)
    source = PredictionInput(data, options, fitted, saved.model.origin, ids)
    requirements = _check_limits(limits, saved, source)
    maker = PartMaker.of(fitted, extras, source)
    tasks = ChunkTasks(source, fitted, maker, chunk_rows)
    stamps = source.stamps()
    settings = source.options, source.ids, extras, tasks.rows
    key = repr((__version__, model_folder.fingerprint, stamps, settings))
    inputs = [model_folder.root.url, *stamps]
    with (
        publish_parts(out, inputs, key) as folder,
        listing_bad_rows(bad_rows, source.reader.names, inputs) as list_bad_rows,
    ):
        finished = finished_parts(folder)
        total = ChunkCounts()
        with closing(tasks.run(folder, finished)) as each_chunk:
            for counts in each_chunk:
                total.add(counts)
                list_bad_rows(counts.bad_rows)
        if source.stamps() != stamps:
            raise InputError(f"{data} changed while it was read; run again when it is complete.")
        if total.set_aside and not total.rows:
            raise InputError(f"No row of {data} can be read. {counts.bad_rows[-1].reason}")
        resumed_rows = sum(earlier.rows for earlier in finished.values())
        done = Predicted.of(total, resumed_rows, fitted, source, maker)
        hold_back_if_bad(done, limits.max_unfamiliar, requirements)
    return done


def _refuse_nested(option: str, path: PathLike, *others: PathLike) -> None:
    """An output inside an input folder would be taken for a part of it next time."""
    for other in others:
        if Location.from_path(other).holds(Location.from_path(path)):
            raise InputError(
                f"{option} {path} would replace or lie inside {other}; choose another path."
            )


def _check_limits(limits: Limits, saved: SavedModel, source: PredictionInput) -> list[Requirement]:
    """Refuse limits that cannot be checked, and give those on scores."""
    if limits.max_unfamiliar is not None:
        require_neighborhoods(saved.model, "Finding unfamiliar rows")
    target = saved.model.target
    requirements = limits.gate.requirements(target, saved.parameters.get("scoring"))
    if requirements and source.target is None:
        option = "--require" if limits.gate.required else "--min-score"
        column = (
            quoted(saved.model.origin.target)
            if saved.model.origin.target
            else "known to be the target"
        )
        raise InputError(f"{option} needs labels, but the input has no column {column}.")
    return requirements
