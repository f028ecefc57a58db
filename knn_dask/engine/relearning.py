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
from knn_dask.tables.columns.nominal import NominalColumn
from knn_dask.tables.schema import Schema


def why_not_relearnable(model: Model) -> str | None:
    release = model.origin.metadata_lost_by
    return release and f"knn-dask {release} did not store the groups or times of the model's rows"


def dataset_to_relearn(model: Model, all_features: bool) -> Dataset:
    """The model's rows, with only the categories and classes that they have, in sorted order.

    The target is without the class weights or the limits that fitting gave it.
    """
    if reason := why_not_relearnable(model):
        raise InputError(f"This model cannot relearn: {reason}. Fit it again from its table.")
    refit = partial(NominalColumn.refitted, plain=not all_features)
    schema = model.schema.with_nominal_columns(refit, model.count_categories())
    dataset = model.training_dataset()
    target, labels = model.target.encode(model.target.decode(dataset.labels))
    rows = model.rows.without_baseline().with_field("label", labels)
    if schema != model.schema:
        shards = rows.shards.map(partial(_recoded, model.schema, schema))
        rows = replace(rows, shards=shards, width=schema.width)
    rows = replace(rows, shards=rows.shards.persisted(rows.nbytes))
    metadata = dataset.metadata
    if metadata.text_hashes is None and (features := text_features(schema)):
        # In a model of knn-dask 0.2, only their features tell different texts apart.
        hashes = rows.shards.map(partial(_hash_features, features)).gather()
        metadata = replace(metadata, text_hashes=np.concatenate(hashes))
    return Dataset(schema, target, labels, dataset.numbers, rows, metadata)


def _recoded(earlier: Schema, schema: Schema, rows: Rows) -> Rows:
    return rows.with_values(schema.recode(rows.values, earlier))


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
