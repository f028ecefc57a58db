"""Estimating a model's scores on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import Member
from knn_dask.engine.statistics import Estimate, HeldOut
from knn_dask.tables.targets import Target
from knn_dask.validation.drift import DriftCheck, check_drift
from knn_dask.validation.duplicates import count_duplicates, mark_duplicates
from knn_dask.validation.measures import Scored
from knn_dask.validation.scoring import N_SELECTION_FOLDS, RuleAtKs
from knn_dask.validation.splits import Fold, Split
from knn_dask.validation.sweep import Sweeper

MIN_HELD_OUT_ROWS = 1000
MAX_HELD_OUT_ROWS = 10_000
#: With many classes fewer rows are held out, so that their answers fit in this many cells.
MAX_HELD_OUT_CELLS = 2_000_000
PROGRESS_LABEL = "Estimating"


def max_held_out_rows(target: Target) -> int:
    return int(np.clip(MAX_HELD_OUT_CELLS // target.width, MIN_HELD_OUT_ROWS, MAX_HELD_OUT_ROWS))


def score_held_out(dataset: Dataset, held_out: HeldOut, method: str) -> Estimate:
    """Score the held-out answers, and the constant answer on the same rows."""
    target = dataset.target
    constant = target.constant_answer(dataset.labels, dataset.metadata.weights)
    constant_answers = replace(held_out, answers=np.tile(constant, (len(held_out.labels), 1)))
    return Estimate(
        scores=_finite_scores(held_out, target),
        constant_scores=_finite_scores(constant_answers, target),
        rows=len(held_out.labels),
        method=method,
        copies=count_duplicates(dataset),
        incidental_columns=dataset.incidental_columns,
        held_out=held_out,
    )


def _finite_scores(held_out: HeldOut, target: Target) -> dict[str, float]:
    scores = Scored.from_held_out(held_out, target).scores()
    return {name: score for name, score in scores.items() if np.isfinite(score)}


def estimate_fixed(sweeper: Sweeper, dataset: Dataset, member: Member) -> Estimate | None:
    """Estimate the scores of a rule and a k that were not chosen on these rows."""
    if len(dataset) < 2:
        return None
    drift = check_drift(mark_duplicates(dataset))
    return estimate_tuned(sweeper, drift, [member] * N_SELECTION_FOLDS)


def estimate_tuned(
    sweeper: Sweeper, drift: DriftCheck, members: Sequence[Member]
) -> Estimate | None:
    """Estimate the scores with, for each selection fold, the member that was chosen without it."""
    estimate = _estimate(sweeper, drift.dataset, members)
    if estimate is None or drift.time_feature is None:
        return estimate
    same_period = _estimate(sweeper, drift.dataset.with_time(None), members)
    return with_drift(estimate, drift, same_period)


def with_drift(later: Estimate, drift: DriftCheck, same_period: Estimate | None) -> Estimate:
    """Attach the estimate for rows of the training period to the estimate for later rows."""
    return replace(
        later,
        same_period=same_period,
        drifts_with=drift.drifts_with,
        time_feature=drift.time_feature,
    )


def _estimate(sweeper: Sweeper, dataset: Dataset, members: Sequence[Member]) -> Estimate | None:
    rules = [member.rule for member in members]
    max_rows = min(max_held_out_rows(dataset.target), sweeper.sample_size(len(dataset), rules[0]))
    whole = sweeper.split(dataset, rules)
    if not whole.folds:
        return None
    split = whole.first_folds(max_rows).sampled(dataset, max_rows)
    answer = partial(_answer_fold, sweeper, members, replace(split, folds=()))
    answers = np.concatenate(dataset.map_tasks(answer, dataset, split.folds, PROGRESS_LABEL))
    return score_held_out(dataset, held_out_rows(dataset, split, answers), whole.method)


def held_out_rows(dataset: Dataset, split: Split, answers: FloatArray) -> HeldOut:
    """Pair the folds' concatenated answers with their rows, sorted by the rows' content."""
    positions = np.concatenate([np.flatnonzero(fold.test) for fold in split.folds])
    order = np.argsort(dataset.keys[positions])
    positions = positions[order]
    weights = split.weights(dataset)[positions]
    return HeldOut(dataset.numbers[positions], dataset.labels[positions], answers[order], weights)


def _answer_fold(
    sweeper: Sweeper, members: Sequence[Member], split: Split, dataset: Dataset, fold: Fold
) -> FloatArray:
    assert dataset.duplicate_groups is not None
    rules = list(dict.fromkeys(member.rule for member in members))
    ks = [sorted({member.k for member in members if member.rule == rule}) for rule in rules]
    scorer = sweeper.scorer(dataset, split, fold, PROGRESS_LABEL)
    by_rule = scorer.answers(list(map(RuleAtKs, rules, ks)))
    selection_fold = dataset.duplicate_groups[fold.test] % N_SELECTION_FOLDS
    answers = np.empty((len(selection_fold), dataset.target.width))
    for i, member in enumerate(members):
        rows = selection_fold == i
        position = rules.index(member.rule)
        answers[rows] = by_rule[position][rows, ks[position].index(member.k)]
    return answers
