"""Estimating a model's scores from rows that had no say in it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import Member
from knn_dask.engine.statistics import Estimate, HeldOut
from knn_dask.tables.targets import Target
from knn_dask.validation.copies import count_copies, mark_duplicates
from knn_dask.validation.drift import DriftCheck, check_drift
from knn_dask.validation.measures import Scored
from knn_dask.validation.scoring import PARTS, RuleAtKs, part_of
from knn_dask.validation.splits import Fold, Split
from knn_dask.validation.sweeper import Sweeper

MAX_HELD_OUT_ROWS = 10_000
#: With many classes fewer rows are held out, so that their answers fit in this many cells.
MAX_HELD_OUT_CELLS = 2_000_000
MIN_HELD_OUT_ROWS = 1000
_LABEL = "Estimating"


def most_held_out(target: Target) -> int:
    return int(np.clip(MAX_HELD_OUT_CELLS // target.width, MIN_HELD_OUT_ROWS, MAX_HELD_OUT_ROWS))


def score_held_out(dataset: Dataset, held_out: HeldOut, method: str) -> Estimate:
    target = dataset.target
    constant = target.constant_answer(dataset.labels, dataset.metadata.weights)
    constant_answers = replace(held_out, answers=np.tile(constant, (len(held_out.labels), 1)))
    return Estimate(
        scores=_defined_scores(held_out, target),
        baseline=_defined_scores(constant_answers, target),
        rows=len(held_out.labels),
        method=method,
        copies=count_copies(dataset),
        incidental_columns=dataset.incidental_columns,
        held_out=held_out,
    )


def _defined_scores(held_out: HeldOut, target: Target) -> dict[str, float]:
    scores = Scored.from_held_out(held_out, target).scores()
    return {name: score for name, score in scores.items() if np.isfinite(score)}


def estimate_fixed(sweeper: Sweeper, dataset: Dataset, member: Member) -> Estimate | None:
    """For a rule and a k that the rows had no part in choosing."""
    if len(dataset) < 2:
        return None
    return estimate_tuned(sweeper, check_drift(mark_duplicates(dataset)), [member] * PARTS)


def estimate_tuned(
    sweeper: Sweeper, drift: DriftCheck, members: Sequence[Member]
) -> Estimate | None:
    """Each part of the rows is answered by its own member: the one that the others chose."""
    estimate = _estimate(sweeper, drift.dataset, members)
    if estimate is None or drift.time_feature is None:
        return estimate
    same_period = _estimate(sweeper, drift.dataset.with_time(None), members)
    return with_drift(estimate, drift, same_period)


def with_drift(later: Estimate, drift: DriftCheck, same_period: Estimate | None) -> Estimate:
    """The estimate for later rows, beside that for rows of the training period."""
    return replace(
        later,
        drifts_with=drift.drifts_with,
        same_period=same_period,
        time_feature=drift.time_feature,
    )


def _estimate(sweeper: Sweeper, dataset: Dataset, members: Sequence[Member]) -> Estimate | None:
    rules = [member.rule for member in members]
    most = min(most_held_out(dataset.target), sweeper.sample_size(len(dataset), rules[0]))
    whole = sweeper.split(dataset, rules)
    if not whole.folds:
        return None
    split = whole.first_folds(most).sampled(dataset, most)
    answer = partial(_answers, sweeper, members, replace(split, folds=()))
    answers = np.concatenate(dataset.map_tasks(answer, dataset, split.folds, _LABEL))
    held_out = held_out_rows(dataset, split, answers)
    return score_held_out(dataset, held_out, whole.method)


def held_out_rows(dataset: Dataset, split: Split, answers: FloatArray) -> HeldOut:
    """From the answers for each fold's scored rows in turn. They are put in order of content."""
    position = np.concatenate([np.flatnonzero(fold.test) for fold in split.folds])
    order = np.argsort(dataset.keys[position])
    position = position[order]
    return HeldOut(
        dataset.numbers[position],
        dataset.labels[position],
        answers[order],
        split.weights(dataset)[position],
    )


def _answers(
    sweeper: Sweeper, members: Sequence[Member], split: Split, dataset: Dataset, fold: Fold
) -> FloatArray:
    assert dataset.duplicate_groups is not None
    rules = list(dict.fromkeys(member.rule for member in members))
    ks = [sorted({member.k for member in members if member.rule == rule}) for rule in rules]
    scorer = sweeper.scorer(dataset, split, fold, _LABEL)
    found = scorer.answers(list(map(RuleAtKs, rules, ks)))
    part = part_of(dataset.duplicate_groups[fold.test])
    answers = np.empty((len(part), dataset.target.width))
    for number, member in enumerate(members):
        place = rules.index(member.rule)
        answers[part == number] = found[place][part == number, ks[place].index(member.k)]
    return answers
