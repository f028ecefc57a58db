"""Learning a scaling exactly from rows that may be in shards."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knn_dask.common.arrays import Floats
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import persist
from knn_dask.parallel.shards import ShardedRows, Shards
from knn_dask.parallel.tasks import Task, task, tree_reduce
from knn_dask.spaces.scaling import Ranked, Ranks, Scaler
from knn_dask.spaces.summary import Summary, bracket_medians, medians_within, values_between


def learn_scaler(
    rows: ShardedRows, levels: tuple[int, ...], scale: str | None, metric: str
) -> Scaler:
    """One pass summarises the shards; a second finds the medians inside brackets."""
    summaries = rows.shards.map(partial(Summary.of, len(levels))).gather()
    if len(summaries) == 1:
        medians = summaries[0].median
    else:
        low, high = bracket_medians(summaries)
        between = rows.shards.map(partial(values_between, low, high)).gather()
        medians = medians_within(between, np.sum([s.count for s in summaries], axis=0))
    return Scaler.learn(summaries, medians, levels, scale, metric)


@dataclass(frozen=True)
class ShardedRanks:
    """Rank scaling against sharded rows: a block's ranks are summed over the shards."""

    scaler: Scaler
    ranks: Shards[Ranks]
    rows: int

    @property
    def metric(self) -> Metric:
        return self.scaler.metric

    def task(self, rows: Any) -> Task:
        filled = task(self.scaler, rows)
        counts = [task(Ranks.count, ranks, filled) for ranks in self.ranks.items]
        return task(Ranked.from_counts, self.scaler, self.rows, filled, tree_reduce(_sum, counts))


def _sum(*counts: Floats) -> Floats:
    total: Floats = np.add.reduce(counts)
    return total


def scaled_space(scaler: Scaler, rows: ShardedRows) -> Scaler | Ranked | ShardedRanks:
    """The map from encoded values to those between which distances are measured."""
    if scaler.scale != "rank":
        return scaler
    ranks = rows.shards.map(scaler).map(partial(Ranks.of, len(scaler.median)))
    if rows.shards.lazy:
        return ShardedRanks(scaler, ranks.persisted(rows.nbytes), len(rows))
    return Ranked(scaler, ranks.gather()[0])


def rank_shards(space: ShardedRanks, rows: ShardedRows) -> Shards[Rows]:
    """Every shard ranked. This reads all shards for each, so the workers keep the results."""
    return Shards([persist(space.task(shard)) for shard in rows.shards.items], lazy=True)
