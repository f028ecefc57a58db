"""A training set prepared for exact search."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.neighbors.duplicates import group_duplicates
from knn_dask.neighbors.kernels.point_search import PointSearch
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, Points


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
        values = np.require(rows.values, np.float64, ["C", "W"])
        labels = rows.label
        firsts, group = group_duplicates(values, labels)
        self._search = PointSearch(values, firsts, metric)
        order = self._search.order
        place = np.empty(len(order), np.int64)
        place[group[order]] = np.arange(len(order))
        #: The point of each row, and the rows of each point.
        self.point_of_row: Ints = place[group]
        self.count: Ints = np.bincount(self.point_of_row)
        self.points = Points(self.rows[order], labels[order])

    @property
    def coordinates(self) -> Floats:
        """The values of each point."""
        return self._search.coordinates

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

    def __sizeof__(self) -> int:
        return self._search.nbytes + 5 * self.rows.nbytes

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
        for positions, offsets, distance, point in self._search.nearest(queries, wanted, bounds):
            table = NeighborTable(offsets, distance, point, self.count[point], self.points)
            others = table if own is None else table.without_one_row_of(own[positions])
            yield positions, others.trimmed(k) if surplus else others

    def _points_of(self, rows: Ints) -> Ints:
        """The point of each row number, or -1 for a row that another index holds."""
        place = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[place] == rows, self.point_of_row[place], -1)
