"""Exact search among points, which knows nothing of labels, weights or repeated rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.neighbors.kernels.integer_filter import build_filter, realigned
from knn_dask.neighbors.kernels.shortlist import new_shortlists
from knn_dask.neighbors.kernels.tree import build_tree, home_nodes
from knn_dask.neighbors.kernels.walk import search_blocks
from knn_dask.neighbors.metric import Metric, directions

_BLOCK_QUERIES = 240
_PIECE_ENTRIES = 1 << 18  # what a piece of the table holds, unless one query's ties need more
_LARGEST = 1e150  # whose square float64 still holds
_RANGE = 450  # data are kept between 2 to the minus and plus this
_PARALLEL = 1e-30  # unit vectors this close, squared, differ by rounding alone


class Piece(NamedTuple):
    """Query ``positions[i]`` has the entries ``offsets[i]:offsets[i + 1]``, nearest first."""

    positions: Ints
    offsets: Ints
    distance: Floats
    point: Ints


class PointSearch:
    """Searches ``values[chosen]``. Point i is ``values[order[i]]``."""

    def __init__(self, values: Floats, chosen: Ints, metric: Metric) -> None:
        self.metric = metric
        self.numeric = values.shape[1] - len(metric.mismatch)
        manhattan = metric.name == "manhattan"
        if metric.name == "cosine":
            values = directions(values, zero_axis=0)
            self.numeric = values.shape[1]
        self._unit = _unit(values[:, : self.numeric], bool(metric.mismatch))
        values = self._in_units(values)
        self._mismatch = np.array(metric.mismatch, float) * self._unit
        if not manhattan:
            self._mismatch *= self._unit
        self._tree, self.order = build_tree(values, chosen, self._mismatch)
        self._grid = build_filter(self._tree, self._mismatch, manhattan)

    @cached_property
    def coordinates(self) -> Floats:
        """The values of each point."""
        if self._unit == 1.0:
            return self._tree.points
        values = self._tree.points.copy()
        values[:, : self.numeric] /= self._unit
        return values

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _grid=realigned(state["_grid"]))

    @property
    def nbytes(self) -> int:
        return self._tree.points.nbytes + self._grid.panels.nbytes

    def nearest(self, queries: Floats, k: int, bounds: Floats | None = None) -> Iterator[Piece]:
        """Each query's k nearest points and those tied with them, in pieces of bounded size.

        Points beyond a query's distance in `bounds` may be left out.
        """
        k = min(k, len(self.order))
        bounds = np.full(len(queries), np.inf) if bounds is None else self._separation(bounds)
        if not len(queries):
            none = np.empty(0, np.int64)
            yield Piece(none, np.zeros(1, np.int64), np.empty(0), none)
        cosine = self.metric.name == "cosine"
        queries = self._in_units(directions(queries, zero_axis=1) if cosine else queries)
        homes = home_nodes(self._tree, queries, 2 * k)
        order = np.argsort(self._tree.start[homes], kind="stable")  # near queries share a block
        queries, homes, bounds = queries.take(order, axis=0), homes[order], bounds[order]
        floor = _PARALLEL * self._unit**2 if cosine else 0.0
        done, capacity = 0, 3 * k + 392  # not a power of two: lists would share cache sets
        while done < len(queries):
            room = max(_PIECE_ENTRIES, capacity)
            lists = new_shortlists(k, floor, min(_BLOCK_QUERIES, room // capacity), capacity)
            offsets = np.empty(min(len(queries) - done, room // k) + 1, np.int64)
            apart, point = np.empty(room), np.empty(room, np.int64)
            batch = slice(done, done + len(offsets) - 1)
            found = search_blocks(
                self._tree,
                self._grid,
                self._mismatch,
                queries[batch],
                homes[batch],
                bounds[batch],
                lists,
                offsets,
                apart,
                point,
            )
            if not found:
                capacity *= 3
                continue
            point, distance = point[: offsets[found]], self._distance(apart[: offsets[found]])
            yield Piece(order[done : done + found], offsets[: found + 1], distance, point)
            done += found

    def _in_units(self, values: Floats) -> Floats:
        values = np.require(values, np.float64, ["C", "W"])
        if self._unit == 1.0 and max(values.max(initial=0), -values.min(initial=0)) < _LARGEST:
            return values
        values = values.copy()
        with np.errstate(over="ignore"):
            numbers = values[:, : self.numeric] * self._unit
        values[:, : self.numeric] = np.clip(numbers, -_LARGEST, _LARGEST)
        return values

    def _separation(self, distance: Floats) -> Floats:
        with np.errstate(over="ignore"):
            if self.metric.name == "cosine":
                return distance * (2 * self._unit**2)
            return (distance * self._unit) ** (1 if self.metric.name == "manhattan" else 2)

    def _distance(self, apart: Floats) -> Floats:
        if self.metric.name == "cosine":
            return apart / (2 * self._unit**2)
        return (apart if self.metric.name == "manhattan" else np.sqrt(apart)) / self._unit


def _unit(numbers: Floats, has_nominal: bool) -> float:
    """The power of two nearest to 1 that keeps the squares of the data within float64.

    Multiplying by it is exact. If no unit suits all values, it suits the typical ones, and the
    outliers are clipped.
    """
    sample = np.sort(numbers[:: len(numbers) // 64 + 1], axis=0)
    centre = sample[len(sample) // 2]
    spreads = np.sort(np.abs(sample / 2 - centre / 2).max(axis=1, initial=0.0))
    spreads = spreads[spreads > 0]
    largest = max(numbers.max(initial=float(has_nominal)), -numbers.min(initial=0.0))
    typical = spreads[(len(spreads) - 1) // 2] if len(spreads) else largest
    at_most, at_least = _RANGE - np.frexp(largest)[1], -_RANGE - np.frexp(typical)[1]
    return 2.0 ** int(max(min(at_most, 0), at_least))
