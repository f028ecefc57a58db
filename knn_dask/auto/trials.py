"""Scoring every vote in one view, on rows whose labels had no part in shaping it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knn_dask.auto.blend import best_of_each, products_by_part
from knn_dask.auto.views import RECIPE_NAMED, Family, Material
from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import Member
from knn_dask.engine.statistics import HeldOut
from knn_dask.rules.kriging import Kriging
from knn_dask.spaces.space import Space
from knn_dask.validation.estimate import held_out_rows
from knn_dask.validation.scoring import Scorer
from knn_dask.validation.splits import Split


class TriedView(NamedTuple):
    """The candidates that may yet be chosen, and their answers for the scored rows."""

    name: str
    candidates: list[Member]
    #: Of each candidate. A family is one vote at different settings.
    family: IntArray
    held_out: HeldOut  # its answers are (rows, candidates, width)
    #: As learned for the first fold.
    space: Space


@dataclass(frozen=True)
class Trial:
    """What every view is tried on.

    Attributes:
        sample: The positions of the `material`'s rows.
    """

    dataset: Dataset
    sample: IntArray
    material: Material
    split: Split
    with_kriging: bool

    def learn(self, name: str, allowed: BoolArray) -> Space:
        """The view, from the labels of the `allowed` rows only."""
        rows = np.flatnonzero(allowed[self.sample])
        if len(rows) < 2:
            return replace(RECIPE_NAMED["plain"].learn(self.material, rows), name=name)
        return RECIPE_NAMED[name].learn(self.material, self._thinned(rows))

    def run(self, name: str) -> TriedView:
        families = self._families(name)
        votes = [vote for family in families for vote in family]
        spaces: list[Space] = []
        answers: list[FloatArray] = []
        index = None
        for fold in self.split.folds:
            if index is None or RECIPE_NAMED[name].by_fold or not fold.leave_out:
                spaces.append(self.learn(name, fold.train))
                among = self.dataset if fold.leave_out else self.dataset.where(fold.train)
                index = among.build_indexes(spaces[-1:], self.material.baseline)[0].persisted()
            scorer = Scorer(index, self.dataset.where(fold.test).rows, fold.leave_out)
            answers.append(np.hstack(scorer.answers(votes)))
        held_out = held_out_rows(self.dataset, self.split, np.concatenate(answers))
        candidates = [Member(rule, k) for rule, ks in votes for k in ks]
        sizes = [sum(len(ks) for _, ks in family) for family in families]
        family = np.repeat(np.arange(len(families)), sizes)
        loss = products_by_part(held_out, self.dataset.target).diagonal(axis1=1, axis2=2)
        kept = np.unique([best_of_each(family, loss.sum(axis=0) - part) for part in (0, *loss)])
        held_out = replace(held_out, answers=held_out.answers[:, kept])
        return TriedView(name, [candidates[i] for i in kept], family[kept], held_out, spaces[0])

    def _families(self, name: str) -> list[Family]:
        families = RECIPE_NAMED[name].votes(self.material)
        if self.with_kriging:
            return families
        return [family for family in families if not isinstance(family[0].rule, Kriging)]

    def _thinned(self, rows: IntArray) -> IntArray:
        """A row of under the mean weight is learned from with a chance in proportion to it."""
        mass = self.dataset.weights[self.sample[rows]]
        drawn = rows[np.random.default_rng(0).random(len(rows)) * mass.mean() < mass]
        return drawn if len(drawn) >= 2 else rows
