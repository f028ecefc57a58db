"""A training set prepared for exact search."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import FloatArray, HashArray, IntArray
from knn_dask.neighbors.duplicates import group_duplicates, row_hashes, salted_hashes
from knn_dask.neighbors.kernels.point_search import PointSearch
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import BASELINE, NO_ROW, NeighborTable, Points


class ClassColumns(NamedTuple):
    """The points sorted by class and transposed, for the geometric rule to scan a whole class.

    Class c is ``columns[:, start[c]:start[c + 1]]``. It is shuffled, so any slice is a fair sample.
    """

    columns: FloatArray
    start: IntArray


class _RowsAtPoints(NamedTuple):
    """The rows to leave out of a search, totalled for each pair of key and point."""

    key: IntArray  # a row number or a duplicate group, ascending
    point: IntArray
    n_rows: IntArray
    sums: FloatArray


class Index:
    """Exact neighbour search among training rows, which must be in ascending order of number.

    Identical rows of one class are searched as a single point with a count. Rows with a baseline
    must also agree in that and in their label, since each one's adjusted label is clipped.
    """

    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.metric = metric
        self.rows = rows.number
        self._duplicate_group = rows.duplicate_group
        values = np.require(rows.values, np.float64, ["C", "W"])
        classes = rows.label if rows.has_classes else np.zeros(len(rows), np.int64)
        keys = classes
        if rows.baseline is not None:
            keys = row_hashes(np.column_stack([rows.label, rows.baseline])).view(np.int64)
        if rows.match_key is not None:
            keys = salted_hashes(rows.match_key, keys).view(np.int64)
        first_rows, group = group_duplicates(values, keys)
        self._search = PointSearch(values, first_rows, metric, rows.match_key)
        order = self._search.order
        point_of_group = np.empty(len(order), np.int64)
        point_of_group[group[order]] = np.arange(len(order))
        #: The point that each row belongs to, and the number of rows at each point.
        self.point_of_row: IntArray = point_of_group[group]
        self.count: IntArray = np.bincount(self.point_of_row)
        data = {} if rows.baseline is None else {BASELINE: rows.baseline[order]}
        self.points = Points(self.rows[order], classes[order], data)
        self._row_sums = _row_sums(rows)
        self._point_sums = _sum_by_group(self._row_sums, self.point_of_row, len(order))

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
        data_bytes = sum(data.nbytes for data in self.points.data.values())
        return self._search.nbytes + 5 * self.rows.nbytes + 2 * self._row_sums.nbytes + data_bytes

    def with_row_data(self, data: FloatArray, name: str) -> Self:
        """Return a copy whose points carry `data`, which has a row for each training row."""
        index = copy(self)
        by_point = data[np.searchsorted(self.rows, self.points.row)]
        index.points = replace(self.points, data={**self.points.data, name: by_point})
        return index

    def expand_duplicates(self, table: NeighborTable, max_rows: int) -> NeighborTable:
        """Split each entry into separate entries for the first `max_rows` rows of its point.

        The remaining rows share one further entry, whose row number is `NO_ROW`. The table must
        come from a search that left no rows out.
        """
        if len(self.count) == len(self.rows):
            return table
        pieces = np.minimum(table.count, max_rows + 1)
        ends = np.concatenate([[0], np.cumsum(pieces)])
        entry = np.repeat(np.arange(len(pieces)), pieces)
        rank = np.arange(len(entry)) - ends[entry]
        point = table.point[entry]
        by_point, first = self._rows_by_point
        position = by_point[first[point] + rank]
        is_single = rank < max_rows
        sums = self._row_sums[:, position] * is_single
        rest = table.sums - _sum_by_group(sums, entry, len(pieces))
        sums[:, ~is_single] = rest[:, entry[~is_single]]
        row = np.where(is_single, self.rows[position], NO_ROW)
        return NeighborTable(
            ends[table.offsets],
            table.distance[entry],
            np.arange(len(entry)),
            np.where(is_single, 1, table.count[entry] - max_rows),
            sums,
            replace(table.points.take(point), row=row),
        )

    def search(
        self,
        queries: FloatArray,
        k: int,
        leave_out: IntArray | None = None,
        bounds: FloatArray | None = None,
        by_group: bool = False,
        match_keys: HashArray | None = None,
    ) -> Iterator[tuple[IntArray, NeighborTable]]:
        """Yield the neighbour table in chunks of bounded size, each with its queries' positions.

        `leave_out` gives for each query a row number, or with `by_group` a duplicate group, to
        exclude from its neighbours. `bounds` gives for each query a distance beyond which rows may
        be omitted, even if that leaves fewer than k. `match_keys` are needed if the rows have them.
        """
        exclusions = [] if leave_out is None else self._rows_to_exclude(leave_out, by_group)
        needs_trimming = len(self.count) < len(self.rows) or bool(exclusions)
        pieces = self._search.nearest(queries, k + len(exclusions), bounds, match_keys)
        for positions, offsets, distance, point in pieces:
            sums = self._point_sums.take(point, axis=1)
            table = NeighborTable(offsets, distance, point, self.count[point], sums, self.points)
            for excluded in exclusions:
                table = table.without(
                    excluded.point[positions],
                    excluded.n_rows[positions],
                    excluded.sums[:, positions],
                )
            yield positions, table.trimmed(k) if needs_trimming else table

    def _rows_to_exclude(self, keys: IntArray, by_group: bool) -> list[_RowsAtPoints]:
        """Find the rows to leave out: item i has each key's i-th point, or -1 if it has fewer."""
        totals = self._totals_by_group if by_group else self._totals_by_row
        first = np.searchsorted(totals.key, keys)
        n_points = np.searchsorted(totals.key, keys, "right") - first
        exclusions = []
        for i in range(n_points.max(initial=0)):
            at = np.minimum(first + i, len(totals.key) - 1)
            point = np.where(i < n_points, totals.point[at], -1)
            exclusions.append(_RowsAtPoints(keys, point, totals.n_rows[at], totals.sums[:, at]))
        return exclusions

    @property
    def _totals_by_row(self) -> _RowsAtPoints:
        ones = np.broadcast_to(np.int64(1), len(self.rows))
        return _RowsAtPoints(self.rows, self.point_of_row, ones, self._row_sums)

    @cached_property
    def _totals_by_group(self) -> _RowsAtPoints:
        assert self._duplicate_group is not None
        groups, group_of_row = np.unique(self._duplicate_group, return_inverse=True)
        pair = group_of_row * len(self.count) + self.point_of_row
        pairs, pair_of_row, n_rows = np.unique(pair, return_inverse=True, return_counts=True)
        group, point = np.divmod(pairs, len(self.count))
        sums = _sum_by_group(self._row_sums, pair_of_row, len(pairs))
        return _RowsAtPoints(groups[group], point, n_rows, sums)

    @cached_property
    def _rows_by_point(self) -> tuple[IntArray, IntArray]:
        return np.argsort(self.point_of_row, kind="stable"), np.cumsum(self.count) - self.count


def _row_sums(rows: Rows) -> FloatArray:
    """Each row's contribution to `NeighborTable.sums`."""
    if not rows.has_classes:
        return np.stack([rows.weight_or_ones, rows.weight_or_ones * rows.label])
    return np.empty((0, len(rows))) if rows.weight is None else rows.weight[None]


def _sum_by_group(sums: FloatArray, group: IntArray, groups: int) -> FloatArray:
    totals = [np.bincount(group, row, groups) for row in sums]
    return np.array(totals, float).reshape(len(sums), groups)
