"""What must be ready before views are tried: folds, a sample to learn from, and the models."""

from dataclasses import replace

import numpy as np

from knn_dask.auto.basis import Basis
from knn_dask.auto.effort import Plan
from knn_dask.auto.guide import learn_guide
from knn_dask.auto.trials import Trial
from knn_dask.auto.views import Material
from knn_dask.common.arrays import BoolArray
from knn_dask.engine.dataset import Dataset
from knn_dask.validation.estimate import max_held_out_rows
from knn_dask.validation.splits import Fold, Split, distinct_rows, held_out_split, may_leave_out

#: From this many rows on, each search must pay its toll, and the cheap views score a third only.
LARGE_TABLE = 8_000
#: With models, whose margins are finer, every row is scored up to this many.
ALL_SCORED_UP_TO = 20_000
#: From this many rows on, half of them are enough to learn a view from.
_HALVES_FROM = 3_000
_FOLDS = 4
_GROUP_FOLDS = 5
_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_CELLS = 1000, 30_000, 5_000_000
#: Every candidate's answers are held for these rows, so many classes mean fewer of them.
_FEWEST_SCORED, _SCORED_CELLS = 400, 300_000
_FRUGALLY_SCORED = 4000
_LEAST_OF_A_CLASS = 20


def split_for(dataset: Dataset, plan: Plan) -> Split:
    if not may_leave_out(dataset):
        return held_out_split(dataset, _GROUP_FOLDS)
    distinct = distinct_rows(dataset)
    rows = int(distinct.sum())
    if rows < (ALL_SCORED_UP_TO if plan.learners else LARGE_TABLE):
        halves = plan.learners and rows >= _HALVES_FROM
        folds = held_out_split(dataset, 2 if halves else _FOLDS).folds
        return Split([fold._replace(leave_out=True) for fold in folds], "held-out rows")
    scored = dataset.sample(min(_most_scored(dataset, plan), rows // 3), seed=1, among=distinct)
    return Split([Fold(~scored, scored, leave_out=True)], "held-out rows")


def _most_scored(dataset: Dataset, plan: Plan) -> int:
    affordable = max(_SCORED_CELLS // dataset.target.width, _FEWEST_SCORED)
    return min(_FRUGALLY_SCORED if plan.frugal else max_held_out_rows(dataset.target), affordable)


def prepare_trial(dataset: Dataset, whole: Split, plan: Plan, single: bool) -> Trial:
    split = whole.sampled(dataset, _most_scored(dataset, plan)) if whole.folds else whole
    most = int(np.clip(_SAMPLED_CELLS // dataset.rows.width, _FEWEST_SAMPLED, _MOST_SAMPLED))
    chosen = dataset.sample(most, least=_LEAST_OF_A_CLASS, among=distinct_rows(dataset))
    sample = dataset.in_hash_order(chosen)
    rows = dataset.rows.take(sample)
    in_strata = replace(rows, label=dataset.strata[sample])
    standard, normal = Basis.both(in_strata, dataset.schema.levels, len(dataset))
    guide = learn_guide(dataset, _known_beforehand(dataset, split), rows, plan)
    material = Material(standard, normal, guide, plan.rounds)
    return Trial(dataset, sample, material, split, with_kriging=not (single or plan.frugal))


def _known_beforehand(dataset: Dataset, split: Split) -> BoolArray:
    """The rows that models may learn from. Their own folds keep all but the future from leaking."""
    time = dataset.metadata.time
    if not split.folds:
        return np.zeros(len(dataset), bool)
    if time is None:
        return np.ones(len(dataset), bool)
    return np.asarray(time < time[split.scored].min())
