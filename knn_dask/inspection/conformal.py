"""Sets of classes, and intervals, that hold the truth for a stated share of rows.

Both are Mondrian split conformal prediction: the held-out rows are divided into groups, by class
or by the size of their prediction, and each group gets its own quantile of the nonconformity
scores. Every row counts once, whatever its weight.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, FloatArray
from knn_dask.common.errors import require_number
from knn_dask.common.wording import listed
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import DISAGREEMENT, NEAREST_DISTANCE
from knn_dask.engine.statistics import Estimate, HeldOut, Neighborhoods
from knn_dask.inspection.familiarity import require_held_out, require_neighborhoods
from knn_dask.inspection.trend import LinearTrend
from knn_dask.tables.targets import Target

#: Log odds that agree to this many decimals tie, and the rows' remoteness breaks the tie.
LOG_ODDS_DECIMALS = 2
MIN_PROBABILITY = 1e-9
#: Higher probabilities count as equal, since slight differences of calibration decide them.
MAX_PROBABILITY = 0.99
#: This share of the usual disagreement is added to each row's, so that no interval is a point.
MIN_SPREAD_SHARE = 0.25
#: Predictions fall into the fine groups if each then has enough rows, and else into the coarse.
N_FINE_GROUPS = 10
N_COARSE_GROUPS = 5
MIN_ROWS_PER_FINE_GROUP = 400
#: Groups are merged until each may miss this many of its rows, which steadies both bounds.
MIN_MISSES_PER_GROUP = 4
#: Beyond the training range an interval allows for a trend that stops, or gets this much steeper.
TREND_ALLOWANCE = 2.0
ROUNDING_ERROR = 1e-9
TOO_FEW_ROWS = "The held-out rows are too few for that coverage to rule anything out."


def check_coverage(coverage: object) -> None:
    require_number("The coverage", coverage, "between 0 and 1, such as 0.9", lambda p: 0 < p < 1)


def allowed_misses(n_rows: int, coverage: float) -> int:
    """Of so many held-out rows and one new row, how many may be left uncovered."""
    return math.floor((1 - coverage) * (n_rows + 1) + ROUNDING_ERROR)


def conformal_quantile(scores: FloatArray, misses: int) -> float:
    """The limit that a new score passes with a chance of `misses` in ``len(scores) + 1``."""
    return float(np.sort(scores)[-misses]) if misses else np.inf


def calibration_sets(model: Model) -> tuple[Estimate, list[tuple[HeldOut, Neighborhoods]]]:
    """The held-out rows; then, if they differ, those for queries of the training period."""
    require_neighborhoods(model, "Coverage")
    estimate = require_held_out(model, "Coverage")
    held_outs = [one.held_out for one in (estimate, estimate.same_period) if one and one.held_out]
    return estimate, [(one, one.neighborhoods) for one in held_outs if one.neighborhoods]


@dataclass(frozen=True)
class ConformalSets:
    """Prediction sets. A class is in a row's set if its score is within that class's limit."""

    estimate: Estimate
    #: One for each calibration set.
    neighborhoods: tuple[Neighborhoods, ...]
    #: (calibration sets, classes).
    limits: FloatArray

    @classmethod
    def fit(cls, model: Model, coverage: float) -> Self:
        estimate, sets = calibration_sets(model)
        check_coverage(coverage)
        limits = [_class_limits(*one, coverage) for one in sets]
        return cls(estimate, tuple(neighborhoods for _, neighborhoods in sets), np.array(limits))

    def members(self, queries: FloatArray, answer: Answer) -> BoolArray:
        """(rows, classes), from an answer that has the queries' `nearest_distance`."""
        in_period = self.estimate.in_period(queries)
        members = np.empty(answer["proba"].shape, bool)
        for number, neighborhoods in enumerate(self.neighborhoods):
            own = in_period == number
            remoteness = neighborhoods.remoteness(queries[own], answer[NEAREST_DISTANCE][own])
            scores = _class_scores(answer["proba"][own], remoteness)
            members[own] = scores <= self.limits[number] + ROUNDING_ERROR
        return members

    def notes(self, target: Target) -> list[str]:
        always = np.flatnonzero(np.isinf(self.limits).any(axis=0))
        if len(always) == target.n_classes:
            return [TOO_FEW_ROWS]
        labels = listed(target.decode(always).tolist())
        note = f"The held-out rows of {labels} are too few for that coverage to rule them out."
        return [note] if len(always) else []


def _class_scores(proba: FloatArray, remoteness: FloatArray) -> FloatArray:
    """Nonconformity scores: the log odds against each class.

    Unanimous votes tie many rows, so of two equal probabilities the remoter row's is less sure.
    """
    clipped = proba.clip(MIN_PROBABILITY, MAX_PROBABILITY)
    against = (np.log((1 - clipped) / clipped) + ROUNDING_ERROR).round(LOG_ODDS_DECIMALS)
    tie_break = (1 - 1 / (1 + remoteness[:, None])) * 10.0**-LOG_ODDS_DECIMALS / 2
    scores: FloatArray = against + np.where(against < 0, tie_break, -tie_break)
    return scores


