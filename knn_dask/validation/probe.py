"""A quick k-NN with learned column weights, for asking questions about a table."""

from dataclasses import dataclass, replace

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.weighted import Weighted
from knn_dask.spaces.column_weights import MISMATCH_DISTANCE, nca_weights
from knn_dask.spaces.scaling import scaled_space
from knn_dask.spaces.space import Space
from knn_dask.spaces.transforms import NormalScores, WeightColumns, ZeroColumns
from knn_dask.tables.targets import Target
from knn_dask.validation.scoring import RuleAtKs, Scorer
from knn_dask.validation.splits import distinct_rows

_MOST_ROWS, _MOST_CELLS = 30_000, 3_000_000
_VOTES = RuleAtKs(Weighted("dudani"), (2, 5, 12, 30, 80))


@dataclass(frozen=True)
class Probe:
    """A sample of a data set's distinct rows, in an order that only their content decides.

    Attributes:
        positions: Of its rows in the data set.
    """

    positions: IntArray
    rows: Rows
    layout: Layout
    target: Target

    @classmethod
    def of(cls, dataset: Dataset, most: int = _MOST_ROWS) -> "Probe":
        affordable = _MOST_CELLS // max(dataset.rows.width, dataset.target.width)
        sample = dataset.sample(min(most, max(affordable, 500)), among=distinct_rows(dataset))
        positions = dataset.in_hash_order(sample)
        taken = dataset.rows.take(positions)
        rows = Rows(taken.values, taken.label, np.arange(len(taken)))
        return cls(positions, rows, dataset.layout, dataset.target)

    def muting(self, features: BoolArray) -> "Probe":
        return replace(self, rows=ZeroColumns(features).apply(self.rows))

    def along(self, places: IntArray) -> "Probe":
        """With these, one for each of its rows, as the only feature."""
        rows = replace(self.rows, values=places[:, None].astype(float))
        return replace(self, rows=rows, layout=Layout(1, ()))

    def answers(self, train: BoolArray, test: BoolArray) -> FloatArray:
        """For the `test` rows, at several k: (rows, ks, width)."""
        known = self.rows[train]
        (index,) = TrainingIndex.build(
            ShardedRows.whole(known), self.layout, [self._space(known)], self.target
        )
        return Scorer(index, ShardedRows.whole(self.rows[test])).answers([_VOTES])[0]

    def losses(self, train: BoolArray, test: BoolArray) -> FloatArray:
        """The squared error of each `test` row at several k: (rows, ks)."""
        errors = (
            self.answers(train, test) - self.target.true_answers(self.rows.label[test])[:, None]
        )
        losses: FloatArray = (errors**2).sum(axis=2)
        return losses

    def _space(self, rows: Rows) -> Space:
        numeric, levels = self.layout
        filling = scaled_space(ShardedRows.whole(rows), levels, None, "manhattan")
        filled = filling.embed(rows)
        scores = NormalScores.fit(numeric, filled)
        in_strata = replace(scores.apply(filled), label=self.target.strata(rows.label))
        weights = nca_weights(in_strata, numeric)
        mismatch = MISMATCH_DISTANCE * weights[numeric:] * filling.metric.mismatch
        metric = Metric("manhattan", tuple(mismatch.tolist()), levels)
        return Space("probe", (*filling.steps, scores, WeightColumns(weights[:numeric])), metric)


def at_best_k(losses: FloatArray) -> FloatArray:
    return losses[:, losses.sum(axis=0).argmin()]


def clearly_greater(losses: FloatArray, others: FloatArray, margin: float) -> bool:
    """Whether rows' losses exceed others on the same rows by this share, and beyond noise."""
    excess = losses - others
    noise = 2.5 * excess.std() / np.sqrt(len(excess))
    return bool(excess.mean() > max(noise, margin * others.mean()))
