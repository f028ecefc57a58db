"""A space: the transforms that embed rows, and the metric that compares them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.learners.transform import Transform, apply_in_turn, layout_after
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import Task, task
from knn_dask.spaces.ranks import Ranks


def predict_baseline(baseline: Sequence[Transform], rows: Rows) -> FloatArray:
    """The answers of the learned models, (rows, outputs). With no models there are no outputs."""
    if not baseline:
        return np.empty((len(rows), 0))
    return apply_in_turn(baseline, np.require(rows.values, np.float64, ["C", "W"]))


@dataclass(frozen=True)
class Space:
    """Where distances are measured.

    Rank scaling needs the training rows, so it may only be the last of the `steps`, and a space
    that has it must be `attached` to those rows before use.
    """

    name: str
    steps: Sequence[Transform]
    metric: Metric
    #: If not empty, the baseline's outputs times these weights are coordinates too.
    baseline_weights: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def uses_baseline(self) -> bool:
        return len(self.baseline_weights) > 0

    @property
    def ranks(self) -> Ranks | None:
        last = self.steps[-1] if self.steps else None
        return last if isinstance(last, Ranks) else None

    @property
    def without_ranks(self) -> Self:
        return replace(self, steps=self.steps[:-1]) if self.ranks else self

    def embed(self, rows: Any, baselines: Any = None) -> Any:
        """The rows with their coordinates in this space. Given tasks, it returns a task.

        `baselines` has the shape (rows, outputs). Only a space that `uses_baseline` needs it.
        """
        if isinstance(rows, Task):
            embedded = task(self.without_ranks.embed, rows, baselines)
            return self.ranks.apply_lazily(embedded) if self.ranks else embedded
        for step in self.steps:
            rows = step.apply(rows)
        if not self.uses_baseline:
            return rows
        return rows.with_values(np.hstack([baselines * self.baseline_weights, rows.values]))

    def embed_shards(
        self, shards: Shards[Rows], baselines: Shards[FloatArray] | None = None
    ) -> Shards[Rows]:
        others = [baselines] if self.uses_baseline and baselines is not None else []
        embedded = shards.map(self.without_ranks.embed, *others)
        return self.ranks.apply_to_shards(embedded) if self.ranks else embedded

    def attached(self, rows: ShardedRows) -> Self:
        """Ready for use with these training rows."""
        if self.ranks is None:
            return self
        ranks = self.ranks.attached(self.without_ranks.embed_shards(rows.shards), rows)
        return replace(self, steps=(*self.steps[:-1], ranks))

    def layout(self, given: Layout) -> Layout:
        """The layout of embedded rows, or a ValueError if the steps do not fit each other."""
        numeric, levels = layout_after(self.steps, given)
        if levels != self.metric.levels or len(self.metric.mismatch) != len(levels):
            raise ValueError("a metric does not fit its columns")
        return Layout(numeric + len(self.baseline_weights), levels)
