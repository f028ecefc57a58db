"""The places that rows take in one another's lists of neighbours."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.neighbors.duplicates import row_hashes, scrambled
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable
from knn_dask.rules.base import Training

#: The place of a row that is in no list.
UNLISTED = np.iinfo(np.int64).max


class TieGroups(NamedTuple):
    """Runs of equally distant entries. Query i has the groups ``offsets[i]:offsets[i + 1]``."""

    offsets: IntArray
    distance: FloatArray
    rows: IntArray
    #: How many of the query's rows come before the group.
    nearer: IntArray
    #: The group of each entry.
    of_entry: IntArray

    @classmethod
    def of(cls, table: NeighborTable) -> "TieGroups":
        query = table.query
        opens = np.diff(query, prepend=-1) > 0
        opens[1:] |= table.distance[1:] > table.distance[:-1] * (1 + TIE_TOLERANCE)
        first = np.flatnonzero(opens)
        before = np.concatenate([[0], np.cumsum(table.count)])
        return cls(
            offsets=np.searchsorted(first, table.offsets),
            distance=table.distance[first],
            rows=np.diff(before[first], append=before[-1]),
            nearer=before[first] - before[table.offsets[query[first]]],
            of_entry=np.cumsum(opens) - 1,
        )


class Roster(NamedTuple):
    """A few facts about every training row, in this process."""

    number: IntArray
    label: IntArray
    mass: FloatArray
    #: Counted from 0, and equal for identical rows of one class.
    twins: IntArray

    @classmethod
    def of(cls, training: Training) -> "Roster":
        def collect() -> Roster:
            number, label, mass, hashes = map(
                np.concatenate, zip(*training.each(_facts), strict=True)
            )
            return cls(number, label, mass, np.unique(hashes, return_inverse=True)[1])

        return training.once("roster", collect)


def _facts(rows: Rows) -> tuple[IntArray, IntArray, FloatArray, HashArray]:
    return rows.number, rows.label, rows.mass, scrambled(row_hashes(rows.values), rows.label)


def best_places(
    training: Training, depth: int, asking: BoolArray | None = None, among: BoolArray | None = None
) -> IntArray:
    """For each row, the least k up to `depth` at which it has a share in some row's k nearest.

    `asking` and `among` are those of `Training.each_table`.
    """
    roster = Roster.of(training)
    best = np.full(len(training), UNLISTED)
    for numbers, places in training.each_table(depth, _listed_points, asking, among):
        np.minimum.at(best, roster.twins[np.searchsorted(roster.number, numbers)], places)
    return best[roster.twins]


def _listed_points(table: NeighborTable, rows: Rows) -> tuple[IntArray, IntArray]:
    """The number of a row at each of the table's points, and the point's best place."""
    groups = TieGroups.of(table)
    best = np.full(len(table.points.row), UNLISTED)
    np.minimum.at(best, table.point, groups.nearer[groups.of_entry] + 1)
    listed = best < UNLISTED
    return table.points.row[listed], best[listed]
