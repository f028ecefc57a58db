"""A space: the transforms that embed rows, and the metric that compares them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from knn_dask.learners.transform import Transform, layout_after, require_indices
from knn_dask.neighbors.duplicates import row_hashes
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import Task, task
from knn_dask.spaces.ranks import Ranks


@dataclass(frozen=True)
class Space:
    """Where distances are measured.

    Rank scaling needs the training rows, so it may only be the last of the `steps`, and a space
    that has it must be `attached` to those rows before use.
    """

    name: str
    steps: Sequence[Transform]
    metric: Metric
    #: The encoded features in which a neighbour must equal the query.
    same: tuple[int, ...] = ()

    @property
    def ranks(self) -> Ranks | None:
        last = self.steps[-1] if self.steps else None
        return last if isinstance(last, Ranks) else None

    @property
    def without_ranks(self) -> Self:
        return replace(self, steps=self.steps[:-1]) if self.ranks else self

    def embed(self, rows: Any) -> Any:
        """The rows with their coordinates in this space. Given a task, it returns a task."""
        if isinstance(rows, Task):
            embedded = task(self.without_ranks.embed, rows)
            return self.ranks.apply_lazily(embedded) if self.ranks else embedded
        if self.same:
            rows = replace(rows, match_key=row_hashes(rows.values[:, self.same]))
        for step in self.steps:
            rows = step.apply(rows)
        return rows

    def embed_shards(self, shards: Shards[Rows]) -> Shards[Rows]:
        embedded = shards.map(self.without_ranks.embed)
        return self.ranks.apply_to_shards(embedded) if self.ranks else embedded

    def attached(self, rows: ShardedRows) -> Self:
        """Ready for use with these training rows."""
        if self.ranks is None:
            return self
        ranks = self.ranks.attached(self.without_ranks.embed_shards(rows.shards), rows)
        return replace(self, steps=(*self.steps[:-1], ranks))

    def layout(self, given: Layout) -> Layout:
        """The layout of embedded rows, or a ValueError if the steps do not fit each other."""
        require_indices(np.array(self.same, np.int64), 0, given.width)
        numeric, levels = layout_after(self.steps, given)
        if levels != self.metric.levels or len(self.metric.mismatch) != len(levels):
            raise ValueError("a metric does not fit its columns")
        return Layout(numeric, levels)
