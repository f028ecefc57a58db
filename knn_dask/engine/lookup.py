"""Reading a model's own training rows back."""

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.row_facts import RowFacts
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import broadcast
from knn_dask.parallel.shards import ShardedRows
from knn_dask.parallel.tasks import Task, task, tree_reduce


def row_numbers(rows: ShardedRows) -> IntArray:
    return _gathered(rows, "number")


def dataset_of(model: Model, facts: RowFacts | None = None) -> Dataset:
    """The model's rows as a data set. Of the `facts`, a model itself keeps only the weights."""
    labels = _gathered(model.rows, "label")
    facts = facts or RowFacts.of(len(labels), _gathered(model.rows, "mass"))
    return Dataset(model.schema, model.target, labels, model.rows, facts)


def _gathered(rows: ShardedRows, field: str) -> NDArray[Any]:
    return np.concatenate(rows.shards.map(attrgetter(field)).gather())


class RowFinder:
    """Finds training rows by their numbers, in tasks."""

    def __init__(self, rows: ShardedRows) -> None:
        shards = rows.shards
        self._shards = shards.items if shards.lazy else [broadcast(shards.items[0])]

    def task(self, numbers: Any) -> Task:
        """The rows that have any of the `numbers`, given as a value, a call or a task."""
        return tree_reduce(_joined, [task(_having, shard, numbers) for shard in self._shards])


def values_of(found: Rows, numbers: IntArray) -> FloatArray:
    """From what a `RowFinder` found, a line for each of the numbers."""
    return found.values[np.searchsorted(found.number, numbers)]


def _having(rows: Rows, numbers: IntArray) -> Rows:
    wanted = np.unique(numbers)
    places = np.minimum(np.searchsorted(rows.number, wanted), len(rows) - 1)
    return rows[places[rows.number[places] == wanted]]


def _joined(*blocks: Rows) -> Rows:
    return Rows.joined(blocks)
