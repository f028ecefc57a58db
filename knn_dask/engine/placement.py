"""Partitioning a sharded training set by place, so that a query needs only the shards near it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.scheduler import thread_count
from knn_dask.parallel.shards import ShardedRows, Shards, max_shard_bytes, shuffled

#: Covers the tie tolerance and all rounding.
REACH_SLACK = 1 + 1e-8
#: The search clips values far beyond this, so boxes say nothing about them.
MAX_GAP = 1e140
SAMPLE_ROWS_PER_PARTITION = 100
MIN_SAMPLE_ROWS = 2000
#: Wider spaces seldom prune, so one shard is tried before all are sampled.
MAX_NARROW_WIDTH = 8
#: Partitions pay if a query reaches under this share of the others, at about this k.
MAX_REACHED_SHARE = 0.5
TYPICAL_K = 32
MAX_IMBALANCE = 3
#: So many sampled rows serve as queries. Their distances at these two ranks show how fast
#: distance grows with rank.
N_PROBES = 200
NEAR_RANK = 2
FAR_RANK = 16


class BoundingBox(NamedTuple):
    """The least and the greatest value of each column."""

    low: FloatArray
    high: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray) -> Self:
        return cls(values.min(axis=0), values.max(axis=0))

    def within_reach(self, queries: FloatArray, reach: FloatArray, metric: Metric) -> BoolArray:
        """Whether the box could hold a row within each query's `reach`, or tied with it."""
        power = 1 if metric.name == "manhattan" else 2
        costs = np.array(metric.mismatch) ** (1 / power)
        n_numeric = queries.shape[1] - len(costs)
        with np.errstate(all="ignore"):
            gaps = np.maximum(self.low - queries, queries - self.high)
            gaps[:, n_numeric:] = (gaps[:, n_numeric:] > 0) * costs
            # Relative to the reach, squares neither overflow nor vanish where it matters.
            shares = np.where(gaps > 0, gaps / reach[:, None], 0.0)
            distance = np.einsum("ij,ij->i", shares, shares) if power == 2 else shares.sum(axis=1)
        if gaps.max(initial=0.0) > MAX_GAP:
            return np.ones(len(queries), bool)
        return np.asarray(distance <= REACH_SLACK)


