"""Plain k-NN: each neighbour votes for its own class."""

from dataclasses import dataclass

from knn_dask.common.arrays import Floats
from knn_dask.common.errors import InputError
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Rule
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import WEIGHTINGS


@dataclass(frozen=True)
class Weighted(Rule):
    """Votes weighted by one of `WEIGHTINGS`."""

    weights: str = "distance"

    def __post_init__(self) -> None:
        if not isinstance(self.weights, str) or self.weights not in WEIGHTINGS:
            choices = ", ".join(WEIGHTINGS)
            raise InputError(f"Unknown weights {self.weights!r}: choose from {choices}.")

    def ballot(self, table: NeighborTable, classes: int, surveyed: Floats) -> Ballot:
        return Ballot(WEIGHTINGS[self.weights])
