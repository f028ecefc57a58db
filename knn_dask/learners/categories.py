"""Categories as numbers: how common each is, and the mean target of its rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.checks import require_places, require_stretches
from knn_dask.learners.examples import Examples
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.layout import Layout

#: A column of more codes than this is described by numbers; with fewer, the codes do well enough.
FEW_LEVELS = 24
#: A category's mean is pulled towards the table's by this many imagined rows.
_PRIOR_ROWS = 8.0
_MOST_MEANS = 4
_INNER_FOLDS = 8


def mean_targets(codes: IntArray, levels: int, examples: Examples, outputs: IntArray) -> FloatArray:
    """Each category's shrunken mean of some targets, less the table's: (levels, outputs)."""
    offsets = (examples.targets - examples.mean_target)[:, outputs] * examples.weight[:, None]
    sums = np.column_stack([np.bincount(codes, offset, levels) for offset in offsets.T])
    return sums / (np.bincount(codes, examples.weight, levels) + _PRIOR_ROWS)[:, None]


def main_outputs(examples: Examples, most: int) -> IntArray:
    """The outputs that vary most."""
    return np.argsort(-examples.targets.var(axis=0), kind="stable")[:most]


@dataclass(frozen=True)
class CategoryNumbers(Transform):
    """Puts numbers that describe each many-valued nominal column in front of a row's own.

    Attributes:
        columns: The places of those columns.
        starts: Where each column's categories start in `numbers`.
        numbers: For each category, the logarithm of its rows plus one, and its mean targets.
    """

    columns: IntArray
    starts: IntArray
    numbers: FloatArray

    @classmethod
    def learn(cls, examples: Examples) -> tuple[Self, Examples]:
        """The step, and the examples as it would map them if they were new rows.

        A row's own label would give its category's mean away, so the examples are described
        from other rows only.
        """
        levels = np.array(examples.levels, np.int64)
        many = np.flatnonzero(levels > FEW_LEVELS)
        if len(many) == 0:
            return cls(many, many, np.empty((0, 1))), examples
        columns = examples.numeric + many
        starts = np.cumsum(levels[many]) - levels[many]
        codes = examples.values[:, columns].astype(np.int64) + starts
        total = int(levels[many].sum())
        outputs = main_outputs(examples, _MOST_MEANS)
        fold = np.random.default_rng(0).permutation(len(examples)) % _INNER_FOLDS
        offsets = (examples.targets - examples.mean_target)[:, outputs]
        amounts = np.column_stack([np.ones(len(examples)), offsets]) * examples.weight[:, None]
        sums = _sums(codes, amounts, total)
        described = np.empty((*codes.shape, amounts.shape[1]))
        for part in range(_INNER_FOLDS):
            own = fold == part
            described[own] = _describe(sums - _sums(codes[own], amounts[own], total))[codes[own]]
        described[:, :, 0] = np.log1p(np.maximum(sums[codes, 0] - examples.weight[:, None], 0))
        values = np.hstack([described.reshape(len(examples), -1), examples.values])
        return cls(columns, starts, _describe(sums)), replace(examples, values=values)

    def __call__(self, values: FloatArray) -> FloatArray:
        if len(self.columns) == 0:
            return values
        described = self.numbers[values[:, self.columns].astype(np.int64) + self.starts]
        return np.hstack([described.reshape(len(values), self._added), values])

    def layout(self, given: Layout) -> Layout:
        require_places(self.columns, given.numeric, given.width)
        levels = np.array(given.levels, np.int64)[self.columns - given.numeric]
        require_stretches(self.starts, levels, len(self.numbers))
        return Layout(self._added + given.numeric, given.levels)

    @property
    def _added(self) -> int:
        return len(self.columns) * int(self.numbers.shape[1])


def _sums(codes: IntArray, amounts: FloatArray, total: int) -> FloatArray:
    repeated = np.repeat(amounts, codes.shape[1], axis=0)
    return np.column_stack([np.bincount(codes.ravel(), amount, total) for amount in repeated.T])


def _describe(sums: FloatArray) -> FloatArray:
    rows = np.maximum(sums[:, :1], 0)
    return np.hstack([np.log1p(rows), sums[:, 1:] / (rows + _PRIOR_ROWS)])
