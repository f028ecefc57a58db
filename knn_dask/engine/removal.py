"""Taking training rows out of a fitted model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from knn_dask.common.arrays import BoolArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed
from knn_dask.engine.model import Model, SourceFile
from knn_dask.engine.statistics import HeldOut
from knn_dask.engine.update import reindexed
from knn_dask.parallel.collections import computed
from knn_dask.tables.columns.nominal import NominalColumn


def rows_to_remove(model: Model, rows: Any, ids: Any) -> BoolArray:
    """Flag the model's rows that have these numbers or identifiers, all of which must be known."""
    if rows is None and ids is None:
        raise InputError("Give the rows to remove, by their numbers or their identifiers.")
    numbers = model.training_dataset().numbers
    is_removed = np.zeros(len(numbers), bool)
    if len(given := _as_values(rows)):
        is_removed |= np.isin(numbers, _checked_numbers(given, numbers))
    if len(given := _as_values(ids)):
        if model.ids is None:
            raise InputError("The model has no identifiers; give the rows' numbers instead.")
        is_removed |= np.isin(numbers, model.ids.numbers_of(given))
    if is_removed.all():
        raise InputError("That would remove every row of the model; delete the model instead.")
    return is_removed


def _as_values(given: Any) -> pd.Series:
    """None, one value or a collection of them, as a series."""
    given = computed(given)
    if not pd.api.types.is_list_like(given):
        given = [] if given is None else [given]
    if getattr(given, "ndim", 1) != 1:
        raise InputError(f"Give the rows to remove as one list, not in shape {given.shape}.")
    return pd.Series(list(given))


def _checked_numbers(given: pd.Series, numbers: IntArray) -> IntArray:
    if given.dtype.kind not in "iu":
        raise InputError(f"rows takes the numbers of rows, not values of type {given.dtype}.")
    if len(unknown := given[~given.isin(numbers)]):
        raise InputError(
            f"The model has no row with the number {listed(unknown.tolist())}; none was removed."
        )
    return np.asarray(given, np.int64)


def without_rows(model: Model, is_removed: BoolArray) -> Model:
    """The model without the rows. Its views still hold them until it is indexed or relearned."""
    removed = model.training_dataset().numbers[is_removed]
    rows = model.rows.where(~is_removed)
    n_fitted = model.n_rows - model.updates.rows
    n_added = int(np.count_nonzero(~is_removed[n_fitted:]))
    files = tuple(_with_removed_rows(file, removed) for file in model.origin.files)
    return replace(
        model,
        rows=rows,
        ids=model.ids and model.ids.without(removed),
        metadata=model.metadata[~is_removed].renumbered(),
        origin=replace(model.origin, files=files),
        # The table's growth is measured against at least one row.
        updates=replace(model.updates, rows=min(n_added, len(rows) - 1)),
        feature_statistics=None,
    )


def _with_removed_rows(file: SourceFile, removed: IntArray) -> SourceFile:
    own = removed[(file.start <= removed) & (removed < file.stop)]
    return replace(file, removed=tuple(sorted([*file.removed, *own.tolist()])))


def keeping_learned(model: Model, class_weight: Any) -> Model:
    """Finish `without_rows` under the same baseline, distance and k.

    The held-out rows that remain have no neighbourhoods until those are measured again.
    """
    k = max(member.k for view in model.views for member in view.members)
    if k > model.n_rows:
        raise InputError(
            f"Only {counted(model.n_rows, 'row')} would be left, fewer than the model's k of {k}."
        )
    numbers = model.training_dataset().numbers
    schema = model.schema.with_nominal_columns(
        NominalColumn.without_unused_names, model.count_categories()
    )
    estimate = model.estimate and model.estimate.map_held_out(lambda one: _among(one, numbers))
    return reindexed(replace(model, schema=schema, estimate=estimate), model.layout, class_weight)


def _among(held_out: HeldOut, numbers: IntArray) -> HeldOut | None:
    kept = np.isin(held_out.row_numbers, numbers)
    if not kept.any():
        return None
    return HeldOut(
        held_out.row_numbers[kept],
        held_out.labels[kept],
        held_out.answers[kept],
        held_out.weights[kept],
    )
