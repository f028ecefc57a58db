"""Which rows are unlike those that a model learned from."""

from dataclasses import dataclass
from typing import Self

from knn_dask.common.arrays import Answer, BoolArray, FloatArray
from knn_dask.engine.outputs.nearness import NEAREST
from knn_dask.inspection.ranges import Ranges
from knn_dask.inspection.surroundings import Surroundings, usual_and_unusual
from knn_dask.neighbors.table import TIE_TOLERANCE


@dataclass(frozen=True)
class Familiarity:
    """A row is unfamiliar if it is more remote than the `limit`, or far outside a range."""

    ranges: Ranges
    surroundings: Surroundings
    limit: float

    @classmethod
    def of(cls, ranges: Ranges, surroundings: Surroundings) -> Self:
        _, unusual = usual_and_unusual(surroundings.held_out_remoteness)
        return cls(ranges, surroundings, float(unusual) * (1 + TIE_TOLERANCE))

    def unfamiliar(self, values: FloatArray, answer: Answer) -> BoolArray:
        """For encoded rows, and the model's answer to them with `Nearness`."""
        remote = self.surroundings.remoteness(values, answer[NEAREST]) > self.limit
        return remote | self.ranges.far_outside(values)
