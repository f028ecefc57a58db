"""A block of encoded rows: a whole table, one shard of it, or some queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Numeric columns, then category codes, with each row's class and its number in the table."""

    values: Floats
    label: Ints
    number: Ints

    @classmethod
    def unlabelled(cls, values: Floats) -> "Rows":
        return cls(values, np.zeros(len(values), np.int64), np.arange(len(values)))

    @classmethod
    def joined(cls, blocks: Sequence["Rows"]) -> "Rows":
        return cls(
            np.concatenate([block.values for block in blocks]),
            np.concatenate([block.label for block in blocks]),
            np.concatenate([block.number for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: slice | Ints | Flags) -> "Rows":
        if isinstance(chosen, slice):
            return Rows(self.values[chosen], self.label[chosen], self.number[chosen])
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        values = self.values.take(places, axis=0)  # several times as fast as indexing
        return Rows(values, self.label[places], self.number[places])

    def __sizeof__(self) -> int:
        return self.values.nbytes + self.label.nbytes + self.number.nbytes

    def with_values(self, values: Floats) -> "Rows":
        return replace(self, values=values)
