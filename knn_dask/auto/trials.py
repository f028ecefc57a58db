"""Scoring every vote in one view, on rows whose labels had no part in shaping it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_dask.auto.blend import best_of_each, brier_by_part
from knn_dask.auto.views import Basis, Recipe
from knn_dask.common.arrays import Flags, Floats, Ints, Singles
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search_request import Answer, SearchRequest
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Rule
from knn_dask.rules.kriging import Kriging, kriging_weights
from knn_dask.rules.vote import Ballot, probabilities
from knn_dask.rules.weighted import Weighted
from knn_dask.rules.weights import GIVEN
from knn_dask.spaces.views import View

_KS = (1, 3, 5, 8, 13, 21, 34, 63)
_WEIGHTED = (Weighted("distance"), Weighted("dudani"))
_KRIGED_ROWS, _NUGGETS = 32, (0.1, 2.0)


class Candidate(NamedTuple):
    rule: Rule
    k: int
    family: int


class Fold(NamedTuple):
    """Flags over all rows. With no `searched`, each scored row is searched among all the others."""

    learned: Flags
    scored: Flags
    searched: Flags | None = None


class Outcome(NamedTuple):
    """The candidates that may yet be chosen, and their probabilities on the scored rows."""

    candidates: list[Candidate]
    proba: Singles  # (rows, candidates, classes)
    views: list[View]  # one a fold


@dataclass(frozen=True)
class Trial:
    """What every view is tried on.

    Attributes:
        sample: The rows from which views are learned.
        bases: Those rows under standard scaling and under normal scores.
    """

    dataset: Dataset
    sample: Flags
    bases: tuple[Basis, Basis]
    folds: Sequence[Fold]
    class_weight: Floats
    with_kriging: bool

    @property
    def scored_labels(self) -> Ints:
        """In the order of the outcomes' rows."""
        return np.concatenate([self.dataset.labels[fold.scored] for fold in self.folds])

    def learn(self, recipe: Recipe, allowed: Flags) -> View:
        return recipe.learn(self.bases[recipe.normal_scores], allowed[self.sample])

    def run(self, recipe: Recipe) -> Outcome:
        views, answers = list[View](), []
        reference = None
        for fold in self.folds:
            if reference is None or recipe.supervised or fold.searched is not None:
                views.append(self.learn(recipe, fold.learned))
                among = self.dataset if fold.searched is None else self.dataset.where(fold.searched)
                reference = TrainingIndex.build(among.rows, views[-1], len(self.class_weight))
            vote = partial(_vote, views[-1].metric, self.class_weight, self.with_kriging)
            request = SearchRequest(
                _KS[-1], vote, _WEIGHTED, fold.searched is None, coordinates=True
            )
            answers.append(reference.ask(request, self.dataset.where(fold.scored).rows)["proba"])
        proba, labels = np.concatenate(answers), self.scored_labels
        candidates = _candidates(self.with_kriging)
        brier = brier_by_part(proba, labels, self.class_weight[labels])
        family, total = np.array([c.family for c in candidates]), brier.sum(axis=0)
        kept = np.unique([best_of_each(family, total - part) for part in (0, *brier)])
        return Outcome([candidates[i] for i in kept], proba[:, kept], views)


def _candidates(with_kriging: bool) -> list[Candidate]:
    """In the order of `_vote`."""
    weighted = [Candidate(rule, k, family) for family, rule in enumerate(_WEIGHTED) for k in _KS]
    kriged = [Candidate(Kriging(_KRIGED_ROWS, n), _KRIGED_ROWS, len(_WEIGHTED)) for n in _NUGGETS]
    return weighted + kriged * with_kriging


def _vote(
    metric: Metric,
    class_weight: Floats,
    with_kriging: bool,
    table: NeighborTable,
    queries: Rows,
    ballots: list[Ballot],
) -> Answer:
    votes = [probabilities(table, ballot, _KS, class_weight) for ballot in ballots]
    if with_kriging:
        for given in kriging_weights(table, metric, _KRIGED_ROWS, np.array(_NUGGETS)):
            ballot = Ballot(GIVEN, given=given)
            votes.append(probabilities(table, ballot, [_KRIGED_ROWS], class_weight))
    return {"proba": np.concatenate(votes, axis=1, dtype=np.float32)}
