"""The automatic rule's whole choice: from a data set to weighted members."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knn_dask.auto.blend import Blend
from knn_dask.auto.trials import Fold, Outcome, Trial
from knn_dask.auto.views import RECIPES, Basis
from knn_dask.common.arrays import Floats, Ints
from knn_dask.engine.dataset import Dataset
from knn_dask.rules.base import Rule
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.views import View
from knn_dask.validation.splits import fold_numbers

#: From this many rows on, some are set aside to score views, instead of all taking turns.
LARGE_TABLE = 8_000
_FOLDS = 4
_MOST_SCORED, _MOST_LEARNED = 10_000, 20_000
#: Bounds on (scored rows x classes) and (learned rows x columns), for memory.
_SCORED_CELLS, _LEARNED_CELLS = 2_000_000, 5_000_000
#: On a large table, each further search must lower the Brier score by this share.
_TOLL = 0.01


class Member(NamedTuple):
    view: View
    rule: Rule
    k: int
    weight: float


@dataclass(frozen=True)
class Choice:
    """The members; and the labels and the blend's probabilities of rows that had no say in it."""

    members: list[Member]
    importance: Floats  # of each encoded column
    labels: Ints
    held_out: Floats


def choose(dataset: Dataset, class_weight: Floats, single: bool, groups: Any) -> Choice:
    """Try every view and vote, and blend the best."""
    sample = dataset.sample(
        _within(_LEARNED_CELLS // dataset.rows.width, _MOST_LEARNED + _MOST_SCORED)
    )
    bases = Basis.both(dataset.where(sample).rows.collected(), dataset.schema.levels, len(dataset))
    if len(dataset) == 1:
        member = Member(RECIPES[0].learn(bases[0], sample[sample]), Weighted(), 1, 1.0)
        return Choice([member], np.zeros(dataset.rows.width), dataset.labels, np.ones((1, 1)))
    trial = Trial(dataset, sample, bases, _folds(dataset, groups), class_weight, not single)
    outcomes: list[Outcome] = dataset.spread(Trial.run, trial, RECIPES, "Trying views")
    view = np.repeat(np.arange(len(RECIPES)), [len(outcome.candidates) for outcome in outcomes])
    candidates = [candidate for outcome in outcomes for candidate in outcome.candidates]
    family = np.array([candidate.family for candidate in candidates]) * len(RECIPES) + view
    proba, labels = np.hstack([outcome.proba for outcome in outcomes]), trial.scored_labels
    toll = _TOLL if len(dataset) >= LARGE_TABLE else 0.0
    blend = Blend(proba, labels, class_weight[labels], view, family, toll, single)
    weights = blend.weights()
    final = {
        i: outcomes[i].views[0] if len(trial.folds) == 1 else trial.learn(RECIPES[i], sample)
        for i in set(view[weights > 0])
    }
    members = [
        Member(final[view[i]], candidates[i].rule, min(candidates[i].k, len(dataset)), weights[i])
        for i in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    ]
    return Choice(members, _importance(trial, outcomes), labels, blend.held_out())


def _within(wanted: int, most: int) -> int:
    return min(max(wanted, 1000), most)


def _folds(dataset: Dataset, groups: Any) -> list[Fold]:
    most = _within(_SCORED_CELLS // len(dataset.classes), _MOST_SCORED)
    large = len(dataset) >= LARGE_TABLE
    if groups is not None:
        fold = fold_numbers(dataset.labels, _FOLDS + 1, groups)
    else:  # dealt by class, in a seeded order
        shuffled, fold = (
            np.random.default_rng(0).permutation(len(dataset)),
            np.empty(len(dataset), int),
        )
        fold[shuffled[np.argsort(dataset.labels[shuffled], kind="stable")]] = (
            np.arange(len(fold)) % _FOLDS
        )
    if large and groups is None:
        scored = dataset.sample(min(most, len(dataset) // 3), seed=1)
        return [Fold(~scored, scored)]
    numbers = np.unique(fold)
    scored = dataset.sample(most, seed=1)
    folds = [
        Fold(fold != i, (fold == i) & scored, None if groups is None else fold != i)
        for i in numbers
    ]
    return [fold for fold in folds if fold.scored.any()]


def _importance(trial: Trial, outcomes: list[Outcome]) -> Floats:
    """Each column's mean share of the distance in the views that rank columns."""
    shares = [
        trial.bases[recipe.normal_scores].column_shares(outcome.views[0])
        for recipe, outcome in zip(RECIPES, outcomes, strict=True)
        if recipe.ranks_columns
    ]
    importance: Floats = np.mean(shares, axis=0)
    return importance
