"""A space is a list of steps and a metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Floats
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import Call

_T = TypeVar("_T")


@dataclass(frozen=True)
class Step(ABC):
    """A learned map of rows. A model stores its fields: numeric arrays, steps, or tuples of them.

    A row's image must not depend on the block that it comes in, or a query would miss the
    training row that it equals. A BLAS product does not promise that.
    """

    #: Whether mapping a shard again costs far more than reading its image back from a disk.
    is_dear: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, values: Floats) -> Floats:
        """The images of a C-ordered matrix's rows, which is left as it is."""

    @abstractmethod
    def layout(self, given: Layout) -> Layout:
        """The layout of the images. Kernels trust their input: raise ValueError on a misfit."""

    def parts(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.compare}

    def of_rows(self, rows: Rows) -> Rows:
        return rows.with_values(self(np.require(rows.values, np.float64, ["C", "W"])))

    # Only a step that consults the training rows themselves, as ranks do, overrides the rest.

    def attached(self, shards: Shards[Rows], rows: ShardedRows) -> "Step":
        """Ready for use with training `rows`, which reach this step as `shards`."""
        return self

    @property
    def reads_training_rows(self) -> bool:
        return False

    def lazily(self, rows: Any) -> Any:
        """A call or a task for `of_rows`, from rows, a call or a task."""
        return Call(self.of_rows, rows)

    def of_shards(self, shards: Shards[Rows]) -> Shards[Rows]:
        return shards.map(self.of_rows)


@dataclass(frozen=True)
class Space:
    """Where distances are measured."""

    name: str
    steps: Sequence[Step]
    metric: Metric

    def __call__(self, rows: Rows) -> Rows:
        for step in self.steps:
            rows = step.of_rows(rows)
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
            if step.reads_training_rows:
                before = replace(self, steps=steps[:place])
                steps[place] = step.attached(before.of_shards(rows.shards), rows)
        return replace(self, steps=tuple(steps))

    def of_shards(self, shards: Shards[Rows]) -> Shards[Rows]:
        for step in self.steps:
            shards = step.of_shards(shards)
        return shards


def layout_after(steps: Sequence[Step], layout: Layout) -> Layout:
    for step in steps:
        layout = step.layout(layout)
    return layout


def require_shape(shape: tuple[int, ...], *arrays: NDArray[Any]) -> None:
    """For `Step.layout`."""
    if any(array.shape != shape for array in arrays):
        raise ValueError("a learned array does not fit the columns")


def images_in(spaces: Sequence[Space], rows: _T, apply: Callable[[Step, _T], _T]) -> list[_T]:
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
