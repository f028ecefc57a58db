"""How a model's estimate and feature statistics are described, and checked as they are read."""

from dataclasses import fields
from typing import Any

from knn_dask.engine.model import Model
from knn_dask.engine.statistics import (
    HORIZONS,
    N_QUANTILES,
    Estimate,
    FeatureStatistics,
    HeldOut,
    Neighborhoods,
    Period,
)
from knn_dask.learners.transform import require_shape
from knn_dask.persistence.arrays import ArrayStore, finite_array
from knn_dask.persistence.rows import labels_in_range


def describe(value: Any, arrays: ArrayStore) -> Any:
    """Nested dicts of the fields of any of these data classes, with their arrays stored."""
    if isinstance(value, Estimate):
        nested = {
            name: describe(getattr(value, name), arrays) for name in ("held_out", "same_period")
        }
        return vars(value) | nested
    if isinstance(value, FeatureStatistics | HeldOut | Neighborhoods | Period):
        return {field.name: describe(getattr(value, field.name), arrays) for field in fields(value)}
    return None if value is None else arrays.add(value)


def restore_feature_statistics(stored: Any, arrays: ArrayStore, model: Model) -> FeatureStatistics:
    named = arrays.get_named(stored)
    named["n_sampled"] = int(named["n_sampled"].item())
    statistics = FeatureStatistics(**named)
    width = model.schema.width
    require_shape((width, N_QUANTILES), statistics.quantiles)
    require_shape((width, 2), statistics.extremes, statistics.fences)
    require_shape((width,), statistics.importances)
    require_shape((sum(model.schema.levels),), statistics.category_counts)
    if statistics.n_sampled < 1:
        raise ValueError("the feature statistics come from no rows")
    return statistics


def restore_estimate(stored: Any, arrays: ArrayStore, model: Model) -> Estimate:
    held_out, same_period = stored["held_out"], stored["same_period"]
    estimate = Estimate(
        scores=restore_scores(stored["scores"]),
        constant_scores=restore_scores(stored["constant_scores"]),
        rows=int(stored["rows"]),
        method=str(stored["method"]),
        copies=int(stored["copies"]),
        incidental_columns=tuple(map(str, stored["incidental_columns"])),
        drifts_with=optional_text(stored["drifts_with"]),
        held_out=None if held_out is None else _restore_held_out(held_out, arrays, model),
        same_period=None if same_period is None else restore_estimate(same_period, arrays, model),
        time_feature=stored["time_feature"],
    )
    in_period = estimate.same_period and estimate.same_period.held_out
    neighborhoods = in_period.neighborhoods if in_period else None
    if neighborhoods and estimate.time_feature not in neighborhoods.period.features.tolist():
        raise ValueError("the time is not among the dates")
    return estimate


def restore_scores(stored: Any) -> dict[str, float]:
    return {name: finite_array(score).item() for name, score in stored.items()}


def optional_text(stored: Any) -> str | None:
    return None if stored is None else str(stored)


def _restore_held_out(stored: Any, arrays: ArrayStore, model: Model) -> HeldOut:
    named = arrays.get_named({name: stored[name] for name in stored.keys() - {"neighborhoods"}})
    n_rows = len(named["row_numbers"])
    finite_array(named["answers"], n_rows, model.target.width)
    finite_array(named["weights"], n_rows)
    require_shape((n_rows,), named["labels"])
    if not labels_in_range(named["labels"], model.target.n_classes):
        raise ValueError("the held-out rows do not fit the model")
    if stored["neighborhoods"] is None:
        return HeldOut(**named)
    neighborhoods = _restore_neighborhoods(stored["neighborhoods"], arrays, model)
    if not labels_in_range(neighborhoods.subset, n_rows):
        raise ValueError("the neighbourhoods do not fit the held-out rows")
    return HeldOut(**named, neighborhoods=neighborhoods)


def _restore_neighborhoods(stored: Any, arrays: ArrayStore, model: Model) -> Neighborhoods:
    period = Period(**arrays.get_named(stored["period"]))
    n_dates = len(period.features)
    require_shape((n_dates, 2), period.ends)
    require_shape((n_dates,), period.features, period.lengths)
    if not labels_in_range(period.features, model.schema.width):
        raise ValueError("the dates are not among the features")
    named = arrays.get_named({name: stored[name] for name in stored.keys() - {"period"}})
    neighborhoods = Neighborhoods(**named, period=period)
    n_rows, n_views = max(len(neighborhoods.subset), 1), len(model.views)
    n_redated = max(len(neighborhoods.later_distance), 1) if n_dates else 0
    require_shape((n_rows,), neighborhoods.subset, neighborhoods.disagreement)
    require_shape((n_rows, n_views), neighborhoods.nearest_distance)
    require_shape((n_redated, len(HORIZONS), n_views), neighborhoods.later_distance)
    return neighborhoods
