"""Fuzzy k-NN whose distances grow with the angle to each neighbour's most informative row."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray
from knn_dask.common.checks import require_number
from knn_dask.common.errors import InputError
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import COORDINATES, Neighborhood
from knn_dask.rules.fuzzy.keller import Fuzzy
from knn_dask.rules.geometric.angles import least_angles
from knn_dask.rules.geometric.hull import in_hulls
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import INVERSE_POWER


def lengthening(angles: FloatArray) -> FloatArray:
    """The factor 1 + alpha of Eq. 6 and 7. With no row to take an angle to, alpha is pi / 2."""
    return 1 + np.where(np.isinf(angles), np.pi / 2, angles)


@dataclass(frozen=True)
class Geometric(Fuzzy):
    """Eq. 7; if `conditional`, Eq. 9: no lengthening for a class whose hull holds the query."""

    euclidean_only: ClassVar[bool] = True
    surveys: ClassVar[bool] = True
    reads_coordinates: ClassVar[bool] = True

    conditional: bool = True
    hull_tol: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.conditional not in (True, False):
            raise InputError(f"conditional must be true or false, not {self.conditional!r}.")
        require_number("hull_tol", self.hull_tol, "of at least 0", lambda tol: tol >= 0)

    @property
    def learns_from_labels(self) -> bool:
        return True

    def check(self, metric: str, sharded: bool) -> None:
        super().check(metric, sharded)
        if sharded and self.conditional:
            raise InputError(
                "The conditional geometric rule cannot run on a sharded training set, because "
                "every step of its hull test would read all shards again: set conditional=False "
                "(--set conditional=false), or fit without shards."
            )

    def survey(self, index: Index, found: Neighborhood) -> FloatArray:
        """Each entry's angle for each class: 0 where none applies."""
        table, queries = found.table, found.queries.values
        member = self.memberships(found) > 0
        query = table.query
        open_votes = _contested(table, member)
        mismatch = np.array(index.metric.mismatch, float)
        if self.conditional:
            axes, tolerance = index.metric.first_axes, float(self.hull_tol)
            open_votes &= ~in_hulls(index.by_class, mismatch, axes, queries, open_votes, tolerance)
        wanted, points = member & open_votes[query], table.points.data[COORDINATES]
        angles = least_angles(index.by_class, mismatch, queries, query, points, table.point, wanted)
        return np.where(wanted, angles, 0.0)

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        grades = self.memberships(found) * lengthening(found.surveyed) ** -float(self.p)
        return Ballot(INVERSE_POWER, self.p, grades)


def _contested(table: NeighborTable, member: BoolArray) -> BoolArray:
    """The (queries, classes) whose votes geometry can change.

    It changes nothing where one class has every vote, and is not used at a zero distance.
    """
    voted: BoolArray = np.logical_or.reduceat(member, table.offsets[:-1], axis=0)
    voted[(voted.sum(axis=1) == 1) | (table.distance[table.offsets[:-1]] == 0)] = False
    return voted
