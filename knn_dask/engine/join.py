"""Models that only find neighbours: of a table without labels, or in another model's distance."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.search import Member
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.engine.view import View
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import SelectColumns
from knn_dask.tables.limits import MAX_EXACT_INTEGER
from knn_dask.tables.names import require_names
from knn_dask.tables.schema import Schema


def index_table(dataset: Dataset, scale: str | None, metric: str, same: Sequence[str]) -> Model:
    """Scale and index the rows. The `same` columns have no part in the distance."""
    same_features = _features_of(dataset.schema, dataset.rows, same)
    if not same_features:
        space = scaled_space(dataset.rows, dataset.schema.levels, scale, metric)
    else:
        space = _space_without(dataset, same_features, scale, metric)
    return Model.from_dataset(dataset, [_view(dataset.build_index(space))])


def index_in_own_distance(model: Model, same: Sequence[str]) -> Model:
    """Index all of a model's rows in its first distance, even those that its rule has dropped."""
    index = model.views[0].index
    added = _features_of(model.schema, model.rows, same)
    same_features = tuple(sorted({*index.space.same, *added}))
    if same_features != index.space.same or len(index) < model.n_rows:
        space = replace(index.space, same=same_features)
        rows = model.rows.without_baseline()
        index = TrainingIndex.build(rows, model.layout, space, model.target)
    return replace(model, views=[_view(index)])


def _view(index: TrainingIndex) -> View:
    """A view needs a member, although a search for the nearest rows takes no vote."""
    return View.fit(index.persisted(), [Member(Weighted(), k=1)])


def _features_of(schema: Schema, rows: ShardedRows, names: Sequence[str]) -> tuple[int, ...]:
    columns = schema.names
    features: set[int] = set()
    for name in require_names(names, columns, "The reference", "same"):
        position = columns.index(name)
        kind, own = schema.columns[position].kind, schema.feature_indices[position]
        if kind == "text" or (kind == "number" and _has_long_numbers(rows, own[0])):
            content = "free text" if kind == "text" else "numbers of 16 digits or more"
            raise InputError(
                f"Column {quoted(name)} holds {content}, which cannot be matched exactly. "
                "Make it a category, with --nominal or the category dtype."
            )
        features.update(own)
    return tuple(sorted(features))


def _has_long_numbers(rows: ShardedRows, feature: int) -> bool:
    return any(rows.shards.map(partial(_exceeds_precision, feature)).gather())


def _exceeds_precision(feature: int, rows: Rows) -> bool:
    return bool((np.abs(rows.values[:, feature]) >= MAX_EXACT_INTEGER).any())


def _space_without(
    dataset: Dataset, same: tuple[int, ...], scale: str | None, metric: str
) -> Space:
    select = SelectColumns(np.delete(np.arange(dataset.rows.width), same))
    layout = select.layout(dataset.layout)
    if not layout.width:
        raise InputError("Every column must be the same, so none is left to measure a distance in.")
    rows = replace(dataset.rows, shards=dataset.rows.shards.map(select.apply), width=layout.width)
    space = scaled_space(rows, layout.levels, scale, metric)
    return replace(space, steps=(select, *space.steps), same=same)
