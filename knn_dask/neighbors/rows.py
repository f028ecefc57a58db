"""A block of encoded rows: a whole table, one shard of it, or some queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray


@dataclass(frozen=True)
class Rows:
    """Encoded rows with their labels. The first axis of every array runs over the rows."""

    #: Numeric columns, then category codes.
    values: FloatArray
    #: The index of the class, as an integer, or the regression target, as a float.
    label: NDArray[Any]
    #: The row's position in the whole table. Training rows are in ascending order of it.
    number: IntArray
    #: Sample weights. None means that all are 1.
    weight: FloatArray | None = None
    #: Equal for copies of one record, which must not predict each other in validation.
    duplicate_group: IntArray | None = None
    #: (rows, outputs) of the baseline's models. A training row's are from those that never saw it.
    baseline: FloatArray | None = None
    #: Only rows that agree in this may be neighbours.
    match_key: HashArray | None = None

    @classmethod
    def unlabelled(cls, values: FloatArray) -> "Rows":
        return cls(values, np.zeros(len(values), np.int64), np.arange(len(values)))

    @classmethod
    def concatenate(cls, blocks: Sequence["Rows"]) -> "Rows":
        names = blocks[0]._arrays()
        return cls(**{n: np.concatenate([getattr(block, n) for block in blocks]) for n in names})

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: slice | IntArray | BoolArray) -> "Rows":
        if not isinstance(chosen, slice) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        arrays = self._arrays().items()
        if isinstance(chosen, slice):
            return Rows(**{name: array[chosen] for name, array in arrays})
        # `take` is several times as fast as indexing.
        return Rows(**{name: array.take(chosen, axis=0) for name, array in arrays})

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    @property
    def has_classes(self) -> bool:
        return self.label.dtype.kind == "i"

    @property
    def weight_or_ones(self) -> FloatArray:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def baseline_or_empty(self) -> FloatArray:
        return np.empty((len(self), 0)) if self.baseline is None else self.baseline

    def with_values(self, values: FloatArray) -> "Rows":
        return self._with(values=values)

    def with_baseline(self, baseline: FloatArray | None) -> "Rows":
        return self._with(baseline=baseline)

    def _with(self, **changes: Any) -> "Rows":
        """As `dataclasses.replace`, which is slow beside the prediction of one row."""
        return Rows(**vars(self) | changes)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}
