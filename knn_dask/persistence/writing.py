"""Writing a model folder."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.baseline import Baseline
from knn_dask.engine.model import Model
from knn_dask.engine.view import View
from knn_dask.persistence.arrays import ArrayStore
from knn_dask.persistence.metadata import write_metadata
from knn_dask.persistence.rows import write_rows
from knn_dask.persistence.statistics import describe
from knn_dask.rules.base import RowData
from knn_dask.rules.registry import name_of, parameters
from knn_dask.storage.folders import FolderWriter
from knn_dask.tables.targets import ClassificationTarget, Target

KIND = "model"
FORMAT_VERSION = 3
DESCRIPTION_FILE = "model.json"
ARRAYS_FILE = "arrays.parquet"
CLASSES_FILE = "classes.parquet"
IDS_FILE = "ids.parquet"


@dataclass(frozen=True)
class SavedModel:
    """A model, with the class name and the parameters of its estimator."""

    model: Model
    estimator: str
    parameters: Mapping[str, Any]


def write_saved(saved: SavedModel, folder: FolderWriter) -> None:
    """Into a folder that is being published."""
    model, arrays = saved.model, ArrayStore()
    row_data: list[RowData] = []
    views = [_describe_view(view, arrays, row_data) for view in model.views]
    matrices = [model.rows.alongside(data) for data in row_data]
    schema, schema_arrays = model.schema.stored()
    description = {
        "estimator": saved.estimator,
        "parameters": saved.parameters,
        "origin": asdict(model.origin),
        "schema": schema,
        "schema_arrays": arrays.add_named(schema_arrays),
        "target": _write_target(model.target, folder),
        "sharded": model.rows.shards.lazy,
        "shard_rows": list(model.rows.sizes),
        "next_row": model.next_row,
        "row_data": [matrix.first().map(np.shape).gather()[0][1] for matrix in matrices],
        "baseline": model.baseline and _describe_baseline(model.baseline, arrays),
        "neighbor_gain": model.neighbor_gain,
        "views": views,
        "calibration": arrays.add_transforms(model.calibration),
        "distance_shares": _as_list(model.distance_shares),
        "importances": _as_list(model.importances),
        "estimate": describe(model.estimate, arrays),
        "feature_statistics": describe(model.feature_statistics, arrays),
        "metadata": write_metadata(model.metadata, folder),
        "updates": asdict(model.updates),
    }
    if model.ids is not None:
        folder.write_table(IDS_FILE, pa.table({"row": model.ids.numbers, "id": model.ids.values}))
    with_plain_numbers = json.loads(json.dumps(description, default=np.generic.item))
    folder.write_json(DESCRIPTION_FILE, with_plain_numbers)
    folder.write_table(ARRAYS_FILE, arrays.to_table(), use_dictionary=False, write_statistics=False)
    write_rows(folder, model.rows, matrices)


def _as_list(array: FloatArray | None) -> Any:
    return None if array is None else array.tolist()


def _describe_baseline(baseline: Baseline, arrays: ArrayStore) -> dict[str, Any]:
    return {
        "models": arrays.add_transforms(baseline.models),
        "decoder": arrays.add_named(baseline.decoder.parts()),
    }


def _describe_view(view: View, arrays: ArrayStore, row_data: list[RowData]) -> dict[str, Any]:
    """What its members learned about each row is appended to `row_data`."""
    members = []
    for member, learned in zip(view.members, view.learned, strict=True):
        members.append(
            {
                "rule": name_of(member.rule),
                "settings": parameters(member.rule),
                "k": member.k,
                "weight": member.weight,
                "arrays": arrays.add_named(learned.arrays),
                "row_data": {name: i for i, name in enumerate(learned.row_data, len(row_data))},
                "kept": None if learned.kept is None else arrays.add(learned.kept),
            }
        )
        row_data += learned.row_data.values()
    return {"space": arrays.add_space(view.index.space), "members": members}


def _write_target(target: Target, folder: FolderWriter) -> dict[str, Any]:
    """Its description. Classes have a file of their own, which keeps their type."""
    if not isinstance(target, ClassificationTarget):
        return {"task": target.task, "numbers": vars(target)}
    folder.write_table(CLASSES_FILE, pa.table({"label": target.classes}))
    return {
        "task": target.task,
        "text_classes": target.classes.dtype.kind == "U",
        "class_weight": target.class_weight.tolist(),
    }
