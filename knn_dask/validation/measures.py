"""Every measure of how good answers are, each defined once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import amount
from knn_dask.engine.statistics import HeldOut
from knn_dask.tables.targets import (
    ClassificationTarget,
    ClassTotals,
    NumberTotals,
    RegressionTarget,
    Target,
)

#: Log loss counts a probability under this as this, as scikit-learn does.
_LEAST_PROBABILITY = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Scored:
    """Rows with their true labels, the answers given, (rows, width), and their weights."""

    target: Target
    labels: NDArray[Any]
    answers: FloatArray
    weights: FloatArray

    @classmethod
    def from_held_out(cls, held_out: HeldOut, target: Target) -> "Scored":
        return cls(target, held_out.labels, held_out.answers, held_out.weights)

    @cached_property
    def totals(self) -> Any:
        """Without class weights: a score says what happened, not what was preferred."""
        plain = self.target.weighted(None, self.labels, None)
        one_part = np.zeros(len(self.labels), np.int64)
        sums = plain.sum_losses(self.answers[:, None], self.labels, self.weights, one_part, 1)
        return plain.totals(sums[0, 0])

    def scores(self) -> dict[str, float]:
        """Every measure of the task. Those that these rows leave undefined are NaN."""
        return {name: one.score(self) for name, one in measures_of(self.target.task).items()}


@dataclass(frozen=True)
class Measure:
    """How a score is computed, ranked and shown.

    Attributes:
        of_totals: From sums that add up over blocks of rows. Only such a measure can choose k.
        of_rows: For a measure that needs all the rows at once.
        factor: Turns stored values into displayed ones.
        decimals: None for a measure in the target's unit, which is shown to about four digits.
        limits: The least and the greatest value that it can have.
    """

    noun: str
    task: str
    of_totals: Callable[[Any], FloatArray] | None = None
    of_rows: Callable[[Scored], float] | None = None
    lower_is_better: bool = False
    needs_probabilities: bool = False
    unit: str = ""
    factor: float = 1
    decimals: int | None = 3
    limits: tuple[float, float] = (0, 1)

    @property
    def title(self) -> str:
        return f"{self.noun[0].upper()}{self.noun[1:]} {self.unit}".strip()

    @property
    def sign(self) -> int:
        """Multiplied by this, higher is better."""
        return -1 if self.lower_is_better else 1

    def show(self, value: float, sign: str = "") -> str:
        if self.decimals is not None:
            return f"{value * self.factor:{sign}z.{self.decimals}f}"
        return amount(value, sign)

    def show_with_unit(self, value: float) -> str:
        """As `show`, with any percent sign, and a dash for an undefined score."""
        if np.isnan(value):
            return "-"
        return f"{value * self.factor:z.1f}%" if self.unit == "%" else self.show(value)

    def score(self, scored: Scored) -> float:
        if self.of_rows is not None:
            return self.of_rows(scored)
        assert self.of_totals is not None
        return float(self.of_totals(scored.totals))


def _ratio(sums: FloatArray, weight: FloatArray) -> FloatArray:
    return np.asarray(sums / np.where(weight > 0, weight, 1.0))


def _mean_over_classes(sums: FloatArray, totals: ClassTotals) -> FloatArray:
    weight = totals.weight * totals.class_weight
    return _ratio((sums * totals.class_weight).sum(axis=-1), weight.sum(axis=-1))


def accuracy(totals: ClassTotals) -> FloatArray:
    return _mean_over_classes(totals.hits, totals)


def balanced_accuracy(totals: ClassTotals) -> FloatArray:
    """Mean recall of the classes that occur."""
    recall = _ratio(totals.hits, totals.weight)
    return _ratio(recall.sum(axis=-1), np.count_nonzero(totals.weight, axis=-1))


def brier_score(totals: ClassTotals) -> FloatArray:
    """Squared error summed over the classes, from 0 to 2, averaged over the rows."""
    return _mean_over_classes(totals.squared_error, totals)


def cohen_kappa(scored: Scored) -> float:
    """Agreement beyond chance (the geometric paper's Eq. 13)."""
    predicted = np.bincount(scored.answers.argmax(axis=1), scored.weights, scored.target.width)
    return kappa_from_totals(scored.totals, predicted.astype(float))


def kappa_from_totals(totals: ClassTotals, predicted: FloatArray) -> float:
    """`predicted` is the weight of the rows that were given each class."""
    chance = float(totals.weight @ predicted / totals.weight.sum() / predicted.sum())
    return np.nan if chance >= 1 else float(accuracy(totals) - chance) / (1 - chance)


def macro_auc(scored: Scored) -> float:
    """Mean one-against-the-rest area under the ROC curve, over the classes that occur."""
    present = np.unique(scored.labels)
    if len(present) < 2:
        return np.nan
    areas = []
    for c in present:
        level = np.unique(scored.answers[:, c], return_inverse=True)[1]
        own = np.bincount(level, scored.weights * (scored.labels == c))
        others = np.bincount(level, scored.weights * (scored.labels != c))
        areas.append(own @ (np.cumsum(others) - others / 2) / own.sum() / others.sum())
    return float(np.mean(areas))


def grade_advantage(scored: Scored) -> float:
    """The true class's share of itself and its strongest rival, in percent (Eq. 10)."""
    is_true = scored.labels[:, None] == np.arange(scored.answers.shape[1])
    own = scored.answers[is_true]
    rival = np.where(is_true, 0, scored.answers).max(axis=1)
    return float(100 * np.average(own / (own + rival), weights=scored.weights))


def log_loss(scored: Scored) -> float:
    own = scored.answers[np.arange(len(scored.labels)), scored.labels]
    return float(np.average(-np.log(np.maximum(own, _LEAST_PROBABILITY)), weights=scored.weights))


def root_mean_squared_error(totals: NumberTotals) -> FloatArray:
    return np.sqrt(_ratio(totals.squared_error, totals.weight))


def mean_absolute_error(totals: NumberTotals) -> FloatArray:
    return _ratio(totals.absolute_error, totals.weight)


def r_squared(totals: NumberTotals) -> FloatArray:
    """The share of the labels' variance that is explained. Of equal labels: 1 if exact, else 0."""
    mean = _ratio(totals.deviation, totals.weight)
    variation = totals.squared_deviation - totals.deviation * mean
    varies = variation > 1e-12 * totals.squared_deviation
    return np.where(varies, 1 - _ratio(totals.squared_error, variation), totals.squared_error == 0)


_PERCENT: dict[str, Any] = {"unit": "%", "factor": 100, "decimals": 2}
_LOSS: dict[str, Any] = {"lower_is_better": True, "needs_probabilities": True}
_IN_UNITS: dict[str, Any] = {"lower_is_better": True, "decimals": None, "limits": (0, np.inf)}
MEASURES = {
    "accuracy": Measure("accuracy", ClassificationTarget.task, accuracy, **_PERCENT),
    "balanced_accuracy": Measure(
        "balanced accuracy", ClassificationTarget.task, balanced_accuracy, **_PERCENT
    ),
    "kappa": Measure("kappa", ClassificationTarget.task, of_rows=cohen_kappa, limits=(-1, 1)),
    "auc": Measure("AUC", ClassificationTarget.task, of_rows=macro_auc, needs_probabilities=True),
    "grade_advantage": Measure(
        "grade advantage",
        ClassificationTarget.task,
        of_rows=grade_advantage,
        needs_probabilities=True,
        unit="%",
        decimals=2,
        limits=(0, 100),
    ),
    "brier": Measure("Brier score", ClassificationTarget.task, brier_score, limits=(0, 2), **_LOSS),
    "log_loss": Measure(
        "log loss", ClassificationTarget.task, of_rows=log_loss, limits=(0, np.inf), **_LOSS
    ),
    "rmse": Measure("RMSE", RegressionTarget.task, root_mean_squared_error, **_IN_UNITS),
    "mae": Measure("MAE", RegressionTarget.task, mean_absolute_error, **_IN_UNITS),
    "r2": Measure("R²", RegressionTarget.task, r_squared, limits=(-np.inf, 1)),
}


def measures_of(task: str) -> dict[str, Measure]:
    return {name: measure for name, measure in MEASURES.items() if measure.task == task}


def scorings(task: str | None = None) -> dict[str, Callable[[Any], FloatArray]]:
    """The measures that can choose k, for a task or for any."""
    measures = MEASURES if task is None else measures_of(task)
    return {name: measure.of_totals for name, measure in measures.items() if measure.of_totals}


def check_scoring(scoring: object, task: str | None = None) -> None:
    if not isinstance(scoring, str) or scoring not in scorings(task):
        purpose = f" for {task}" if task else ""
        choices = ", ".join(scorings(task))
        raise InputError(f"Unknown scoring {scoring!r}{purpose}: choose from {choices}.")


def measure_named(name: str) -> Measure:
    """Look a measure up, or say which exist."""
    if name not in MEASURES:
        raise InputError(f"There is no measure {name!r}; choose from {', '.join(MEASURES)}.")
    return MEASURES[name]
