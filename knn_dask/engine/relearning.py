"""Turning a model back into the data set that `fit` would be given."""

from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np

from knn_dask.common.arrays import HashArray
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model, UpdateHistory
from knn_dask.engine.row_hashes import text_features
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.neighbors.rows import Rows
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget, Target


def why_not_relearnable(model: Model) -> str | None:
    release = model.origin.metadata_lost_by
    return release and f"knn-dask {release} did not store the groups or times of the model's rows"


def dataset_to_relearn(model: Model) -> Dataset:
    """The model's rows, without the class weights or the limits that fitting gave the target."""
    if reason := why_not_relearnable(model):
        raise InputError(f"This model cannot relearn: {reason}. Fit it again from its table.")
    rows = model.rows.without_baseline()
    rows = replace(rows, shards=rows.shards.persisted(rows.nbytes))
    dataset = replace(model, rows=rows).training_dataset()
    target: Target
    if model.target.n_classes:
        target = ClassificationTarget(model.classes, np.ones(model.target.n_classes))
    else:
        target = RegressionTarget.encode(dataset.labels)[0]
    metadata = dataset.metadata
    if metadata.text_hashes is None and (features := text_features(model.schema)):
        # In a model of knn-dask 0.2, only their features tell different texts apart.
        hashes = rows.shards.map(partial(_hash_features, features)).gather()
        metadata = replace(metadata, text_hashes=np.concatenate(hashes))
    return replace(dataset, target=target, metadata=metadata)


def with_records_of(earlier: Model, relearned: Model) -> Model:
    """Keep what the earlier model recorded about its rows and files, but no reason for a refit."""
    return replace(
        relearned,
        next_row=earlier.next_row,
        ids=earlier.ids,
        metadata=earlier.metadata,
        origin=replace(earlier.origin, fitted_on=date.today().isoformat()),
        updates=UpdateHistory(digests=earlier.updates.digests),
    )


def _hash_features(features: list[int], rows: Rows) -> HashArray:
    return row_hashes(rows.values[:, features])
