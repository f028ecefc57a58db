"""Estimators to and from model folders: Parquet and JSON only, so that opening one runs no code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from knn_dask.common.errors import InputError
from knn_dask.estimators.base import Estimator, complete_model
from knn_dask.estimators.by_name import ESTIMATORS
from knn_dask.estimators.searchable import Searchable
from knn_dask.persistence.reading import invalid_as_damage, read_predictor, read_saved
from knn_dask.persistence.writing import FORMAT_VERSION, KIND, SavedModel, write_saved
from knn_dask.storage.folders import FolderReader, open_folder, publish
from knn_dask.storage.locations import PathLike
from knn_dask.tables.targets import require_classes


def save_model(estimator: Searchable, path: PathLike) -> None:
    """Write a fitted estimator to a folder, replacing an earlier model there.

    Parameters
    ----------
    estimator : one of knn-dask's estimators
    path : str or path-like
        A local path or an fsspec URL. The folder contains the training rows.

    Examples
    --------
    >>> import tempfile
    >>> from knn_dask import KNNRegressor, load_model, save_model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(KNNRegressor(1).fit([[0], [1]], [5.0, 7.0]), f"{folder}/model")
    ...     load_model(f"{folder}/model").predict([[0.9]]).tolist()
    [7.0]
    """
    saved = as_saved(estimator)
    with publish(path, KIND, FORMAT_VERSION) as folder:
        write_saved(saved, folder)


def as_saved(estimator: Searchable) -> SavedModel:
    name = type(estimator).__name__
    if ESTIMATORS.get(name) is not type(estimator):
        raise InputError(f"Only knn-dask's own estimators can be saved, not {type(estimator)}.")
    is_labelled = isinstance(estimator, Estimator)
    model = complete_model(estimator) if is_labelled else estimator._fitted_model()
    parameters: dict[str, Any] = estimator.get_params()
    if np.ndim(parameters.get("same", "")):
        parameters["same"] = list(parameters["same"])
    if isinstance(parameters.get("class_weight"), Mapping):  # JSON keys cannot keep a label's type.
        parameters["class_weight"] = require_classes(model.target).class_weight.tolist()
    return SavedModel(model, name, parameters)


def load_model(path: PathLike) -> Any:
    """Open a model folder that `save_model` or ``knn-dask fit`` wrote.

    Parameters
    ----------
    path : str or path-like
        A local path or an fsspec URL. Shards stay in the folder, and are read when needed.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.

    Examples
    --------
    >>> import tempfile
    >>> from knn_dask import KNNClassifier, load_model, save_model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(KNNClassifier(1).fit([[0], [1]], ["a", "b"]), f"{folder}/model")
    ...     load_model(f"{folder}/model")
    KNNClassifier(n_neighbors=1)
    """
    folder = open_folder(path, KIND, FORMAT_VERSION)
    return _restored(read_saved(folder), folder)


def load_predictor(path: PathLike) -> Estimator:
    """As `load_model`, for a model that has labels."""
    folder = open_folder(path, KIND, FORMAT_VERSION)
    estimator: Estimator = _restored(read_predictor(folder), folder)
    return estimator


def _restored(saved: SavedModel, folder: FolderReader) -> Any:
    parameters = dict(saved.parameters)
    with invalid_as_damage(folder):
        if isinstance(weights := parameters.get("class_weight"), list):
            labels = saved.model.classes.tolist()
            parameters["class_weight"] = dict(zip(labels, weights, strict=True))
        estimator = ESTIMATORS[saved.estimator](**parameters)
        if is_regressor(estimator) == bool(saved.model.target.n_classes):
            raise ValueError("the estimator does not fit the target")
    estimator.model_ = saved.model
    return estimator
