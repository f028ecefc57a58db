"""What a prediction run met and how it scored, as counts that add up over chunks."""

import json
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from knn_dask.data.schema import FIRST_CATEGORY, MISSING, UNSEEN
from knn_dask.io.queries import SHOWN_UNSEEN, Queries


@dataclass(frozen=True)
class Score:
    """How the answers compare with the labels in the input. Abstentions are not scored.

    Attributes:
        unknown_labels: The rows whose label is no class of the model. They count as wrong.
        balanced_accuracy: The mean accuracy of the classes present, unknown labels being one.
    """

    rows: int
    accuracy: float
    balanced_accuracy: float
    unknown_labels: int


@dataclass
class ChunkCounts:
    """Counts by column name (`missing`, `unseen`) and by class code (the others)."""

    rows: int = 0
    abstained: int = 0
    predicted: Counter[str] = field(default_factory=Counter)
    labelled: Counter[str] = field(default_factory=Counter)
    correct: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, queries: Queries, winner: NDArray[np.intp], answered: NDArray[np.bool_]
    ) -> "ChunkCounts":
        codes = winner + FIRST_CATEGORY
        counts = cls(len(codes), int(np.count_nonzero(~answered)), _by_code(codes[answered]))
        counts.missing = Counter(queries.missing)
        counts.unseen = Counter(queries.unseen)
        counts.examples = queries.examples
        if queries.truth is not None:
            counts.labelled = _by_code(queries.truth[answered & (queries.truth != MISSING)])
            counts.correct = _by_code(codes[answered & (queries.truth == codes)])
        return counts

    def add(self, other: "ChunkCounts") -> None:
        self.rows += other.rows
        self.abstained += other.abstained
        self.predicted.update(other.predicted)
        self.labelled.update(other.labelled)
        self.correct.update(other.correct)
        self.missing.update(other.missing)
        self.unseen.update(other.unseen)
        for column, more in other.examples.items():
            self.examples[column] = sorted({*self.examples.get(column, ()), *more})[:SHOWN_UNSEEN]

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: bytes) -> "ChunkCounts":
        counts = cls()
        counts.add(cls(**json.loads(text)))
        return counts

    def predictions_of(self, class_position: int) -> int:
        return self.predicted[str(class_position + FIRST_CATEGORY)]

    def score(self) -> Score | None:
        if not (rows := self.labelled.total()):
            return None
        recalls = [self.correct[code] / count for code, count in sorted(self.labelled.items())]
        accuracy = self.correct.total() / rows
        return Score(rows, accuracy, float(np.mean(recalls)), self.labelled[str(UNSEEN)])


def _by_code(codes: NDArray[np.integer]) -> Counter[str]:
    counts = np.bincount(codes)
    return Counter({str(code): int(counts[code]) for code in np.flatnonzero(counts)})
