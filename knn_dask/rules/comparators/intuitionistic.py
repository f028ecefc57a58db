"""IF-KNN (Kuncheva 1995): a neighbour votes for a class, against it, or not at all."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.rules.base import Learned, Neighborhood, Training
from knn_dask.rules.comparators.base import MembershipVote
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS, learn_memberships
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import UNIFORM

_K_INIT = 5
_ACCEPTED_FROM = 0.6
_REJECTED_BELOW = 0.3
#: A membership that lies on a threshold must not cross it by the order of a sum.
_DECIMALS = 12


@dataclass(frozen=True)
class Intuitionistic(MembershipVote):
    """Distances carry no weight."""

    fit_ignores_k: ClassVar[bool] = True

    def fit(self, training: Training, k: int) -> Learned:
        grades = training.derived(learn_memberships(training, _K_INIT), _grades)
        return Learned(row_data={MEMBERSHIPS: grades})

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        return Ballot(UNIFORM, grades=found.row_data(MEMBERSHIPS))


def _grades(memberships: FloatArray) -> FloatArray:
    """Votes from -1 to 1, moved to the range 0 to 1."""
    rounded = memberships.round(_DECIMALS)
    verdicts = [rounded >= _ACCEPTED_FROM, rounded < _REJECTED_BELOW]
    votes: FloatArray = np.select(verdicts, [memberships, memberships - 1], default=0.0)
    return (1 + votes) / 2
