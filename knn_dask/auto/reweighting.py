"""Choosing the rows' weights again after `update`, since added rows may help where others did not.

Other weights must be clearly better on the added rows, whose labels neither the baseline nor the
distance has seen, and then on all the rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.auto.distances import DistanceLearner
from knn_dask.auto.effort import MIN_ROWS_FOR_LOCAL_DISTANCE, FitPlan
from knn_dask.auto.held_out import (
    DistanceTrial,
    HeldOutNeighbors,
    fold_searches,
    has_too_many_ties,
    measure_scale,
    selection_split,
)
from knn_dask.auto.selection import ScoredRows, Selector, corrections, is_worthwhile
from knn_dask.auto.trust import fit_trust
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.search import Member
from knn_dask.engine.view import View
from knn_dask.parallel.scheduler import one_blas_thread
from knn_dask.rules.correction import Correction
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import ZeroColumns
from knn_dask.validation.splits import Split

#: Fewer added rows show no gain beyond noise.
MIN_SCORED_ROWS = 20
#: So many are needed to tell whether another distance is better.
MIN_ROWS_FOR_NEW_DISTANCE = 200


def reweighted(model: Model, dataset: Dataset) -> Model:
    """The model with other weights, or in another distance, if those are clearly better.

    The `dataset` has the model's rows, with their duplicates marked and any time.
    """
    if has_too_many_ties(dataset):
        return model
    assert dataset.duplicate_groups is not None
    baseline = model.baseline
    assert baseline is not None
    fitted_groups = dataset.duplicate_groups[: -model.updates.rows]
    is_new = ~np.isin(dataset.duplicate_groups, fitted_groups)
    split = selection_split(dataset, all_scored_up_to=len(dataset) + 1)
    added = selection_split(dataset, all_scored_up_to=len(dataset) + 1, among=is_new)
    n_added = int(added.scored.sum()) if added.folds else 0
    space, member, rule = _current(model)
    with one_blas_thread():
        learner = None
        if n_added >= MIN_ROWS_FOR_NEW_DISTANCE and len(dataset) >= MIN_ROWS_FOR_LOCAL_DISTANCE:
            first_steps = [step for step in space.steps if isinstance(step, ZeroColumns)]
            learner = DistanceLearner.fit(dataset, baseline, first_steps, FitPlan(("local",)))
        better_on = partial(_better_selector, model, dataset, learner)
        is_better_on_added = n_added >= MIN_SCORED_ROWS and better_on(added) is not None
        if is_better_on_added and (selector := better_on(split)):
            best, rule = selector.choose()
            if best and learner is not None:
                space = learner.learn("local", np.ones(len(dataset), bool))
                model = replace(model, distance_shares=learner.column_shares(space))
            scale = measure_scale(dataset, baseline.decoder, split, space)
            rule = replace(rule, scale=scale)
            gain = selector.rows.error_cut(selector.cross_validated, dataset.target)
            model = replace(model, neighbor_gain=max(gain, 0.0) if rule.strength else 0.0)
        trust = fit_trust(dataset, baseline, space, replace(member, rule=replace(rule, trust=0.0)))
    rule = replace(rule, trust=trust)
    if rule == member.rule:
        return model
    view = View.build(model.rows, model.layout, space, model.target, [replace(member, rule=rule)])
    return replace(model, views=[view])


def _current(model: Model) -> tuple[Space, Member, Correction]:
    (view,) = model.views
    (member,) = view.members
    assert isinstance(member.rule, Correction)
    return view.index.space, member, member.rule


def _better_selector(
    model: Model, dataset: Dataset, learner: DistanceLearner | None, split: Split
) -> Selector | None:
    """A selector between the model's distance and the learner's local one.

    It is None unless its choice clearly beats the model's weights on the split's test rows.
    """
    assert model.baseline is not None
    decoder = model.baseline.decoder
    space, member, rule = _current(model)
    searches = fold_searches(dataset, split.folds, space)
    candidates = [HeldOutNeighbors.find(dataset, decoder, searches, member.k)]
    if learner is not None:
        trial = DistanceTrial(dataset, decoder, learner, split, member.k)
        candidates.append(trial.run("local").neighbors)
    rows = ScoredRows.from_split(dataset, decoder, split)
    selector = Selector.from_neighbors(dataset, rows, candidates)
    rescaled = replace(rule, scale=rule.scale / candidates[0].scale)
    losses = rows.losses(corrections(candidates[0], rescaled))
    savings = losses - rows.losses(selector.cross_validated)
    return selector if is_worthwhile(savings, float(losses.sum())) else None
