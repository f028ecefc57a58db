"""A number as a target: votes are weighted means."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import NeighborTable
from knn_dask.rules.vote import Ballot, Ks, as_parts, entry_weights, sum_votes
from knn_dask.tables.targets.base import Target

#: Sums of the squares of such numbers still fit float64.
LARGEST_TARGET = 1e140
_STRATA = 10


@dataclass(frozen=True)
class Numbers(Target):
    """A label is the number itself, and an answer is a predicted one.

    Attributes:
        centre: A typical label, from which deviations are summed without losing digits.
        low, high: A label beyond these votes as if it lay on them.
    """

    task: ClassVar[str] = "regression"
    scoring: ClassVar[str] = "rmse"

    centre: float
    low: float = -LARGEST_TARGET
    high: float = LARGEST_TARGET

    @classmethod
    def encode(cls, y: Any) -> tuple["Numbers", FloatArray]:
        labels = _as_numbers(y)
        return cls(float(np.median(labels))), labels

    @property
    def n_classes(self) -> int:
        return 0

    def weighted(
        self, class_weight: Any, labels: FloatArray, weights: FloatArray | None
    ) -> "Numbers":
        if class_weight is not None:
            raise InputError("Class weights need classes, but this target is a number to predict.")
        return self

    def decode(self, labels: FloatArray) -> FloatArray:
        return labels

    def as_voters(self, rows: Rows) -> Rows:
        return replace(rows, label=np.clip(rows.label, self.low, self.high))

    def combine(self, table: NeighborTable, ballot: Ballot, ks: Ks) -> FloatArray:
        grades = np.column_stack([np.ones(len(table.distance)), table.value])
        votes = sum_votes(table, ballot._replace(grades=grades), ks, 2).votes
        weight, weighted_sum = votes[..., :1], votes[..., 1:]
        means = np.full(weight.shape, self.centre)
        np.divide(weighted_sum, weight, out=means, where=weight > 0)
        return means

    def influence(self, table: NeighborTable, ballot: Ballot, k: int) -> FloatArray:
        return as_parts(table, entry_weights(table, ballot, k))

    def entry_labels(self, table: NeighborTable) -> FloatArray:
        return table.value

    def columns(self, answers: FloatArray) -> Answer:
        return {"prediction": answers[:, 0]}

    def ideal(self, labels: FloatArray) -> FloatArray:
        return labels.clip(self.low, self.high)[:, None]

    def constant_answer(self, labels: FloatArray, weights: FloatArray | None) -> FloatArray:
        return np.array([np.average(labels, weights=weights)])

    def strata(self, labels: FloatArray) -> IntArray:
        edges = np.unique(np.quantile(labels, np.arange(1, _STRATA) / _STRATA, method="lower"))
        return np.searchsorted(edges, labels)

    def importance(self, labels: FloatArray) -> FloatArray:
        return np.ones(len(labels))

    def sum_losses(
        self,
        answers: FloatArray,
        labels: FloatArray,
        weights: FloatArray,
        part: IntArray,
        parts: int,
    ) -> FloatArray:
        errors = answers[..., 0] - labels[:, None]
        deviation = (labels - self.centre)[:, None]
        terms = np.ones((1, 1)), np.abs(errors), errors**2, deviation, deviation**2
        membership = (part == np.arange(parts)[:, None]) * weights
        return np.tensordot(membership, np.stack(np.broadcast_arrays(*terms), axis=-1), 1)

    def totals(self, sums: FloatArray) -> "NumberTotals":
        return NumberTotals(*np.moveaxis(sums, -1, 0))


class NumberTotals(NamedTuple):
    """Weighted sums over scored rows. Deviations are those of the labels from the centre."""

    weight: FloatArray
    absolute_error: FloatArray
    squared_error: FloatArray
    deviation: FloatArray
    squared_deviation: FloatArray


def _as_numbers(y: Any) -> FloatArray:
    name = quoted(y.name) + " " if getattr(y, "name", None) is not None else ""
    given = np.asarray(y)
    if given.ndim != 1:
        raise InputError(f"y should be a 1d array of numbers, not of shape {given.shape}.")
    if given.dtype.kind in "cmM":
        raise InputError(f"The target {name}holds times or complex numbers; give plain numbers.")
    labels: FloatArray = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(float, copy=True)
    if len(bad := np.flatnonzero(~(np.abs(labels) <= LARGEST_TARGET))):
        found = "NaN" if pd.isna(given[bad[0]]) else quoted(given[bad[0]])
        raise InputError(
            f"The target {name}is {found} in row {bad[0]}, but regression needs numbers "
            f"under {LARGEST_TARGET:g} in size; correct the row or leave it out."
        )
    return labels
