"""The settings of the fuzzy vote that random searches choose among, and the weights they give."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable
from knn_dask.rules.vote import entry_shares

#: Memberships may come from neighbourhoods of 1 row up to this many.
SIZES = 32


class Candidates(NamedTuple):
    """Settings of the vote, a line a candidate."""

    #: The neighbourhood sizes in use, (candidates, SIZES). The least of their memberships counts.
    sizes: BoolArray
    #: The lower and the upper fuzzifier, (candidates, 2). The lesser of their weights counts.
    m: FloatArray

    def take(self, chosen: IntArray) -> "Candidates":
        return Candidates(self.sizes[chosen], self.m[chosen])


#: A score for each candidate. Higher is better.
Fitness: TypeAlias = Callable[[Candidates], FloatArray]


class Falloff(NamedTuple):
    """What the weights of a table's entries are made of, whatever the fuzzifiers."""

    shares: FloatArray
    #: The logarithm of the distance over the query's nearest, split into the stretch above
    #: distance 1 and the stretch below it: (2, entries).
    logs: FloatArray

    @classmethod
    def of(cls, table: NeighborTable, k: int) -> "Falloff":
        nearest = table.distance[table.offsets[table.query]]
        is_nearest = table.distance <= nearest * (1 + TIE_TOLERANCE)
        votes = is_nearest | (nearest > 0)  # rows at distance 0 vote alone
        ends = np.log(np.where(votes & ~is_nearest, [nearest, table.distance], 1.0))
        stretches = np.diff([np.maximum(ends, 0), np.minimum(ends, 0)], axis=1)[:, 0]
        return cls(entry_shares(table, k) * votes, stretches)

    def weights(self, m: FloatArray) -> FloatArray:
        """The lesser d^(-2 / (m - 1)) of each pair of fuzzifiers: above 1, the lower m's."""
        weights: FloatArray = -2 / (m - 1) @ self.logs
        np.exp(weights, out=weights)
        weights *= self.shares
        return weights
