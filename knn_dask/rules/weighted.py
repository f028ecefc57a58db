"""Plain k-NN: each neighbour votes for its own label."""

from dataclasses import dataclass
from typing import ClassVar

from knn_dask.common.errors import InputError
from knn_dask.rules.base import Neighborhood, Rule
from knn_dask.rules.vote import WEIGHTINGS, VoteSpec


@dataclass(frozen=True)
class Weighted(Rule):
    """Votes weighted by one of `WEIGHTINGS`."""

    needs_classes: ClassVar[bool] = False
    vote_ignores_k: ClassVar[bool] = True

    weights: str = "distance"

    def __post_init__(self) -> None:
        if not isinstance(self.weights, str) or self.weights not in WEIGHTINGS:
            choices = ", ".join(WEIGHTINGS)
            raise InputError(f"Unknown weights {self.weights!r}: choose from {choices}.")

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        return VoteSpec(WEIGHTINGS[self.weights])
