"""Fitting the automatic rule: a baseline, one distance, and the weights of the nearest rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_dask.auto.baseline import FittedBaseline, fit_baseline
from knn_dask.auto.distances import DistanceLearner
from knn_dask.auto.effort import FitPlan, plan_for, plan_without_models
from knn_dask.auto.held_out import (
    DistanceTrial,
    FoldAnswerer,
    has_too_many_ties,
    measure_scale,
    selection_split,
)
from knn_dask.auto.importances import permutation_importances
from knn_dask.auto.selection import NO_WEIGHT, ScoredRows, Selector
from knn_dask.auto.target_range import target_range
from knn_dask.auto.trust import fit_trust
from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.predict import corrected
from knn_dask.engine.search import Member
from knn_dask.engine.statistics import Estimate
from knn_dask.engine.view import View
from knn_dask.learners.transform import Transform
from knn_dask.parallel.scheduler import one_blas_thread
from knn_dask.rules.correction import Correction
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import ZeroColumns
from knn_dask.tables.targets import RegressionTarget
from knn_dask.validation.drift import check_drift
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.validation.estimate import (
    held_out_rows,
    max_held_out_rows,
    score_held_out,
    with_drift,
)
from knn_dask.validation.splits import Split, distinct_rows, held_out_split, may_leave_out

#: The estimate for the training period refits the baseline for each fold that it scores, so it
#: scores only as many folds as it takes to reach `SAME_PERIOD_ROWS`.
SAME_PERIOD_FOLDS = 5
SAME_PERIOD_ROWS = 600
MAX_SAME_PERIOD_FITS = 3
SAME_PERIOD_BASELINE_FOLDS = 4
#: The rule of a table that is too small to hold any row out.
UNTUNED_RULE = Correction(power=8.0)


class AutomaticFit(NamedTuple):
    model: Model
    #: Computes `Model.importances`, which predicting does not need.
    compute_importances: Callable[[], FloatArray]


@dataclass(frozen=True)
class Selection:
    """What the held-out rows chose, and how well that did on them."""

    distance: str
    #: Its scale is yet to be measured.
    rule: Correction
    estimate: Estimate | None = None
    neighbor_gain: float = 0.0
    #: The distance as it was learned for the only fold, if that can serve as the final one.
    space: Space | None = None
    scale: float = 1.0


def fit_automatic(dataset: Dataset, single: bool, effort: str) -> AutomaticFit:
    """Fit the baseline, choose a distance and weights on held-out rows, and index the rows."""
    drift = check_drift(mark_duplicates(_with_clipped_outliers(dataset)), may_ignore_features=True)
    first_steps = [] if drift.ignored_features is None else [ZeroColumns(drift.ignored_features)]
    marked = drift.dataset
    plan = plan_for(effort, int(distinct_rows(marked).sum()), marked.layout, marked.target, single)
    split = selection_split(marked, plan.all_scored_up_to)
    all_rows = np.ones(len(marked), bool)
    with one_blas_thread():
        fitted = fit_baseline(marked, _baseline_rows(marked, split), plan, first_steps)
        if fitted.ensemble is None:
            plan = plan_without_models(effort, len(marked))
        learner = _distance_learner(fitted, plan)
        selection = _select(fitted, learner, split, plan)
        if marked.metadata.time is not None and fitted.ensemble is not None:
            fitted = fit_baseline(marked, all_rows, plan, first_steps)
            learner = _distance_learner(fitted, plan)
        space, member = _final_distance(fitted, learner, split, selection, plan.k)
        estimate = selection.estimate
        if estimate is not None and drift.time_feature is not None:
            timeless = marked.with_time(None)
            same_period = _estimate_for_same_period(timeless, plan, first_steps, space.name, member)
            estimate = with_drift(estimate, drift, same_period)

    rows = fitted.attach(dataset.rows)
    view = View.build(rows, dataset.layout, space, marked.target, [member])
    model = replace(
        Model.from_dataset(replace(dataset, rows=rows), [view]),
        baseline=fitted.baseline,
        neighbor_gain=selection.neighbor_gain,
        distance_shares=learner.column_shares(space),
        estimate=estimate,
    )
    return AutomaticFit(model, partial(permutation_importances, fitted, split, space, member))


def _with_clipped_outliers(dataset: Dataset) -> Dataset:
    """Clip outliers of a regression target."""
    if not isinstance(dataset.target, RegressionTarget):
        return dataset
    low, high = target_range(dataset)
    return replace(dataset, target=replace(dataset.target, low=low, high=high))


def _baseline_rows(dataset: Dataset, split: Split) -> BoolArray:
    """The rows that the baseline may learn from. Cross-fitting stops all leaks but the future's."""
    time = dataset.metadata.time
    if not split.folds:
        return np.zeros(len(dataset), bool)
    if time is None:
        return np.ones(len(dataset), bool)
    return np.asarray(time < time[split.scored].min())


