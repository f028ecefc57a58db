"""Fitting the automatic rule: from a data set to a model of weighted members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knn_dask.auto.baseline import fit_baseline
from knn_dask.auto.effort import FitPlan, plan_for
from knn_dask.auto.selection import (
    LARGE_TABLE,
    Blend,
    ViewCandidates,
    ViewEvaluator,
    make_evaluator,
    selection_split,
)
from knn_dask.auto.target_range import target_range
from knn_dask.auto.views import VIEW_SPEC_BY_NAME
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
from knn_dask.spaces.transforms import ClipColumns, ZeroColumns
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

#: The estimate for the training period refits the baseline for each fold that it scores, so it
#: scores only as many folds as it takes to reach `SAME_PERIOD_ROWS`.
SAME_PERIOD_FOLDS = 5
SAME_PERIOD_ROWS = 600
MAX_SAME_PERIOD_FITS = 3


@dataclass(frozen=True)
class ViewEnsemble:
    """The chosen spaces with their members, and the baseline that those spaces use."""

    spaces: Sequence[Space]
    members: Sequence[Sequence[Member]]
    baseline: Sequence[Transform] = ()


@dataclass(frozen=True)
class Selection:
    """The chosen ensemble, with its calibration and its held-out scores."""

    ensemble: ViewEnsemble
    calibration: tuple[Transform, ...]
    #: One for each column of the table.
    importances: FloatArray
    estimate: Estimate | None


def fit_automatic(dataset: Dataset, single: bool, effort: str) -> Model:
    """Try the views and votes that the effort allows, blend the best, and index the rows."""
    drift = check_drift(mark_duplicates(_with_clipped_outliers(dataset)), may_ignore_features=True)
    with one_blas_thread():
        if drift.ignored_features is None:
            selection = _select(drift, single, effort)
        else:
            selection = _select_without_time_proxies(
                drift, ZeroColumns(drift.ignored_features), single, effort
            )
    ensemble = selection.ensemble
    clipped = replace(dataset, target=drift.dataset.target)
    indexes = clipped.build_indexes(ensemble.spaces, ensemble.baseline)
    model = Model.from_dataset(dataset, list(map(View.fit, indexes, ensemble.members)))
    return replace(
        model.persisted(),
        baseline=ensemble.baseline,
        calibration=selection.calibration,
        importances=selection.importances,
        estimate=selection.estimate,
    )


def _with_clipped_outliers(dataset: Dataset) -> Dataset:
    """Clip outliers of a regression target."""
    if not isinstance(dataset.target, RegressionTarget):
        return dataset
    low, high = target_range(dataset)
    return replace(dataset, target=replace(dataset.target, low=low, high=high))


def _select_without_time_proxies(
    drift: DriftCheck, zero: ZeroColumns, single: bool, effort: str
) -> Selection:
    """Select with the features that reveal a row's time set to zero."""
    rows = drift.dataset.rows
    dataset = replace(drift.dataset, rows=replace(rows, shards=rows.shards.map(zero.apply)))
    selection = _select(drift._replace(dataset=dataset), single, effort)
    ensemble = selection.ensemble
    spaces = [replace(space, steps=(zero, *space.steps)) for space in ensemble.spaces]
    baseline = (zero, *ensemble.baseline) if ensemble.baseline else ()
    return replace(selection, ensemble=ViewEnsemble(spaces, ensemble.members, baseline))


def _select(drift: DriftCheck, single: bool, effort: str) -> Selection:
    """Score each view on held-out rows, blend the candidates, then calibrate and estimate."""
    dataset = drift.dataset
    distinct = distinct_rows(dataset)
    plan = plan_for(effort, int(distinct.sum()), dataset.layout, dataset.target)
    split = selection_split(dataset, plan)
    evaluator = make_evaluator(dataset, split, plan, single)
    if not split.folds:
        ensemble = ViewEnsemble([evaluator.learn("plain", distinct)], [[Member(Weighted(), 1)]])
        return Selection(ensemble, (), np.zeros(len(dataset.schema.columns)), None)
    if evaluator.inputs.baseline is None:
        plan = plan.without_baseline()
    tried = dataset.map_tasks(ViewEvaluator.run, evaluator, plan.views, "Trying views")
    min_gain = plan.min_gain if distinct.sum() >= LARGE_TABLE else 0.0
    answers = [(view.held_out, view.family) for view in tried]
    blend = Blend.from_views(answers, dataset.target, min_gain, single)
    refit_views = partial(_refit_chosen_views, evaluator, plan, tried, blend)
    ensemble = refit_views(np.ones(len(dataset), bool))
    blended = replace(blend.held_out, answers=blend.cross_validated())
    calibration, cross_validated = _calibrated(blended, dataset.target)
    estimate = score_held_out(dataset, cross_validated, split.method)
    # Keep the final calibration's probabilities, since conformal limits are compared with those.
    estimate = replace(estimate, held_out=replace(blended, answers=calibration(blended.answers)))
    if drift.time_feature is not None:
        same_period = _estimate_for_same_period(dataset.with_time(None), refit_views, calibration)
        estimate = with_drift(estimate, drift, same_period)
    return Selection(ensemble, (calibration,), _importances(evaluator, tried), estimate)


