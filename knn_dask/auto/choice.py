"""The automatic rule's whole choice: from a data set to weighted members."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.auto.basis import Basis
from knn_dask.auto.blend import Blend
from knn_dask.auto.effort import Plan, plan_for
from knn_dask.auto.guide import learn_guide
from knn_dask.auto.trials import Trial, TriedView
from knn_dask.auto.views import RECIPE_NAMED, Material
from knn_dask.common.arrays import Flags, Floats
from knn_dask.data.targets.base import Target
from knn_dask.data.targets.numbers import Numbers
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.member import Member
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.base import Space, Step
from knn_dask.spaces.clamp import Clamp, tame_range
from knn_dask.spaces.mute import Mute
from knn_dask.validation.calibration import calibrate
from knn_dask.validation.copies import count_copies
from knn_dask.validation.estimate import Estimate, HeldOut, most_held_out
from knn_dask.validation.rule_estimate import guarded
from knn_dask.validation.splits import Fold, Split, distinct_rows, held_out_split, may_leave_out

#: From this many rows on, each search must pay its toll, and not all rows take turns to be scored.
LARGE_TABLE = 8_000
_FOLDS = 4
_GROUP_FOLDS = 5
#: Where only models' views are tried, halves take turns up to this many rows.
_HALVES_UP_TO = 20_000
_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_CELLS = 1000, 30_000, 5_000_000
_LEAST_OF_A_CLASS = 20

View = tuple[Space, list[Member]]


@dataclass(frozen=True)
class Choice:
    """The spaces with their members, the steps after their blend, and what to expect of it."""

    target: Target
    views: list[View]
    calibration: tuple[Step, ...]
    importances: Floats  # of each of the table's columns
    estimate: Estimate | None


def choose(dataset: Dataset, single: bool, effort: str) -> Choice:
    """Try the views and votes that the effort allows, and blend the best."""
    dataset, drifts_with, muted = guarded(_tamed(dataset), may_mute=True)
    if muted is None:
        return _choose(dataset, single, effort, drifts_with)
    mute = Mute(muted)
    quiet = replace(dataset, rows=replace(dataset.rows, shards=mute.of_shards(dataset.rows.shards)))
    choice = _choose(quiet, single, effort, drifts_with)
    views = [(replace(space, steps=(mute, *space.steps)), some) for space, some in choice.views]
    return replace(choice, views=views)


def _tamed(dataset: Dataset) -> Dataset:
    """With a target under which a wild number votes as the most extreme of the others does."""
    if not isinstance(dataset.target, Numbers):
        return dataset
    low, high = tame_range(dataset.labels)
    return replace(dataset, target=replace(dataset.target, low=low, high=high))


def _choose(dataset: Dataset, single: bool, effort: str, drifts_with: str | None) -> Choice:
    distinct = distinct_rows(dataset)
    plan = plan_for(effort, int(distinct.sum()), dataset.target.n_classes > 0)
    whole = _split(dataset, plan)
    split = whole.sampled(dataset, most_held_out(dataset.target)) if whole.folds else whole
    trial = _trial(dataset, split, plan, single)
    if not split.folds:
        view = trial.learn("plain", distinct), [Member(Weighted(), 1)]
        return Choice(dataset.target, [view], (), np.zeros(len(dataset.schema.columns)), None)
    if trial.material.guide is None:
        plan = plan.without_models()
    tried: list[TriedView] = dataset.spread(Trial.run, trial, plan.views, "Trying views")
    toll = plan.toll if len(dataset) >= LARGE_TABLE else 0.0
    blend = Blend.of([(one.held_out, one.family) for one in tried], dataset.target, toll, single)
    views = _final_views(trial, plan, tried, blend)
    calibration, held_out = _calibrated(
        replace(blend.held_out, answers=blend.cross_validated()), dataset.target
    )
    estimate = Estimate.of(dataset, held_out, whole.method, count_copies(dataset), drifts_with)
    return Choice(dataset.target, views, (calibration,), _importances(trial, tried), estimate)


def _split(dataset: Dataset, plan: Plan) -> Split:
    if not may_leave_out(dataset):
        return held_out_split(dataset, _GROUP_FOLDS)
    distinct = distinct_rows(dataset)
    if len(dataset) < (_HALVES_UP_TO if plan.learners else LARGE_TABLE):
        folds = held_out_split(dataset, _FOLDS if "plain" in plan.views else 2).folds
        return Split([fold._replace(leave_out=True) for fold in folds], "held-out rows")
    size = min(most_held_out(dataset.target), max(int(distinct.sum()) // 3, 1))
    scored = dataset.sample(size, seed=1, among=distinct)
    return Split([Fold(~scored, scored, leave_out=True)], "held-out rows")


def _trial(dataset: Dataset, split: Split, plan: Plan, single: bool) -> Trial:
    most = int(np.clip(_SAMPLED_CELLS // dataset.rows.width, _FEWEST_SAMPLED, _MOST_SAMPLED))
    chosen = dataset.sample(most, least=_LEAST_OF_A_CLASS, among=distinct_rows(dataset))
    sample = dataset.in_order(chosen)
    rows = dataset.rows.take(sample)
    in_strata = replace(rows, label=dataset.strata[sample])
    standard, normal = Basis.both(in_strata, dataset.schema.levels, len(dataset))
    guide = learn_guide(dataset, _known_beforehand(dataset, split), rows, plan)
    return Trial(dataset, sample, Material(standard, normal, guide, plan.rounds), split, single)


def _known_beforehand(dataset: Dataset, split: Split) -> Flags:
    """The rows that models may learn from. Their own folds keep all but the future from leaking."""
    time = dataset.facts.time
    if not split.folds:
        return np.zeros(len(dataset), bool)
    if time is None:
        return np.ones(len(dataset), bool)
    return np.asarray(time < time[split.scored].min())


def _final_views(trial: Trial, plan: Plan, tried: list[TriedView], blend: Blend) -> list[View]:
    """The views that have members, heaviest first, learned from all the rows."""
    dataset = trial.dataset
    everyone = np.ones(len(dataset), bool)
    weights = blend.weights()
    if dataset.facts.time is not None and trial.material.guide is not None:
        guide = learn_guide(dataset, everyone, dataset.rows.take(trial.sample), plan)
        trial = replace(trial, material=replace(trial.material, guide=guide))
    learned_once = len(trial.split.folds) == 1 and trial.split.folds[0].leave_out
    views = []
    for place, one in enumerate(tried):
        members = [
            Member(candidate.rule, min(candidate.k, len(dataset)), float(weight))
            for candidate, weight in zip(one.candidates, weights[blend.view == place], strict=True)
            if weight > 0
        ]
        if members and learned_once:
            views.append((trial.sharing_steps(one.space), members))
        elif members:
            views.append((trial.learn(one.name, everyone), members))
    return sorted(views, key=lambda view: -max(member.weight for member in view[1]))


def _calibrated(held_out: HeldOut, target: Target) -> tuple[Step, HeldOut]:
    """Probabilities are calibrated; numbers are kept within the range of those that vote."""
    if isinstance(target, Numbers):
        clamp = Clamp(np.array([target.low]), np.array([target.high]))
        return clamp, replace(held_out, answers=clamp(held_out.answers))
    calibration, answers = calibrate(held_out, target.importance(held_out.labels))
    return calibration, replace(held_out, answers=answers)


def _importances(trial: Trial, tried: list[TriedView]) -> Floats:
    """Each column's mean share of the distance in the views that rank columns."""
    spaces = [one.space for one in tried if RECIPE_NAMED[one.name].ranks_columns]
    spaces = spaces or [trial.learn("weighted", np.ones(len(trial.dataset), bool))]
    shares = [trial.material.normal.column_shares(space) for space in spaces]
    schema = trial.dataset.schema
    columns = [feature.column for feature in schema.features]
    return np.bincount(columns, np.mean(shares, axis=0), len(schema.columns)).astype(float)
