"""A block of encoded rows: a whole table, one shard of it, or some queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Rows:
    """Every array has an element, or a line, for each row.

    Attributes:
        values: Numeric columns, then category codes.
        label: A class's position, as an integer; or the number to predict, as a float.
        number: The row's position in the table. These ascend among training rows.
        weight: What the row's vote is multiplied by. None stands for 1.
        unit: Equal for copies of one record, which must not score each other.
    """

    values: FloatArray
    label: NDArray[Any]
    number: IntArray
    weight: FloatArray | None = None
    unit: IntArray | None = None

    @classmethod
    def unlabelled(cls, values: FloatArray) -> "Rows":
        return cls(values, np.zeros(len(values), np.int64), np.arange(len(values)))

    @classmethod
    def joined(cls, blocks: Sequence["Rows"]) -> "Rows":
        names = blocks[0]._arrays()
        return cls(**{n: np.concatenate([getattr(block, n) for block in blocks]) for n in names})

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: slice | IntArray | BoolArray) -> "Rows":
        if not isinstance(chosen, slice) and chosen.dtype == bool:
            chosen = np.flatnonzero(chosen)
        # Taking is several times as fast as indexing.
        values = self.values[chosen] if isinstance(chosen, slice) else self.values.take(chosen, 0)
        weight = None if self.weight is None else self.weight[chosen]
        unit = None if self.unit is None else self.unit[chosen]
        return Rows(values, self.label[chosen], self.number[chosen], weight, unit)

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    @property
    def has_classes(self) -> bool:
        return self.label.dtype.kind == "i"

    @property
    def mass(self) -> FloatArray:
        """The weights, spelled out."""
        return np.ones(len(self)) if self.weight is None else self.weight

    def with_values(self, values: FloatArray) -> "Rows":
        return replace(self, values=values)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if array is not None}
