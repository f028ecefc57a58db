"""How much the nearest rows disagree about a number."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.search_request import Found
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.rows import Rows
from knn_dask.tables.targets.base import Target
from knn_dask.tables.targets.numbers import Numbers

DISAGREEMENT = "disagreement"
_SQUARES = "squared deviations"


class Disagreement(Output):
    """`disagreement`: the standard deviation of the nearest rows' labels, averaged over searches.

    It reads a fixed number of rows, since the one or two that may be best for a vote say little
    about spread.
    """

    least_depth: ClassVar[int] = 16

    def prepared(self, index: TrainingIndex) -> TrainingIndex:
        # An entry has only the mean label of identical rows, which may disagree among themselves.
        squares = index.indexes.map(partial(_mean_squares, index.target), index.rows.shards)
        # Those means are each shard's own, so they do not hold for rows regrouped by place.
        return replace(index, placement=None).with_row_data(_SQUARES, squares)

    def of_search(self, found: Found) -> Answer:
        table = found.table.trimmed(self.least_depth)
        total = partial(np.bincount, table.query, minlength=len(table))
        mass = total(table.mass)
        mean = total(table.sums[1]) / mass - _centre(found.target)
        mean_square = total(table.mass * table.row_data(_SQUARES)[:, 0]) / mass
        return {DISAGREEMENT: np.sqrt(np.maximum(mean_square - mean**2, 0))}

    def finish(self, answers: Sequence[Answer]) -> Answer:
        return {DISAGREEMENT: np.mean([answer[DISAGREEMENT] for answer in answers], axis=0)}


def _mean_squares(target: Target, index: Index, rows: Rows) -> FloatArray:
    """For each row, the mean squared deviation of its point's labels from the target's centre."""
    squares = (target.as_voters(rows).label - _centre(target)) ** 2
    point = index.point_of_row
    means: FloatArray = np.bincount(point, rows.mass * squares) / np.bincount(point, rows.mass)
    return means[point, None]


def _centre(target: Target) -> float:
    assert isinstance(target, Numbers)
    return target.centre
