"""Models' answers as coordinates, in which a row that was learned from looks like a new one.

A model fits its own rows better than it fits others, so they would make misleading neighbours.
Each fold of the rows therefore has a panel of models that did not see it, and that panel places
it. Any other row is placed by the mean of all the panels.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Flags, Floats, Hashes, Ints
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.neighbors.layout import Layout
from knn_dask.spaces.base import Step, layout_after, require_shape
from knn_dask.spaces.checks import require_places

#: Rows are mapped in blocks of this many, which bounds the memory of the steps between.
_BLOCK = 1 << 14


@dataclass(frozen=True)
class Panel(Step):
    """A weighted sum of the scores of some models, which see the rows as `prepare` gives them."""

    prepare: Step
    models: tuple[Step, ...]
    weights: Floats

    def __call__(self, values: Floats) -> Floats:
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
class Committee(Step):
    """Gives each row's scores.

    Attributes:
        known: The ascending hashes of the rows that were learned from.
        fold: Of each of them: the number of the panel that did not see it.
    """

    panels: tuple[Step, ...]
    known: Hashes
    fold: Ints

    def __call__(self, values: Floats) -> Floats:
        firsts = range(0, max(len(values), 1), _BLOCK)
        return np.vstack([self._scores(values[first : first + _BLOCK]) for first in firsts])

    def _scores(self, values: Floats) -> Floats:
        hashes = row_hashes(values)
        place = np.searchsorted(self.known[:-1], hashes)
        is_new: Flags = self.known[place] != hashes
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
class Probabilities(Step):
    """From scores to the probability of each class; or, from one score, of the second of two."""

    def __call__(self, values: Floats) -> Floats:
        if values.shape[1] == 1:
            return np.asarray((1 + np.tanh(values / 2)) / 2)
        odds = np.exp(values - values.max(axis=1, keepdims=True))
        shares: Floats = odds / np.cumsum(odds, axis=1)[:, -1:]  # summed in one order
        return shares

    def layout(self, given: Layout) -> Layout:
        return given


@dataclass(frozen=True)
class Beside(Step):
    """The numbers that the `first` steps give, in front of the columns that the `second` give."""

    is_dear: ClassVar[bool] = True

    first: tuple[Step, ...]
    second: tuple[Step, ...]

    def __call__(self, values: Floats) -> Floats:
        return np.hstack([through(self.first, values), through(self.second, values)])

    def layout(self, given: Layout) -> Layout:
        first = layout_after(self.first, given)
        second = layout_after(self.second, given)
        if first.levels:
            raise ValueError("categories stand in front of numbers")
        return Layout(first.numeric + second.numeric, second.levels)


def through(steps: tuple[Step, ...], values: Floats) -> Floats:
    for step in steps:
        values = step(values)
    return values


def _common_layout(steps: tuple[Step, ...], given: Layout) -> Layout:
    layouts = {step.layout(given) for step in steps}
    if len(layouts) != 1:
        raise ValueError("the models of a committee do not agree on their outputs")
    return layouts.pop()
