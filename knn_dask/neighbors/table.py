"""The neighbour table: what a search returns and every rule reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel

#: Distances this close to the k-th, relative to it, are tied with it.
TIE_TOLERANCE = 1e-10
#: The key of `Rows.baseline` in `Points.data`.
BASELINE = "baseline"
NO_ROW = -1
_EPSILON = np.finfo(float).eps


@dataclass(frozen=True)
class Points:
    """Distinct training points. Rows with equal values and class form one point."""

    row: IntArray  # the number of its first row
    label: IntArray  # its class, or 0 where numbers are predicted
    data: dict[str, FloatArray] = field(default_factory=dict)  # learned by rules, for each point

    def take(self, chosen: IntArray) -> "Points":
        data = {name: values[chosen] for name, values in self.data.items()}
        return Points(self.row[chosen], self.label[chosen], data)


@dataclass(frozen=True)
class NeighborTable:
    """Each query's nearest points, nearest first, including all that are tied with the k-th.

    The layout is that of a CSR matrix: query i has the *entries* ``offsets[i]:offsets[i + 1]``.
    An entry stands for `count` rows of ``points[point]`` at `distance`, and counts as that many of
    the k neighbours. A table made for some k also serves every smaller k.
    """

    offsets: IntArray
    distance: FloatArray
    point: IntArray
    count: IntArray
    #: Sums over each entry's rows, of shape (0 to 2, entries). First the sample weights, omitted
    #: in unweighted classification; then, in regression, weight times target.
    sums: FloatArray
    points: Points

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __sizeof__(self) -> int:
        point_arrays = self.points.row, self.points.label, *self.points.data.values()
        entry_bytes = 3 * self.distance.nbytes + self.sums.nbytes
        return entry_bytes + sum(array.nbytes for array in point_arrays)

    @cached_property
    def query(self) -> IntArray:
        """The query that each entry belongs to."""
        return np.arange(len(self)).repeat(self.offsets[1:] - self.offsets[:-1])

    @cached_property
    def label(self) -> IntArray:
        """The class of each entry."""
        return self.points.label[self.point]

    @cached_property
    def weight(self) -> FloatArray:
        """The total sample weight of each entry's rows."""
        return np.ascontiguousarray(self.sums[0] if len(self.sums) else self.count, float)

    @property
    def value(self) -> FloatArray:
        """The weighted mean regression target of each entry's rows."""
        mean: FloatArray = self.sums[1] / self.sums[0]
        return mean

    def row_data(self, name: str) -> FloatArray:
        """What a rule learned about each entry's point."""
        return self.points.data[name][self.point]

    def sum_by_query(self, values: FloatArray) -> FloatArray:
        """Sum a matrix that has a row for each entry, in one order whatever the block."""
        return _sum_by_query(self.offsets, np.ascontiguousarray(values))

    def queries(self, start: int, stop: int) -> Self:
        """The table of some consecutive queries."""
        offsets = self.offsets[start : stop + 1]
        return self._entries(slice(offsets[0], offsets[-1]), offsets - offsets[0])

    def first_rows(self, k: int, skipped: IntArray | None = None) -> tuple[FloatArray, IntArray]:
        """The distances and row numbers of the k nearest rows, each of shape (queries, k).

        The table must come from `Index.expand_duplicates`. Tied rows are ordered by number and
        report the same distance. A query with fewer rows has infinity and `NO_ROW` in the rest.
        `skipped` has a row number for each query to leave out; the table must then be for k + 1.
        """
        skipped = np.full(len(self), NO_ROW) if skipped is None else skipped
        return _first_rows(self.offsets, self.distance, self.points.row[self.point], skipped, k)

    def bounds(self, k: int) -> FloatArray:
        """For each query, a distance within which it has k rows: infinite if it has fewer."""
        enough = np.bincount(self.query, self.count, len(self)) >= k
        bounds = np.full(len(self), np.inf)
        bounds[enough] = self.distance[self.offsets[1:][enough] - 1]
        return bounds

    def within(self, k: int) -> BoolArray:
        """Flag the entries that are among the k nearest rows or tied with the k-th."""
        return _within(self.offsets, self.distance, self.count, k)

    def trimmed(self, k: int) -> Self:
        """The table for a smaller k."""
        return self.only(self.within(k))

    def without(self, point: IntArray, count: IntArray, sums: FloatArray) -> Self:
        """Remove from query i ``count[i]`` rows of ``point[i]``, whose sums are ``sums[:, i]``."""
        entries = np.flatnonzero(self.point == np.repeat(point, np.diff(self.offsets)))
        query = np.searchsorted(self.offsets, entries, "right") - 1
        remaining = replace(self, count=self.count.copy(), sums=self.sums.copy())
        remaining.count[entries] -= count[query]
        remaining.sums[:, entries] -= sums[:, query]
        # Keep the weight of the remaining rows positive despite rounding errors.
        remaining.sums[:1, entries] = np.maximum(
            remaining.sums[:1, entries], _EPSILON * sums[:1, query]
        )
        return remaining.only(remaining.count > 0)

    def detached(self) -> Self:
        """Drop the points that no entry refers to, before sending the table to another process."""
        point, used = _renumbered(self.point, len(self.points.row))
        return replace(self, point=point, points=self.points.take(used))

    def only(self, keep: BoolArray) -> Self:
        """Keep the flagged entries."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return self._entries(kept, np.searchsorted(kept, self.offsets))

    def _entries(self, chosen: IntArray | slice, offsets: IntArray) -> Self:
        distance, point, count = self.distance[chosen], self.point[chosen], self.count[chosen]
        return type(self)(offsets, distance, point, count, self.sums[:, chosen], self.points)


def merge(pieces: Sequence[tuple[IntArray, NeighborTable]], queries: int, k: int) -> NeighborTable:
    """Merge detached tables, each given with the positions of its queries, into one table for k.

    The tables may hold different queries, or the same queries' neighbours in different shards.
    """
    tables = [table for _, table in pieces]
    sources = [table.points for table in tables]
    shifts = np.cumsum([0, *(len(points.row) for points in sources)])
    query = np.concatenate([numbers[table.query] for numbers, table in pieces])
    joined = NeighborTable(
        np.concatenate([[0], np.cumsum(np.bincount(query, minlength=queries))]),
        np.concatenate([table.distance for table in tables]),
        np.concatenate([table.point + shifts[i] for i, table in enumerate(tables)]),
        np.concatenate([table.count for table in tables]),
        np.hstack([table.sums for table in tables]),
        Points(
            np.concatenate([points.row for points in sources]),
            np.concatenate([points.label for points in sources]),
            {key: np.concatenate([p.data[key] for p in sources]) for key in sources[0].data},
        ),
    )
    order = _merge_order(joined.offsets, query, joined.distance)
    return joined._entries(order, joined.offsets).trimmed(k).detached()


@kernel
def _sum_by_query(offsets: IntArray, values: FloatArray) -> FloatArray:
    sums = np.zeros((len(offsets) - 1, values.shape[1]))
    for query in range(len(sums)):
        for entry in range(offsets[query], offsets[query + 1]):
            for j in range(values.shape[1]):
                sums[query, j] += values[entry, j]
    return sums


@kernel
def _renumbered(point: IntArray, points: int) -> tuple[IntArray, IntArray]:
    """Number the points in order of first use. Return the new indices, and the points in use."""
    seen = np.zeros(points, np.int32)  # the new index plus 1; 0 if not seen yet
    position = np.empty(len(point), np.int64)
    used = np.empty(len(point), np.int64)
    size = 0
    for entry in range(len(point)):
        if not seen[point[entry]]:
            used[size] = point[entry]
            size += 1
            seen[point[entry]] = size
        position[entry] = seen[point[entry]] - 1
    return position, used[:size]


@kernel
def _merge_order(offsets: IntArray, query: IntArray, distance: FloatArray) -> IntArray:
    """Merge sorted runs of entries. Return the order that sorts them by query, then distance."""
    order = np.empty(len(query), np.int64)
    filled = offsets[:-1].copy()
    start = 0
    while start < len(query):
        run_query = query[start]
        stop = start + 1
        while (
            stop < len(query) and query[stop] == run_query and distance[stop] >= distance[stop - 1]
        ):
            stop += 1
        old, new = filled[run_query] - 1, stop - 1
        while new >= start:
            position = old + new - start + 1
            if old >= offsets[run_query] and distance[order[old]] > distance[new]:
                order[position] = order[old]
                old -= 1
            else:
                order[position] = new
                new -= 1
        filled[run_query] += stop - start
        start = stop
    return order


@inlined
def end_of_tie(distance: FloatArray, entry: int) -> int:
    """The position after the last distance that is tied with ``distance[entry]``."""
    end = entry + 1
    while end < len(distance) and distance[end] <= distance[entry] * (1 + TIE_TOLERANCE):
        end += 1
    return end


@kernel
def _within(offsets: IntArray, distance: FloatArray, count: IntArray, k: int) -> BoolArray:
    keep = np.zeros(len(distance), np.bool_)
    for query in range(len(offsets) - 1):
        start = offsets[query]
        stop = offsets[query + 1]
        rows = 0
        for entry in range(start, stop):
            rows += count[entry]
            if rows >= k:
                stop = end_of_tie(distance[:stop], entry)
                break
        keep[start:stop] = True
    return keep


@kernel
def _first_rows(
    offsets: IntArray, distance: FloatArray, row: IntArray, skipped: IntArray, k: int
) -> tuple[FloatArray, IntArray]:
    distances = np.full((len(offsets) - 1, k), np.inf)
    rows = np.full((len(offsets) - 1, k), NO_ROW)
    for query in range(len(rows)):
        entry = offsets[query]
        filled = 0
        while filled < k and entry < offsets[query + 1]:
            end = end_of_tie(distance[: offsets[query + 1]], entry)
            before = filled
            for tied in range(entry, end):  # insert each, dropping any beyond the k-th
                is_skipped = row[tied] == NO_ROW or row[tied] == skipped[query]
                if is_skipped or (filled == k and row[tied] > rows[query, k - 1]):
                    continue
                filled = min(filled + 1, k)
                position = filled - 1
                while position > before and rows[query, position - 1] > row[tied]:
                    rows[query, position] = rows[query, position - 1]
                    position -= 1
                rows[query, position], distances[query, filled - 1] = row[tied], distance[entry]
            entry = end
    return distances, rows
