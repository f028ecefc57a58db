"""IT2FKNN (Rhee and Hwang 2003): memberships averaged over several neighbourhood sizes."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from knn_dask.common.arrays import FloatArray
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Learned, Training
from knn_dask.rules.comparators.base import MembershipVote
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS, keller_memberships

_SIZES = (1, 3, 5, 7, 9)


@dataclass(frozen=True)
class IntervalType2(MembershipVote):
    """KEEL's type reduction is the mean, so no interval reaches the vote."""

    fit_ignores_k: ClassVar[bool] = True

    def fit(self, training: Training, k: int) -> Learned:
        means = training.from_neighbors(_SIZES[-1], partial(_mean_memberships, training.n_classes))
        return Learned(row_data={MEMBERSHIPS: means})


def _mean_memberships(classes: int, table: NeighborTable, rows: Rows) -> FloatArray:
    means: FloatArray = keller_memberships(_SIZES, classes, table, rows).mean(axis=1)
    return means
