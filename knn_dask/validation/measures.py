"""The evaluation measures. `predict` imports these, so they must not need scikit-learn or SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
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

#: Log loss clips probabilities at this value, as scikit-learn does.
MIN_PROBABILITY = float(np.finfo(float).eps)
#: A variance under this share of the labels' mean squared deviation is rounding error.
MIN_RELATIVE_VARIANCE = 1e-12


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
        """The sums behind the measures. Class weights affect predictions, but not these scores."""
        plain = self.target.weighted(None, self.labels, None)
        one_fold = np.zeros(len(self.labels), np.int64)
        sums = plain.sum_losses(self.answers[:, None], self.labels, self.weights, one_fold, 1)
        return plain.totals(sums[0, 0])

    def scores(self) -> dict[str, float]:
        """Compute every measure of the task. Those that these rows leave undefined are NaN."""
        return {name: one.score(self) for name, one in measures_of(self.target.task).items()}


@dataclass(frozen=True)
class Measure:
    """How a score is computed, ranked and shown."""

    noun: str
    task: str
    #: Computes it from sums that add up over blocks of rows. Only such a measure can choose k.
    from_totals: Callable[[Any], FloatArray] | None = None
    #: Computes a measure that needs all the rows at once.
    from_rows: Callable[[Scored], float] | None = None
    lower_is_better: bool = False
    needs_probabilities: bool = False
    unit: str = ""
    #: Turns stored values into displayed ones.
    factor: float = 1
    #: None for a measure in the target's unit, which is shown to about four digits.
    decimals: int | None = 3
    #: The least and the greatest value that it can have.
    limits: tuple[float, float] = (0, 1)

    @property
    def title(self) -> str:
        return f"{self.noun[0].upper()}{self.noun[1:]} {self.unit}".strip()

    @property
    def sign(self) -> int:
        """The factor that makes a higher score the better one."""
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
        if self.from_rows is not None:
            return self.from_rows(scored)
        assert self.from_totals is not None
        return float(self.from_totals(scored.totals))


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
    """Compute Cohen's kappa, given the total weight of the rows `predicted` as each class."""
    chance = float(totals.weight @ predicted / totals.weight.sum() / predicted.sum())
    return np.nan if chance >= 1 else float(accuracy(totals) - chance) / (1 - chance)


def macro_auc(scored: Scored) -> float:
    """Mean one-vs-rest area under the ROC curve, over the classes that occur."""
    present = np.unique(scored.labels)
    if len(present) < 2:
        return np.nan
    areas = []
    for c in present:
        rank = np.unique(scored.answers[:, c], return_inverse=True)[1]
        positives = np.bincount(rank, scored.weights * (scored.labels == c))
        negatives = np.bincount(rank, scored.weights * (scored.labels != c))
        negatives_below = np.cumsum(negatives) - negatives / 2
        areas.append(positives @ negatives_below / positives.sum() / negatives.sum())
    return float(np.mean(areas))


def grade_advantage(scored: Scored) -> float:
    """Mean of true / (true + best other) class grade, in percent (the geometric paper's Eq. 10)."""
    is_true = scored.labels[:, None] == np.arange(scored.answers.shape[1])
    own = scored.answers[is_true]
    rival = np.where(is_true, 0, scored.answers).max(axis=1)
    return float(100 * np.average(own / (own + rival), weights=scored.weights))


def log_loss(scored: Scored) -> float:
    own = scored.answers[np.arange(len(scored.labels)), scored.labels]
    return float(np.average(-np.log(np.maximum(own, MIN_PROBABILITY)), weights=scored.weights))


def root_mean_squared_error(totals: NumberTotals) -> FloatArray:
    return np.sqrt(_ratio(totals.squared_error, totals.weight))


def mean_absolute_error(totals: NumberTotals) -> FloatArray:
    return _ratio(totals.absolute_error, totals.weight)


def r_squared(totals: NumberTotals) -> FloatArray:
    """The explained share of the variance. For constant labels it is 1 if exact, and else 0."""
    mean = _ratio(totals.deviation, totals.weight)
    variation = totals.squared_deviation - totals.deviation * mean
    varies = variation > MIN_RELATIVE_VARIANCE * totals.squared_deviation
    return np.where(varies, 1 - _ratio(totals.squared_error, variation), totals.squared_error == 0)


_classification = partial(Measure, task=ClassificationTarget.task)
_percentage = partial(_classification, unit="%", factor=100, decimals=2)
_probabilistic = partial(_classification, needs_probabilities=True)
_probabilistic_loss = partial(_probabilistic, lower_is_better=True)
_regression = partial(Measure, task=RegressionTarget.task)
_error = partial(_regression, lower_is_better=True, decimals=None, limits=(0, np.inf))
MEASURES = {
    "accuracy": _percentage("accuracy", from_totals=accuracy),
    "balanced_accuracy": _percentage("balanced accuracy", from_totals=balanced_accuracy),
    "kappa": _classification("kappa", from_rows=cohen_kappa, limits=(-1, 1)),
    "auc": _probabilistic("AUC", from_rows=macro_auc),
    "grade_advantage": _probabilistic(
        "grade advantage", from_rows=grade_advantage, unit="%", decimals=2, limits=(0, 100)
    ),
    "brier": _probabilistic_loss("Brier score", from_totals=brier_score, limits=(0, 2)),
    "log_loss": _probabilistic_loss("log loss", from_rows=log_loss, limits=(0, np.inf)),
    "rmse": _error("RMSE", from_totals=root_mean_squared_error),
    "mae": _error("MAE", from_totals=mean_absolute_error),
    "r2": _regression("R²", from_totals=r_squared, limits=(-np.inf, 1)),
}


def measures_of(task: str) -> dict[str, Measure]:
    return {name: measure for name, measure in MEASURES.items() if measure.task == task}


def scorings(task: str | None = None) -> dict[str, Callable[[Any], FloatArray]]:
    """Return the measures that can choose k, for one task or for all."""
    measures = MEASURES if task is None else measures_of(task)
    return {name: one.from_totals for name, one in measures.items() if one.from_totals}


def check_scoring(scoring: object, task: str | None = None) -> None:
    if not isinstance(scoring, str) or scoring not in scorings(task):
        purpose = f" for {task}" if task else ""
        choices = ", ".join(scorings(task))
        raise InputError(f"Unknown scoring {scoring!r}{purpose}: choose from {choices}.")


def measure_named(name: str) -> Measure:
    if name not in MEASURES:
        raise InputError(f"There is no measure {name!r}; choose from {', '.join(MEASURES)}.")
    return MEASURES[name]
