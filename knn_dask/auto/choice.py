"""The automatic rule's whole choice: from a data set to weighted members."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.auto.blend import Blend
from knn_dask.auto.trials import Trial, TriedView
from knn_dask.auto.views import RECIPES, Basis
from knn_dask.common.arrays import Floats
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.member import Member
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.base import Space
from knn_dask.spaces.mute import Mute
from knn_dask.validation.copies import count_copies
from knn_dask.validation.estimate import Estimate, most_held_out
from knn_dask.validation.rule_estimate import guarded
from knn_dask.validation.splits import Fold, Split, distinct_rows, held_out_split, may_leave_out

#: From this many rows on, some are set aside to score views, instead of all taking turns.
LARGE_TABLE = 8_000
_FOLDS, _GROUP_FOLDS = 4, 5
_MOST_LEARNED, _LEARNED_CELLS = 30_000, 5_000_000
#: On a large table, each further search must lower the loss by this share.
_TOLL = 0.01


@dataclass(frozen=True)
class Choice:
    """The spaces with their members, and what to expect of them."""

    views: list[tuple[Space, list[Member]]]
    importances: Floats  # of each of the table's columns
    estimate: Estimate | None


def choose(dataset: Dataset, single: bool) -> Choice:
    """Try every view and vote, and blend the best."""
    dataset, drifts_with, muted = guarded(dataset, may_mute=True)
    if muted is None:
        return _choose(dataset, single, drifts_with)
    mute = Mute(muted)
    quiet = replace(dataset, rows=replace(dataset.rows, shards=mute.of_shards(dataset.rows.shards)))
    choice = _choose(quiet, single, drifts_with)
    views = [(replace(space, steps=(mute, *space.steps)), some) for space, some in choice.views]
    return replace(choice, views=views)


def _choose(dataset: Dataset, single: bool, drifts_with: str | None) -> Choice:
    most = int(np.clip(_LEARNED_CELLS // dataset.rows.width, 1000, _MOST_LEARNED))
    sample = dataset.in_order(dataset.sample(most, least=20, among=distinct_rows(dataset)))
    rows = replace(dataset.rows.take(sample), label=dataset.strata[sample])
    bases = Basis.both(rows, dataset.schema.levels, len(dataset))
    whole = _split(dataset)
    everyone = np.ones(len(dataset), bool)
    if not whole.folds:
        space = RECIPES[0].learn(bases[0], everyone[sample])
        return Choice(
            [(space, [Member(Weighted(), 1)])], np.zeros(len(dataset.schema.columns)), None
        )
    split = whole.sampled(dataset, most_held_out(dataset.target))
    trial = Trial(dataset, sample, bases, split, not single)
    tried: list[TriedView] = dataset.spread(Trial.run, trial, RECIPES, "Trying views")
    view = np.repeat(np.arange(len(RECIPES)), [len(one.candidates) for one in tried])
    candidates = [candidate for one in tried for candidate in one.candidates]
    pairs = np.column_stack([view, np.concatenate([one.family for one in tried])])
    family = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    held_out = replace(
        tried[0].held_out, answers=np.hstack([one.held_out.answers for one in tried])
    )
    toll = _TOLL if len(dataset) >= LARGE_TABLE else 0.0
    blend = Blend(held_out, dataset.target, view, family, toll, single)
    weights = blend.weights()
    learned_once = len(split.folds) == 1 and split.folds[0].leave_out
    views = []
    for i in dict.fromkeys(view[np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]]):
        members = [
            Member(candidates[j].rule, min(candidates[j].k, len(dataset)), float(weights[j]))
            for j in np.flatnonzero((view == i) & (weights > 0))
        ]
        space = tried[i].spaces[0] if learned_once else trial.learn(RECIPES[i], everyone)
        views.append((space, members))
    held_out = replace(held_out, answers=blend.cross_validated())
    estimate = Estimate.of(dataset, held_out, whole.method, count_copies(dataset), drifts_with)
    return Choice(views, _importances(trial, tried), estimate)


def _split(dataset: Dataset) -> Split:
    if not may_leave_out(dataset):
        return held_out_split(dataset, _GROUP_FOLDS)
    if len(dataset) < LARGE_TABLE:
        folds = held_out_split(dataset, _FOLDS).folds
        return Split([fold._replace(leave_out=True) for fold in folds], "held-out rows")
    distinct = distinct_rows(dataset)
    size = min(most_held_out(dataset.target), max(int(distinct.sum()) // 3, 1))
    scored = dataset.sample(size, seed=1, among=distinct)
    return Split([Fold(~scored, scored, leave_out=True)], "held-out rows")


def _importances(trial: Trial, tried: list[TriedView]) -> Floats:
    """Each column's mean share of the distance in the views that rank columns."""
    shares = [
        trial.basis(recipe).column_shares(one.spaces[0])
        for recipe, one in zip(RECIPES, tried, strict=True)
        if recipe.ranks_columns
    ]
    schema = trial.dataset.schema
    columns = [feature.column for feature in schema.features]
    return np.bincount(columns, np.mean(shares, axis=0), len(schema.columns)).astype(float)
