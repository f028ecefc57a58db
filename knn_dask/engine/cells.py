"""Cutting a space into cells, so that a query needs only the shards near it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows

#: Covers the tie tolerance and all rounding.
_SLACK = 1 + 1e-8
#: The search clips values far beyond this, so boxes say nothing about them.
_LARGEST = 1e140
#: A layout pays if a query reaches under this share of the other cells at about this k.
_WORTHWHILE_SHARE, _TYPICAL_K = 0.5, 32
_PROBES, _NEAR, _FAR = 200, 2, 16


class Box(NamedTuple):
    """The least and the greatest value of each column."""

    low: FloatArray
    high: FloatArray

    @classmethod
    def of(cls, values: FloatArray) -> "Box":
        return cls(values.min(axis=0), values.max(axis=0))

    def within_reach(self, queries: FloatArray, reach: FloatArray, metric: Metric) -> BoolArray:
        """Whether the box could hold a row within each query's `reach`, or tied with it."""
        power = 1 if metric.name == "manhattan" else 2
        costs = np.array(metric.mismatch) ** (1 / power)
        numeric = queries.shape[1] - len(costs)
        with np.errstate(all="ignore"):
            gaps = np.maximum(self.low - queries, queries - self.high)
            gaps[:, numeric:] = (gaps[:, numeric:] > 0) * costs
            # Relative to the reach, squares neither overflow nor vanish where it matters.
            shares = np.where(gaps > 0, gaps / reach[:, None], 0.0)
            beyond = np.einsum("ij,ij->i", shares, shares) if power == 2 else shares.sum(axis=1)
        if gaps.max(initial=0.0) > _LARGEST:
            return np.ones(len(queries), bool)
        flags: BoolArray = beyond <= _SLACK
        return flags


@dataclass(frozen=True)
class CellTree:
    """A k-d tree. A node's children are `child` and the next; a leaf's `child` is -1 - its cell."""

    axis: IntArray
    split: FloatArray
    child: IntArray

    @classmethod
    def learn(cls, sample: FloatArray, count: int, metric: Metric) -> "CellTree":
        """Up to `count` cells with equal shares of the sample. Only numbers are split on."""
        numbers = sample[:, : sample.shape[1] - len(metric.mismatch)]
        nodes = [(numbers, count)]
        axis, split, child = [], [], []
        cells = 0
        for values, wanted in nodes:
            cut = _cut(values, wanted)
            axis.append(cut[0] if cut else 0)
            split.append(cut[1] if cut else 0.0)
            if cut is None:
                child.append(-1 - cells)
                cells += 1
                continue
            child.append(len(nodes))
            under = values[:, cut[0]] < cut[1]
            first = int(np.clip(round(wanted * under.mean()), 1, wanted - 1))
            nodes += [(values[under], first), (values[~under], wanted - first)]
        return cls(np.array(axis), np.array(split), np.array(child))

    def __len__(self) -> int:
        return int(np.count_nonzero(self.child < 0))

    def cells_of(self, rows: Rows) -> IntArray:
        node = np.zeros(len(rows), np.int64)
        while len(inner := np.flatnonzero(self.child[node] >= 0)):
            at = node[inner]
            node[inner] = self.child[at] + (rows.values[inner, self.axis[at]] >= self.split[at])
        return -1 - self.child[node]

    def pays(self, sample: FloatArray, rows: int, metric: Metric) -> bool:
        """Whether cells will be even and queries reach few, by a sample of so many `rows`."""
        own = self.cells_of(Rows.unlabelled(sample))
        if (
            len(self) < 2
            or len(sample) <= _FAR
            or np.bincount(own).max() > 3 * len(sample) / len(self)
        ):
            return False
        probes = sample[:: len(sample) // _PROBES + 1]
        reach = _reach(probes, sample, rows, metric)
        boxes = (Box.of(sample[own == cell]) for cell in range(len(self)))
        reached = sum(box.within_reach(probes, reach, metric).mean() for box in boxes)
        return bool(reached - 1 < _WORTHWHILE_SHARE * (len(self) - 1))


def _cut(values: FloatArray, cells: int) -> tuple[int, float] | None:
    """The widest column, and a value with about half the cells' rows, and some, under it."""
    if cells < 2 or not values.size:
        return None
    axis = int(np.abs(values - np.median(values, axis=0)).mean(axis=0).argmax())
    column = np.sort(values[:, axis])
    place = max(len(column) * (cells // 2) // cells, np.searchsorted(column, column[0], "right"))
    return (axis, float(column[place])) if place < len(column) else None


def _reach(probes: FloatArray, sample: FloatArray, rows: int, metric: Metric) -> FloatArray:
    """The probes' k-th distances among all the rows, from how distance grows with rank."""
    distances = np.empty((len(probes), _FAR + 1))
    index = Index(Rows.unlabelled(sample), metric)
    for positions, table in index.search(probes, _FAR + 1):
        distances[positions] = index.itemised(table, _FAR + 1).first_rows(_FAR + 1)[0]
    near, far = distances[:, _NEAR].mean(), distances[:, _FAR].mean()
    exponent = np.log(far / near) / np.log(_FAR / _NEAR) if near else 0.0
    reach: FloatArray = distances[:, _FAR] * (_TYPICAL_K * len(sample) / rows / _FAR) ** exponent
    return reach
