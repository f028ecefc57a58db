"""A training set prepared for exact search."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from knn_dask.neighbors.compiled import Floats, Ints
from knn_dask.neighbors.duplicates import group_duplicates
from knn_dask.neighbors.metric import Metric, directions
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.screen import build_screen, realigned
from knn_dask.neighbors.search import search_blocks
from knn_dask.neighbors.shortlist import new_shortlists
from knn_dask.neighbors.table import NeighborTable, Points
from knn_dask.neighbors.tree import build_tree, home_nodes

_BLOCK_QUERIES = 240
_PIECE_ENTRIES = 1 << 18  # what a piece of the table holds, unless one query's ties need more
_LARGEST = 1e150  # whose square float64 still holds
_RANGE = 450  # data are kept between 2 to the minus and plus this
_PARALLEL = 1e-30  # unit vectors this close, squared, differ by rounding alone


class ClassColumns(NamedTuple):
    """The points by class, a column contiguous, for geometry that reads a whole class.

    Class c is ``columns[:, start[c]:start[c + 1]]``, shuffled, so any stretch is a fair sample.
    """

    columns: Floats
    start: Ints


class Index:
    """Finds the exact nearest of some rows, whose numbers ascend."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.metric, self.rows = metric, rows.number
        values, labels = rows.values, rows.label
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
        firsts, group = group_duplicates(values, labels)
        self._tree, order = build_tree(values, firsts, self._mismatch)
        self._screen = build_screen(self._tree, self._mismatch, manhattan)
        place = np.empty(len(order), np.int64)
        place[group[order]] = np.arange(len(order))
        #: The point of each row, and the rows of each point.
        self.point_of_row: Ints = place[group]
        self.count: Ints = np.bincount(self.point_of_row)
        self.points = Points(self.rows[order], labels[order])

    @cached_property
    def coordinates(self) -> Floats:
        """The values of each point."""
        if self._unit == 1.0:
            return self._tree.points
        values = self._tree.points.copy()
        values[:, : self.numeric] /= self._unit
        return values

    @cached_property
    def by_class(self) -> ClassColumns:
        shuffled = np.random.default_rng(0).permutation(len(self.count))
        order = shuffled[np.argsort(self.points.label[shuffled], kind="stable")]
        start = np.concatenate([[0], np.cumsum(np.bincount(self.points.label))])
        return ClassColumns(np.ascontiguousarray(self.coordinates[order].T), start)

    @cached_property
    def _rows_by_point(self) -> tuple[Ints, Ints]:
        grouped = self.rows[np.argsort(self.point_of_row, kind="stable")]
        return grouped, np.cumsum(self.count) - self.count

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _screen=realigned(state["_screen"]))

    def __sizeof__(self) -> int:
        return self._tree.points.nbytes + self._screen.panels.nbytes + 5 * self.rows.nbytes

    def noted(self, note: Floats, key: str) -> Self:
        """This index with a note, given a row at a time, attached to its points."""
        index = copy(self)
        by_point = note[np.searchsorted(self.rows, self.points.row)]
        index.points = replace(self.points, notes={**self.points.notes, key: by_point})
        return index

    def itemised(self, table: NeighborTable, most: int) -> NeighborTable:
        """The table with an entry for each of a point's first `most` rows.

        Its other rows stay together in one further entry, whose row number is -1.
        """
        if len(self.count) == len(self.rows):
            return table
        pieces = np.minimum(table.count, most + 1)
        ends = np.concatenate([[0], np.cumsum(pieces)])
        entry = np.repeat(np.arange(len(pieces)), pieces)
        place, point = np.arange(len(entry)) - ends[entry], table.point[entry]
        grouped, first = self._rows_by_point
        rows = np.where(place < most, grouped[first[point] + place], -1)
        count = np.where(place < most, 1, table.count[entry] - most)
        points = replace(table.points.take(point), row=rows)
        offsets = ends[table.offsets]
        return NeighborTable(offsets, table.distance[entry], np.arange(len(entry)), count, points)

    def search(
        self, queries: Floats, k: int, leave_out: Ints | None = None, bounds: Floats | None = None
    ) -> Iterator[tuple[Ints, NeighborTable]]:
        """The table for k in pieces of bounded size, each with the positions of its queries.

        `leave_out` gives a row number for each query, which is then not its neighbour. `bounds`
        gives a distance for each, beyond which rows are of no interest, even if that leaves fewer
        than k.
        """
        own = None if leave_out is None else self._points_of(leave_out)
        wanted = k if own is None else k + 1
        surplus = len(self.count) < len(self.rows) or own is not None
        bounds = np.full(len(queries), np.inf) if bounds is None else self._separation(bounds)
        for positions, table in self._pieces(queries, min(wanted, len(self.count)), bounds):
            others = table if own is None else table.without_one_row_of(own[positions])
            yield positions, others.trimmed(k) if surplus else others

    def _pieces(
        self, queries: Floats, k: int, bounds: Floats
    ) -> Iterator[tuple[Ints, NeighborTable]]:
        if not len(queries):
            none = np.empty(0, np.int64)
            yield none, NeighborTable(np.zeros(1, np.int64), np.empty(0), none, none, self.points)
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
                self._screen,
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
            table = NeighborTable(
                offsets[: found + 1], distance, point, self.count[point], self.points
            )
            yield order[done : done + found], table
            done += found

    def _points_of(self, rows: Ints) -> Ints:
        """The point of each row number, or -1 for a row that another index holds."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[place] == rows, self.point_of_row[place], -1)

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
