"""A space is a list of steps and a metric."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.learners.transform import Transform, apply_in_turn, layout_after
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.spaces.ranks import Ranks

_T = TypeVar("_T")


@dataclass(frozen=True)
class Beside(Transform):
    """The numbers that the `first` steps give, in front of the columns that the `second` give."""

    first: tuple[Transform, ...]
    second: tuple[Transform, ...]

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.hstack([apply_in_turn(self.first, values), apply_in_turn(self.second, values)])

    def layout(self, given: Layout) -> Layout:
        first = layout_after(self.first, given)
        second = layout_after(self.second, given)
        if first.levels:
            raise ValueError("categories stand in front of numbers")
        return Layout(first.numeric + second.numeric, second.levels)


@dataclass(frozen=True)
class Space:
    """Where distances are measured."""

    name: str
    steps: Sequence[Transform]
    metric: Metric

    def __call__(self, rows: Rows) -> Rows:
        for step in self.steps:
            rows = step.apply(rows)
        return rows

    def layout(self, given: Layout) -> Layout:
        """The layout of the images, or a ValueError if the steps do not fit each other."""
        layout = layout_after(self.steps, given)
        if layout.levels != self.metric.levels or len(self.metric.mismatch) != len(layout.levels):
            raise ValueError("a metric does not fit its columns")
        return layout

    def attached(self, rows: ShardedRows) -> Self:
        """Ready for use with these training rows."""
        steps = list(self.steps)
        for place, step in enumerate(steps):
            if isinstance(step, Ranks):
                before = replace(self, steps=steps[:place])
                steps[place] = step.attached(before.of_shards(rows.shards), rows)
        return replace(self, steps=tuple(steps))

    def of_shards(self, shards: Shards[Rows]) -> Shards[Rows]:
        for step in self.steps:
            shards = apply_to_shards(step, shards)
        return shards


def apply_to_shards(step: Transform, shards: Shards[Rows]) -> Shards[Rows]:
    return step.of_shards(shards) if isinstance(step, Ranks) else shards.map(step.apply)


def images_in(spaces: Sequence[Space], rows: _T, apply: Callable[[Transform, _T], _T]) -> list[_T]:
    """The rows in each space. Steps with which several spaces begin are applied once."""
    images = {place: rows for place, space in enumerate(spaces) if not space.steps}
    for first in {id(space.steps[0]): space.steps[0] for space in spaces if space.steps}.values():
        rests = {
            place: replace(space, steps=space.steps[1:])
            for place, space in enumerate(spaces)
            if space.steps and space.steps[0] is first
        }
        found = images_in(list(rests.values()), apply(first, rows), apply)
        images.update(zip(rests, found, strict=True))
    return [images[place] for place in range(len(spaces))]