def _class_limits(held_out: HeldOut, neighborhoods: Neighborhoods, coverage: float) -> FloatArray:
    """The conformal quantile of each class. Classes with too few rows share one."""
    labels = held_out.labels[neighborhoods.subset]
    scores = _class_scores(
        held_out.answers[neighborhoods.subset], neighborhoods.held_out_remoteness
    )
    true_scores = scores[np.arange(len(labels)), labels]
    counts = np.bincount(labels, minlength=scores.shape[1])
    is_pooled = np.array([not allowed_misses(count, coverage) for count in counts])
    group = np.where(is_pooled, -1, np.arange(len(counts)))
    limits = np.empty(len(counts))
    for number in np.unique(group):
        own = true_scores[group[labels] == number]
        limits[group == number] = conformal_quantile(own, allowed_misses(len(own), coverage))
    return limits


@dataclass(frozen=True)
class ResidualQuantiles:
    """Limits on residuals, in units of the neighbours' disagreement plus `min_spread`."""

    min_spread: float
    #: The predictions at which one group ends and the next begins.
    edges: FloatArray
    #: (groups, 2): the lower and the upper limit.
    limits: FloatArray

    @classmethod
    def fit(cls, held_out: HeldOut, neighborhoods: Neighborhoods, coverage: float) -> Self:
        predictions = held_out.answers[neighborhoods.subset, 0]
        min_spread = MIN_SPREAD_SHARE * float(neighborhoods.disagreement.mean()) or 1.0
        residuals = held_out.labels[neighborhoods.subset] - predictions
        scores = residuals / (neighborhoods.disagreement + min_spread)
        edges = _group_edges(predictions, coverage)
        group = np.searchsorted(edges, predictions)
        limits = [_two_sided_limits(scores[group == i], coverage) for i in range(len(edges) + 1)]
        return cls(min_spread, edges, np.array(limits))

    def bounds(self, predictions: FloatArray, disagreement: FloatArray) -> FloatArray:
        limits = self.limits[np.searchsorted(self.edges, predictions)]
        return predictions[:, None] + limits * (disagreement[:, None] + self.min_spread)


def _group_edges(predictions: FloatArray, coverage: float) -> FloatArray:
    """Edges at quantiles of the predictions. Equal predictions stay in one group."""
    min_rows = math.ceil(MIN_MISSES_PER_GROUP / (1 - coverage) - ROUNDING_ERROR)
    is_fine = len(predictions) >= N_FINE_GROUPS * MIN_ROWS_PER_FINE_GROUP
    n_groups = N_FINE_GROUPS if is_fine else N_COARSE_GROUPS
    n_groups = max(min(n_groups, len(predictions) // min_rows), 1)
    ordered = np.sort(predictions)
    edges, start = [], 0
    for number in range(1, n_groups):
        end = int(np.searchsorted(ordered, ordered[len(ordered) * number // n_groups - 1], "right"))
        if min(end - start, len(ordered) - end) >= min_rows:
            edges.append((ordered[end - 1] + ordered[end]) / 2)
            start = end
    return np.array(edges)


def _two_sided_limits(scores: FloatArray, coverage: float) -> tuple[float, float]:
    """Half of the misses fall on each side. The limits always include the prediction itself."""
    misses = allowed_misses(len(scores), coverage)
    if misses < 2:
        limit = conformal_quantile(np.abs(scores), misses)
        return -limit, limit
    lower = -conformal_quantile(-scores, misses // 2)
    upper = conformal_quantile(scores, misses - misses // 2)
    return min(lower, 0.0), max(upper, 0.0)


def possible_range(model: Model) -> tuple[float, float]:
    """What bounds are clipped to: none passes 0 if no training label does."""
    labels = model.training_dataset().labels
    return (0.0 if labels.min() >= 0 else -np.inf), (0.0 if labels.max() <= 0 else np.inf)


@dataclass(frozen=True)
class ConformalIntervals:
    """Prediction intervals for regression."""

    estimate: Estimate
    #: One for each calibration set.
    quantiles: tuple[ResidualQuantiles, ...]
    trend: LinearTrend
    possible_range: tuple[float, float]

    @classmethod
    def fit(cls, model: Model, coverage: float) -> Self:
        estimate, sets = calibration_sets(model)
        check_coverage(coverage)
        return cls(
            estimate,
            quantiles=tuple(ResidualQuantiles.fit(*one, coverage) for one in sets),
            trend=LinearTrend.fit(model),
            possible_range=possible_range(model),
        )

    def bounds(self, queries: FloatArray, answer: Answer) -> FloatArray:
        """(rows, 2), from an answer that has the queries' `disagreement`."""
        in_period = self.estimate.in_period(queries)
        bounds = np.empty((len(queries), 2))
        for number, quantiles in enumerate(self.quantiles):
            own = in_period == number
            bounds[own] = quantiles.bounds(answer["prediction"][own], answer[DISAGREEMENT][own])
        change = TREND_ALLOWANCE * self.trend.change_beyond_range(queries)
        bounds += np.column_stack([np.minimum(change, 0), np.maximum(change, 0)])
        return bounds.clip(*self.possible_range)

    def notes(self, target: Target) -> list[str]:
        return [TOO_FEW_ROWS] if any(np.isinf(one.limits).any() for one in self.quantiles) else []
