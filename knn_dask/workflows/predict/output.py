"""The columns of a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.engine.search_request import Answer
from knn_dask.io.queries import Queries
from knn_dask.workflows.predict.counts import ChunkCounts


@dataclass(frozen=True)
class Extras:
    """Columns beyond the prediction and the probabilities.

    Attributes:
        margin: Add the highest probability minus the second highest.
        abstain_below: Leave the prediction empty where that margin is smaller than this.
        triples: Add the neutrosophic truth, indeterminacy and falsity.
        explain: Add this many of the training rows that weighed most.
    """

    margin: bool = False
    abstain_below: float | None = None
    triples: bool = False
    explain: int = 0

    def __post_init__(self) -> None:
        if self.abstain_below is not None and not 0 <= self.abstain_below <= 1:
            raise InputError(
                f"--abstain-below takes a margin from 0 to 1, not {self.abstain_below}."
            )
        if self.explain < 0:
            raise InputError(f"--explain takes a number of rows, not {self.explain}.")


@dataclass(frozen=True)
class PartMaker:
    """Turns the answer to a chunk into a part of the output. It can be sent to workers."""

    classes: NDArray[Any]
    ids: Mapping[str, pa.DataType]
    extras: Extras

    def __call__(
        self, start: int, queries: Queries, answer: Answer
    ) -> tuple[pa.Table, ChunkCounts]:
        proba, labels, extras = answer["proba"], pa.array(self.classes), self.extras
        winner = proba.argmax(axis=1)
        answered = answer["margin"] >= (extras.abstain_below or 0)
        results = {"prediction": labels.take(pa.array(winner, mask=~answered))}
        results |= self._per_class("proba", proba)
        if extras.margin or extras.abstain_below is not None:
            results["margin"] = answer["margin"]
        if extras.abstain_below is not None:
            results["abstained"] = ~answered
        if extras.triples:
            results |= self._per_class("truth", answer["truth"])
            results |= {name: answer[name] for name in ("indeterminacy", "falsity")}
        for place in range(extras.explain):
            results |= _neighbor_columns(answer, place, labels)
        columns = {"row": np.arange(start, start + len(proba))}
        for (name, dtype), cells in zip(self.ids.items(), queries.ids, strict=True):
            while name in columns or name in results:
                name = f"input_{name}"
            columns[name] = cells.cast(dtype)
        return pa.table(columns | results), ChunkCounts.of(queries, winner, answered)

    def _per_class(self, prefix: str, values: NDArray[Any]) -> dict[str, Any]:
        return {f"{prefix}_{label}": values[:, j] for j, label in enumerate(self.classes.tolist())}


def _neighbor_columns(answer: Answer, place: int, labels: pa.Array) -> dict[str, pa.Array]:
    absent = answer["neighbor_row"][:, place] < 0
    row, label, distance, weight = (
        pa.array(answer[f"neighbor_{field}"][:, place], mask=absent)
        for field in ("row", "class", "distance", "weight")
    )
    columns = {"row": row, "label": labels.take(label), "distance": distance, "weight": weight}
    return {f"neighbor_{place + 1}_{field}": cells for field, cells in columns.items()}
