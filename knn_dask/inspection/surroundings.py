"""How near their neighbours were, and how much those disagreed, for the held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.outputs.disagreement import DISAGREEMENT, Disagreement
from knn_dask.engine.outputs.nearness import NEAREST, Nearness
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found, SearchRequest, join
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.inspection.period import HORIZONS, Period
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.base import apply_to_shards, images_in
from knn_dask.validation.copies import with_copies_marked
from knn_dask.validation.dates import feature_values
from knn_dask.validation.estimate import Estimate, HeldOut
from knn_dask.validation.splits import Fold, held_out_split, may_leave_out

#: Held-out rows take turns, so that each still has about this share of the rows as neighbours.
_LEFT_IN = 0.85
_GROUP_FOLDS = 5
_FAMILIAR_SHARE = 0.99
#: So many held-out rows are also tried with later dates.
_REDATED_ROWS = 500
_LATER = "later"


@dataclass(frozen=True)
class Surroundings:
    """Of some held-out rows, in the model's own spaces.

    Attributes:
        place: Of each among the held-out rows.
        nearest: (rows, searches), as `Nearness` gives it.
        disagreement: As `Disagreement` gives it; 0 where classes are predicted.
        later: (rows, horizons, searches): `nearest` for some of them, had they been dated after
            the `period`. It has no rows if the table has no dates.
        same_period, time_feature: As in the `Estimate`.
    """

    place: IntArray
    nearest: FloatArray
    disagreement: FloatArray
    period: Period
    later: FloatArray
    same_period: "Surroundings | None" = None
    time_feature: int | None = None

    def in_period(self, values: FloatArray) -> BoolArray:
        """Whether each encoded row is one of those that `same_period` stands for."""
        if self.same_period is None or self.time_feature is None:
            return np.zeros(len(values), bool)
        return self.period.covers(values, self.time_feature)

    def including(self, values: FloatArray) -> "Surroundings":
        """With the period extended to the dates of these encoded rows."""
        same_period = self.same_period and self.same_period.including(values)
        return replace(self, period=self.period.including(values), same_period=same_period)

    @cached_property
    def held_out_remoteness(self) -> FloatArray:
        return self._combined(self.nearest)

    def remoteness(self, values: FloatArray, nearest: FloatArray) -> FloatArray:
        """One distance for each encoded row, on the scale of `held_out_remoteness`.

        A row from outside the period is compared with held-out rows that were dated as far out.
        """
        remoteness = self._combined(nearest)
        horizon = self.period.horizon(values)
        if (is_outside := horizon > 0).any():
            usual, unusual = usual_and_unusual(self.held_out_remoteness)
            by_horizon = usual_and_unusual(self._combined(self.later))
            low, high = (np.interp(horizon[is_outside], HORIZONS, line) for line in by_horizon)
            scale = np.ones(len(low))
            np.divide(
                unusual - usual, high - low, out=scale, where=(high > low) & (unusual > usual)
            )
            matched = unusual + (remoteness[is_outside] - high * (1 + TIE_TOLERANCE)) * scale
            remoteness[is_outside] = np.maximum(matched, 0)
        return remoteness

    def _combined(self, nearest: FloatArray) -> FloatArray:
        """Over the searches, in each of which a held-out row has 1 on average."""
        mean = self.nearest.mean(axis=0)
        combined: FloatArray = (nearest / np.where(mean > 0, mean, 1.0)).mean(axis=-1)
        return combined


def usual_and_unusual(remoteness: FloatArray) -> FloatArray:
    """Along the first axis: the median, and what a new row passes one time in a hundred."""
    rows = len(remoteness)
    rank = min(ceil(_FAMILIAR_SHARE * (rows + 1)), rows)
    return np.sort(remoteness, axis=0)[[rows // 2, rank - 1]]


def survey_surroundings(
    model: Model, dataset: Dataset, estimate: Estimate | None
) -> Surroundings | None:
    """A row's copies, its group and later rows are kept from it, as they were for the estimate."""
    if estimate is None or estimate.held_out is None:
        return None
    dataset = with_copies_marked(dataset)
    period = Period.of(model, estimate.time_feature)
    if estimate.drifts_with and estimate.time_feature is not None:
        dataset = dataset.with_time(feature_values(dataset, [estimate.time_feature])[:, 0])
    surroundings = _survey(model, dataset, estimate.held_out, period)
    if surroundings is None or estimate.same_period is None:
        return surroundings
    assert estimate.same_period.held_out is not None
    same_period = _survey(model, dataset.with_time(None), estimate.same_period.held_out, period)
    return replace(surroundings, same_period=same_period, time_feature=estimate.time_feature)


