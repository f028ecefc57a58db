"""Votes that fall exponentially with distance, for spaces that were learned under such votes."""

from dataclasses import dataclass
from typing import ClassVar

from knn_dask.common.checks import require_number
from knn_dask.rules.base import Neighborhood, Rule
from knn_dask.rules.vote import Ballot
from knn_dask.rules.weights import SOFTMAX


@dataclass(frozen=True)
class Softmax(Rule):
    """A neighbour at distance d weighs exp(-sharpness * d)."""

    needs_classes: ClassVar[bool] = False
    ballot_ignores_k: ClassVar[bool] = True
    listed: ClassVar[bool] = False

    sharpness: float = 1.0

    def __post_init__(self) -> None:
        require_number("sharpness", self.sharpness, "above 0", lambda sharpness: sharpness > 0)

    def ballot(self, found: Neighborhood, k: int) -> Ballot:
        return Ballot(SOFTMAX, self.sharpness)
