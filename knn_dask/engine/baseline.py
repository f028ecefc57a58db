"""The automatic rule's baseline, and the adjusted labels of the rows that correct it.

answer = baseline(query) + sum of weight * (adjusted label - baseline(query))
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.search import SearchResult
from knn_dask.learners.transform import Transform, apply_in_turn, require_indices, require_shape
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import BASELINE
from knn_dask.tables.targets import Target


@dataclass(frozen=True)
class OutputDecoder(Transform):
    """Maps the models' outputs to the class probabilities, or to a number in the user's units.

    Element c of an answer is ``offset[c] + scale[c] * outputs[source[c]]``. Rare classes share an
    output, which bounds what is stored with each row. With no outputs the answer is the offset.
    """

    source: IntArray
    scale: FloatArray
    offset: FloatArray

    @classmethod
    def constant(cls, answer: FloatArray) -> Self:
        return cls(np.zeros(len(answer), np.int64), np.zeros(len(answer)), answer)

    def __call__(self, values: FloatArray) -> FloatArray:
        if not values.shape[1]:
            return np.tile(self.offset, (len(values), 1))
        return np.asarray(self.offset + self.scale * values.take(self.source, axis=1))

    def answers(self, outputs: FloatArray, target: Target) -> FloatArray:
        """The baseline's answers, (rows, width), under the target's class weights."""
        return target.in_range(target.reweighted(self(outputs)))

    def with_new_classes(self, positions: IntArray, width: int, probability: float) -> Self:
        """The known classes move to these `positions`, and each new one gets this probability."""
        source, scale = np.zeros(width, np.int64), np.zeros(width)
        offset = np.full(width, probability)
        source[positions] = self.source
        scale[positions] = self.scale
        offset[positions] = self.offset
        return replace(self, source=source, scale=scale, offset=offset)

    def layout(self, given: Layout) -> Layout:
        require_shape((len(self.source),), self.source, self.scale, self.offset)
        require_indices(self.source, 0, max(given.width, 1))
        return Layout(len(self.source))


@dataclass(frozen=True)
class Baseline:
    """The answer to a query before any training row is consulted."""

    #: From encoded rows to outputs. There are none if the baseline is constant.
    models: Sequence[Transform]
    decoder: OutputDecoder

    def attach(self, rows: Rows) -> Rows:
        """Give rows that no model was trained on their `baseline`."""
        if not self.models:
            return rows
        values = np.require(rows.values, np.float64, ["C", "W"])
        return rows.with_baseline(apply_in_turn(self.models, values))


def adjust(
    labels: NDArray[Any], own_baseline: FloatArray, query_baseline: FloatArray, target: Target
) -> FloatArray:
    """Each row's label, plus the query's baseline, less its own, kept in range: (rows, width)."""
    return target.in_range(target.true_answers(labels) + (query_baseline - own_baseline))


def adjusted_less_baseline(decoder: OutputDecoder, result: SearchResult) -> FloatArray:
    """For each entry, (entries, width): its adjusted label less its query's baseline."""
    table, target = result.table, result.target
    has_models = result.queries.baseline is not None
    outputs = table.row_data(BASELINE) if has_models else np.empty((len(table.distance), 0))
    query_baseline = decoder.answers(result.queries.baseline_or_empty, target)[table.query]
    labels = table.label if target.n_classes else table.value
    adjusted = adjust(labels, decoder.answers(outputs, target), query_baseline, target)
    return adjusted - query_baseline


def correction(decoder: OutputDecoder, result: SearchResult) -> FloatArray:
    """What the rows add to each query's baseline, (queries, width)."""
    terms = result.weights()[:, None] * adjusted_less_baseline(decoder, result)
    return result.table.sum_by_query(terms)
