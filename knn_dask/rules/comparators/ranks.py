"""The ranks of training rows in one another's neighbour lists."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, HashArray, IntArray
from knn_dask.neighbors.duplicates import row_hashes, salted_hashes
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE, NeighborTable
from knn_dask.rules.base import RuleTrainingSet

#: The rank of a row that is no row's neighbour.
NO_RANK = np.iinfo(np.int64).max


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
    def from_table(cls, table: NeighborTable) -> "TieGroups":
        query = table.query
        starts_group = np.diff(query, prepend=-1) > 0
        starts_group[1:] |= table.distance[1:] > table.distance[:-1] * (1 + TIE_TOLERANCE)
        first = np.flatnonzero(starts_group)
        before = np.concatenate([[0], np.cumsum(table.count)])
        return cls(
            offsets=np.searchsorted(first, table.offsets),
            distance=table.distance[first],
            rows=np.diff(before[first], append=before[-1]),
            nearer=before[first] - before[table.offsets[query[first]]],
            of_entry=np.cumsum(starts_group) - 1,
        )


class TrainingRowSummary(NamedTuple):
    """The number, class, weight and point of every training row, held in this process."""

    number: IntArray
    label: IntArray
    weight: FloatArray
    #: The index of the row's point: equal for identical rows of one class.
    point: IntArray

    @classmethod
    def from_training(cls, training: RuleTrainingSet) -> "TrainingRowSummary":
        def collect() -> TrainingRowSummary:
            shards = training.map_shards(_summarize)
            number, label, weight, hashes = map(np.concatenate, zip(*shards, strict=True))
            return cls(number, label, weight, np.unique(hashes, return_inverse=True)[1])

        return training.cached("row-summary", collect)


def _summarize(rows: Rows) -> tuple[IntArray, IntArray, FloatArray, HashArray]:
    return (
        rows.number,
        rows.label,
        rows.weight_or_ones,
        salted_hashes(row_hashes(rows.values), rows.label),
    )


def best_ranks(
    training: RuleTrainingSet,
    depth: int,
    asking: BoolArray | None = None,
    among: BoolArray | None = None,
) -> IntArray:
    """For each row, the smallest k up to `depth` at which it is among some row's k nearest.

    `asking` and `among` are as in `RuleTrainingSet.map_neighbor_tables`.
    """
    summary = TrainingRowSummary.from_training(training)
    best = np.full(len(training), NO_RANK)
    for numbers, ranks in training.map_neighbor_tables(depth, _listed_points, asking, among):
        np.minimum.at(best, summary.point[np.searchsorted(summary.number, numbers)], ranks)
    return best[summary.point]


def _listed_points(table: NeighborTable, rows: Rows) -> tuple[IntArray, IntArray]:
    """Return a row number for each of the table's points, and the point's best rank."""
    groups = TieGroups.from_table(table)
    best = np.full(len(table.points.row), NO_RANK)
    np.minimum.at(best, table.point, groups.nearer[groups.of_entry] + 1)
    listed = best < NO_RANK
    return table.points.row[listed], best[listed]
