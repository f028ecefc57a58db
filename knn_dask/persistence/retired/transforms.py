"""The transforms that only the automatic models of knn-dask 0.2 have. Nothing fits them now.

Those models blend votes in several views, some of which have the learned models' answers as
coordinates, and then calibrate the blend.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import FloatArray, HashArray, IntArray
from knn_dask.learners.ensembles import NO_FOLD, CrossFittedEnsemble
from knn_dask.learners.transform import (
    Transform,
    apply_in_turn,
    layout_after,
    normalize_rows,
    require_indices,
    require_shape,
)
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.neighbors.layout import Layout


@dataclass(frozen=True)
class Concatenate(Transform):
    """Puts the numbers that the `first` steps give before the result of the `second` steps."""

    first: Sequence[Transform]
    second: Sequence[Transform]

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.hstack([apply_in_turn(self.first, values), apply_in_turn(self.second, values)])

    def layout(self, given: Layout) -> Layout:
        first, second = layout_after(self.first, given), layout_after(self.second, given)
        if first.levels:
            raise ValueError("categories come before numbers")
        return Layout(first.numeric + second.numeric, second.levels)


@dataclass(frozen=True)
class HashedFoldEnsemble(CrossFittedEnsemble):
    """Gives a query that equals a training row that row's out-of-fold scores."""

    #: The sorted hashes of the training rows, and the fold of each.
    row_hashes: HashArray
    fold: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        hashes = row_hashes(values)
        positions = np.searchsorted(self.row_hashes[:-1], hashes)
        is_known = self.row_hashes[positions] == hashes
        return self.out_of_fold(values, np.where(is_known, self.fold[positions], NO_FOLD))

    def layout(self, given: Layout) -> Layout:
        require_shape((max(len(self.fold), 1),), self.row_hashes, self.fold)
        require_indices(self.fold, 0, len(self.fold_ensembles))
        return super().layout(given)


@dataclass(frozen=True)
class Calibration(Transform):
    """Makes each class's probability proportional to (its share of the vote + floor)^power.

    No class is then impossible, and the classes keep their order. Each array holds one number.
    """

    floor: FloatArray
    power: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        probabilities = normalize_rows((values + self.floor) ** self.power)
        # Rounding must not change the winner of a tied vote.
        winner = values.argmax(axis=1)
        rows = np.flatnonzero(probabilities.argmax(axis=1) != winner)
        probabilities[rows, winner[rows]] = np.nextafter(probabilities[rows].max(axis=1), 1)
        return probabilities

    def layout(self, given: Layout) -> Layout:
        require_shape((1,), self.floor, self.power)
        return given
