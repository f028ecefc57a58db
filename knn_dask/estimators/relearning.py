"""Whether the automatic rule must relearn for added rows to take effect."""

from dataclasses import replace

import numpy as np

from knn_dask.auto.target_range import target_range
from knn_dask.common.wording import amount, counted, listed
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import predict_rows
from knn_dask.engine.view import View
from knn_dask.neighbors.rows import Rows
from knn_dask.tables.targets import RegressionTarget

#: Fewer rows of a new class, or with targets far out of range, may be typing mistakes.
MIN_ROWS = 5
#: A target is far out of range if it passes an end by this share of the range's length.
FAR_SHARE = 0.1
#: So many targets out of range, however near, are no chance unless the table has grown tenfold.
MIN_NEAR_ROWS = 30
#: Every third row of a new class is held out and predicted, up to this many rows.
HELD_OUT_STRIDE = 3
MAX_HELD_OUT_ROWS = 200
#: A new class has taken effect if this share of those rows is recognised.
MIN_RECALL = 0.95


def reason_to_relearn(model: Model, n_latest: int) -> str | None:
    """For a model whose last `n_latest` rows were just added. All since the fit count."""
    dataset = model.training_dataset()
    n_fitted = model.n_rows - model.updates.rows
    if isinstance(model.target, RegressionTarget):
        return _targets_out_of_range(model.target, dataset, n_fitted)
    new_classes = np.setdiff1d(dataset.labels[-n_latest:], dataset.labels[:n_fitted])
    new_classes = new_classes[dataset.class_counts[new_classes] >= MIN_ROWS]
    missed = _missed_classes(model, dataset, new_classes.tolist())
    if not missed:
        return None
    names = listed(model.classes[missed].tolist())
    return f"what was learned before does not recognise the new rows of {names}"


def _targets_out_of_range(target: RegressionTarget, dataset: Dataset, n_fitted: int) -> str | None:
    """Answers are clipped to the target's range. Outliers that a refit would clip do not count."""
    added = np.clip(dataset.labels[n_fitted:], *target_range(dataset))
    excess = np.maximum(added - target.high, target.low - added)
    n_beyond = np.count_nonzero(excess > 0)
    n_far = np.count_nonzero(excess > FAR_SHARE * (target.high - target.low))
    if n_far < MIN_ROWS and n_beyond < MIN_NEAR_ROWS:
        return None
    return (
        f"{counted(int(n_beyond), 'added target')} lay outside the range of the model's answers, "
        f"{amount(target.low)} to {amount(target.high)}"
    )


def _missed_classes(model: Model, dataset: Dataset, classes: list[int]) -> list[int]:
    """Those of the `classes` whose held-out rows the model does not recognise from the others."""
    if not classes:
        return []
    held_out = np.zeros(len(dataset), bool)
    for label in classes:
        positions = dataset.in_hash_order(dataset.labels == label)
        held_out[positions[::HELD_OUT_STRIDE][:MAX_HELD_OUT_ROWS]] = True
    views = [View.fit(view.index.where(~held_out), view.members) for view in model.views]
    rows = model.rows.where(held_out).collected()
    answer = predict_rows(replace(model, views=views), Rows.unlabelled(rows.values), Outputs())
    is_right = answer["proba"].argmax(axis=1) == rows.label
    return [label for label in classes if is_right[rows.label == label].mean() < MIN_RECALL]
