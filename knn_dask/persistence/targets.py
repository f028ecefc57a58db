"""How a model's target is written, and restored."""

from typing import Any

import numpy as np
import pyarrow as pa

from knn_dask.persistence.arrays import numbers
from knn_dask.storage.folders import FolderReader, FolderWriter
from knn_dask.tables.targets.base import Target
from knn_dask.tables.targets.classes import Classes
from knn_dask.tables.targets.registry import TARGETS

_CLASSES = "classes.parquet"


def write_target(target: Target, folder: FolderWriter) -> dict[str, Any]:
    """Its description. Classes have a file of their own, which keeps their type."""
    if not isinstance(target, Classes):
        return {"task": target.task, "numbers": vars(target)}
    folder.write_table(_CLASSES, pa.table({"label": target.classes}))
    return {
        "task": target.task,
        "text_classes": target.classes.dtype.kind == "U",
        "class_weight": target.class_weight.tolist(),
    }


def restore_target(stored: Any, folder: FolderReader) -> Target:
    kind = TARGETS[stored["task"]]
    if kind is not Classes:
        return kind(**{name: numbers(value).item() for name, value in stored["numbers"].items()})
    labels = np.array(folder.read_table(_CLASSES)["label"].to_numpy())
    classes = labels.astype(str) if stored["text_classes"] else labels
    return Classes(classes, abs(numbers(stored["class_weight"], len(classes))))
