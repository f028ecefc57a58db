"""Novelty detection: comparing a query's neighbourhood with those of the held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, FloatArray
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import DISAGREEMENT, NEAREST_DISTANCE, Outputs, with_label_variances
from knn_dask.engine.search import join
from knn_dask.engine.statistics import HORIZONS, Estimate, Neighborhoods, Period
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.engine.view import View
from knn_dask.inspection.feature_statistics import feature_extremes, is_outside
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.space import Space
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.validation.splits import Fold, feature_values, held_out_split, may_leave_out

#: Held-out rows are searched in folds, so that each has about this share of the rows as neighbours.
SEARCHED_SHARE = 0.85
N_GROUP_FOLDS = 5
#: So many held-out rows are also tried with later dates.
N_REDATED_ROWS = 500


def require_held_out(model: Model, needed_by: str) -> Estimate:
    """The model's estimate, which has held-out rows."""
    if model.estimate is None or model.estimate.held_out is None:
        raise _no_held_out(needed_by)
    return model.estimate


def require_neighborhoods(model: Model, needed_by: str) -> Neighborhoods:
    if model.neighborhoods is None:
        raise _no_held_out(needed_by)
    return model.neighborhoods


def _no_held_out(needed_by: str) -> InputError:
    return InputError(
        f"{needed_by} needs held-out predictions, and this model has none: it was saved by "
        "knn-dask 0.1, or its rows were too few. Refit it."
    )


@dataclass(frozen=True)
class Familiarity:
    """A row is unfamiliar if it is remote from the training rows, or far outside a range."""

    neighborhoods: Neighborhoods
    fences: FloatArray

    @classmethod
    def from_model(cls, model: Model) -> Self:
        neighborhoods = require_neighborhoods(model, "Finding unfamiliar rows")
        return cls(neighborhoods, model.statistics.fences)

    def unfamiliar(self, values: FloatArray, answer: Answer) -> BoolArray:
        """Flag encoded rows, given an answer that has their `nearest_distance`."""
        remoteness = self.neighborhoods.remoteness(values, answer[NEAREST_DISTANCE])
        is_remote = remoteness > self.neighborhoods.max_familiar_remoteness
        return is_remote | is_outside(values, self.fences)


def as_validated(dataset: Dataset, estimate: Estimate | None) -> Dataset:
    """With its duplicates marked, and with any time that fitting found in a column."""
    dataset = mark_duplicates(dataset)
    if estimate is None or not estimate.drifts_with or estimate.time_feature is None:
        return dataset
    return dataset.with_time(feature_values(dataset, [estimate.time_feature])[:, 0])


def with_neighborhoods(model: Model, dataset: Dataset) -> Model:
    """Measure the neighbourhoods of the held-out rows of a model fitted to this data set.

    A row's duplicates, its group and later rows are kept from it, as they were for the estimate.
    """
    estimate = model.estimate
    if estimate is None:
        return model
    dataset = as_validated(dataset, estimate)
    period = _period(model, estimate.time_feature)
    measured = _with_measured(model, dataset, estimate, period)
    if estimate.same_period is not None:
        same_period = _with_measured(model, dataset.with_time(None), estimate.same_period, period)
        measured = replace(measured, same_period=same_period)
    return replace(model, estimate=measured)


def _period(model: Model, time_feature: int | None) -> Period:
    """The span of each date feature. The `time_feature` counts even if it is a plain number."""
    features = enumerate(model.schema.features)
    dates = np.flatnonzero([one.role == "moment" or j == time_feature for j, one in features])
    ends = feature_extremes(model.rows)[dates] if len(dates) else np.empty((0, 2))
    lengths = ends[:, 1] - ends[:, 0]
    varies = lengths > 0
    return Period(dates[varies], ends[varies], lengths[varies])


