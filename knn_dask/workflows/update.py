"""Adding the labelled rows of files to a model folder, none of them twice."""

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
from knn_dask.estimators.base import Estimator, add_batch, relearn_from, repeated_ids_note
from knn_dask.inspection.description import describe_rule
from knn_dask.persistence.migrations import added_in_format_2
from knn_dask.storage.locations import PathLike
from knn_dask.tables.files.blocks import Block
from knn_dask.tables.files.options import ReadOptions
from knn_dask.tables.files.sources import Source
from knn_dask.tables.files.table import Table, named_blocks
from knn_dask.tables.parsing.cells import ANY_UNIT
from knn_dask.workflows.model_folder import NoChangeError, changing_model
from knn_dask.workflows.predict.input import PredictionInput, find_column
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
    #: Whether the model was fitted again, as asked or by itself.
    relearned: bool = False
    refit_due: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _NewRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    #: The keyword arguments of `UpdateBatch.from_table` that the files have columns for.
    metadata: dict[str, pd.Series]
    target_unit: str | None
    #: The position of each row's file among the new files.
    file: IntArray


def update(
    model: PathLike,
    data: PathLike | Sequence[PathLike] = (),
    target: str | None = None,
    options: ReadOptions | None = None,
    relearn: bool = False,
) -> UpdateResult:
    """Add the rows of `data`, which must fit in memory, except those that the model has.

    With `relearn`, then fit again on all the model's rows, whether or not any were added.
    """
    if not data and not relearn:
        raise InputError("Give DATA to add to the model, or --relearn, or both.")
    result = UpdateResult(relearned=relearn)
    with changing_model(model) as estimator:
        before = estimator.model_
        if data:
            source = _open(before, data, target, options or ReadOptions())
            with suppress(NoChangeError):  # The model may still have to relearn.
                files = _new_files(before, source.table, result)
                new = _read(before, source, files, result)
                _add(estimator, new, files, result, relearn)
            result.notes[:0] = source.notes
        if estimator.model_.n_rows == before.n_rows:
            if not relearn:
                raise NoChangeError
            relearn_from(estimator, before)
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
        raise NoChangeError
    return files


def _read(
    model: Model, source: PredictionInput, files: dict[str, Source], result: UpdateResult
) -> _NewRows:
    table, reader, origin = source.table, source.reader, model.origin
    weights, ids = (_require_column(table, name) for name in (origin.weights, origin.id))
    groups = _groups_column(table, origin.groups, result)
    names = list(dict.fromkeys([*reader.names, *filter(None, (weights, ids, groups))]))
    positions = {file.url: position for position, file in enumerate(files.values())}
    blocks, file_of_block = [], []
    for file, opened in table.files():
        if file.url in positions:
            for block in named_blocks(file, opened, names):
                blocks.append(block)
                file_of_block.append(positions[file.url])
    if not blocks and result.skipped_files:
        raise NoChangeError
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
    if groups:
        parts = (_read_groups(block, groups, model, source.options) for block in blocks)
        metadata["groups"] = pd.concat(parts, ignore_index=True)
    if origin.time:
        # The time is a feature, unless its column also holds the weights, identifiers or groups.
        roles = {weights: "weights", ids: "ids", groups: "groups"}
        columns = dict(X.items()) | {name: metadata[role] for name, role in roles.items() if name}
        if time := find_column(origin.time, list(columns)):
            metadata["time"] = columns[time]
    labelled = metadata["y"].notna()
    if not labelled.all():
        result.notes.append(f"Left out {counted(int((~labelled).sum()), 'row')} with no label.")
    if not labelled.any() and result.skipped_files:
        raise NoChangeError
    metadata = metadata[labelled]
    y = _as_labels(metadata.pop("y"), model)
    file_of_row = metadata.pop("file").to_numpy()
    return _NewRows(X[labelled], y, dict(metadata), source.target_unit, file_of_row)


def _groups_column(table: Table, name: str | None, result: UpdateResult) -> str | None:
    found = find_column(name, table.names)
    if name and not found:
        result.notes.append(f"There is no column {quoted(name)}, so each added row is a group.")
    return found


def _read_groups(block: Block, name: str, model: Model, options: ReadOptions) -> pd.Series:
    cells = block.cells(name, options.missing)
    if model.metadata.groups_are_dates:
        return pd.Series(cells.times(options.date_order))
    return cells.text().to_pandas()


def _add(
    estimator: Estimator,
    new: _NewRows,
    files: dict[str, Source],
    result: UpdateResult,
    relearn: bool,
) -> None:
    """Add the rows that the model lacks, and record the row numbers that each file was given."""
    model, origin = estimator.model_, estimator.model_.origin
    batch = UpdateBatch.from_table(model, new.X, new.y, **new.metadata)
    file = new.file[batch.used]
    comparison = RowComparison.from_batch(model, batch)
    same_id = comparison.repeated_by_id()
    rows_per_file = np.bincount(file, minlength=len(files)).tolist()
    same_file = ~same_id & comparison.repeated_from_files(origin.files, rows_per_file)
    if same_id.any():
        result.notes.append(repeated_ids_note(int(same_id.sum())))
    if same_file.any():
        names = [source.name for source in files.values()]
        result.notes.append(
            f"Skipped {counted(int(same_file.sum()), 'row')} of "
            f"{listed([names[position] for position in np.unique(file[same_file])])}: "
            "they were added before, from a copy or an earlier version of the file."
        )
        if any(known.removed for known in origin.files):
            result.notes.append(
                "A row in the place of a removed one is skipped too. If it is new, give it in a "
                "file of its own."
            )
    skipped = same_id | same_file
    result.skipped_rows = int(skipped.sum())
    if skipped.all():
        raise NoChangeError
    if skipped.any():
        # Encoded anew, since a skipped row may be a removed one, with a category of its own.
        kept = np.delete(np.arange(len(new.y)), np.flatnonzero(batch.used)[skipped])
        metadata = {name: cells.iloc[kept] for name, cells in new.metadata.items()}
        batch = UpdateBatch.from_table(model, new.X.iloc[kept], new.y.iloc[kept], **metadata)
    rule_before = describe_rule(estimator.model_)
    if note := add_batch(estimator, batch, new.target_unit, relearn):
        result.relearned = True
        result.notes.append(note)
    result.notes += [line for line in describe_rule(estimator.model_) if line not in rule_before]
    if not (relearn or result.relearned or estimator.model_.rows_have_weight):
        result.notes.append(
            "This model gives its rows no weight, so the added ones change no answer until it "
            "is fitted again: give --relearn."
        )
    added = _source_files(list(files), file[~skipped], batch.rows.number)
    new_origin = replace(estimator.model_.origin, files=(*origin.files, *added))
    estimator.model_ = replace(estimator.model_, origin=new_origin)


def _source_files(digests: list[str], file_of_row: IntArray, numbers: IntArray) -> list[SourceFile]:
    """Each file with the range of numbers that its added rows were given."""
    first_rows = np.searchsorted(file_of_row, np.arange(len(digests) + 1))
    bounds = np.append(numbers, numbers[-1] + 1)[first_rows].tolist()
    return list(map(SourceFile, digests, bounds, bounds[1:]))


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
        known_categories = set(old.categories)
        if added := [name for name in new.categories if name not in known_categories]:
            result.new_categories[new.name] = added
