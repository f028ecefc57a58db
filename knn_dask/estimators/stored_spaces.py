"""How a model's scalings and views are written as JSON, and checked when read back."""

from typing import Any

import numpy as np

from knn_dask.neighbors.compiled import Floats
from knn_dask.neighbors.metric import Metric
from knn_dask.parallel.parts import RowSet
from knn_dask.parallel.question import Space
from knn_dask.parallel.scaling import ShardedRanks, scaled_space
from knn_dask.tables.scaling import Ranked, Scaler, check_scale


def numbers(stored: Any, *shape: int) -> Floats:
    """Finite numbers in the given shape, or a ValueError."""
    array = np.array(stored, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def describe_space(space: Space | ShardedRanks) -> dict[str, Any]:
    scaler = space.scaler if isinstance(space, Ranked | ShardedRanks) else space
    assert isinstance(scaler, Scaler)
    return {
        "scale": scaler.scale,
        "metric": scaler.metric.name,
        "median": scaler.median.tolist(),
        "shift": scaler.shift.tolist(),
        "spread": np.where(np.isinf(scaler.spread), 0.0, scaler.spread).tolist(),
        "mismatch": list(scaler.metric.mismatch),
    }


def restore_space(stored: Any, rows: RowSet, levels: tuple[int, ...]) -> Space | ShardedRanks:
    check_scale(stored["scale"])
    numeric = rows.width - len(levels)
    median, shift, spread = (numbers(stored[key], numeric) for key in ("median", "shift", "spread"))
    mismatch = tuple(np.abs(numbers(stored["mismatch"], len(levels))).tolist())
    metric = Metric(stored["metric"], mismatch, levels)
    scaler = Scaler(stored["scale"], median, shift, np.where(spread > 0, spread, np.inf), metric)
    return scaled_space(scaler, rows)