@dataclass(frozen=True)
class PartitionTree:
    """A k-d tree. A node's children are `child` and the next; a leaf has -1 - its partition."""

    axis: IntArray
    threshold: FloatArray
    child: IntArray

    @classmethod
    def fit(cls, sample: FloatArray, n_partitions: int, metric: Metric) -> Self:
        """Up to so many partitions with equal shares of the sample. Only numbers are split on."""
        nodes = [(sample[:, : sample.shape[1] - len(metric.mismatch)], n_partitions)]
        axes, thresholds, children = [], [], []
        n_leaves = 0
        for values, n_wanted in nodes:
            split = _best_split(values, n_wanted)
            axis, threshold = split or (0, 0.0)
            axes.append(axis)
            thresholds.append(threshold)
            if split is None:
                children.append(-1 - n_leaves)
                n_leaves += 1
                continue
            children.append(len(nodes))
            is_left = values[:, axis] < threshold
            n_left = int(np.clip(round(n_wanted * is_left.mean()), 1, n_wanted - 1))
            nodes += [(values[is_left], n_left), (values[~is_left], n_wanted - n_left)]
        return cls(np.array(axes), np.array(thresholds), np.array(children))

    def __len__(self) -> int:
        return int(np.count_nonzero(self.child < 0))

    def assign(self, rows: Rows) -> IntArray:
        """The partition of each row."""
        node = np.zeros(len(rows), np.int64)
        while len(inner := np.flatnonzero(self.child[node] >= 0)):
            parent = node[inner]
            is_right = rows.values[inner, self.axis[parent]] >= self.threshold[parent]
            node[inner] = self.child[parent] + is_right
        return -1 - self.child[node]

    def prunes_well(self, sample: FloatArray, n_rows: int, metric: Metric) -> bool:
        """Whether partitions will be even and queries reach few, by a sample of `n_rows` rows."""
        if len(self) < 2 or len(sample) <= FAR_RANK:
            return False
        partition = self.assign(Rows.unlabelled(sample))
        if np.bincount(partition).max() > MAX_IMBALANCE * len(sample) / len(self):
            return False
        probes = sample[:: len(sample) // N_PROBES + 1]
        reach = _typical_reach(probes, sample, n_rows, metric)
        boxes = (BoundingBox.from_values(sample[partition == i]) for i in range(len(self)))
        n_reached = sum(box.within_reach(probes, reach, metric).mean() for box in boxes)
        return bool(n_reached - 1 < MAX_REACHED_SHARE * (len(self) - 1))


def _best_split(values: FloatArray, n_partitions: int) -> tuple[int, float] | None:
    """The widest column, and a threshold with the rows of half the partitions under it."""
    if n_partitions < 2 or not values.size:
        return None
    axis = int(np.abs(values - np.median(values, axis=0)).mean(axis=0).argmax())
    column = np.sort(values[:, axis])
    middle = len(column) * (n_partitions // 2) // n_partitions
    position = max(middle, np.searchsorted(column, column[0], "right"))
    return (axis, float(column[position])) if position < len(column) else None


def _typical_reach(
    probes: FloatArray, sample: FloatArray, n_rows: int, metric: Metric
) -> FloatArray:
    """Extrapolate the probes' k-th distances from the sample to all the rows."""
    k = FAR_RANK + 1
    distances = np.empty((len(probes), k))
    index = Index(Rows.unlabelled(sample), metric)
    for positions, table in index.search(probes, k):
        distances[positions] = index.expand_duplicates(table, k).first_rows(k)[0]
    near, far = distances[:, NEAR_RANK].mean(), distances[:, FAR_RANK].mean()
    exponent = np.log(far / near) / np.log(FAR_RANK / NEAR_RANK) if near else 0.0
    rank_in_sample = TYPICAL_K * len(sample) / n_rows
    return np.asarray(distances[:, FAR_RANK] * (rank_in_sample / FAR_RANK) ** exponent)


@dataclass(frozen=True)
class Placement:
    """An index for each partition, held by the workers, with the box around its rows."""

    tree: PartitionTree
    boxes: Sequence[BoundingBox]
    indexes: Shards[Index]
    #: Sharded as the training rows are.
    partition_of_row: Shards[IntArray]

    @classmethod
    def fit(
        cls,
        rows: ShardedRows,
        embed: Callable[[Shards[Rows]], Shards[Rows]],
        embedded: Shards[Rows],
        width: int,
        metric: Metric,
    ) -> Self | None:
        """Partition the `embedded` rows, of this width; or None if that would not pay."""
        # Each partition costs tasks, so small shards are joined as far as memory and threads allow.
        n_needed = math.ceil(replace(rows, width=width).nbytes / max_shard_bytes())
        n_partitions = min(max(n_needed, thread_count(), 2), len(rows.sizes))
        if n_partitions < 2 or metric.name == "cosine":
            return None
        n_sampled = max(n_partitions * SAMPLE_ROWS_PER_PARTITION, MIN_SAMPLE_ROWS)
        first_shard = ShardedRows(rows.shards.first(), rows.sizes[:1], rows.width)
        for sampled in [rows] if width <= MAX_NARROW_WIDTH else [first_shard, rows]:
            sample = Rows.concatenate(embed(_sample(sampled, n_sampled)).gather()).values
            tree = PartitionTree.fit(sample, n_partitions, metric)
            if not tree.prunes_well(sample, len(rows), metric):
                return None
        partition_of_row = embedded.map(tree.assign)
        indexes = shuffled(embedded, partition_of_row, len(tree), partial(_index, metric))
        return cls(tree, indexes.map(_bounding_box).gather(), indexes, partition_of_row)

    def with_row_data(self, name: str, data: Shards[FloatArray]) -> Self:
        by_partition = shuffled(data, self.partition_of_row, len(self.tree), np.concatenate)
        indexes = self.indexes.map(partial(Index.with_row_data, name=name), by_partition)
        return replace(self, indexes=indexes)


def _sample(rows: ShardedRows, size: int) -> Shards[Rows]:
    """This sample may go by position, since the partitions change no answer."""
    random = np.random.default_rng(0)
    chosen = [
        np.sort(random.choice(n, min(math.ceil(size * n / len(rows)), n), replace=False))
        for n in rows.sizes
    ]
    return rows.shards.map(Rows.__getitem__, chosen)


def _index(metric: Metric, pieces: list[Rows]) -> Index:
    return Index(Rows.concatenate(pieces), metric)


def _bounding_box(index: Index) -> BoundingBox:
    return BoundingBox.from_values(index.coordinates)