def _with_measured(model: Model, dataset: Dataset, estimate: Estimate, period: Period) -> Estimate:
    """Search for the estimate's held-out rows in every view, fold by fold."""
    held_out = estimate.held_out
    if held_out is None:
        return estimate
    held_out_position = np.full(len(dataset), -1)
    positions = np.searchsorted(dataset.numbers, held_out.row_numbers)
    held_out_position[positions] = np.arange(len(positions))
    folds = _folds(dataset, held_out_position >= 0)
    folds = [fold for fold in folds if fold.test.any() and fold.train.any()]
    if not folds:
        return replace(estimate, held_out=replace(held_out, neighborhoods=None))
    outputs = Outputs(
        prediction=False, nearest_distance=True, disagreement=not model.target.n_classes
    )
    redated = [_redated(dataset, fold, period, len(folds)) for fold in folds]
    by_view, later_by_view = [], []
    for view in model.views:
        answer, later = _measure_view(view, dataset.rows, folds, redated, outputs)
        by_view.append(answer)
        later_by_view.append(later)
    answer = outputs.from_all_views(by_view)
    subset = np.concatenate([held_out_position[fold.test] for fold in folds])
    order = np.argsort(subset)
    neighborhoods = Neighborhoods(
        subset=subset[order],
        nearest_distance=answer[NEAREST_DISTANCE][order],
        disagreement=answer.get(DISAGREEMENT, np.zeros(len(subset)))[order],
        period=period,
        later_distance=np.column_stack(later_by_view).reshape(-1, len(HORIZONS), len(by_view)),
    )
    return replace(estimate, held_out=replace(held_out, neighborhoods=neighborhoods))


def _folds(dataset: Dataset, is_held_out: BoolArray) -> list[Fold]:
    if not may_leave_out(dataset):
        folds = held_out_split(dataset, N_GROUP_FOLDS).folds
        return [Fold(fold.train, fold.test & is_held_out) for fold in folds]
    groups = dataset.duplicate_groups
    assert groups is not None
    held_out_groups = np.unique(groups[is_held_out])
    n_folds = math.ceil(np.isin(groups, held_out_groups).mean() / (1 - SEARCHED_SHARE))
    left_out = (np.isin(groups, held_out_groups[i::n_folds]) for i in range(n_folds))
    return [Fold(~flags, flags & is_held_out) for flags in left_out]


def _redated(dataset: Dataset, fold: Fold, period: Period, n_folds: int) -> Rows | None:
    """Some of the fold's scored rows, each once at every one of the `HORIZONS`."""
    if not len(period.features):
        return None
    n_rows = math.ceil(N_REDATED_ROWS / n_folds)
    rows = dataset.rows.take(dataset.in_hash_order(fold.test)[:n_rows])
    values = np.repeat(rows.values, len(HORIZONS), axis=0)
    horizon = np.tile(HORIZONS, len(rows))[:, None]
    values[:, period.features] = period.ends[:, 1] + horizon * period.lengths
    return Rows.unlabelled(values)


def _measure_view(
    view: View,
    rows: ShardedRows,
    folds: Sequence[Fold],
    redated: Sequence[Rows | None],
    outputs: Outputs,
) -> tuple[Answer, FloatArray]:
    """The outputs for the folds' scored rows, and the nearest distances of the redated ones."""
    whole, kept = view.index, view.learned[0].kept
    embedded = whole.space.embed_shards(rows.without_baseline().shards)
    rows = ShardedRows(embedded, rows.sizes, whole.layout.width)
    identity = Space("identity", (), whole.metric)
    distance_only = replace(outputs, disagreement=False)
    answers, later = [], [np.empty(0)]
    for fold, later_rows in zip(folds, redated, strict=True):
        train = fold.train if kept is None or not kept[fold.train].any() else fold.train & kept
        index = TrainingIndex.build(rows.where(train), whole.layout, identity, whole.target)
        if later_rows is not None:
            embedding = replace(index, space=whole.space)
            answer = _search(embedding, ShardedRows.whole(later_rows), distance_only)
            later.append(answer[NEAREST_DISTANCE])
        index = with_label_variances(index) if outputs.disagreement else index
        answers.append(_search(index, rows.where(fold.test), outputs))
    return join(answers), np.concatenate(later)


def _search(index: TrainingIndex, queries: ShardedRows, outputs: Outputs) -> Answer:
    return index.map_results(outputs.from_view, queries, outputs.request(()))
