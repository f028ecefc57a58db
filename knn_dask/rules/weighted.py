"""Plain k-NN: each neighbour votes for its own label."""

from dataclasses import dataclass
from typing import ClassVar

from knn_dask.common.errors import InputError
from knn_dask.rules.base import Neighborhood, Rule
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import WEIGHTINGS


@dataclass(frozen=True)
class Weighted(Rule):
    """Votes weighted by one of `WEIGHTINGS`."""

    needs_classes: ClassVar[bool] = False
    ballot_ignores_k: ClassVar[bool] = True

    weights: str = "distance"

    def __post_init__(self) -> None:
        if not isinstance(self.weights, str) or self.weights not in WEIGHTINGS:
            choices = ", ".join(WEIGHTINGS)
            raise InputError(f"Unknown weights {self.weights!r}: choose from {choices}.")

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        return Ballot(WEIGHTINGS[self.weights])
