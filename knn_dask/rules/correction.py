"""The automatic rule's weights: how far each of a few near rows corrects the baseline."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import require_number
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.base import Neighborhood, Rule
from knn_dask.rules.vote import GIVEN, VoteSpec, entry_shares

# These four distances are in units of `Correction.scale`.
#: Keeps the kernel finite at distance 0.
DISTANCE_OFFSET = 0.05
#: The kernel reaches 0 this far beyond the last row, so that rows which all tie have weight.
EDGE_MARGIN = 1e-3
#: A row this near equals the query, so that no answer turns on the query's last bits.
MAX_EQUAL_DISTANCE = 1e-6
#: Longer distances count as this long, so that no power of them underflows.
MAX_DISTANCE = 1e6


@dataclass(frozen=True)
class Correction(Rule):
    """A row weighs strength * K / (the sum of all K + shrinkage), where K is its `kernel`.

    No weight is negative, and they sum to at most 1. The rest of the weight is the baseline's.

    Attributes
    ----------
    scale : float
        A typical distance between neighbours.
    power, taper : float
        The exponents of the kernel's inverse distance and of its taper.
    shrinkage : float
        Leaves more to the baseline where the rows are far.
    strength : float
        The most that the kernel's weights sum to.
    trust : float
        m rows that equal the query first take the share m * trust / (m * trust + 1).
    """

    needs_classes: ClassVar[bool] = False
    listed: ClassVar[bool] = False

    scale: float = 1.0
    power: float = 1.0
    taper: float = 1.0
    shrinkage: float = 0.0
    strength: float = 1.0
    trust: float = 0.0

    def __post_init__(self) -> None:
        require_number("scale", self.scale, "above 0", lambda scale: scale > 0)
        require_number("strength", self.strength, "from 0 to 1", lambda share: 0 <= share <= 1)
        for name in ("power", "taper", "shrinkage", "trust"):
            require_number(name, getattr(self, name), "at least 0", lambda number: number >= 0)

    @property
    def has_weight(self) -> bool:
        return self.strength > 0 or self.trust > 0

    def kernel(self, distance: FloatArray, nearest: FloatArray, last: FloatArray) -> FloatArray:
        """An inverse power of the distance, tapered to 0 from the nearest row to the last."""
        edge = last + EDGE_MARGIN
        closeness = (edge - distance) / (edge - nearest)
        return np.asarray(closeness**self.taper * (distance + DISTANCE_OFFSET) ** -self.power)

    def weights(self, table: NeighborTable, k: int, label_weights: FloatArray) -> FloatArray:
        """The weight of each entry of a table that is trimmed to k."""
        query = table.query
        distance = np.minimum(table.distance / self.scale, MAX_DISTANCE)
        nearest = distance[table.offsets[:-1][query]]
        last = distance[table.offsets[1:][query] - 1]
        mass = entry_shares(table, k) * label_weights
        kernel = mass * self.kernel(distance, nearest, last)
        weights = self.strength * _shares(query, kernel, self.shrinkage)
        if not self.trust:
            return weights
        is_equal = distance <= MAX_EQUAL_DISTANCE
        odds = self.trust * np.bincount(query, table.count * is_equal)[query]
        return np.asarray((odds * _shares(query, mass * is_equal) + weights) / (odds + 1))

    def vote_spec(self, found: Neighborhood, k: int) -> VoteSpec:
        return VoteSpec(GIVEN, given=self.weights(found.table, k, np.ones(1)))


def _shares(query: IntArray, values: FloatArray, addend: float = 0.0) -> FloatArray:
    """Each value over the sum of its query's values and the `addend`."""
    totals = np.bincount(query, values) + addend
    return np.asarray(values / np.where(totals > 0, totals, 1.0)[query])
