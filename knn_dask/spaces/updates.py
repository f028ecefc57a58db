"""Steps that let a learned map serve categories and classes that came after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.transform import Transform, apply_in_turn, layout_after, require_shape
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.space import Space
from knn_dask.tables.columns.nominal import UNSEEN


@dataclass(frozen=True)
class MaskNewCategories(Transform):
    """Gives the code of an unseen category to every code from its column's `levels` on."""

    levels: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        known = values.copy()
        codes = known[:, values.shape[1] - len(self.levels) :]
        codes[codes >= self.levels] = UNSEEN
        return known

    def layout(self, given: Layout) -> Layout:
        require_shape((len(given.levels),), self.levels)
        if (self.levels <= UNSEEN).any():
            raise ValueError("a column has no code for unseen categories")
        return Layout(given.numeric, tuple(map(int, self.levels)))


def with_new_categories(
    baseline: Sequence[Transform], spaces: Sequence[Space], before: Layout, after: Layout
) -> tuple[Sequence[Transform], list[Space]]:
    """A space that compares codes tells new categories apart. To all others they are unseen."""
    mask = MaskNewCategories(np.array(before.levels))
    masks_baseline = not _accepts(baseline, after)
    adapted = []
    for space in spaces:
        if (masks_baseline and space.uses_baseline) or not _accepts(space.steps, after):
            adapted.append(replace(space, steps=(mask, *space.steps)))
        else:
            levels = layout_after(space.steps, after).levels
            adapted.append(replace(space, metric=replace(space.metric, levels=levels)))
    return (mask, *baseline) if masks_baseline else baseline, adapted


def _accepts(steps: Sequence[Transform], layout: Layout) -> bool:
    try:
        layout_after(steps, layout)
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class CalibrateKnownClasses(Transform):
    """Lets `steps` share out what the classes at `places` have together.

    So that nothing is certain, they and each other class first get what the steps would give to
    a class without a vote.
    """

    places: IntArray
    steps: Sequence[Transform]

    def __call__(self, values: FloatArray) -> FloatArray:
        theirs = values[:, self.places]
        together = theirs.sum(axis=1, keepdims=True)
        shares = np.full(theirs.shape, 1 / len(self.places))
        np.divide(theirs, together, out=shares, where=together > 0)
        unanimous = np.eye(1, len(self.places))
        floor = apply_in_turn(tuple(self.steps), unanimous).min()
        answers: FloatArray = values + floor
        answers[:, self.places] = apply_in_turn(tuple(self.steps), shares) * (together + floor)
        answers /= 1 + floor * (1 + values.shape[1] - len(self.places))
        return answers

    def layout(self, given: Layout) -> Layout:
        theirs = Layout(len(self.places))
        placed = self.places.dtype.kind == "i" and np.isin(self.places, range(given.width)).all()
        if not placed or layout_after(self.steps, theirs) != theirs:
            raise ValueError("the calibration does not fit the classes")
        return given
