"""Attributing a difference between two baselines to the user's columns.

A *walk* turns one row into another, a column at a time, and credits each column with the change
in the baseline at its step. The mean over all orders of the columns is their Shapley value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, BoolArray, FloatArray, IntArray
from knn_dask.engine.baseline import Baseline
from knn_dask.engine.blocks import BlockRunner, Run
from knn_dask.engine.model import Model
from knn_dask.engine.search import join
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import even_slices
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target

#: The rows that the models get in one call, and the answers along a batch of walks, each have
#: about this many cells at most.
MAX_BATCH_CELLS = 1 << 19
#: Walks take far longer than predictions, so a task has at most this many rows, and cells.
MAX_WALKED_ROWS = 512
MAX_WALKED_CELLS = 16_384


def column_orders(n_orders: int, n_columns: int) -> IntArray:
    """Fixed random orders, (n_orders, n_columns), as the step at which each column changes."""
    steps = np.tile(np.arange(n_columns), (n_orders, 1))
    return np.random.default_rng(0).permuted(steps, axis=1)


@dataclass(frozen=True)
class Walker:
    """Walks between encoded rows. All the features of one column change in the same step."""

    schema: Schema
    baseline: Baseline
    target: Target

    @classmethod
    def from_model(cls, model: Model) -> Self:
        assert model.baseline is not None
        return cls(model.schema, model.baseline, model.target)

    @property
    def n_columns(self) -> int:
        return len(self.schema.columns)

    @property
    def max_block_rows(self) -> int:
        """The most rows that one task should walk to."""
        return min(max(MAX_WALKED_CELLS // self.n_columns, 1), MAX_WALKED_ROWS)

    def answers(self, values: FloatArray) -> FloatArray:
        """The baseline of encoded rows, (rows, width)."""
        rows = self.baseline.attach(Rows.unlabelled(values))
        return self.baseline.decoder.answers(rows.baseline_or_empty, self.target)

    def batches(self, n_items: int, walks_per_item: int = 1) -> list[slice]:
        """Split items so that the walks of one batch fit in `MAX_BATCH_CELLS`."""
        cells_per_walk = max(self.n_columns * self.target.width, self.schema.width)
        return even_slices(n_items, max(MAX_BATCH_CELLS // (walks_per_item * cells_per_walk), 1))

    def effects(
        self,
        starts: FloatArray,
        ends: FloatArray,
        orders: IntArray,
        residuals: FloatArray | None = None,
    ) -> FloatArray:
        """Each column's part in baseline(end) - baseline(start), of shape (walks, columns, width).

        Each argument has a row for each walk. The result is the mean of an order and its reverse,
        which is the exact Shapley value if columns interact only in pairs. With `residuals`, the
        parts are those of an adjusted label: the baseline plus the residual, kept in range.
        """

        def answers(values: FloatArray, walk: IntArray) -> FloatArray:
            baseline = self.answers(values)
            if residuals is None:
                return baseline
            return self.target.in_range(baseline + residuals[walk])

        every_walk = np.arange(len(starts))
        first, last = answers(starts, every_walk), answers(ends, every_walk)
        differs = self._differing_columns(starts, ends)
        effects = np.zeros((*differs.shape, self.target.width))
        for steps in (orders, self.n_columns - 1 - orders):
            column_at_step = np.argsort(steps, axis=1)
            # A column whose cells are equal needs no step.
            walk, step = np.nonzero(np.take_along_axis(differs, column_at_step, axis=1))
            step_of_feature = steps[:, self.schema.column_of_feature]
            before, after = first[walk], last[walk]
            inner = np.flatnonzero(walk[:-1] == walk[1:])  # all but the last step of each walk
            for span in even_slices(len(inner), max(MAX_BATCH_CELLS // self.schema.width, 1)):
                batch = inner[span]
                own = walk[batch]
                has_changed = step_of_feature[own] <= step[batch, None]
                after[batch] = answers(np.where(has_changed, ends[own], starts[own]), own)
            before[inner + 1] = after[inner]
            effects[walk, column_at_step[walk, step]] += (after - before) / 2
        return effects

    def _differing_columns(self, starts: FloatArray, ends: FloatArray) -> BoolArray:
        walk, feature = np.nonzero((starts != ends) & ~(np.isnan(starts) & np.isnan(ends)))
        differs = np.zeros((len(starts), self.n_columns), bool)
        differs[walk, self.schema.column_of_feature[feature]] = True
        return differs


def map_blocks(
    walker: Walker, function: Callable[..., FloatArray], *arrays: NDArray[Any]
) -> FloatArray:
    """Compute ``function(walker, *arrays)`` in blocks of rows, on the current scheduler."""
    spans = even_slices(len(arrays[0]), walker.max_block_rows)
    blocks = [[array[span] for array in arrays] for span in spans]
    runner = BlockRunner(partial(_apply, partial(function, walker)), [])
    return join(runner.run(blocks))["result"]


def _apply(function: Callable[..., FloatArray], block: list[NDArray[Any]], run: Run) -> Answer:
    return {"result": run(function, *block)}