def _survey(
    model: Model, dataset: Dataset, held_out: HeldOut, period: Period
) -> Surroundings | None:
    place = np.full(len(dataset), -1)
    place[held_out.position] = np.arange(len(held_out.position))
    folds = [fold for fold in _folds(dataset, place >= 0) if fold.test.any() and fold.train.any()]
    if not folds:
        return None
    outputs: list[Output] = [Nearness()]
    if not model.target.n_classes:
        outputs.append(Disagreement())
    spaces = [search.index.space for search in model.searches]
    images = images_in(spaces, dataset.rows.shards, apply_to_shards)
    turns = [_Turn(fold, _redated(dataset, fold, period, len(folds))) for fold in folds]
    searches = []
    for search, shards in zip(model.searches, images, strict=True):
        rows = ShardedRows(shards, dataset.rows.sizes, search.index.layout.width)
        searches.append(join([_of_turn(search, rows, turn, outputs) for turn in turns]))
    found = {key: lines for output in outputs for key, lines in output.finish(searches).items()}
    place = np.concatenate([place[fold.test] for fold in folds])
    order = np.argsort(place)
    disagreement = found.get(DISAGREEMENT, np.zeros(len(place)))
    later = np.column_stack([search[_LATER] for search in searches])
    later = later.reshape(-1, len(HORIZONS), len(searches))
    return Surroundings(place[order], found[NEAREST][order], disagreement[order], period, later)


class _Turn(NamedTuple):
    """A fold, and some of its scored rows at each horizon if the table has dates."""

    fold: Fold
    redated: Rows | None


def _redated(dataset: Dataset, fold: Fold, period: Period, folds: int) -> Rows | None:
    if not len(period.features):
        return None
    chosen = dataset.in_order(fold.test)[: ceil(_REDATED_ROWS / folds)]
    return period.at_each_horizon(dataset.rows.take(chosen))


def _folds(dataset: Dataset, held_out: BoolArray) -> list[Fold]:
    if not may_leave_out(dataset):
        folds = held_out_split(dataset, _GROUP_FOLDS).folds
        return [Fold(fold.train, fold.test & held_out) for fold in folds]
    assert dataset.units is not None
    units = np.unique(dataset.units[held_out])
    turns = ceil(np.isin(dataset.units, units).mean() / (1 - _LEFT_IN))
    asked = (np.isin(dataset.units, units[turn::turns]) for turn in range(turns))
    return [Fold(~flags, flags & held_out) for flags in asked]


def _of_turn(search: Search, images: ShardedRows, turn: _Turn, outputs: Sequence[Output]) -> Answer:
    """`images` are all the rows in the search's space."""
    whole, fold = search.index, turn.fold
    kept = search.learned[0].kept
    train = fold.train if kept is None or not kept[fold.train].any() else fold.train & kept
    no_steps = replace(whole.space, steps=())
    index = TrainingIndex.build(images.where(train), whole.layout, no_steps, whole.target)
    later = np.empty(0)
    if turn.redated is not None:
        request = SearchRequest(1, Nearness().of_search)
        later = replace(index, space=whole.space).ask(request, ShardedRows.whole(turn.redated))[
            NEAREST
        ]
    for output in outputs:
        index = output.prepared(index)
    request = SearchRequest(
        max(output.least_depth for output in outputs), partial(_answer, outputs)
    )
    return index.ask(request, images.where(fold.test)) | {_LATER: later}


def _answer(outputs: Sequence[Output], found: Found) -> Answer:
    return {key: lines for output in outputs for key, lines in output.of_search(found).items()}
