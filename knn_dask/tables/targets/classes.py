"""Classes as a target: their labels, their weights, and votes as probabilities."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.jit import kernel
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules import class_vote
from knn_dask.rules.base import one_hot
from knn_dask.rules.vote import Ballot, Ks
from knn_dask.tables.targets.base import Target
from knn_dask.tables.targets.labels import class_weights, encode_labels


@dataclass(frozen=True)
class Classes(Target):
    """A label is a position in `classes`, and an answer is the probability of each."""

    task: ClassVar[str] = "classification"
    scoring: ClassVar[str] = "accuracy"

    classes: NDArray[Any]
    class_weight: FloatArray

    @classmethod
    def encode(cls, y: Any) -> tuple["Classes", IntArray]:
        classes, labels = encode_labels(y)
        return cls(classes, np.ones(len(classes))), labels

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    def weighted(
        self, class_weight: Any, labels: IntArray, weights: FloatArray | None
    ) -> "Classes":
        sizes = np.bincount(labels, weights, self.n_classes)
        return Classes(self.classes, class_weights(class_weight, self.classes, sizes))

    def decode(self, labels: IntArray) -> NDArray[Any]:
        return self.classes[labels]

    def combine(self, table: NeighborTable, ballot: Ballot, ks: Ks) -> FloatArray:
        return class_vote.probabilities(table, ballot, ks, self.class_weight)

    def influence(self, table: NeighborTable, ballot: Ballot, k: int) -> FloatArray:
        return class_vote.influence(table, ballot, k, self.class_weight)

    def entry_labels(self, table: NeighborTable) -> IntArray:
        return table.label

    def columns(self, answers: FloatArray) -> Answer:
        rows = np.arange(len(answers))
        winner = answers.argmax(axis=1)
        others = answers.copy()
        others[rows, winner] = 0.0
        margin = answers[rows, winner] - others[rows, others.argmax(axis=1)]
        return {"proba": answers, "prediction": self.classes[winner], "margin": margin}

    def ideal(self, labels: IntArray) -> FloatArray:
        return one_hot(labels, self.n_classes)

    def constant_answer(self, labels: IntArray, weights: FloatArray | None) -> FloatArray:
        sizes = np.bincount(labels, weights, self.n_classes)
        return sizes / float(sizes.sum())

    def strata(self, labels: IntArray) -> IntArray:
        return labels

    def importance(self, labels: IntArray) -> FloatArray:
        return self.class_weight[labels]

    def sum_losses(
        self, answers: FloatArray, labels: IntArray, weights: FloatArray, part: IntArray, parts: int
    ) -> FloatArray:
        sums = np.zeros((parts, answers.shape[1], self.n_classes, len(ClassTotals._fields) - 1))
        _add_losses(np.require(answers, float, ["C", "W"]), labels, weights, part, sums)
        return sums

    def totals(self, sums: FloatArray) -> "ClassTotals":
        weight, hits, squared_error = np.moveaxis(sums, -1, 0)
        return ClassTotals(weight, hits, squared_error, self.class_weight)


class ClassTotals(NamedTuple):
    """Weighted sums over scored rows. The last axis is the rows' true class."""

    weight: FloatArray
    hits: FloatArray
    squared_error: FloatArray
    class_weight: FloatArray | float = 1.0


@kernel
def _add_losses(
    answers: FloatArray, labels: IntArray, weights: FloatArray, part: IntArray, sums: FloatArray
) -> None:
    for query in range(len(labels)):
        label, weight = labels[query], weights[query]
        for k in range(answers.shape[1]):
            own = answers[query, k, label]
            square = 0.0
            beaten = False
            for c in range(answers.shape[2]):
                share = answers[query, k, c]
                square += share * share
                beaten |= share > own or (share == own and c < label)
            sums[part[query], k, label, 0] += weight
            sums[part[query], k, label, 1] += 0.0 if beaten else weight
            sums[part[query], k, label, 2] += weight * (square - 2 * own + 1)


def require_classes(target: Target, needed_by: str = "This") -> Classes:
    if not isinstance(target, Classes):
        raise InputError(f"{needed_by} needs classes, but the target is a number to predict.")
    return target
