"""Scoring every vote in one view, on rows whose labels had no part in shaping it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knn_dask.auto.blend import best_of_each, loss_by_part
from knn_dask.auto.views import Basis, Recipe
from knn_dask.common.arrays import Flags, Floats, Ints
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.member import Member
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.base import Space
from knn_dask.validation.estimate import HeldOut
from knn_dask.validation.rule_estimate import held_out_rows
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.validation.splits import Split

_KS = (1, 3, 5, 8, 13, 21, 34, 63)
_WEIGHTED = [RuleAtKs(Weighted("distance"), _KS), RuleAtKs(Weighted("dudani"), _KS)]
_KRIGED = [RuleAtKs(Kriging(nugget), [32]) for nugget in (0.1, 2.0)]


class TriedView(NamedTuple):
    """The candidates that may yet be chosen, and their answers for the scored rows."""

    candidates: list[Member]
    #: Of each candidate. A family is one vote at different settings.
    family: Ints
    held_out: HeldOut  # its answers are (rows, candidates, width)
    spaces: list[Space]  # one a fold


@dataclass(frozen=True)
class Trial:
    """What every view is tried on.

    Attributes:
        sample: The positions of the rows from which views are learned.
        bases: Those rows under standard scaling and under normal scores.
    """

    dataset: Dataset
    sample: Ints
    bases: tuple[Basis, Basis]
    split: Split
    with_kriging: bool

    def basis(self, recipe: Recipe) -> Basis:
        standard, normal = self.bases
        return normal if recipe.normal_scores else standard

    def learn(self, recipe: Recipe, allowed: Flags) -> Space:
        return recipe.learn(self.basis(recipe), allowed[self.sample])

    def run(self, recipe: Recipe) -> TriedView:
        votes = _WEIGHTED + _KRIGED if self.with_kriging else _WEIGHTED
        spaces: list[Space] = []
        answers: list[Floats] = []
        index = None
        for fold in self.split.folds:
            if index is None or recipe.supervised or not fold.leave_out:
                spaces.append(self.learn(recipe, fold.train))
                among = self.dataset if fold.leave_out else self.dataset.where(fold.train)
                index = among.index_in(spaces[-1])
            scorer = Scorer(index, self.dataset.where(fold.test).rows, fold.leave_out)
            answers.append(np.hstack(scorer.answers(votes)))
        held_out = held_out_rows(self.dataset, self.split, np.concatenate(answers))
        candidates = [Member(rule, k) for rule, ks in votes for k in ks]
        kinds = [
            "kriging" if isinstance(one.rule, Kriging) else repr(one.rule) for one in candidates
        ]
        family = np.unique(kinds, return_inverse=True)[1]
        loss = loss_by_part(held_out, self.dataset.target)
        kept = np.unique([best_of_each(family, loss.sum(axis=0) - part) for part in (0, *loss)])
        held_out = replace(held_out, answers=held_out.answers[:, kept])
        return TriedView([candidates[i] for i in kept], family[kept], held_out, spaces)