def _distance_learner(fitted: FittedBaseline, plan: FitPlan) -> DistanceLearner:
    return DistanceLearner.fit(fitted.dataset, fitted.baseline, fitted.first_steps, plan)


def _select(
    fitted: FittedBaseline, learner: DistanceLearner, split: Split, plan: FitPlan
) -> Selection:
    """Score the plan's distances, and estimate the scores of choosing among them."""
    if not split.folds:
        return Selection("plain", UNTUNED_RULE)
    dataset = fitted.dataset
    decoder = fitted.baseline.decoder
    rows = ScoredRows.from_split(dataset, decoder, split)
    selection = Selection(plan.distances[0], NO_WEIGHT)
    corrections = np.zeros(rows.baseline.shape)
    if not has_too_many_ties(dataset):
        trial = DistanceTrial(dataset, decoder, learner, split, plan.k)
        tried = dataset.map_tasks(DistanceTrial.run, trial, plan.distances, "Trying distances")
        selector = Selector.from_neighbors(dataset, rows, [one.neighbors for one in tried])
        held_out_corrections = selector.cross_validated
        gain = rows.error_cut(held_out_corrections, dataset.target)
        best, rule = selector.choose()
        if gain <= 0 and selector.has_models:
            best, rule = 0, NO_WEIGHT
        rule = selector.for_new_rows(rule)
        space, neighbors = tried[best]
        selection = Selection(plan.distances[best], rule, space=space, scale=neighbors.scale)
        if rule.has_weight:
            selection = replace(selection, neighbor_gain=max(gain, 0.0))
            corrections = held_out_corrections
    answers = corrected(rows.baseline, corrections, dataset.target)
    estimate = score_held_out(dataset, held_out_rows(dataset, split, answers), split.method)
    return replace(selection, estimate=estimate)


def _final_distance(
    fitted: FittedBaseline, learner: DistanceLearner, split: Split, selection: Selection, k: int
) -> tuple[Space, Member]:
    """Learn the chosen distance from all the rows, and fit the rule's scale and trust in it."""
    dataset, baseline = fitted.dataset, fitted.baseline
    space, scale = selection.space, selection.scale
    if space is None:
        space = learner.learn(selection.distance, np.ones(len(dataset), bool))
        if split.folds and not has_too_many_ties(dataset):
            scale = measure_scale(dataset, baseline.decoder, split, space)
    rule = replace(selection.rule, scale=scale)
    member = Member(rule, min(k, len(dataset)))
    trust = fit_trust(dataset, baseline, space, member)
    return space, replace(member, rule=replace(rule, trust=trust))


def _estimate_for_same_period(
    dataset: Dataset, plan: FitPlan, first_steps: Sequence[Transform], distance: str, member: Member
) -> Estimate | None:
    """Score what was chosen for later rows on folds that ignore time."""
    split = held_out_split(dataset, SAME_PERIOD_FOLDS)
    if not split.folds:
        return None
    split = replace(split, folds=split.folds[:MAX_SAME_PERIOD_FITS]).first_folds(SAME_PERIOD_ROWS)
    split = split.sampled(dataset, max_held_out_rows(dataset.target))
    plan = replace(plan, folds=min(plan.folds, SAME_PERIOD_BASELINE_FOLDS))
    answers = []
    for fold in split.folds:
        fitted = fit_baseline(dataset, fold.train, plan, first_steps)
        space = _distance_learner(fitted, plan).learn(distance, fold.train)
        fold = fold._replace(leave_out=may_leave_out(dataset))
        answerer = FoldAnswerer.build(fitted, fold, space, member)
        answers.append(answerer.answers(fitted.dataset.rows.where(fold.test).collected()))
    held_out = held_out_rows(dataset, split, np.concatenate(answers))
    return score_held_out(dataset, held_out, "held-out rows")
