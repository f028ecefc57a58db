"""Transforms that adapt a fitted model to the categories and classes that an update adds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.transform import (
    Transform,
    apply_in_turn,
    layout_after,
    require_indices,
    require_shape,
)
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.space import Space
from knn_dask.tables.columns.nominal import UNSEEN


@dataclass(frozen=True)
class MaskNewCategories(Transform):
    """Treats the categories that were added after the fit as unseen."""

    #: Each nominal column's number of codes at the time of the fit.
    levels: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        masked = values.copy()
        codes = masked[:, values.shape[1] - len(self.levels) :]
        codes[codes >= self.levels] = UNSEEN
        return masked

    def layout(self, given: Layout) -> Layout:
        require_shape((len(given.levels),), self.levels)
        if (self.levels <= UNSEEN).any():
            raise ValueError("a column has no code for unseen categories")
        return Layout(given.numeric, tuple(map(int, self.levels)))


def steps_for_new_categories(
    steps: Sequence[Transform], before: Layout, after: Layout
) -> Sequence[Transform]:
    """Adapt transforms to a layout with more categories.

    Those that learned something about each category get the new ones as unseen.
    """
    try:
        layout_after(steps, after)
    except ValueError:
        return MaskNewCategories(np.array(before.levels)), *steps
    return steps


def space_for_new_categories(space: Space, before: Layout, after: Layout) -> Space:
    """A space that only compares codes can tell the new categories apart."""
    steps = steps_for_new_categories(space.steps, before, after)
    levels = layout_after(steps, after).levels
    return replace(space, steps=steps, metric=replace(space.metric, levels=levels))


@dataclass(frozen=True)
class CalibrateKnownClasses(Transform):
    """Calibrates the probabilities of the classes that the model had when `steps` were fitted.

    Those classes keep their total probability. So that no class is certain or impossible, that
    total and each new class first gain what the steps give to a class without a vote.
    """

    #: The positions of those classes among all the classes.
    places: IntArray
    steps: Sequence[Transform]

    def __call__(self, values: FloatArray) -> FloatArray:
        n_known = len(self.places)
        n_new = values.shape[1] - n_known
        known = values[:, self.places]
        total = known.sum(axis=1, keepdims=True)
        shares = np.full(known.shape, 1 / n_known)
        np.divide(known, total, out=shares, where=total > 0)
        unanimous = np.eye(1, n_known)
        floor = apply_in_turn(self.steps, unanimous).min()
        probabilities: FloatArray = values + floor
        probabilities[:, self.places] = apply_in_turn(self.steps, shares) * (total + floor)
        probabilities /= 1 + floor * (1 + n_new)
        return probabilities

    def layout(self, given: Layout) -> Layout:
        known = Layout(len(self.places))
        require_indices(self.places, 0, given.width)
        if layout_after(self.steps, known) != known:
            raise ValueError("the calibration does not fit the classes")
        return given
