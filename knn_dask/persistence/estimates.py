"""How a model's estimate and its held-out answers are described, and restored."""

from typing import Any

from knn_dask.engine.model import Model
from knn_dask.persistence.arrays import ArrayList, numbers
from knn_dask.persistence.rows import labels_in_range
from knn_dask.validation.estimate import Estimate, HeldOut


def describe_estimate(estimate: Estimate | None, arrays: ArrayList) -> dict[str, Any] | None:
    if estimate is None:
        return None
    held_out = None if estimate.held_out is None else arrays.add_named(vars(estimate.held_out))
    same_period = describe_estimate(estimate.same_period, arrays)
    return vars(estimate) | {"held_out": held_out, "same_period": same_period}


def restore_estimate(stored: Any, arrays: ArrayList, model: Model) -> Estimate | None:
    if stored is None:
        return None
    time_feature = stored.get("time_feature")
    if time_feature is not None and time_feature not in range(model.schema.width):
        raise ValueError("the time is not among the features")
    return Estimate(
        restore_scores(stored["scores"]),
        restore_scores(stored["baseline"]),
        int(stored["rows"]),
        str(stored["method"]),
        int(stored["copies"]),
        None if stored["drifts_with"] is None else str(stored["drifts_with"]),
        None if stored["held_out"] is None else _held_out(arrays.named(stored["held_out"]), model),
        tuple(map(str, stored.get("incidental_columns", ()))),
        restore_estimate(stored.get("same_period"), arrays, model),
        time_feature,
    )


def restore_scores(stored: Any) -> dict[str, float]:
    return {name: numbers(score).item() for name, score in stored.items()}


def _held_out(named: Any, model: Model) -> HeldOut:
    held_out = HeldOut(**named)
    rows = len(held_out.position)
    numbers(held_out.answers, rows, model.target.width)
    numbers(held_out.weights, rows)
    labelled = held_out.labels.shape == (rows,)
    placed = labels_in_range(held_out.position, model.n_rows)
    if not (labelled and placed and labels_in_range(held_out.labels, model.target.n_classes)):
        raise ValueError("the held-out rows do not fit the model")
    return held_out
