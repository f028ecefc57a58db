"""Where a network looks each cell up.

A category has a slot of its own. A number lies between two knots, and takes a mixture of their
slots; a gap has a slot too. That is a piecewise-linear embedding (Gorishniy and others, 2022).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.checks import require_places
from knn_dask.learners.examples import Examples
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout

_MOST_KNOTS = 32
_FEWEST_KNOTS = 3
#: Knots and categories are thinned out so as to have about this many slots of each.
_SLOTS = 800
#: A rarer category shares a slot with the other rare ones.
_LEAST_ROWS = 5
#: A value that fills more of the rows than this counts as if it did not, in placing knots.
_LARGEST_SHARE = 0.125


class Cells(NamedTuple):
    """Each cell's slot, and how far it lies towards the next one: both (rows, columns)."""

    slot: Int32Array
    along: Float32Array

    def of(self, rows: IntArray) -> "Cells":
        return Cells(self.slot.take(rows, axis=0), self.along.take(rows, axis=0))


@dataclass(frozen=True)
class Slots(Transform):
    """Maps each cell to its slot, plus the share of the way to the next.

    Attributes:
        starts: Each column's first slot, and then the number of slots.
        knots: For each slot of a number: one unused for the gap, and then ascending values.
        code_starts: Where each nominal column's codes start in `code_slot`.
    """

    starts: IntArray
    knots: FloatArray
    code_starts: IntArray
    code_slot: IntArray

    @classmethod
    def learn(cls, examples: Examples) -> Self:
        numbers, codes = np.hsplit(examples.values, [examples.numeric])
        count = int(np.clip(_SLOTS // max(examples.numeric, 1), _FEWEST_KNOTS, _MOST_KNOTS))
        knots = [np.append(0.0, _knots(column, count)) for column in numbers.T]
        counts = [
            np.bincount(column.astype(np.int64), minlength=levels)
            for column, levels in zip(codes.T, examples.levels, strict=True)
        ]
        commonest = -np.sort(-np.concatenate([np.zeros(_SLOTS + 1), *counts]))
        least = max(_LEAST_ROWS, commonest[_SLOTS] + 1)
        places = [np.where(rows >= least, np.cumsum(rows >= least), 0) for rows in counts]
        sizes = [len(own) for own in knots] + [own.max() + 1 for own in places]
        starts = np.cumsum([0, *sizes], dtype=np.int64)
        code_slot = [own + start for own, start in zip(places, starts[len(knots) :], strict=False)]
        return cls(
            starts,
            np.concatenate([np.empty(0), *knots]),
            Layout(0, examples.levels).one_hot_offsets[:-1],
            np.concatenate([np.empty(0, np.int64), *code_slot]),
        )

    @property
    def count(self) -> int:
        return int(self.starts[-1])

    def __call__(self, values: FloatArray) -> FloatArray:
        cells = self.cells(values)
        return np.add(cells.slot, cells.along, dtype=np.float64)

    def cells(self, values: FloatArray) -> Cells:
        cells = Cells(np.empty(values.shape, np.int32), np.zeros(values.shape, np.float32))
        rows = np.require(values, np.float64, ["C", "W"])
        _locate(rows, self.starts, self.knots, self.code_starts, self.code_slot, cells)
        return cells

    def layout(self, given: Layout) -> Layout:
        require_shape((given.width + 1,), self.starts)
        require_shape((self.starts[given.numeric],), self.knots)
        require_shape((sum(given.levels),), self.code_slot)
        require_places(self.starts, 0, self.count + 1)
        require_places(np.diff(self.starts[: given.numeric + 1]), 2, self.count + 1)
        require_places(self.code_slot, 0, self.count)
        if not np.array_equal(self.code_starts, given.one_hot_offsets[:-1]):
            raise ValueError("a network does not fit the columns")
        return Layout(given.width)


def _knots(column: FloatArray, count: int) -> FloatArray:
    """Values at quantiles that lie closer in the tails than even ones would."""
    distinct, rows = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(distinct) <= count:
        return distinct if len(distinct) else np.zeros(1)
    even = np.linspace(0, 1, count)
    shares = (even + np.sin(even * np.pi / 2) ** 2) / 2
    through = np.cumsum(np.minimum(rows, _LARGEST_SHARE * rows.sum()))
    return np.unique(distinct[np.searchsorted(through[:-1], shares * through[-1])])


@kernel
def _locate(
    values: FloatArray,
    starts: IntArray,
    knots: FloatArray,
    code_starts: IntArray,
    code_slot: IntArray,
    out: Cells,
) -> None:
    numeric = values.shape[1] - len(code_starts)
    for i in range(len(values)):
        for j in range(numeric):
            value = values[i, j]
            own = knots[starts[j] + 1 : starts[j + 1]]
            reached = 1
            for place in range(1, len(own)):
                reached += 1 if own[place] <= value else 0
            out.slot[i, j] = starts[j] + (0 if np.isnan(value) else reached)
            if value > own[0] and reached < len(own):
                out.along[i, j] = (value - own[reached - 1]) / (own[reached] - own[reached - 1])
        for j in range(numeric, values.shape[1]):
            out.slot[i, j] = code_slot[code_starts[j - numeric] + int(values[i, j])]
