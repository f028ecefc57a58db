"""Models' answers as coordinates, in which a row that was learned from looks like a new one.

A model fits its own rows better than it fits others, so they would make misleading neighbours.
Each fold of the rows therefore has a panel of models that did not see it, and that panel places
it. Any other row is placed by the mean of all the panels.
"""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.learners.checks import require_places
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.neighbors.layout import Layout

#: Rows are mapped in blocks of this many, which bounds the memory of the steps between.
_BLOCK = 1 << 14


@dataclass(frozen=True)
class Panel(Transform):
    """A weighted sum of the scores of some models, which see the rows as `prepare` gives them."""

    prepare: Transform
    models: tuple[Transform, ...]
    weights: FloatArray

    def __call__(self, values: FloatArray) -> FloatArray:
        prepared = self.prepare(values)
        terms = (
            weight * model(prepared)
            for weight, model in zip(self.weights, self.models, strict=True)
        )
        return sum(terms, np.zeros((len(values), 1)))

    def layout(self, given: Layout) -> Layout:
        require_shape((len(self.models),), self.weights)
        return _common_layout(self.models, self.prepare.layout(given))


@dataclass(frozen=True)
class Committee(Transform):
    """Gives each row's scores.

    Attributes:
        known: The ascending hashes of the rows that were learned from.
        fold: Of each of them: the number of the panel that did not see it.
    """

    panels: tuple[Transform, ...]
    known: HashArray
    fold: IntArray

    def __call__(self, values: FloatArray) -> FloatArray:
        firsts = range(0, max(len(values), 1), _BLOCK)
        return np.vstack([self._scores(values[first : first + _BLOCK]) for first in firsts])

    def _scores(self, values: FloatArray) -> FloatArray:
        hashes = row_hashes(values)
        place = np.searchsorted(self.known[:-1], hashes)
        is_new: BoolArray = self.known[place] != hashes
        total = None
        for number, panel in enumerate(self.panels):
            asked = is_new | (self.fold[place] == number)
            scores = panel(values[asked])
            if total is None:
                total = np.zeros((len(values), scores.shape[1]))
            total[asked] += scores
        assert total is not None
        total[is_new] /= len(self.panels)
        return total

    def layout(self, given: Layout) -> Layout:
        require_shape((max(len(self.fold), 1),), self.known, self.fold)
        require_places(self.fold, 0, len(self.panels))
        return _common_layout(self.panels, given)


@dataclass(frozen=True)
class Probabilities(Transform):
    """From scores to the probability of each class; or, from one score, of the second of two."""

    def __call__(self, values: FloatArray) -> FloatArray:
        if values.shape[1] == 1:
            return np.asarray((1 + np.tanh(values / 2)) / 2)
        odds = np.exp(values - values.max(axis=1, keepdims=True))
        shares: FloatArray = odds / np.cumsum(odds, axis=1)[:, -1:]  # summed in one order
        return shares

    def layout(self, given: Layout) -> Layout:
        return given


def _common_layout(steps: tuple[Transform, ...], given: Layout) -> Layout:
    layouts = {step.layout(given) for step in steps}
    if len(layouts) != 1:
        raise ValueError("the models of a committee do not agree on their outputs")
    return layouts.pop()
