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
_ROUNDING = np.finfo(float).eps


@dataclass(frozen=True)
class Points:
    """Training points. Rows with equal values, and the same class if they have one, are a point."""

    row: IntArray  # the number of its first row
    label: IntArray  # its class, or 0 where numbers are predicted
    data: dict[str, FloatArray] = field(default_factory=dict)  # what rules learn, a line a point

    def take(self, chosen: IntArray) -> "Points":
        data = {name: lines[chosen] for name, lines in self.data.items()}
        return Points(self.row[chosen], self.label[chosen], data)


@dataclass(frozen=True)
class NeighborTable:
    """Each query's nearest points, nearest first, with the last tie group whole.

    Query i has the entries ``offsets[i]:offsets[i + 1]``. An entry is `count` rows of
    ``points[point]`` at `distance`, which take that many of the k places. A table made for some k
    serves every smaller k.

    Attributes:
        sums: Over each entry's rows, (0 to 2, entries): of the weights, unless `count` says as
            much; and of weight times label, where numbers are predicted.
    """

    offsets: IntArray
    distance: FloatArray
    point: IntArray
    count: IntArray
    sums: FloatArray
    points: Points

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __sizeof__(self) -> int:
        of_points = self.points.row, self.points.label, *self.points.data.values()
        of_entries = 3 * self.distance.nbytes + self.sums.nbytes
        return of_entries + sum(array.nbytes for array in of_points)

    @property
    def query(self) -> IntArray:
        """The query that each entry belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def label(self) -> IntArray:
        """The class of each entry."""
        return self.points.label[self.point]

    @cached_property
    def mass(self) -> FloatArray:
        """The weight of each entry's rows together."""
        return np.ascontiguousarray(self.sums[0] if len(self.sums) else self.count, float)

    @property
    def value(self) -> FloatArray:
        """The weighted mean label of each entry's rows, where numbers are predicted."""
        mean: FloatArray = self.sums[1] / self.sums[0]
        return mean

    def row_data(self, name: str) -> FloatArray:
        """What a rule learned about the points, a line an entry."""
        return self.points.data[name][self.point]

    def queries(self, start: int, stop: int) -> Self:
        """The table of some consecutive queries."""
        offsets = self.offsets[start : stop + 1]
        return self._entries(slice(offsets[0], offsets[-1]), offsets - offsets[0])

    def first_rows(self, k: int) -> tuple[FloatArray, IntArray]:
        """Distances and numbers, (queries, k), of an itemised table's nearest rows.

        Tied rows come in order of number and report one distance.
        """
        return _first_rows(self.offsets, self.distance, self.points.row[self.point], k)

    def bounds(self, k: int) -> FloatArray:
        """For each query, a distance within which it has k rows: infinite if it has fewer."""
        enough = np.bincount(self.query, self.count, len(self)) >= k
        bounds = np.full(len(self), np.inf)
        bounds[enough] = self.distance[self.offsets[1:][enough] - 1]
        return bounds

    def within(self, k: int) -> BoolArray:
        """The entries that have a share in the k nearest places."""
        return _within(self.offsets, self.distance, self.count, k)

    def trimmed(self, k: int) -> Self:
        """The table for a smaller k."""
        return self.only(self.within(k))

    def without(self, point: IntArray, count: IntArray, sums: FloatArray) -> Self:
        """Query i loses ``count[i]`` rows of ``point[i]``, and with them ``sums[:, i]``."""
        entries = np.flatnonzero(self.point == np.repeat(point, np.diff(self.offsets)))
        query = np.searchsorted(self.offsets, entries, "right") - 1
        left = replace(self, count=self.count.copy(), sums=self.sums.copy())
        left.count[entries] -= count[query]
        left.sums[:, entries] -= sums[:, query]
        # Rounding must not take all the weight of the rows that stay.
        left.sums[:1, entries] = np.maximum(left.sums[:1, entries], _ROUNDING * sums[:1, query])
        return left.only(left.count > 0)

    def detached(self) -> Self:
        """A table that holds only the points it refers to, to be sent to another process."""
        point, used = _renumbered(self.point, len(self.points.row))
        return replace(self, point=point, points=self.points.take(used))

    def only(self, keep: BoolArray) -> Self:
        """Some of the entries."""
        kept = np.flatnonzero(keep)
        return self._entries(kept, np.searchsorted(kept, self.offsets))

    def _entries(self, chosen: IntArray | slice, offsets: IntArray) -> Self:
        distance, point, count = self.distance[chosen], self.point[chosen], self.count[chosen]
        return type(self)(offsets, distance, point, count, self.sums[:, chosen], self.points)


def merge(pieces: Sequence[tuple[IntArray, NeighborTable]], queries: int, k: int) -> NeighborTable:
    """One table for k from detached pieces, each given with the numbers of its queries.

    Pieces may hold different queries, or the same queries' neighbours in different shards.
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
    order = _interleave(joined.offsets, query, joined.distance)
    return joined._entries(order, joined.offsets).trimmed(k).detached()


@kernel
def _renumbered(point: IntArray, points: int) -> tuple[IntArray, IntArray]:
    """Each entry's place among the points in use, and those points, as they are first met."""
    seen = np.zeros(points, np.int32)  # a place, counted from 1
    place, used, size = np.empty(len(point), np.int64), np.empty(len(point), np.int64), 0
    for entry in range(len(point)):
        if not seen[point[entry]]:
            used[size] = point[entry]
            seen[point[entry]] = size = size + 1
        place[entry] = seen[point[entry]] - 1
    return place, used[:size]


@kernel
def _interleave(offsets: IntArray, query: IntArray, distance: FloatArray) -> IntArray:
    """The order by query, then distance, of entries that come in sorted runs."""
    order, filled = np.empty(len(query), np.int64), offsets[:-1].copy()
    start = 0
    while start < len(query):
        owner, stop = query[start], start + 1
        while stop < len(query) and query[stop] == owner and distance[stop] >= distance[stop - 1]:
            stop += 1
        old, new = filled[owner] - 1, stop - 1
        while new >= start:
            place = old + new - start + 1
            if old >= offsets[owner] and distance[order[old]] > distance[new]:
                order[place] = order[old]
                old -= 1
            else:
                order[place] = new
                new -= 1
        filled[owner] += stop - start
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
        start, stop, rows = offsets[query], offsets[query + 1], 0
        for entry in range(start, stop):
            rows += count[entry]
            if rows >= k:
                stop = end_of_tie(distance[:stop], entry)
                break
        keep[start:stop] = True
    return keep


@kernel
def _first_rows(
    offsets: IntArray, distance: FloatArray, row: IntArray, k: int
) -> tuple[FloatArray, IntArray]:
    distances, rows = np.empty((len(offsets) - 1, k)), np.empty((len(offsets) - 1, k), np.int64)
    for query in range(len(rows)):
        entry, filled = offsets[query], 0
        while filled < k and entry < offsets[query + 1]:
            end, before = end_of_tie(distance[: offsets[query + 1]], entry), filled
            for tied in range(entry, end):  # insert each, dropping whatever passes place k
                if row[tied] < 0 or (filled == k and row[tied] > rows[query, k - 1]):
                    continue
                filled = min(filled + 1, k)
                place = filled - 1
                while place > before and rows[query, place - 1] > row[tied]:
                    rows[query, place] = rows[query, place - 1]
                    place -= 1
                rows[query, place], distances[query, filled - 1] = row[tied], distance[entry]
            entry = end
    return distances, rows
