"""Adding the labelled rows of a file to a model folder."""

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.common.wording import counted, quoted
from knn_dask.data.parsing.cells import ANY_UNIT
from knn_dask.engine.model import Model
from knn_dask.estimators.base import Estimator, RefitWarning
from knn_dask.estimators.saving.folder import as_saved, load_model
from knn_dask.estimators.saving.saved import FORMAT_VERSION, KIND
from knn_dask.estimators.saving.writing import write_saved
from knn_dask.io.options import ReadOptions
from knn_dask.io.table import Table, named_blocks
from knn_dask.storage.folders import open_folder, publish
from knn_dask.workflows.predict.input import PredictionInput

_READ_BYTES = 1 << 20


@dataclass(frozen=True)
class Updated:
    """What was added, and the reasons for a refit if one is due. `rows` counts them all."""

    added_rows: int
    rows: int
    new_classes: list[Any]
    new_categories: dict[str, list[str]]
    refit_due: list[str]
    notes: list[str]


class _NewRows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    ids: pd.Series | None
    #: Of the files' names and bytes.
    digest: str
    notes: list[str]


class _AlreadyAddedError(Exception):
    """Leaves the folder as it is."""


def update(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    target: str | None = None,
    options: ReadOptions | None = None,
) -> Updated:
    """The new rows must fit in memory. A file that was added before, unchanged, adds nothing."""
    open_folder(model, KIND, FORMAT_VERSION)  # so that a mistyped name claims no folder
    # The model is loaded under the lock, or two runs at once would lose the rows of one.
    with suppress(_AlreadyAddedError), publish(model, KIND, FORMAT_VERSION) as folder:
        estimator = load_model(model)
        before = estimator.fitted_model()
        new = _read(estimator, data, target, options or ReadOptions())
        if new.digest in estimator.background().additions.digests:
            new.notes.append("These rows were added before, from the same place; nothing changes.")
            raise _AlreadyAddedError
        with warnings.catch_warnings(action="ignore", category=RefitWarning):
            estimator.update(new.X, new.y, sample_weight=new.weights, ids=new.ids)
        saved = as_saved(estimator)
        additions = saved.background.additions
        additions = replace(additions, digests=(*additions.digests, new.digest))
        write_saved(
            replace(saved, background=replace(saved.background, additions=additions)), folder
        )
    return _summary(before, estimator, new.notes)


def _read(
    estimator: Estimator,
    data: PathLike | Sequence[PathLike],
    target: str | None,
    options: ReadOptions,
) -> _NewRows:
    origin = replace(estimator.origin_, target=target or estimator.origin_.target)
    if origin.target is None:
        raise InputError("The model does not know the name of its target; give it with --target.")
    source = PredictionInput(data, options, estimator.fitted_model(), origin, ())
    table, reader = source.table, source.reader
    if source.target is None:
        raise InputError(
            f"{table.name} needs the labels in a column {quoted(origin.target)}; "
            "--target names another."
        )
    weights, ids = (_column(table, name) for name in (origin.weights, origin.id))
    names = list(dict.fromkeys([*reader.names, *filter(None, (weights, ids))]))
    blocks = [block for file in table.files() for block in named_blocks(*file, names)]
    if not blocks:
        raise InputError(f"{table.name} has no rows to add.")
    X = pd.concat(map(reader.frame, blocks), ignore_index=True)
    about = pd.DataFrame({"y": pd.concat(map(reader.labels, blocks), ignore_index=True)})
    if weights:
        cells = (block.cells(weights, source.options.missing) for block in blocks)
        about["weights"] = [weight for some in cells for weight in some.numbers(ANY_UNIT)]
    if ids:
        texts = pa.chunked_array(block.cells(ids).text() for block in blocks)
        about["ids"] = texts.to_pandas()
    labelled = about["y"].notna()
    notes = list(source.notes)
    if not labelled.all():
        notes.append(f"Left out {counted(int((~labelled).sum()), 'row')} with no label.")
    about = about[labelled]
    y = _as_labels(about["y"], estimator.fitted_model())
    return _NewRows(X[labelled], y, about.get("weights"), about.get("ids"), _digest(table), notes)


def _digest(table: Table) -> str:
    digest = hashlib.sha256()
    for source in table.sources:
        digest.update(source.url.encode(errors="replace"))
        with source.open() as stream:
            while data := stream.read(_READ_BYTES):
                digest.update(data)
    return digest.hexdigest()


def _column(table: Table, name: str | None) -> str | None:
    return None if name is None else table.require([name], "the model")[0]


def _as_labels(cells: pd.Series, model: Model) -> pd.Series:
    """Classes are read as text. Where the model's are numbers, new ones must be too."""
    if model.target.n_classes and model.classes.dtype.kind in "iuf":
        with suppress(ValueError):
            return pd.to_numeric(cells.astype(object))
    return cells


def _summary(before: Model, estimator: Estimator, notes: list[str]) -> Updated:
    after = estimator.fitted_model()
    classes = []
    if after.target.n_classes:
        known = set(before.classes.tolist())
        classes = [label for label in after.classes.tolist() if label not in known]
    categories = {
        new.name: list(new.categories[len(old.categories) :])
        for old, new in zip(before.schema.columns, after.schema.columns, strict=True)
        if len(new.categories) > len(old.categories)
    }
    added = after.n_rows - before.n_rows
    return Updated(added, after.n_rows, classes, categories, estimator.refit_due_, notes)
