"""The estimate of a model with one rule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.member import Member
from knn_dask.validation.copies import with_copies_marked
from knn_dask.validation.drift import Outlook, look_ahead
from knn_dask.validation.estimate import Estimate, HeldOut, most_held_out
from knn_dask.validation.scoring import PARTS, RuleAtKs, part_of
from knn_dask.validation.splits import Fold, Split
from knn_dask.validation.sweeper import Sweeper

_LABEL = "Estimating"


def guarded(dataset: Dataset, may_mute: bool = False) -> Outlook:
    """The data set, ready for choices and estimates that neither copies nor drift can flatter."""
    return look_ahead(with_copies_marked(dataset), may_mute)


def estimate_fixed(sweeper: Sweeper, dataset: Dataset, member: Member) -> Estimate | None:
    """For a rule and a k that the rows had no part in choosing."""
    if len(dataset) < 2:
        return None
    return estimate_tuned(sweeper, guarded(dataset), [member] * PARTS)


def estimate_tuned(
    sweeper: Sweeper, outlook: Outlook, members: Sequence[Member]
) -> Estimate | None:
    """Each part of the rows is answered by its own member: the one that the others chose."""
    estimate = _estimate(sweeper, outlook.dataset, members)
    if estimate is None or outlook.time_feature is None:
        return estimate
    same_period = _estimate(sweeper, outlook.dataset.with_time(None), members)
    return with_drift(estimate, outlook, same_period)


def with_drift(later: Estimate, outlook: Outlook, same_period: Estimate | None) -> Estimate:
    """The estimate for later rows, beside that for rows of the training period."""
    return replace(
        later,
        drifts_with=outlook.drifts_with,
        same_period=same_period,
        time_feature=outlook.time_feature,
    )


def _estimate(sweeper: Sweeper, dataset: Dataset, members: Sequence[Member]) -> Estimate | None:
    rules = [member.rule for member in members]
    most = min(most_held_out(dataset.target), sweeper.sample_size(len(dataset), rules[0]))
    whole = sweeper.split(dataset, rules)
    if not whole.folds:
        return None
    split = whole.first_folds(most).sampled(dataset, most)
    answer = partial(_answers, sweeper, members, replace(split, folds=()))
    answers = np.concatenate(dataset.spread(answer, dataset, split.folds, _LABEL))
    held_out = held_out_rows(dataset, split, answers)
    return Estimate.of(dataset, held_out, whole.method)


def held_out_rows(dataset: Dataset, split: Split, answers: FloatArray) -> HeldOut:
    """From the answers for each fold's scored rows in turn. They are put in order of content."""
    position = np.concatenate([np.flatnonzero(fold.test) for fold in split.folds])
    order = np.argsort(dataset.keys[position])
    position = position[order]
    return HeldOut(
        position, dataset.labels[position], answers[order], split.weights(dataset)[position]
    )


def _answers(
    sweeper: Sweeper, members: Sequence[Member], split: Split, dataset: Dataset, fold: Fold
) -> FloatArray:
    assert dataset.units is not None
    rules = list(dict.fromkeys(member.rule for member in members))
    ks = [sorted({member.k for member in members if member.rule == rule}) for rule in rules]
    scorer = sweeper.scorer(dataset, split, fold, _LABEL)
    found = scorer.answers(list(map(RuleAtKs, rules, ks)))
    part = part_of(dataset.units[fold.test])
    answers = np.empty((len(part), dataset.target.width))
    for number, member in enumerate(members):
        place = rules.index(member.rule)
        answers[part == number] = found[place][part == number, ks[place].index(member.k)]
    return answers
