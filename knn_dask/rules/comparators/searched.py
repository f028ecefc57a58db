"""What the two rules have in common that search for their settings at random."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.common.errors import InputError
from knn_dask.neighbors.layout import Layout
from knn_dask.rules.base import Learned, Neighborhood, Rule, Shapes, Training
from knn_dask.rules.comparators.base import FEW_KS
from knn_dask.rules.comparators.candidates import SIZES, Candidates, Falloff, Fitness
from knn_dask.rules.comparators.fitness import LeaveOneOut, memberships_by_size
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import GIVEN

POPULATION = 50
#: Fuzzifiers lie at least this far above 1.
M_STEP = 2.0**-14
_SIZES_IN_USE = "sizes"
_FUZZIFIERS = "m"


@dataclass(frozen=True)
class SearchedFuzzy(Rule):
    """Fuzzy k-NN with the best of the `Candidates` that a search from this `seed` meets."""

    ks_to_try: ClassVar[Sequence[int]] = FEW_KS

    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise InputError(f"seed must be a whole number of at least 0, not {self.seed!r}.")

    @abstractmethod
    def search(self, fitness: Fitness, random: np.random.Generator) -> Candidates:
        """The one candidate that wins."""

    def fit(self, training: Training, k: int) -> Learned:
        best = self.search(LeaveOneOut.of(training, k), np.random.default_rng(self.seed))
        least = training.derived(memberships_by_size(training), partial(_least, best.sizes[0]))
        return Learned({_SIZES_IN_USE: best.sizes[0], _FUZZIFIERS: best.m[0]}, {MEMBERSHIPS: least})

    def shapes(self, layout: Layout, classes: int) -> Shapes:
        return Shapes({_SIZES_IN_USE: (SIZES,), _FUZZIFIERS: (2,)}, {MEMBERSHIPS: classes})

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        weights = Falloff.of(found.table, k).weights(found.learned[_FUZZIFIERS])
        return Ballot(GIVEN, grades=found.row_data(MEMBERSHIPS), given=weights)


def _least(in_use: BoolArray, lines: FloatArray) -> FloatArray:
    by_size = lines.reshape(len(lines), SIZES, -1)
    least = np.full_like(by_size[:, 0], np.inf)
    for size in np.flatnonzero(in_use):
        np.minimum(least, by_size[:, size], out=least)
    return least
