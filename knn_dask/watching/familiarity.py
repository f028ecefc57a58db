"""Which rows are unlike those that a model learned from."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from knn_dask.common.arrays import Answer, Flags, Floats
from knn_dask.engine.outputs.nearness import NEAREST
from knn_dask.neighbors.table import TIE_TOLERANCE
from knn_dask.watching.ranges import Ranges
from knn_dask.watching.surroundings import Surroundings

_FAMILIAR_SHARE = 0.99


@dataclass(frozen=True)
class Familiarity:
    """A row is unfamiliar if it is more remote than the `limit`, or far outside a range."""

    ranges: Ranges
    surroundings: Surroundings
    limit: float

    @classmethod
    def of(cls, ranges: Ranges, surroundings: Surroundings) -> Self:
        held_out = np.sort(surroundings.remoteness(surroundings.nearest))
        rank = min(ceil(_FAMILIAR_SHARE * (len(held_out) + 1)), len(held_out))
        return cls(ranges, surroundings, float(held_out[rank - 1]) * (1 + TIE_TOLERANCE))

    def unfamiliar(self, values: Floats, answer: Answer) -> Flags:
        """For encoded rows, and the model's answer to them with `Nearness`."""
        remote = self.surroundings.remoteness(answer[NEAREST]) > self.limit
        return remote | self.ranges.far_outside(values)
