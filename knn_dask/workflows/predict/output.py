"""From the answer to a chunk to a part of the output, and its counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import Answer, BoolArray
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.statistics import Estimate
from knn_dask.inspection.conformal import ConformalIntervals
from knn_dask.inspection.explanation import Explainer
from knn_dask.inspection.familiarity import Familiarity
from knn_dask.inspection.feature_statistics import ShiftCheck
from knn_dask.neighbors.rows import Rows
from knn_dask.workflows.predict.answers import ClassAnswers, Columns, NumberAnswers
from knn_dask.workflows.predict.bad_rows import ReadChunk, unused_name
from knn_dask.workflows.predict.counts import ChunkCounts
from knn_dask.workflows.predict.extras import Extras
from knn_dask.workflows.predict.input import PredictionInput


@dataclass(frozen=True)
class PartMaker:
    """It can be sent to workers.

    Attributes:
        id_types: Of the input's columns that are copied.
        familiarity: None for a model that has no held-out answers.
        explainer: If the training rows behind the answers are to be shown.
        estimate: If it differs for rows of the training period.
    """

    extras: Extras
    id_types: Mapping[str, pa.DataType]
    answers: ClassAnswers | NumberAnswers
    shift_check: ShiftCheck
    familiarity: Familiarity | None
    explainer: Explainer | None
    estimate: Estimate | None

    @classmethod
    def of(cls, model: Model, extras: Extras, source: PredictionInput) -> Self:
        extras.check(model.target)
        answers: ClassAnswers | NumberAnswers
        if model.target.n_classes:
            answers = ClassAnswers.of(model, extras)
        else:
            answers = NumberAnswers.of(model, extras, source.target is not None)
        watched = extras.unfamiliar or model.neighborhoods is not None
        return cls(
            extras,
            source.id_types,
            answers,
            shift_check=ShiftCheck.from_model(model),
            familiarity=Familiarity.from_model(model) if watched else None,
            explainer=Explainer.from_model(model) if extras.explain else None,
            estimate=model.estimate if model.estimate and model.estimate.same_period else None,
        )

    def outputs(self) -> Outputs:
        """What it needs of the model."""
        return Outputs(
            nearest_distance=True,
            disagreement=isinstance(self.answers.conformal, ConformalIntervals),
            n_heaviest=self.extras.explain,
            neutrosophic=self.extras.triples,
        )

    def make(
        self, chunk: ReadChunk, answer: Answer, neighbors: Rows | None
    ) -> tuple[pa.Table, ChunkCounts]:
        """`neighbors` are the training rows that the answer's explanations name."""
        queries = chunk.queries
        results, counts = self.answers(queries, answer)
        counts.rows = len(chunk.positions)
        counts.set_aside = len(chunk.bad_rows)
        counts.bad_rows = chunk.bad_rows
        counts.missing = Counter(queries.missing)
        counts.unseen = Counter(queries.unseen)
        counts.examples = queries.examples
        counts.histograms = self.shift_check.count(queries.values)
        if self.familiarity is not None:
            unfamiliar = self.familiarity.unfamiliar(queries.values, answer)
            counts.unfamiliar = int(np.count_nonzero(unfamiliar))
            if self.extras.unfamiliar:
                results["unfamiliar"] = unfamiliar
        if self.estimate is not None:
            counts.in_period = int(self.estimate.in_period(queries.values).sum())
        if self.explainer is not None and neighbors is not None:
            described = self.explainer.describe(queries.values, answer, neighbors)
            results |= _neighbor_columns(described, answer["neighbor_row"] >= 0)
        columns: Columns = {"row": chunk.positions}
        for (name, dtype), cells in zip(self.id_types.items(), queries.ids, strict=True):
            columns[unused_name(name, [*columns, *results])] = cells.cast(dtype)
        return pa.table(columns | results), counts


def _neighbor_columns(described: Mapping[str, Any], is_listed: BoolArray) -> Columns:
    """A column for each rank and field. A query with fewer rows has nulls at the last ranks."""
    arrays = {field: pa.array(cells) for field, cells in described.items()}
    positions = np.cumsum(is_listed).reshape(is_listed.shape) - 1
    return {
        f"neighbor_{rank + 1}_{field}": cells.take(
            pa.array(positions[:, rank], mask=~is_listed[:, rank])
        )
        for rank in range(is_listed.shape[1])
        for field, cells in arrays.items()
    }
