"""Learning a scaling exactly from rows that may be in shards."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knn_dask.neighbors.compiled import Floats
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.graph import Task, task, tree_reduce
from knn_dask.parallel.parts import Parts, RowSet
from knn_dask.parallel.running import hold
from knn_dask.tables.scaling import Ranked, Ranks, Scaler
from knn_dask.tables.summary import Summary, bracket_medians, medians_within, values_between


def learn_scaler(rows: RowSet, levels: tuple[int, ...], scale: str | None, metric: str) -> Scaler:
    """One pass summarises the shards; a second finds the medians inside brackets."""
    summaries = rows.parts.map(partial(Summary.of, len(levels))).gather()
    if len(summaries) == 1:
        medians = summaries[0].median
    else:
        low, high = bracket_medians(summaries)
        between = rows.parts.map(partial(values_between, low, high)).gather()
        medians = medians_within(between, np.sum([s.count for s in summaries], axis=0))
    return Scaler.learn(summaries, medians, levels, scale, metric)


@dataclass(frozen=True)
class ShardedRanks:
    """Rank scaling against sharded rows: a block's ranks are summed over the shards."""

    scaler: Scaler
    ranks: Parts[Ranks]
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


def scaled_space(scaler: Scaler, rows: RowSet) -> Scaler | Ranked | ShardedRanks:
    """The map from encoded values to those between which distances are measured."""
    if scaler.scale != "rank":
        return scaler
    ranks = rows.parts.map(scaler).map(partial(Ranks.of, len(scaler.median)))
    if rows.parts.lazy:
        return ShardedRanks(scaler, ranks.kept(rows.nbytes), len(rows))
    return Ranked(scaler, ranks.gather()[0])


def rank_shards(space: ShardedRanks, rows: RowSet) -> Parts[Rows]:
    """Every shard ranked. This reads all shards for each, so the workers keep the results."""
    return Parts([hold(space.task(shard)) for shard in rows.parts.items], lazy=True)
