"""The automatic rule's whole choice: from a data set to weighted members."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.auto.blend import Blend
from knn_dask.auto.effort import Plan, plan_for
from knn_dask.auto.guide import learn_guide
from knn_dask.auto.preparation import LARGE_TABLE, prepare_trial, split_for
from knn_dask.auto.trials import Trial, TriedView
from knn_dask.auto.views import RECIPE_NAMED
from knn_dask.common.arrays import Floats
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
from knn_dask.validation.estimate import Estimate, HeldOut
from knn_dask.validation.rule_estimate import guarded
from knn_dask.validation.splits import distinct_rows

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
    plan = plan_for(effort, int(distinct.sum()), dataset.layout, dataset.target)
    whole = split_for(dataset, plan)
    trial = prepare_trial(dataset, whole, plan, single)
    if not whole.folds:
        view = trial.learn("plain", distinct), [Member(Weighted(), 1)]
        return Choice(dataset.target, [view], (), np.zeros(len(dataset.schema.columns)), None)
    if trial.material.guide is None:
        plan = plan.without_models()
    tried: list[TriedView] = dataset.spread(Trial.run, trial, plan.views, "Trying views")
    toll = plan.toll if distinct.sum() >= LARGE_TABLE else 0.0
    blend = Blend.of([(one.held_out, one.family) for one in tried], dataset.target, toll, single)
    views = _final_views(trial, plan, tried, blend)
    calibration, held_out = _calibrated(
        replace(blend.held_out, answers=blend.cross_validated()), dataset.target
    )
    estimate = Estimate.of(dataset, held_out, whole.method, count_copies(dataset), drifts_with)
    return Choice(dataset.target, views, (calibration,), _importances(trial, tried), estimate)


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
        final_k = RECIPE_NAMED[one.name].final_k
        members = [
            Member(candidate.rule, final_k(trial.material, candidate.k), float(weight))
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
