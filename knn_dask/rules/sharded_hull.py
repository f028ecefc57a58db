"""Hull tests on shards. All the tests of a block take their steps together.

In a step, every shard offers rows that a test's nearest point so far does not separate from the
query, and Wolfe's algorithm takes them in. If no shard has one, the query is outside.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.neighbors.index import Index
from knn_dask.rules.base import ShardMap
from knn_dask.rules.convex_hull import (
    INACTIVE,
    INSIDE,
    SEPARATED,
    HullTests,
    Simplices,
    class_boxes,
    entering_rows,
    take_in_rows,
)

#: More rows from a shard in one step mean fewer steps, and more traffic in each.
ROWS_PER_SHARD = 8


class _TestRows(NamedTuple):
    """Rows as (columns, rows), with the test that each belongs to and its weight."""

    test: IntArray
    columns: FloatArray
    weights: FloatArray


def sharded_class_boxes(map_shards: ShardMap, n_classes: int) -> FloatArray:
    boxes = np.array(map_shards(partial(_class_boxes, n_classes)))
    return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])


def _class_boxes(n_classes: int, index: Index) -> FloatArray:
    return class_boxes(index.by_class, n_classes)


def in_sharded_hulls(map_shards: ShardMap, tests: HullTests) -> BoolArray:
    """The result of each test. A step is one pass over the shards."""
    inside = np.zeros(len(tests.query), bool)
    undecided = np.arange(len(inside))
    length = np.full(len(inside), np.inf)
    active = _TestRows(np.empty(0, np.int64), np.empty((tests.queries.shape[1], 0)), np.empty(0))
    while len(undecided):
        offered = map_shards(partial(_offer_rows, tests, _simplices([active], length)))
        simplices = _simplices([active, *offered], length)
        status = take_in_rows(tests, simplices)
        inside[undecided] = status == INSIDE
        goes_on = status == SEPARATED
        active = _active_rows(simplices, goes_on)
        tests, undecided, length = tests.where(goes_on), undecided[goes_on], length[goes_on]
    return inside


def _offer_rows(tests: HullTests, simplices: Simplices, index: Index) -> _TestRows:
    entering = entering_rows(index.by_class, tests, simplices, ROWS_PER_SHARD)
    test, place = np.nonzero(entering >= 0)
    columns = index.by_class.columns[:, entering[test, place]]
    return _TestRows(test, columns, np.full(len(test), INACTIVE))


def _simplices(parts: Sequence[_TestRows], length: FloatArray) -> Simplices:
    test, columns, weights = (np.concatenate(one, axis=-1) for one in zip(*parts, strict=True))
    order = np.argsort(test, kind="stable")
    start = np.searchsorted(test[order], np.arange(len(length) + 1))
    return Simplices(columns.take(order, axis=1), start, weights[order], length)


def _active_rows(simplices: Simplices, goes_on: BoolArray) -> _TestRows:
    """The rows that make up the nearest points of some tests, which are numbered anew."""
    test = np.repeat(np.arange(len(goes_on)), np.diff(simplices.start))
    kept = goes_on[test] & (simplices.weights >= 0)
    new_number = np.cumsum(goes_on) - 1
    return _TestRows(new_number[test[kept]], simplices.columns[:, kept], simplices.weights[kept])
