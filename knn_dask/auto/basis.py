"""The sample from which views are learned, and the linear maps of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.spaces import projections
from knn_dask.spaces.column_weights import MISMATCH_DISTANCE
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import ClipColumns, NormalScores, Projection, WeightColumns

#: A projection sees this many of the commonest categories, and at most this many directions.
_MOST_CATEGORIES, _MOST_DIRECTIONS = 1000, 200
#: A projected table may have this many cells, or as many columns as the table itself.
_PROJECTED_CELLS = 50_000_000
_PAIRS = 2000


def pair_gaps(values: FloatArray) -> FloatArray:
    """The differences between some pairs of rows, whose order is as good as random."""
    return np.abs(values[:_PAIRS] - np.roll(values[:_PAIRS], 1, axis=0))


@dataclass(frozen=True)
class Basis:
    """The sample under one scaling. Nothing here depends on the labels."""

    space: Space
    rows: Rows
    #: The rows of the whole table, which bound how wide a projection can afford to be.
    table_rows: int

    @classmethod
    def both(
        cls, sample: Rows, levels: tuple[int, ...], table_rows: int
    ) -> tuple["Basis", "Basis"]:
        """Under standard scaling, and under normal scores."""
        numeric = sample.values.shape[1] - len(levels)
        clamp = ClipColumns.fit(sample.values[:, :numeric])
        clamped = clamp.apply(sample)
        standard = scaled_space(ShardedRows.whole(clamped), levels, "standard", "manhattan")
        scaled = standard.embed(clamped)
        standard = replace(standard, steps=(clamp, *standard.steps))
        curve = NormalScores.fit(numeric, scaled)
        normal = replace(standard, steps=(*standard.steps, curve))
        return cls(standard, scaled, table_rows), cls(normal, curve.apply(scaled), table_rows)

    @property
    def numeric(self) -> int:
        return int(self.rows.values.shape[1]) - len(self.space.metric.levels)

    @cached_property
    def _categories(self) -> IntArray:
        """Each nominal cell's place in a one-hot code of all the nominal columns."""
        codes = self.rows.values[:, self.numeric :].astype(np.int64)
        return codes + self.space.metric.one_hot_offsets[:-1]

    @cached_property
    def axes(self) -> IntArray:
        counts = np.bincount(
            self._categories.ravel(), minlength=self.space.metric.one_hot_offsets[-1]
        )
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        used = np.sort(common[(counts[common] > 1) & (counts[common] < len(self.rows))])
        axes = np.full(len(counts), -1)
        axes[used] = self.numeric + np.arange(len(used))
        return axes

    @cached_property
    def features(self) -> tuple[FloatArray, FloatArray]:
        """Centred numbers and one-hot codes, cut to their principal axes if they are many.

        With them, the matrix that takes a projection of these back to one of the view's input.
        """
        lengths = np.concatenate(
            [np.ones(self.numeric), np.full((self.axes >= 0).sum(), MISMATCH_DISTANCE)]
        )
        features = np.zeros((len(self.rows), len(lengths) + 1))  # the last takes the unused codes
        features[:, : self.numeric] = self.rows.values[:, : self.numeric]
        np.put_along_axis(features, self.axes[self._categories], MISMATCH_DISTANCE, axis=1)
        features = features[:, :-1] - features[:, :-1].mean(axis=0)
        affordable = max(_PROJECTED_CELLS // self.table_rows, self.rows.values.shape[1])
        if len(lengths) <= (width := min(_MOST_DIRECTIONS, affordable)):
            return features, np.diag(lengths)
        principal = projections.principal_axes(features, width)
        return features @ principal, lengths[:, None] * principal

    @property
    def units(self) -> FloatArray:
        """What each column adds to a Manhattan distance, for each unit that it differs by."""
        return np.append(
            np.ones(self.numeric), MISMATCH_DISTANCE * np.array(self.space.metric.mismatch)
        )

    @cached_property
    def mean_gaps(self) -> FloatArray:
        """The units by which two rows differ in each column, on average."""
        gaps = pair_gaps(self.rows.values)
        gaps[:, self.numeric :] = np.sign(gaps[:, self.numeric :])
        mean: FloatArray = gaps.mean(axis=0)
        return mean

    def weighted(self, name: str, weights: FloatArray) -> Space:
        """With so much Manhattan distance for each unit that a column differs by."""
        steps = (*self.space.steps, WeightColumns(weights[: self.numeric]))
        mismatch = tuple(weights[self.numeric :].tolist())
        return Space(name, steps, Metric("manhattan", mismatch, self.space.metric.levels))

    def projected(
        self, name: str, learn: Callable[[FloatArray, IntArray], FloatArray], rows: IntArray
    ) -> Space:
        features, back = self.features
        matrix = (
            back @ learn(features[rows], self.rows.label[rows]) if back.size else np.zeros((0, 1))
        )
        projection = Projection(
            np.ascontiguousarray(matrix), self.space.metric.one_hot_offsets, self.axes
        )
        return Space(name, (*self.space.steps, projection), Metric())

    def column_shares(self, view: Space) -> FloatArray:
        """How much of the distance between two rows each column makes up in a view."""
        last = view.steps[-1]
        if isinstance(last, WeightColumns):
            shares = np.concatenate([last.weights, view.metric.mismatch])
        else:
            assert isinstance(last, Projection)
            lengths = np.append(np.linalg.norm(last.matrix, axis=1), 0.0)
            of_codes = lengths[self.axes[self._categories[:_PAIRS]]].mean(axis=0) * np.sqrt(2)
            shares = np.concatenate([lengths[: self.numeric], of_codes])
        shares *= self.mean_gaps
        return np.asarray(shares / (shares.sum() or 1.0))
