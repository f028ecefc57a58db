"""What a prediction run met and how it scored, as counts that add up over chunks."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from knn_dask.inspection.feature_statistics import Histograms
from knn_dask.tables.files.queries import MAX_UNSEEN_EXAMPLES
from knn_dask.workflows.predict.bad_rows import BadRow
from knn_dask.workflows.predict.class_scores import ClassSums
from knn_dask.workflows.predict.number_scores import NumberSums

_Sums = TypeVar("_Sums", ClassSums, NumberSums)


@dataclass
class ChunkCounts:
    """Of the rows that were answered, but for the `bad_rows`, which no total keeps.

    Attributes:
        in_period: The rows of the training period, if the model has an estimate for those.
        predicted: By the position of the class.
        missing, unseen, examples: By column name.
    """

    rows: int = 0
    abstained: int = 0
    unfamiliar: int = 0
    in_period: int = 0
    set_aside: int = 0
    predicted: Counter[int] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    histograms: Histograms | None = None
    class_sums: ClassSums | None = None
    number_sums: NumberSums | None = None
    bad_rows: list[BadRow] = field(default_factory=list)

    def add(self, other: "ChunkCounts") -> None:
        self.rows += other.rows
        self.abstained += other.abstained
        self.unfamiliar += other.unfamiliar
        self.in_period += other.in_period
        self.set_aside += other.set_aside
        self.predicted.update(other.predicted)
        self.missing.update(other.missing)
        self.unseen.update(other.unseen)
        for column, more in other.examples.items():
            self.examples[column] = sorted({*self.examples.get(column, ()), *more})[
                :MAX_UNSEEN_EXAMPLES
            ]
        if other.histograms:
            self.histograms = (
                self.histograms.plus(other.histograms) if self.histograms else other.histograms
            )
        self.class_sums = _summed(self.class_sums, other.class_sums)
        self.number_sums = _summed(self.number_sums, other.number_sums)

    def to_json(self) -> str:
        return json.dumps(vars(self), default=np.ndarray.tolist)

    @classmethod
    def from_json(cls, text: bytes) -> "ChunkCounts":
        stored = json.loads(text)
        typed = {
            "predicted": Counter({int(place): n for place, n in stored["predicted"].items()}),
            "histograms": _arrays(Histograms, stored["histograms"]),
            "class_sums": _arrays(ClassSums, stored["class_sums"]),
            "number_sums": _arrays(NumberSums, stored["number_sums"]),
            "bad_rows": [BadRow(*bad) for bad in stored["bad_rows"]],
        }
        return cls(**stored | typed)


def _summed(first: _Sums | None, second: _Sums | None) -> _Sums | None:
    if first is None or second is None:
        return first or second
    return type(first)(*map(np.add, first, second))


def _arrays(kind: type, stored: list[Any] | None) -> Any:
    return None if stored is None else kind(*map(np.array, stored))
