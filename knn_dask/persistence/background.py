"""How a model's ranges, surroundings, identifiers and additions are stored, and restored."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import Arrays
from knn_dask.engine.model import Model
from knn_dask.engine.row_ids import RowIds
from knn_dask.inspection.background import Background, Later
from knn_dask.inspection.period import HORIZONS, Period
from knn_dask.inspection.ranges import LANDMARKS, Ranges, count_categories
from knn_dask.inspection.refit import Additions
from knn_dask.inspection.surroundings import Surroundings
from knn_dask.learners.transform import require_shape
from knn_dask.persistence.arrays import ArrayList, numbers
from knn_dask.persistence.estimates import describe_estimate, restore_estimate
from knn_dask.persistence.rows import labels_in_range
from knn_dask.storage.folders import FolderReader, FolderWriter
from knn_dask.validation.estimate import Estimate

_IDS = "ids.parquet"
_SURROUNDINGS = ("place", "nearest", "disagreement", "later")


def write_background(
    background: Background, arrays: ArrayList, folder: FolderWriter
) -> dict[str, Any]:
    """Its part of the description. Identifiers have a file of their own."""
    ids, importances = background.ids, background.importances
    if ids is not None:
        folder.write_table(_IDS, pa.table({"row": ids.numbers, "id": ids.values}))
    surroundings = background.surroundings()
    same_period = surroundings and surroundings.same_period
    return {
        "estimate": describe_estimate(background.estimate(), arrays),
        "importances": None if importances is None else importances.tolist(),
        "ranges": arrays.add_named(vars(background.ranges())),
        "surroundings": surroundings and arrays.add_named(_arrays_of(surroundings)),
        "same_period_surroundings": same_period and arrays.add_named(_arrays_of(same_period)),
        "additions": asdict(background.additions),
    }


def restore_background(
    stored: Any, arrays: ArrayList, folder: FolderReader, model: Model
) -> Background:
    """Format 1 has no ranges: they are found from the rows when they are wanted."""
    estimate = restore_estimate(stored["estimate"], arrays, model)
    importances = stored["importances"]
    if importances is not None:
        importances = numbers(importances, len(model.schema.columns))
    background = Background.of(model, Later(estimate), importances)
    if folder.version == 1:
        return replace(background, surroundings=Later(None))
    surroundings = stored["surroundings"]
    if surroundings is not None:
        surroundings = _surroundings(arrays.named(surroundings), estimate, model)
    if (same_period := stored.get("same_period_surroundings")) is not None:
        surroundings = _with_same_period(surroundings, arrays.named(same_period), estimate, model)
    return replace(
        background,
        ranges=_ranges(arrays.named(stored["ranges"]), model),
        surroundings=Later(surroundings),
        ids=_ids(folder.read_table(_IDS)) if _IDS in folder.names() else None,
        additions=_additions(stored["additions"], model),
    )


def _ranges(named: Any, model: Model) -> Later[Ranges]:
    """Format 2 has no counts of categories: they are found from the rows when they are wanted."""
    width, sampled = model.schema.width, int(named["sampled"].item())
    require_shape((width, LANDMARKS), named["landmarks"])
    require_shape((width, 2), named["extremes"], named["fences"])
    require_shape((width,), named["importances"])
    if sampled < 1:
        raise ValueError("the ranges come from no rows")
    fields = named | {"sampled": sampled}
    if "category_counts" not in fields:
        return Later[Ranges](partial(_with_category_counts, fields, model))
    require_shape((sum(model.schema.levels),), fields["category_counts"])
    return Later(Ranges(**fields))


def _with_category_counts(fields: dict[str, Any], model: Model) -> Ranges:
    return Ranges(**fields, category_counts=count_categories(model))


def _arrays_of(surroundings: Surroundings) -> Arrays:
    own = {name: getattr(surroundings, name) for name in _SURROUNDINGS}
    return own | vars(surroundings.period)


def _surroundings(named: Any, estimate: Estimate | None, model: Model) -> Surroundings:
    period = Period(named["features"], named["ends"], named["lengths"])
    surroundings = Surroundings(period=period, **{name: named[name] for name in _SURROUNDINGS})
    dates = len(period.features)
    require_shape((dates, 2), period.ends)
    require_shape((dates,), period.features, period.lengths)
    redated = max(len(surroundings.later), 1) if dates else 0
    require_shape((redated, len(HORIZONS), len(model.searches)), surroundings.later)
    if not labels_in_range(period.features, model.schema.width):
        raise ValueError("the dates are not among the features")
    rows = len(surroundings.place)
    require_shape((rows, len(model.searches)), surroundings.nearest)
    require_shape((rows,), surroundings.place, surroundings.disagreement)
    held_out = None if estimate is None else estimate.held_out
    if not (rows and held_out and labels_in_range(surroundings.place, len(held_out.labels))):
        raise ValueError("the surroundings do not fit the held-out rows")
    return surroundings


def _with_same_period(
    later: Surroundings, named: Any, estimate: Estimate | None, model: Model
) -> Surroundings:
    if estimate is None or estimate.time_feature not in later.period.features:
        raise ValueError("the time is not among the dates")
    same_period = _surroundings(named, estimate.same_period, model)
    return replace(later, same_period=same_period, time_feature=estimate.time_feature)


def _ids(table: pa.Table) -> RowIds:
    rows = table["row"].to_numpy()
    if not len(rows) or rows.dtype != np.int64 or (np.diff(rows) <= 0).any():
        raise ValueError("the identifiers are not in the order of the rows")
    return RowIds(rows, table["id"].combine_chunks())


def _additions(stored: Any, model: Model) -> Additions:
    if not 0 <= stored["rows"] < model.n_rows:
        raise ValueError("more rows were added than there are")
    findings, digests = (tuple(map(str, stored[name])) for name in ("findings", "digests"))
    return Additions(int(stored["rows"]), findings, digests)