def _estimate_for_same_period(
    dataset: Dataset, refit_views: Callable[[BoolArray], ViewEnsemble], calibration: Transform
) -> Estimate | None:
    """Score the members that were chosen for later rows on folds that ignore time."""
    split = held_out_split(dataset, SAME_PERIOD_FOLDS)
    if not split.folds:
        return None
    split = replace(split, folds=split.folds[:MAX_SAME_PERIOD_FITS]).first_folds(SAME_PERIOD_ROWS)
    split = split.sampled(dataset, max_held_out_rows(dataset.target))
    answers = [_blended_answers(dataset, fold, refit_views(fold.train)) for fold in split.folds]
    held_out = held_out_rows(dataset, split, calibration(np.concatenate(answers)))
    return score_held_out(dataset, held_out, "held-out rows")


def _blended_answers(dataset: Dataset, fold: Fold, ensemble: ViewEnsemble) -> FloatArray:
    """The ensemble's uncalibrated answers for the fold's test rows."""
    leave_out = may_leave_out(dataset)
    searched = dataset if leave_out else dataset.where(fold.train)
    indexes = searched.build_indexes(ensemble.spaces, ensemble.baseline)
    total = np.zeros((np.count_nonzero(fold.test), dataset.target.width))
    for index, members in zip(indexes, ensemble.members, strict=True):
        scorer = Scorer(index, dataset.where(fold.test).rows, leave_out)
        votes = scorer.answers([RuleAtKs(member.rule, [member.k]) for member in members])
        total += sum(one.weight * vote[:, 0] for one, vote in zip(members, votes, strict=True))
    return total


def _refit_chosen_views(
    evaluator: ViewEvaluator,
    plan: FitPlan,
    tried: list[ViewCandidates],
    blend: Blend,
    allowed: BoolArray,
) -> ViewEnsemble:
    """Learn the views that have members from the `allowed` rows, and sort them by weight."""
    dataset = evaluator.dataset
    weights = blend.weights()
    if dataset.metadata.time is not None and evaluator.inputs.baseline is not None:
        baseline = fit_baseline(dataset, allowed, dataset.rows.take(evaluator.sample), plan)
        evaluator = replace(evaluator, inputs=replace(evaluator.inputs, baseline=baseline))
    learned_once = len(evaluator.split.folds) == 1 and evaluator.split.folds[0].leave_out
    views = []
    for position, result in enumerate(tried):
        final_k = VIEW_SPEC_BY_NAME[result.name].final_k
        view_weights = weights[blend.view == position]
        members = [
            Member(candidate.rule, final_k(evaluator.inputs, candidate.k), float(weight))
            for candidate, weight in zip(result.candidates, view_weights, strict=True)
            if weight > 0
        ]
        if members:
            space = result.space if learned_once else evaluator.learn(result.name, allowed)
            views.append((space, members))
    views.sort(key=lambda view: -max(member.weight for member in view[1]))
    spaces, all_members = zip(*views, strict=True)
    if not any(space.uses_baseline for space in spaces):
        return ViewEnsemble(spaces, all_members)
    return ViewEnsemble(spaces, all_members, evaluator.inputs.baseline_steps)


def _calibrated(held_out: HeldOut, target: Target) -> tuple[Transform, HeldOut]:
    """Calibrate probabilities, or clip numbers to the range of the inlying labels."""
    if isinstance(target, RegressionTarget):
        clip = ClipColumns(np.array([target.low]), np.array([target.high]))
        return clip, replace(held_out, answers=clip(held_out.answers))
    calibration, answers = calibrate(held_out, target.label_weights(held_out.labels))
    return calibration, replace(held_out, answers=answers)


def _importances(evaluator: ViewEvaluator, tried: list[ViewCandidates]) -> FloatArray:
    """Each column's mean share of the distance in the views that rank columns."""
    spaces = [result.space for result in tried if VIEW_SPEC_BY_NAME[result.name].ranks_columns]
    spaces = spaces or [evaluator.learn("weighted", np.ones(len(evaluator.dataset), bool))]
    shares = [evaluator.inputs.normal.column_shares(space) for space in spaces]
    schema = evaluator.dataset.schema
    columns = [feature.column for feature in schema.features]
    return np.bincount(columns, np.mean(shares, axis=0), len(schema.columns)).astype(float)
