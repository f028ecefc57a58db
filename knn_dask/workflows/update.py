"""Adding the labelled rows of files to a model folder, none of them twice."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed, quoted
from knn_dask.engine.model import Model, SourceFile
from knn_dask.engine.update import RowComparison, UpdateBatch
from knn_dask.estimators.base import Estimator, RefitWarning, repeated_ids_note
from knn_dask.estimators.saving import as_saved, load_model
from knn_dask.persistence.migrations import added_in_format_2
from knn_dask.persistence.writing import FORMAT_VERSION, KIND, write_saved
from knn_dask.storage.folders import open_folder, publish
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.files.table import Table, named_blocks
from knn_dask.tables.parsing.cells import ANY_UNIT
from knn_dask.workflows.predict.input import PredictionInput
from knn_dask.workflows.source_files import file_digest


@dataclass
class UpdateResult:
    """What an update added and skipped. The field names are the keys of ``--json``."""

    added_rows: int = 0
    #: The rows that the model now has.
    rows: int = 0
    #: Files with the same content as one that the model has learned from. They are not read.
    skipped_files: list[str] = field(default_factory=list)
    #: The rows of the other files that the model already had.
    skipped_rows: int = 0
    new_classes: list[Any] = field(default_factory=list)
    new_categories: dict[str, list[str]] = field(default_factory=dict)
    refit_due: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _NewRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    ids: pd.Series | None
    #: The position of each row's file among the new files.
    file: IntArray


class _NothingNewError(Exception):
    """Raised to abandon the update and leave the folder as it is."""


def update(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    target: str | None = None,
    options: ReadOptions | None = None,
) -> UpdateResult:
    """Add the rows of `data`, which must fit in memory, except those that the model has."""
    open_folder(model, KIND, FORMAT_VERSION)  # so that a mistyped name locks no folder
    result = UpdateResult()
    # The model is loaded under the lock, or two runs at once would lose the rows of one.
    with suppress(_NothingNewError), publish(model, KIND, FORMAT_VERSION) as folder:
        estimator = load_model(model)
        before = estimator.model_
        source = _open(before, data, target, options or ReadOptions())
        files = _new_files(before, source.table, result)
        _add(estimator, _read(before, source, files, result), files, result)
        _change_origin(estimator, target_unit=source.target_unit)
        write_saved(as_saved(estimator), folder)
    result.notes[:0] = source.notes
    result.refit_due = estimator.refit_due_
    _record_changes(before, estimator.model_, result)
    return result


def _open(
    model: Model, data: PathLike | Sequence[PathLike], target: str | None, options: ReadOptions
) -> PredictionInput:
    target = target or model.origin.target
    if target is None:
        raise InputError("The model does not know the name of its target; give it with --target.")
    source = PredictionInput(data, options, model, replace(model.origin, target=target), ())
    if source.target is None:
        raise InputError(
            f"{source.table.name} needs the labels in a column {quoted(target)}; "
            "--target names another."
        )
    return source


def _new_files(model: Model, table: Table, result: UpdateResult) -> dict[str, Source]:
    """The files whose bytes the model has not learned from, by their digests."""
    known = {file.digest for file in model.origin.files}
    added_by_release_0_2 = added_in_format_2(table.sources, model.updates.digests)
    files: dict[str, Source] = {}
    for source in table.sources:
        digest = file_digest(source, table.options)
        if digest in known or digest in files or source.url in added_by_release_0_2:
            result.skipped_files.append(source.name)
        else:
            files[digest] = source
    if result.skipped_files:
        result.notes.append(
            f"Skipped {listed(result.skipped_files)}: the same content was added before."
        )
    if not files:
        raise _NothingNewError
    return files


def _read(
    model: Model, source: PredictionInput, files: dict[str, Source], result: UpdateResult
) -> _NewRows:
    table, reader, origin = source.table, source.reader, model.origin
    weights, ids = (_require_column(table, name) for name in (origin.weights, origin.id))
    names = list(dict.fromkeys([*reader.names, *filter(None, (weights, ids))]))
    positions = {file.url: position for position, file in enumerate(files.values())}
    blocks, file_of_block = [], []
    for file, opened in table.files():
        if file.url in positions:
            for block in named_blocks(file, opened, names):
                blocks.append(block)
                file_of_block.append(positions[file.url])
    if not blocks and result.skipped_files:
        raise _NothingNewError
    if not blocks:
        raise InputError(f"{table.name} has no rows to add.")
    X = pd.concat(map(reader.frame, blocks), ignore_index=True)
    metadata = pd.DataFrame({"y": pd.concat(map(reader.labels, blocks), ignore_index=True)})
    metadata["file"] = np.repeat(file_of_block, list(map(len, blocks)))
    if weights:
        cells = (block.cells(weights, source.options.missing) for block in blocks)
        metadata["weights"] = [weight for part in cells for weight in part.numbers(ANY_UNIT)]
    if ids:
        texts = pa.chunked_array(block.cells(ids).text() for block in blocks)
        metadata["ids"] = texts.to_pandas()
    labelled = metadata["y"].notna()
    if not labelled.all():
        result.notes.append(f"Left out {counted(int((~labelled).sum()), 'row')} with no label.")
    if not labelled.any() and result.skipped_files:
        raise _NothingNewError
    metadata = metadata[labelled]
    y = _as_labels(metadata["y"], model)
    return _NewRows(
        X[labelled], y, metadata.get("weights"), metadata.get("ids"), metadata["file"].to_numpy()
    )


def _add(
    estimator: Estimator, new: _NewRows, files: dict[str, Source], result: UpdateResult
) -> None:
    """Add the rows that the model lacks, and record the row numbers that each file was given."""
    model, origin = estimator.model_, estimator.model_.origin
    batch = UpdateBatch.from_table(model, new.X, new.y, new.weights)
    file = new.file[batch.used]
    comparison = RowComparison.from_batch(model, batch, new.ids)
    same_id = comparison.repeated_by_id()
    same_file = ~same_id & comparison.repeated_from_files(
        [range(known.start, known.stop) for known in origin.files],
        np.bincount(file, minlength=len(files)).tolist(),
    )
    if same_id.any():
        result.notes.append(repeated_ids_note(int(same_id.sum())))
    if same_file.any():
        names = [source.name for source in files.values()]
        result.notes.append(
            f"Skipped {counted(int(same_file.sum()), 'row')} of "
            f"{listed([names[position] for position in np.unique(file[same_file])])}: "
            "they were added before, from a copy or an earlier version of the file."
        )
    skipped = same_id | same_file
    result.skipped_rows = int(skipped.sum())
    if skipped.all():
        raise _NothingNewError
    kept = np.ones(len(new.y), bool)
    kept[batch.used] = ~skipped
    weights, ids = (None if column is None else column[kept] for column in (new.weights, new.ids))
    with warnings.catch_warnings(action="ignore", category=RefitWarning):
        estimator.update(new.X[kept], new.y[kept], sample_weight=weights, ids=ids)
    numbers = batch.without(skipped).rows.number
    first_rows = np.searchsorted(file[~skipped], np.arange(len(files) + 1))
    bounds = np.append(numbers, numbers[-1] + 1)[first_rows].tolist()
    added = map(SourceFile, files, bounds, bounds[1:])
    _change_origin(estimator, files=(*origin.files, *added))


def _change_origin(estimator: Estimator, **changes: Any) -> None:
    model = estimator.model_
    estimator.model_ = replace(model, origin=replace(model.origin, **changes))


def _require_column(table: Table, name: str | None) -> str | None:
    return None if name is None else table.require([name], "the model")[0]


def _as_labels(cells: pd.Series, model: Model) -> pd.Series:
    """Classes are read as text. Where the model's are numbers, new ones must be too."""
    if model.target.n_classes and model.classes.dtype.kind in "iuf":
        with suppress(ValueError):
            return pd.to_numeric(cells.astype(object))
    return cells


def _record_changes(before: Model, after: Model, result: UpdateResult) -> None:
    result.rows = after.n_rows
    result.added_rows = after.n_rows - before.n_rows
    if after.target.n_classes:
        known = set(before.classes.tolist())
        result.new_classes = [label for label in after.classes.tolist() if label not in known]
    for old, new in zip(before.schema.columns, after.schema.columns, strict=True):
        if added := list(new.categories[len(old.categories) :]):
            result.new_categories[new.name] = added
