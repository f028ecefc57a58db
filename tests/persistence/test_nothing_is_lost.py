"""A loaded model equals the saved one in every field, and not only in its predictions."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from knn_dask import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor, load_model, save_model
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.estimators.by_name import make_estimator
from knn_dask.spaces.scaling import Scaler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::knn_dask.RefitWarning")
N_ROWS = 240
N_FITTED = 200


def leaves(value, path="model"):
    """Each number, text and array within a model, by its path."""
    if isinstance(value, TrainingIndex):  # The rest of an index is derived from these.
        value = {"space": value.space, "target": value.target, "rows": value.rows}
    elif isinstance(value, Scaler):  # It computes its medians on first use.
        value = value.parts()
    elif is_dataclass(value):
        value = {one.name: getattr(value, one.name) for one in fields(value) if one.compare}
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {path: value.to_pylist() if isinstance(value, pa.Array) else value}
    return {k: v for name, part in value.items() for k, v in leaves(part, f"{path}.{name}").items()}


def table():
    rng = np.random.default_rng(0)
    words = ["red", "fast", "old", "car", "boat", "with", "small", "engine", "sail", "rust"]
    X = pd.DataFrame(
        {
            "size": rng.normal(size=N_ROWS),
            "shop": rng.choice(["a", "b", None], N_ROWS),
            "sold": pd.date_range("2020-01-01", periods=N_ROWS),
            "note": [" ".join(rng.choice(words, 8)) for _ in range(N_ROWS)],
        }
    )
    arguments = {
        "sample_weight": rng.integers(1, 4, N_ROWS),
        "groups": rng.integers(0, 30, N_ROWS),
        "time": X["sold"].to_numpy(),
        "ids": np.array([f"row {i}" for i in range(N_ROWS)]),
    }
    return X, X["size"].to_numpy() + np.arange(N_ROWS) // 20, arguments


@pytest.mark.parametrize(
    ("estimator", "has_classes"),
    [
        (AutoKNNRegressor(effort="quick"), False),
        (AutoKNNClassifier(effort="quick"), True),
        (KNNRegressor(3), False),
        (make_estimator("fuzzy-keller"), True),
    ],
    ids=["auto-regressor", "auto-classifier", "knn", "fuzzy-keller"],
)
def test_after_an_update_and_the_removal_of_the_last_row(estimator, has_classes, tmp_path):
    X, y, arguments = table()
    y = y.astype(int) % 3 if has_classes else y
    for learn, rows in (estimator.fit, slice(N_FITTED)), (estimator.update, slice(N_FITTED, None)):
        learn(X[rows], y[rows], **{name: values[rows] for name, values in arguments.items()})
    estimator.remove(rows=[0, N_ROWS - 1], relearn=not isinstance(estimator, KNNRegressor))
    save_model(estimator, tmp_path / "model")
    saved, loaded = leaves(estimator.model_), leaves(load_model(tmp_path / "model").model_)
    assert loaded["model.next_row"] == N_ROWS
    assert loaded.keys() == saved.keys()
    for path, value in saved.items():
        np.testing.assert_equal(loaded[path], value, err_msg=path)
