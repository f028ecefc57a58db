"""A training set prepared for exact search."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.neighbors.duplicates import group_duplicates
from knn_dask.neighbors.kernels.point_search import PointSearch
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, Points


class ClassColumns(NamedTuple):
    """The points by class, a column contiguous, for geometry that reads a whole class.

    Class c is ``columns[:, start[c]:start[c + 1]]``, shuffled, so any stretch is a fair sample.
    """

    columns: FloatArray
    start: IntArray


class _Holdings(NamedTuple):
    """The rows that each owner has at each point: their count and sums. Owners ascend."""

    owner: IntArray
    point: IntArray
    rows: IntArray
    sums: FloatArray


class Index:
    """Finds the exact nearest of some rows, whose numbers ascend."""

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.metric = metric
        self.rows = rows.number
        self._unit = rows.unit
        values = np.require(rows.values, np.float64, ["C", "W"])
        classes = rows.label if rows.has_classes else np.zeros(len(rows), np.int64)
        firsts, group = group_duplicates(values, classes)
        self._search = PointSearch(values, firsts, metric)
        order = self._search.order
        place = np.empty(len(order), np.int64)
        place[group[order]] = np.arange(len(order))
        #: The point of each row, and the rows of each point.
        self.point_of_row: IntArray = place[group]
        self.count: IntArray = np.bincount(self.point_of_row)
        self.points = Points(self.rows[order], classes[order])
        self._row_sums = _row_sums(rows)
        self._point_sums = _summed(self._row_sums, self.point_of_row, len(order))

    @property
    def coordinates(self) -> FloatArray:
        """The values of each point."""
        return self._search.coordinates

    @cached_property
    def by_class(self) -> ClassColumns:
        shuffled = np.random.default_rng(0).permutation(len(self.count))
        order = shuffled[np.argsort(self.points.label[shuffled], kind="stable")]
        start = np.concatenate([[0], np.cumsum(np.bincount(self.points.label))])
        return ClassColumns(np.ascontiguousarray(self.coordinates[order].T), start)

    def __sizeof__(self) -> int:
        return self._search.nbytes + 5 * self.rows.nbytes + 2 * self._row_sums.nbytes

    def with_row_data(self, lines: FloatArray, name: str) -> Self:
        """This index with data, given a line a row, attached to its points."""
        index = copy(self)
        by_point = lines[np.searchsorted(self.rows, self.points.row)]
        index.points = replace(self.points, data={**self.points.data, name: by_point})
        return index

    def itemised(self, table: NeighborTable, most: int) -> NeighborTable:
        """The table with an entry for each of a point's first `most` rows.

        Its other rows stay together in one further entry, whose row number is -1. The table must
        not have left any rows out.
        """
        if len(self.count) == len(self.rows):
            return table
        pieces = np.minimum(table.count, most + 1)
        ends = np.concatenate([[0], np.cumsum(pieces)])
        entry = np.repeat(np.arange(len(pieces)), pieces)
        place = np.arange(len(entry)) - ends[entry]
        point = table.point[entry]
        by_point, first = self._rows_by_point
        position = by_point[first[point] + place]
        alone = place < most
        sums = self._row_sums[:, position] * alone
        rest = table.sums - _summed(sums, entry, len(pieces))
        sums[:, ~alone] = rest[:, entry[~alone]]
        return NeighborTable(
            ends[table.offsets],
            table.distance[entry],
            np.arange(len(entry)),
            np.where(alone, 1, table.count[entry] - most),
            sums,
            replace(table.points.take(point), row=np.where(alone, self.rows[position], -1)),
        )

    def search(
        self,
        queries: FloatArray,
        k: int,
        leave_out: IntArray | None = None,
        bounds: FloatArray | None = None,
        by_unit: bool = False,
    ) -> Iterator[tuple[IntArray, NeighborTable]]:
        """The table for k in pieces of bounded size, each with the positions of its queries.

        `leave_out` gives a row number for each query, which is then not its neighbour; or,
        `by_unit`, a unit, none of whose rows is. `bounds` gives a distance for each query, beyond
        which rows are of no interest, even if that leaves fewer than k.
        """
        losses = [] if leave_out is None else self._held_by(leave_out, by_unit)
        surplus = len(self.count) < len(self.rows) or bool(losses)
        pieces = self._search.nearest(queries, k + len(losses), bounds)
        for positions, offsets, distance, point in pieces:
            sums = self._point_sums.take(point, axis=1)
            table = NeighborTable(offsets, distance, point, self.count[point], sums, self.points)
            for lost in losses:
                table = table.without(
                    lost.point[positions], lost.rows[positions], lost.sums[:, positions]
                )
            yield positions, table.trimmed(k) if surplus else table

    def _held_by(self, owners: IntArray, by_unit: bool) -> list[_Holdings]:
        """Each owner's first holding, then each one's second, and so on. None is at point -1."""
        held = self._unit_holdings if by_unit else self._row_holdings
        first = np.searchsorted(held.owner, owners)
        number = np.searchsorted(held.owner, owners, "right") - first
        rounds = []
        for turn in range(number.max(initial=0)):
            at = np.minimum(first + turn, len(held.owner) - 1)
            point = np.where(turn < number, held.point[at], -1)
            rounds.append(_Holdings(owners, point, held.rows[at], held.sums[:, at]))
        return rounds

    @property
    def _row_holdings(self) -> _Holdings:
        ones = np.broadcast_to(np.int64(1), len(self.rows))
        return _Holdings(self.rows, self.point_of_row, ones, self._row_sums)

    @cached_property
    def _unit_holdings(self) -> _Holdings:
        assert self._unit is not None
        units, unit_of_row = np.unique(self._unit, return_inverse=True)
        pair = unit_of_row * len(self.count) + self.point_of_row
        pairs, pair_of_row, rows = np.unique(pair, return_inverse=True, return_counts=True)
        unit, point = np.divmod(pairs, len(self.count))
        return _Holdings(units[unit], point, rows, _summed(self._row_sums, pair_of_row, len(pairs)))

    @cached_property
    def _rows_by_point(self) -> tuple[IntArray, IntArray]:
        return np.argsort(self.point_of_row, kind="stable"), np.cumsum(self.count) - self.count


def _row_sums(rows: Rows) -> FloatArray:
    """What each row adds to `NeighborTable.sums`."""
    if not rows.has_classes:
        return np.stack([rows.mass, rows.mass * rows.label])
    return np.empty((0, len(rows))) if rows.weight is None else rows.weight[None]


def _summed(sums: FloatArray, group: IntArray, groups: int) -> FloatArray:
    lines = [np.bincount(group, line, groups) for line in sums]
    return np.array(lines, float).reshape(len(sums), groups)
