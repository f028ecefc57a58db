"""Estimators to and from model folders: Parquet and JSON only, so that opening one runs no code."""

from collections.abc import Mapping
from typing import Any

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.by_name import ESTIMATORS
from knn_dask.persistence.reading import invalid_as_damage, read_saved
from knn_dask.persistence.saved import FORMAT_VERSION, KIND, Origin, Saved
from knn_dask.persistence.writing import write_saved
from knn_dask.storage.folders import FolderReader, open_folder, publish
from knn_dask.tables.targets.classes import require_classes


def save_model(estimator: Estimator, path: PathLike) -> None:
    """Write a fitted estimator to a folder or an fsspec URL, replacing an earlier model there."""
    saved = as_saved(estimator)
    with publish(path, KIND, FORMAT_VERSION) as folder:
        write_saved(saved, folder)


def load_model(path: PathLike) -> Estimator:
    """The estimator that `save_model` or ``knn-dask fit`` wrote. Shards stay in the folder."""
    return read_model(open_folder(path, KIND, FORMAT_VERSION))


def as_saved(estimator: Estimator) -> Saved:
    name = type(estimator).__name__
    if ESTIMATORS.get(name) is not type(estimator):
        raise InputError(f"Only knn-dask's own estimators can be saved, not {type(estimator)}.")
    model = estimator.fitted_model()
    parameters: dict[str, Any] = estimator.get_params()
    if isinstance(parameters.get("class_weight"), Mapping):  # JSON keys cannot keep a label's type
        parameters["class_weight"] = require_classes(model.target).class_weight.tolist()
    origin = getattr(estimator, "origin_", Origin())
    return Saved(estimator.background(), name, parameters, origin)


def read_model(folder: FolderReader) -> Estimator:
    """The estimator in an opened model folder."""
    saved = read_saved(folder)
    parameters = dict(saved.parameters)
    with invalid_as_damage(folder):
        if isinstance(weights := parameters.get("class_weight"), list):
            parameters["class_weight"] = dict(
                zip(saved.background.model.classes.tolist(), weights, strict=True)
            )
        estimator = ESTIMATORS[saved.estimator](**parameters)
        if estimator.task != saved.background.model.target.task:
            raise ValueError("the estimator does not fit the target")
        estimator.resume(saved.background)
    estimator.origin_ = saved.origin
    return estimator
