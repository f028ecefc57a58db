"""From the answer to a chunk to a part of the output, and its counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.lookup import values_of
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.outputs.disagreement import Disagreement
from knn_dask.engine.outputs.explanation import Explanation
from knn_dask.engine.outputs.nearness import Nearness
from knn_dask.engine.outputs.triples import Triples
from knn_dask.engine.row_ids import RowIds
from knn_dask.inspection.background import Background
from knn_dask.inspection.conformal import Intervals
from knn_dask.inspection.familiarity import Familiarity
from knn_dask.inspection.likeness import Likeness
from knn_dask.inspection.shift import ShiftCheck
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
        row_ids: Of the training rows, if they are to be shown.
    """

    extras: Extras
    id_types: Mapping[str, pa.DataType]
    answers: ClassAnswers | NumberAnswers
    shift_check: ShiftCheck
    familiarity: Familiarity | None
    likeness: Likeness
    row_ids: RowIds | None

    @classmethod
    def of(cls, background: Background, extras: Extras, source: PredictionInput) -> Self:
        model = background.model
        extras.check(model.target)
        answers: ClassAnswers | NumberAnswers
        if model.target.n_classes:
            answers = ClassAnswers.of(background, extras)
        else:
            answers = NumberAnswers.of(background, extras, source.target is not None)
        watched = extras.unfamiliar or background.surroundings() is not None
        return cls(
            extras,
            source.id_types,
            answers,
            ShiftCheck.of(model, background.ranges()),
            background.familiarity() if watched else None,
            Likeness.of(model, background.ranges()),
            background.ids if extras.explain else None,
        )

    def outputs(self) -> list[Output]:
        """What it needs of the model."""
        outputs: list[Output] = [Nearness()]
        if isinstance(self.answers.conformal, Intervals):
            outputs.append(Disagreement())
        if self.extras.explain:
            outputs.append(Explanation(self.extras.explain))
        if self.extras.triples:
            outputs.append(Triples())
        return outputs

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
            counts.in_period = int(self.familiarity.surroundings.in_period(queries.values).sum())
            if self.extras.unfamiliar:
                results["unfamiliar"] = unfamiliar
        if neighbors is not None:
            for place in range(self.extras.explain):
                results |= self._neighbor_columns(queries.values, answer, place, neighbors)
        columns: Columns = {"row": chunk.positions}
        for (name, dtype), cells in zip(self.id_types.items(), queries.ids, strict=True):
            columns[unused_name(name, [*columns, *results])] = cells.cast(dtype)
        return pa.table(columns | results), counts

    def _neighbor_columns(
        self, queries: FloatArray, answer: Answer, place: int, neighbors: Rows
    ) -> Columns:
        numbers = answer["neighbor_row"][:, place]
        absent = numbers < 0
        row, label, distance, weight = (
            pa.array(answer[f"neighbor_{field}"][:, place], mask=absent)
            for field in ("row", "label", "distance", "weight")
        )
        near_in = np.full(len(numbers), None)
        near_in[~absent] = self.likeness.near_in(
            queries[~absent], values_of(neighbors, numbers[~absent])
        )
        columns = {"row": row}
        if self.row_ids is not None:
            columns["id"] = self.row_ids.named(numbers)
        columns |= {
            "label": self.answers.labels(label),
            "distance": distance,
            "weight": weight,
            "near_in": pa.array(near_in, pa.string()),
        }
        return {f"neighbor_{place + 1}_{field}": cells for field, cells in columns.items()}
