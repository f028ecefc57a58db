"""Exact search among points, which knows nothing of labels, weights or repeated rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.neighbors.kernels.filters import Filters
from knn_dask.neighbors.kernels.grid import Grid
from knn_dask.neighbors.kernels.integer_filter import round_queries
from knn_dask.neighbors.kernels.shortlist import new_shortlists, usual_capacity
from knn_dask.neighbors.kernels.tree import build_tree, home_nodes
from knn_dask.neighbors.kernels.walk import Found, Queries, new_workspace, search_blocks
from knn_dask.neighbors.metric import Metric, directions

_BLOCK_QUERIES = 480
_BLOCK_CANDIDATES = 1 << 19  # what the lists of a block hold, unless one query's ties need more
_GROWTH_FOR_TIES = 3
_HOME_NEIGHBORHOODS = 2  # a query's home holds at least this many times k points
_SAMPLE = 64
_PIECE_ENTRIES = 1 << 18  # what a piece of the table holds, unless one query's ties need more
_LARGEST = 1e150  # whose square float64 still holds
_RANGE = 450  # data are kept between 2 to the minus and plus this
_PARALLEL = 1e-30  # unit vectors this close, squared, differ by rounding alone


class Piece(NamedTuple):
    """Query ``positions[i]`` has the entries ``offsets[i]:offsets[i + 1]``, nearest first."""

    positions: IntArray
    offsets: IntArray
    distance: FloatArray
    point: IntArray


class PointSearch:
    """Searches ``values[chosen]``. Point i is ``values[order[i]]``."""

    def __init__(self, values: FloatArray, chosen: IntArray, metric: Metric) -> None:
        self.metric = metric
        if metric.name == "cosine":
            values = directions(values, zero_axis=0)
        values = np.require(values, np.float64, ["C", "W"])
        self.numeric = values.shape[1] - len(metric.mismatch)
        self._power = 1 if metric.name == "manhattan" else 2
        self._mismatch = np.array(metric.mismatch, float)
        self._tree, self.order = build_tree(values, chosen, self._mismatch)
        largest = np.abs([self._tree.low[0], self._tree.high[0]])[:, : self.numeric].max(initial=0)
        self._unit = _unit(values[:, : self.numeric], largest, bool(metric.mismatch))
        if self._unit != 1.0 or largest >= _LARGEST:  # too rare to spend a pass on finding out
            for _ in range(self._power):
                self._mismatch *= self._unit
            self._tree, self.order = build_tree(self._in_units(values), chosen, self._mismatch)
        self._filters = Filters(self._tree, self._mismatch, metric.name == "manhattan")

    @cached_property
    def coordinates(self) -> FloatArray:
        """The values of each point."""
        if self._unit == 1.0:
            return self._tree.points
        values = self._tree.points.copy()
        values[:, : self.numeric] /= self._unit
        return values

    @property
    def nbytes(self) -> int:
        return self._tree.points.nbytes + self._filters.nbytes

    def nearest(
        self, queries: FloatArray, k: int, bounds: FloatArray | None = None
    ) -> Iterator[Piece]:
        """Each query's k nearest points and those tied with them, in pieces of bounded size.

        Points beyond a query's distance in `bounds` may be left out.
        """
        k = min(k, len(self.order))
        bounds = np.full(len(queries), np.inf) if bounds is None else self._separation(bounds)
        if not len(queries):
            none = np.empty(0, np.int64)
            yield Piece(none, np.zeros(1, np.int64), np.empty(0), none)
            return
        grid, rounded = self._filters.suited_to(k)
        order, asked = self._prepared(queries, k, bounds, grid)
        floor = _PARALLEL * self._unit**2 if self.metric.name == "cosine" else 0.0
        columns = asked.rows.shape[1]
        capacity = usual_capacity(k, columns)
        done = 0
        while done < len(order):
            width = min(_BLOCK_QUERIES, max(_BLOCK_CANDIDATES // capacity, 1), len(order) - done)
            room = max(_PIECE_ENTRIES, capacity)
            batch = asked.part(done, done + room // k)
            offsets = np.empty(len(batch.rows) + 1, np.int64)
            found = Found(offsets, np.empty(room), np.empty(room, np.int64))
            lists = new_shortlists(k, floor, columns, width, capacity)
            finished = search_blocks(
                self._tree, rounded, self._mismatch, batch, lists, new_workspace(width), found
            )
            if not finished:
                capacity *= _GROWTH_FOR_TIES
                continue
            entries = slice(offsets[finished])
            distance = self._distance(found.separation[entries])
            positions = order[done : done + finished]
            yield Piece(positions, offsets[: finished + 1], distance, found.point[entries])
            done += finished

    def _prepared(
        self, queries: FloatArray, k: int, bounds: FloatArray, grid: Grid
    ) -> tuple[IntArray, Queries]:
        """The order in which to search the queries, and them in that order."""
        if self.metric.name == "cosine":
            queries = directions(queries, zero_axis=1)
        queries = self._in_units(queries)
        homes = home_nodes(self._tree, queries, _HOME_NEIGHBORHOODS * k)
        order = np.argsort(self._tree.start[homes], kind="stable")
        rows = queries.take(order, axis=0)
        return order, Queries(rows, homes[order], bounds[order], *round_queries(grid, rows))

    def _in_units(self, values: FloatArray) -> FloatArray:
        values = np.require(values, np.float64, ["C", "W"])
        if self._unit == 1.0 and max(values.max(initial=0), -values.min(initial=0)) < _LARGEST:
            return values
        values = values.copy()
        with np.errstate(over="ignore"):
            numbers = values[:, : self.numeric] * self._unit
        values[:, : self.numeric] = np.clip(numbers, -_LARGEST, _LARGEST)
        return values

    def _separation(self, distance: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            if self.metric.name == "cosine":
                return distance * (2 * self._unit**2)
            return (distance * self._unit) ** self._power

    def _distance(self, apart: FloatArray) -> FloatArray:
        """Turn separations into distances, in place."""
        if self.metric.name == "cosine":
            apart /= 2 * self._unit**2
            return apart
        if self.metric.name == "euclidean":
            np.sqrt(apart, out=apart)
        if self._unit != 1.0:
            apart /= self._unit
        return apart


def _unit(numbers: FloatArray, largest: float, has_nominal: bool) -> float:
    """The power of two nearest to 1 that keeps the squares of the data within float64.

    Multiplying by it is exact. If no unit suits all values, it suits the typical ones, and the
    outliers are clipped.
    """
    sample = np.sort(numbers[:: len(numbers) // _SAMPLE + 1], axis=0)
    centre = sample[len(sample) // 2]
    spreads = np.sort(np.abs(sample / 2 - centre / 2).max(axis=1, initial=0.0))
    spreads = spreads[spreads > 0]
    largest = max(largest, 1.0) if has_nominal else largest
    typical = spreads[(len(spreads) - 1) // 2] if len(spreads) else largest
    at_most = _RANGE - np.frexp(largest)[1]
    at_least = -_RANGE - np.frexp(typical)[1]
    return 2.0 ** int(max(min(at_most, 0), at_least))
