"""A fitted model, and reading its training rows back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.baseline import Baseline
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_metadata import RowIds, RowMetadata
from knn_dask.engine.statistics import Estimate, FeatureStatistics, Neighborhoods
from knn_dask.engine.training_index import INDEX_COPIES
from knn_dask.engine.view import View
from knn_dask.learners.transform import Transform
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import broadcast
from knn_dask.parallel.shards import ShardedRows
from knn_dask.parallel.tasks import Task, task, tree_reduce
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target, require_classes


@dataclass(frozen=True)
class SourceFile:
    """A file that a model has learned from. Its rows have the numbers `range(start, stop)`."""

    digest: str
    start: int
    stop: int
    #: Those that `remove` has taken out, in ascending order.
    removed: tuple[int, ...] = ()


@dataclass(frozen=True)
class Origin:
    """What a model remembers of its input, so that further files are read in the same way."""

    #: The columns of the labels, the identifiers, the weights, the groups and the times.
    target: str | None = None
    id: str | None = None
    weights: str | None = None
    groups: str | None = None
    time: str | None = None
    missing: tuple[str, ...] = ()
    date_order: str | None = None
    #: What a numeric target is written with: "" for nothing, None if unknown.
    target_unit: str | None = None
    #: The files of `fit` and `update`, so that none is added twice.
    files: tuple[SourceFile, ...] = ()
    #: The name of the input of `fit`, without any URL's credentials or query. None in Python.
    source: str | None = None
    #: The ISO date of the fit. Both are None in a model of knn-dask 0.1 or 0.2.
    fitted_on: str | None = None
    #: The release that fitted the model, if it was given groups or times and did not store them.
    metadata_lost_by: str | None = None


@dataclass(frozen=True)
class UpdateHistory:
    """What `update` has added to a model since it was fitted."""

    rows: int = 0
    #: The reasons for a refit that those rows gave.
    findings: tuple[str, ...] = ()
    #: Of the paths and bytes that each `update` of knn-dask 0.2 added.
    digests: tuple[str, ...] = ()

    def with_findings(self, findings: Sequence[str]) -> Self:
        return replace(self, findings=tuple(dict.fromkeys([*self.findings, *findings])))


@dataclass(frozen=True)
class Model:
    """All that fitting produces, and all that a model folder stores. `predict.py` uses it."""

    schema: Schema
    target: Target
    #: The encoded training rows. Each keeps its number for as long as the model lives.
    rows: ShardedRows
    #: The number for the next row that is added. No number is used twice.
    next_row: int
    #: One view with one member, except in the automatic models of knn-dask 0.1 and 0.2.
    views: Sequence[View]
    #: What the automatic rule's rows correct. Without it, the rows' vote is the answer.
    baseline: Baseline | None = None
    #: The share of the baseline's held-out error that the rows remove.
    neighbor_gain: float = 0.0
    #: Applied to the vote, in the automatic models of knn-dask 0.2.
    calibration: Sequence[Transform] = ()
    ids: RowIds | None = None
    #: What relearning needs besides the rows. The weights are not here, but in `rows`.
    metadata: RowMetadata = field(default_factory=RowMetadata)
    #: Each column's share of the distance between two rows, if that was learned.
    distance_shares: FloatArray | None = None
    #: These cost a search or a pass over the rows. If fitting did not need them, the estimator
    #: adds them on first use.
    estimate: Estimate | None = None
    #: Each column's share of the loss that shuffling it adds, in an automatic model.
    importances: FloatArray | None = None
    feature_statistics: FeatureStatistics | None = None
    origin: Origin = field(default_factory=Origin)
    updates: UpdateHistory = field(default_factory=UpdateHistory)

    @classmethod
    def from_dataset(cls, dataset: Dataset, views: Sequence[View]) -> Self:
        next_row = int(dataset.numbers[-1]) + 1
        target = views[0].index.target
        metadata = replace(dataset.metadata, weights=None)
        return cls(dataset.schema, target, dataset.rows, next_row, views, metadata=metadata)

    @property
    def classes(self) -> NDArray[Any]:
        return require_classes(self.target).classes

    @property
    def layout(self) -> Layout:
        return self.schema.layout

    @property
    def n_shards(self) -> int:
        return len(self.rows.sizes)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def rows_have_weight(self) -> bool:
        return self.views[0].members[0].rule.has_weight

    @property
    def nbytes(self) -> int:
        """About what the rows and their indexes take in memory."""
        return self.rows.nbytes + INDEX_COPIES * sum(view.index.nbytes for view in self.views)

    @property
    def neighborhoods(self) -> Neighborhoods | None:
        """Those of the held-out rows."""
        held_out = self.estimate and self.estimate.held_out
        return held_out.neighborhoods if held_out else None

    @property
    def statistics(self) -> FeatureStatistics:
        """For code that is only given models that have them."""
        assert self.feature_statistics is not None
        return self.feature_statistics

    def persisted(self) -> Self:
        """Ready for many blocks: shards that the workers have room for are indexed only once."""
        views = [replace(view, index=view.index.persisted(len(self.views))) for view in self.views]
        return replace(self, views=views)

    def count_categories(self) -> IntArray:
        """The number of rows with each code of each nominal column, one column after another."""
        if not (levels := self.schema.levels):
            return np.zeros(0, np.int64)
        by_shard = self.rows.shards.map(partial(_count_codes, levels)).gather()
        return np.asarray(np.sum(by_shard, axis=0))

    def training_dataset(self) -> Dataset:
        """The model's rows with their weights, groups and times."""
        by_shard = self.rows.shards.map(attrgetter("label", "number", "weight")).gather()
        shard_labels, shard_numbers, shard_weights = zip(*by_shard, strict=True)
        labels, numbers = np.concatenate(shard_labels), np.concatenate(shard_numbers)
        weights = None if shard_weights[0] is None else np.concatenate(shard_weights)
        metadata = replace(self.metadata, weights=weights)
        return Dataset(self.schema, self.target, labels, numbers, self.rows, metadata)


def _count_codes(levels: tuple[int, ...], rows: Rows) -> IntArray:
    columns = zip(rows.values.T[-len(levels) :], levels, strict=True)
    return np.concatenate([np.bincount(c.astype(np.int64), minlength=n) for c, n in columns])


class RowFinder:
    """Makes tasks that look training rows up by their numbers."""

    def __init__(self, rows: ShardedRows) -> None:
        shards = rows.shards
        self._shards = shards.items if shards.lazy else [broadcast(shards.items[0])]

    def task(self, numbers: Any) -> Task:
        """The rows that have any of the `numbers`, which are a value, a call or a task."""
        return tree_reduce(_joined, [task(_rows_with, shard, numbers) for shard in self._shards])


def _rows_with(rows: Rows, numbers: IntArray) -> Rows:
    wanted = np.unique(numbers)
    positions = np.minimum(np.searchsorted(rows.number, wanted), len(rows) - 1)
    return rows[positions[rows.number[positions] == wanted]]


def _joined(*blocks: Rows) -> Rows:
    return Rows.concatenate(blocks)
