"""How a model's scalings and views are written, and checked when read back."""

from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import Floats
from knn_dask.engine.search_request import Space
from knn_dask.neighbors.metric import Metric
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.scaling import Ranked, Scaler, check_scale
from knn_dask.spaces.sharded import ShardedRanks, scaled_space
from knn_dask.spaces.views import KNOTS, NormalScores, View
from knn_dask.storage.folders import FolderReader, FolderWriter


def numbers(stored: Any, *shape: int) -> Floats:
    """Finite numbers in the given shape, or a ValueError."""
    array = np.array(stored, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array


def _file(panel: int) -> str:
    return f"spaces/{panel}.parquet"


def write_space(folder: FolderWriter, panel: int, space: Space | ShardedRanks) -> dict[str, Any]:
    """Write a space's arrays, flattened, as the cells of one row. Returns its description."""
    scaler = space.scaler if isinstance(space, View | Ranked | ShardedRanks) else space
    assert isinstance(scaler, Scaler)
    description: dict[str, Any] = {"scale": scaler.scale, "metric": space.metric.name}
    arrays: dict[str, Any] = {
        "median": scaler.median,
        "shift": scaler.shift,
        "spread": np.where(np.isinf(scaler.spread), 0.0, scaler.spread),
        "mismatch": space.metric.mismatch,
    }
    if isinstance(space, View):
        description |= {"view": space.name, "shape": space.linear.shape}
        arrays |= {"linear": space.linear, "axes": space.axes}
        if space.curve:
            arrays |= {"knot_values": space.curve.values, "knot_scores": space.curve.scores}
    cells = {
        name: pa.array([np.ravel(array)], pa.list_(pa.float64())) for name, array in arrays.items()
    }
    folder.write_table(_file(panel), pa.table(cells))
    return description


def read_space(
    folder: FolderReader, panel: int, stored: Any, rows: ShardedRows, levels: tuple[int, ...]
) -> Space | ShardedRanks:
    check_scale(stored["scale"])
    table = folder.read_table(_file(panel))
    arrays = {name: table[name][0].values.to_numpy() for name in table.column_names}
    numeric, projected = rows.width - len(levels), len(stored.get("shape", ())) == 2
    median, shift, spread = (numbers(arrays[key], numeric) for key in ("median", "shift", "spread"))
    costs = np.zeros(len(levels)) if projected else np.abs(numbers(arrays["mismatch"], len(levels)))
    metric = Metric(stored["metric"], tuple(costs.tolist()), levels)
    scaler = Scaler(stored["scale"], median, shift, np.where(spread > 0, spread, np.inf), metric)
    if "view" not in stored:
        return scaled_space(scaler, rows)
    curve = None
    if "knot_values" in arrays:
        knots = (numbers(arrays[key], numeric, KNOTS) for key in ("knot_values", "knot_scores"))
        curve = NormalScores(*knots)
    linear = numbers(arrays["linear"], *stored["shape"] if projected else [numeric])
    axes = numbers(arrays["axes"], sum(levels) * projected).astype(np.int64)
    if len(linear) < numeric or (axes >= len(linear)).any() or linear.shape[1:] == (0,):
        raise ValueError("a projection does not fit the columns")
    own = Metric(metric.name) if projected else metric
    return View(str(stored["view"]), scaler, curve, linear, axes, own)
