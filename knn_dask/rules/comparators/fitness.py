"""Scoring many settings of the fuzzy vote by leave-one-out, from neighbours that are found once."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable, merge
from knn_dask.rules.base import RowData, Training
from knn_dask.rules.class_vote import VOTE_TOLERANCE, settle_tie
from knn_dask.rules.comparators.base import FEW_KS
from knn_dask.rules.comparators.candidates import SIZES, Candidates, Falloff
from knn_dask.rules.fuzzy.keller import MEMBERSHIPS, membership_lines

#: Candidates are scored on a sample of at most this many rows. All rows remain neighbours.
SCORED_ROWS = 1000


def memberships_by_size(training: Training) -> RowData:
    """Each row's Keller memberships at every neighbourhood size, side by side."""
    lines = partial(membership_lines, range(1, SIZES + 1), training.n_classes)
    return training.once("keller-by-size", lambda: training.from_neighbors(SIZES, lines))


class _Contests(NamedTuple):
    """The queries whose outcome depends on the candidate, and the classes that could win each.

    Query i has the entries ``offsets[i]:offsets[i + 1]``, and the contenders that `contends` flags.
    """

    offsets: IntArray
    distance: FloatArray
    label: IntArray
    contends: BoolArray  # (queries, classes)
    truth: IntArray
    mass: FloatArray
    #: A line a size, which runs through each query's contenders, and for each through the entries.
    memberships: FloatArray


@dataclass(frozen=True)
class LeaveOneOut:
    """The `Fitness` of the random searches: the weight of the rows that a candidate gets right.

    Rows that fare alike under every candidate need not count.
    """

    contests: _Contests
    falloff: Falloff

    @classmethod
    def of(cls, training: Training, k: int) -> "LeaveOneOut":
        depth = max(k, FEW_KS[-1])
        rows, deep = training.once(f"scored-{depth}", lambda: _sample(training, depth))
        by_point = deep.points.data[MEMBERSHIPS].reshape(-1, SIZES, training.n_classes)
        highest = training.once(f"highest-{depth}", lambda: by_point.max(axis=1))
        table = deep.trimmed(k)
        contends = _could_win(table, highest)
        is_open = (contends.sum(axis=1) > 1) & contends[np.arange(len(rows)), rows.label]
        table = table.only(is_open[table.query])
        entry, contender = np.nonzero(contends[table.query])
        order = np.lexsort((contender, table.query[entry]))
        memberships = by_point[table.point[entry[order]], :, contender[order]]
        contests = _Contests(
            offsets=np.unique(table.offsets),
            distance=table.distance,
            label=table.label,
            contends=contends[is_open],
            truth=rows.label[is_open],
            mass=rows.mass[is_open],
            memberships=np.ascontiguousarray(memberships.T),
        )
        return cls(contests, Falloff.of(table, k))

    def __call__(self, candidates: Candidates) -> FloatArray:
        weights = self.falloff.weights(candidates.m)
        return _weigh_hits(self.contests, np.ascontiguousarray(candidates.sizes), weights)


def _sample(training: Training, depth: int) -> tuple[Rows, NeighborTable]:
    """Some rows and their neighbours, in an order of content, so that sums over them are too."""
    positions = training.sample(SCORED_ROWS)
    rows = training.take(positions)
    asking = np.zeros(len(training), bool)
    asking[positions] = True
    voters = training.with_row_data(MEMBERSHIPS, memberships_by_size(training))
    by_number = np.argsort(rows.number)
    pieces = [
        (by_number[np.searchsorted(rows.number, numbers, sorter=by_number)], table)
        for numbers, table in voters.each_table(depth, _numbered_table, asking)
    ]
    return rows, merge(pieces, len(rows), depth)


def _numbered_table(table: NeighborTable, rows: Rows) -> tuple[IntArray, NeighborTable]:
    """Without the neighbours of rows that are surrounded by one class, which always wins."""
    query = table.query
    dissent = np.bincount(query, table.label != table.label[table.offsets[query]], len(table))
    return rows.number, table.only(dissent[query] > 0).detached()


def _could_win(table: NeighborTable, highest: FloatArray) -> BoolArray:
    """The classes that each query might be given, from the points' `highest` memberships.

    A row belongs to its own class by more than half. So among neighbours of n classes, some class
    gets over 1 / 2n of the weight, and no class can win whose memberships all lie below that.
    """
    query = table.query
    present = np.zeros((len(table), highest.shape[1]), bool)
    present[query, table.label] = True
    entry, contender = np.nonzero(2 * present.sum(axis=1)[query, None] * highest[table.point] > 1)
    contends = np.zeros_like(present)
    contends[query[entry], contender] = True
    return contends


@kernel
def _weigh_hits(contests: _Contests, sizes: BoolArray, weights: FloatArray) -> FloatArray:
    offsets, distance, label, contends, truth, mass, memberships = contests
    hits = np.zeros(len(sizes))
    least = np.empty(memberships.shape[1])
    votes = np.empty(contends.shape[1])
    for candidate in range(len(sizes)):
        _least_memberships(memberships, sizes[candidate], least)
        cell = 0
        for query in range(len(truth)):
            start, stop = offsets[query], offsets[query + 1]
            top = second = 0.0
            for c in range(len(votes)):
                vote = 0.0
                if contends[query, c]:
                    for entry in range(start, stop):
                        vote += weights[candidate, entry] * least[cell]
                        cell += 1
                    second = max(second, min(top, vote))
                    top = max(top, vote)
                votes[c] = vote
            if second >= top * (1 - VOTE_TOLERANCE):
                settle_tie(votes, top, distance[start:stop], label[start:stop])
                top = votes.max()
            hits[candidate] += mass[query] if votes[truth[query]] == top else 0.0
    return hits


@inlined
def _least_memberships(memberships: FloatArray, in_use: BoolArray, least: FloatArray) -> None:
    for cell in range(len(least)):
        least[cell] = np.inf
    for size in range(len(in_use)):
        if in_use[size]:
            line = memberships[size]
            for cell in range(len(least)):
                least[cell] = line[cell] if line[cell] < least[cell] else least[cell]
