"""The automatic rule's whole choice: from a data set to weighted members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knn_dask.auto.blend import Blend
from knn_dask.auto.effort import Plan, plan_for
from knn_dask.auto.guide import learn_guide
from knn_dask.auto.preparation import LARGE_TABLE, prepare_trial, split_for
from knn_dask.auto.trials import Trial, TriedView
from knn_dask.auto.views import RECIPE_NAMED
from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.search import Member
from knn_dask.engine.statistics import Estimate, HeldOut
from knn_dask.engine.view import View
from knn_dask.learners.transform import Transform
from knn_dask.parallel.scheduler import one_blas_thread
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import ClipColumns, ZeroColumns, inlier_range
from knn_dask.tables.targets import RegressionTarget, Target
from knn_dask.validation.drift import DriftCheck, check_drift
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.validation.estimate import (
    calibrate,
    held_out_rows,
    max_held_out_rows,
    score_held_out,
    with_drift,
)
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.validation.splits import Fold, distinct_rows, held_out_split, may_leave_out

#: The estimate for the training period learns the models once more for each fold that it scores.
#: So it scores as few of these folds as hold so many rows, and never more than three.
SAME_PERIOD_FOLDS = 5
SAME_PERIOD_ROWS = 600
MAX_SAME_PERIOD_FITS = 3


@dataclass(frozen=True)
class Ensemble:
    """The chosen spaces with their members, and the models whose answers those spaces use."""

    spaces: Sequence[Space]
    members: Sequence[Sequence[Member]]
    baseline: Sequence[Transform] = ()

    def preceded_by(self, step: Transform) -> "Ensemble":
        spaces = [replace(space, steps=(step, *space.steps)) for space in self.spaces]
        return Ensemble(spaces, self.members, (step, *self.baseline) if self.baseline else ())


@dataclass(frozen=True)
class Choice:
    """The ensemble, what is applied to its votes, and what to expect of it."""

    ensemble: Ensemble
    calibration: tuple[Transform, ...]
    #: Of each of the table's columns.
    importances: FloatArray
    estimate: Estimate | None


def fit_automatic(dataset: Dataset, single: bool, effort: str) -> Model:
    """Try the views and votes that the effort allows, blend the best, and index the rows."""
    drift = check_drift(mark_duplicates(_with_clipped_outliers(dataset)), may_ignore_features=True)
    with one_blas_thread():
        choice = (
            _choose(drift, single, effort)
            if drift.ignored_features is None
            else _choose_without_clocks(drift, ZeroColumns(drift.ignored_features), single, effort)
        )
    ensemble = choice.ensemble
    clipped = replace(dataset, target=drift.dataset.target)
    indexes = clipped.build_indexes(ensemble.spaces, ensemble.baseline)
    model = Model.from_dataset(dataset, list(map(View.fit, indexes, ensemble.members)))
    return replace(
        model.persisted(),
        baseline=ensemble.baseline,
        calibration=choice.calibration,
        importances=choice.importances,
        estimate=choice.estimate,
    )


def _with_clipped_outliers(dataset: Dataset) -> Dataset:
    """Clip outliers of a regression target."""
    if not isinstance(dataset.target, RegressionTarget):
        return dataset
    low, high = inlier_range(dataset.labels)
    return replace(dataset, target=replace(dataset.target, low=low, high=high))


def _choose_without_clocks(
    drift: DriftCheck, mute: ZeroColumns, single: bool, effort: str
) -> Choice:
    """Leave out the features that tell when a row was made."""
    rows = drift.dataset.rows
    dataset = replace(drift.dataset, rows=replace(rows, shards=rows.shards.map(mute.apply)))
    choice = _choose(drift._replace(dataset=dataset), single, effort)
    return replace(choice, ensemble=choice.ensemble.preceded_by(mute))


def _choose(drift: DriftCheck, single: bool, effort: str) -> Choice:
    dataset = drift.dataset
    distinct = distinct_rows(dataset)
    plan = plan_for(effort, int(distinct.sum()), dataset.layout, dataset.target)
    whole = split_for(dataset, plan)
    trial = prepare_trial(dataset, whole, plan, single)
    if not whole.folds:
        ensemble = Ensemble([trial.learn("plain", distinct)], [[Member(Weighted(), 1)]])
        return Choice(ensemble, (), np.zeros(len(dataset.schema.columns)), None)
    if trial.material.guide is None:
        plan = plan.without_models()
    tried: list[TriedView] = dataset.map_tasks(Trial.run, trial, plan.views, "Trying views")
    toll = plan.toll if distinct.sum() >= LARGE_TABLE else 0.0
    blend = Blend.of([(one.held_out, one.family) for one in tried], dataset.target, toll, single)
    fit_ensemble = partial(_fit_ensemble, trial, plan, tried, blend)
    ensemble = fit_ensemble(np.ones(len(dataset), bool))
    blended = replace(blend.held_out, answers=blend.cross_validated())
    calibration, cross_validated = _calibrated(blended, dataset.target)
    estimate = score_held_out(dataset, cross_validated, whole.method)
    # Conformal limits must be on the model's own scale, or all unanimous votes could miss them.
    estimate = replace(estimate, held_out=replace(blended, answers=calibration(blended.answers)))
    if drift.time_feature is not None:
        same_period = _estimate_for_same_period(dataset.with_time(None), fit_ensemble, calibration)
        estimate = with_drift(estimate, drift, same_period)
    return Choice(ensemble, (calibration,), _importances(trial, tried), estimate)


def _estimate_for_same_period(
    dataset: Dataset, fit_ensemble: Callable[[BoolArray], Ensemble], calibration: Transform
) -> Estimate | None:
    """Score the members that were chosen for later rows on folds that ignore time."""
    whole = held_out_split(dataset, SAME_PERIOD_FOLDS)
    if not whole.folds:
        return None
    split = replace(whole, folds=whole.folds[:MAX_SAME_PERIOD_FITS]).first_folds(SAME_PERIOD_ROWS)
    split = split.sampled(dataset, max_held_out_rows(dataset.target))
    answers = [_blended_answers(dataset, fold, fit_ensemble(fold.train)) for fold in split.folds]
    held_out = held_out_rows(dataset, split, calibration(np.concatenate(answers)))
    return score_held_out(dataset, held_out, "held-out rows")


def _blended_answers(dataset: Dataset, fold: Fold, ensemble: Ensemble) -> FloatArray:
    leave_out = may_leave_out(dataset)
    searched = dataset if leave_out else dataset.where(fold.train)
    indexes = searched.build_indexes(ensemble.spaces, ensemble.baseline)
    total = np.zeros((np.count_nonzero(fold.test), dataset.target.width))
    for index, own in zip(indexes, ensemble.members, strict=True):
        scorer = Scorer(index, dataset.where(fold.test).rows, leave_out)
        votes = scorer.answers([RuleAtKs(member.rule, [member.k]) for member in own])
        total += sum(member.weight * vote[:, 0] for member, vote in zip(own, votes, strict=True))
    return total


def _fit_ensemble(
    trial: Trial, plan: Plan, tried: list[TriedView], blend: Blend, allowed: BoolArray
) -> Ensemble:
    """The views that have members, heaviest first, learned from the `allowed` rows."""
    dataset = trial.dataset
    weights = blend.weights()
    if dataset.metadata.time is not None and trial.material.guide is not None:
        guide = learn_guide(dataset, allowed, dataset.rows.take(trial.sample), plan)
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
            views.append((one.space, members))
        elif members:
            views.append((trial.learn(one.name, allowed), members))
    views.sort(key=lambda view: -max(member.weight for member in view[1]))
    spaces, all_members = zip(*views, strict=True)
    uses_baseline = any(space.uses_baseline for space in spaces)
    return Ensemble(spaces, all_members, trial.material.baseline if uses_baseline else ())


def _calibrated(held_out: HeldOut, target: Target) -> tuple[Transform, HeldOut]:
    """Probabilities are calibrated; numbers are kept within the range of those that vote."""
    if isinstance(target, RegressionTarget):
        clamp = ClipColumns(np.array([target.low]), np.array([target.high]))
        return clamp, replace(held_out, answers=clamp(held_out.answers))
    calibration, answers = calibrate(held_out, target.label_weights(held_out.labels))
    return calibration, replace(held_out, answers=answers)


def _importances(trial: Trial, tried: list[TriedView]) -> FloatArray:
    """Each column's mean share of the distance in the views that rank columns."""
    spaces = [one.space for one in tried if RECIPE_NAMED[one.name].ranks_columns]
    spaces = spaces or [trial.learn("weighted", np.ones(len(trial.dataset), bool))]
    shares = [trial.material.normal.column_shares(space) for space in spaces]
    schema = trial.dataset.schema
    columns = [feature.column for feature in schema.features]
    return np.bincount(columns, np.mean(shares, axis=0), len(schema.columns)).astype(float)
