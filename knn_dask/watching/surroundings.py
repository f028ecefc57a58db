"""How near their neighbours were, and how much those disagreed, for the held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np

from knn_dask.common.arrays import Answer, Flags, Floats, Ints
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.outputs.disagreement import DISAGREEMENT, Disagreement
from knn_dask.engine.outputs.nearness import NEAREST, Nearness
from knn_dask.engine.search import Search
from knn_dask.engine.search_request import Found, SearchRequest, join
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces.base import images_in
from knn_dask.validation.copies import with_copies_marked
from knn_dask.validation.estimate import Estimate
from knn_dask.validation.splits import Fold, held_out_split, may_leave_out

#: Held-out rows take turns, so that each still has about this share of the rows as neighbours.
_LEFT_IN = 0.85
_GROUP_FOLDS = 5


@dataclass(frozen=True)
class Surroundings:
    """Of some held-out rows, in the model's own spaces.

    Attributes:
        place: Of each among the held-out rows.
        nearest: (rows, searches), as `Nearness` gives it.
        disagreement: As `Disagreement` gives it; 0 where classes are predicted.
    """

    place: Ints
    nearest: Floats
    disagreement: Floats

    def remoteness(self, nearest: Floats) -> Floats:
        """One distance from those in all searches, in which a held-out row has 1 on average."""
        usual = self.nearest.mean(axis=0)
        remoteness: Floats = (nearest / np.where(usual > 0, usual, 1.0)).mean(axis=1)
        return remoteness


def survey_surroundings(
    model: Model, dataset: Dataset, estimate: Estimate | None
) -> Surroundings | None:
    """A row's copies, its group and later rows are kept from it, as they were for the estimate."""
    if estimate is None or estimate.held_out is None:
        return None
    dataset = with_copies_marked(dataset)
    if estimate.drifts_with:
        from knn_dask.validation.drift import (
            look_ahead,
        )  # slow to import, and predicting needs none

        dataset = look_ahead(dataset, may_mute=False).dataset
    place = np.full(len(dataset), -1)
    place[estimate.held_out.position] = np.arange(estimate.rows)
    folds = [fold for fold in _folds(dataset, place >= 0) if fold.test.any() and fold.train.any()]
    if not folds:
        return None
    outputs: list[Output] = [Nearness()]
    if not model.target.n_classes:
        outputs.append(Disagreement())
    spaces = [search.index.space for search in model.searches]
    images = images_in(spaces, dataset.rows.shards, lambda step, shards: step.of_shards(shards))
    searches = [
        _of_search(
            search,
            ShardedRows(shards, dataset.rows.sizes, search.index.layout.width),
            folds,
            outputs,
        )
        for search, shards in zip(model.searches, images, strict=True)
    ]
    found = {key: lines for output in outputs for key, lines in output.finish(searches).items()}
    place = np.concatenate([place[fold.test] for fold in folds])
    order = np.argsort(place)
    disagreement = found.get(DISAGREEMENT, np.zeros(len(place)))
    return Surroundings(place[order], found[NEAREST][order], disagreement[order])


def _folds(dataset: Dataset, held_out: Flags) -> list[Fold]:
    if not may_leave_out(dataset):
        folds = held_out_split(dataset, _GROUP_FOLDS).folds
        return [Fold(fold.train, fold.test & held_out) for fold in folds]
    assert dataset.units is not None
    units = np.unique(dataset.units[held_out])
    turns = ceil(np.isin(dataset.units, units).mean() / (1 - _LEFT_IN))
    asked = (np.isin(dataset.units, units[turn::turns]) for turn in range(turns))
    return [Fold(~flags, flags & held_out) for flags in asked]


def _of_search(
    search: Search, images: ShardedRows, folds: Sequence[Fold], outputs: Sequence[Output]
) -> Answer:
    """`images` are all the rows in the search's space."""
    space, layout = search.index.space, search.index.layout
    depth = max(output.least_depth for output in outputs)
    request = SearchRequest(depth, partial(_answer, outputs))
    kept = search.learned[0].kept
    answers = []
    for fold in folds:
        train = fold.train if kept is None or not kept[fold.train].any() else fold.train & kept
        index = TrainingIndex.build(
            images.where(train), layout, replace(space, steps=()), search.index.target
        )
        for output in outputs:
            index = output.prepared(index)
        answers.append(index.ask(request, images.where(fold.test)))
    return join(answers)


def _answer(outputs: Sequence[Output], found: Found) -> Answer:
    return {key: lines for output in outputs for key, lines in output.of_search(found).items()}
