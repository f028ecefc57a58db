"""Deciding on a class by costs or thresholds, and scoring the decisions for each class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import InputError, require_number
from knn_dask.common.wording import listed, percent, quoted
from knn_dask.engine.model import Model
from knn_dask.tables.categories import category_text
from knn_dask.tables.targets import ClassificationTarget, Target, require_classes
from knn_dask.validation.measures import Scored, measures_of

#: A tolerance, so that a vote of 3 in 10 reaches a threshold of 0.3 however it was summed.
ROUNDING = 1e-12
#: A class is rare under this share of the mean class's weight.
RARE_SHARE = 0.6
#: Under this share, which with two classes is a quarter of the rows, accuracy is a poor headline.
IMBALANCED_SHARE = 0.5
#: The AUC of several classes is a plain mean, which a class of fewer rows than this makes noise.
MIN_ROWS_FOR_MACRO_AUC = 10
#: The measures that are computed for one class.
CLASS_MEASURES = ("precision", "recall")
#: Thresholds are shown that give a rare class about these recalls.
SHOWN_RECALLS = (0.25, 0.5, 0.75, 0.9)
OPERATING_POINT_TITLES = (
    "threshold",
    "rows flagged",
    "caught",
    "flags right",
    "false alarms per catch",
)


@dataclass(frozen=True)
class DecisionPolicy:
    """Chooses a class from probabilities. Each array has one element for each class."""

    #: The cost of missing the class. The class with the least expected cost is chosen.
    costs: FloatArray
    #: A class with a threshold is chosen only if it reaches it. NaN where there is none.
    thresholds: FloatArray

    @classmethod
    def from_options(
        cls,
        target: Target,
        cost: Mapping[Any, float] | None = None,
        threshold: Mapping[Any, float] | None = None,
    ) -> Self:
        classes = require_classes(target, "A cost or a threshold").classes
        if cost and threshold:
            raise InputError("Give either costs or thresholds: each is a way to state the other.")
        costs = _by_class("cost", cost, classes, "above 0", lambda n: n > 0)
        thresholds = _by_class(
            "threshold", threshold, classes, "from 0 to 1", lambda p: 0 <= p <= 1
        )
        return cls(np.nan_to_num(costs, nan=1.0), thresholds)

    def choose(self, proba: FloatArray) -> IntArray:
        """Each row's class. Of several that reach their thresholds, the one furthest past wins."""
        has_threshold = ~np.isnan(self.thresholds)
        if not has_threshold.any():
            return np.asarray((proba * self.costs).argmax(axis=1))
        lead = np.where(has_threshold, proba - self.thresholds, -np.inf)
        use_lead = has_threshold.all() | (lead.max(axis=1) >= -ROUNDING)
        likeliest_other = np.where(has_threshold, -np.inf, proba).argmax(axis=1)
        return np.asarray(np.where(use_lead, lead.argmax(axis=1), likeliest_other))


def class_position(classes: NDArray[Any], label: object) -> int:
    """The position of a class that is given by its value or as text."""
    names = [category_text(one) for one in classes.tolist()]
    if category_text(label) not in names:
        raise InputError(f"{quoted(label)} is no class of the model, which has {listed(names)}.")
    return names.index(category_text(label))


def _by_class(
    what: str, given: object, classes: NDArray[Any], wanted: str, holds: Callable[[float], bool]
) -> FloatArray:
    numbers = np.full(len(classes), np.nan)
    if given is None:
        return numbers
    if not isinstance(given, Mapping):
        raise InputError(f"{what} must be a dict from classes to numbers, not {given!r}.")
    for label, number in given.items():
        require_number(f"The {what} of {quoted(label)}", number, wanted, holds)
        numbers[class_position(classes, label)] = number
    return numbers


class ClassScores(NamedTuple):
    """Each class's share of the rows, precision and recall. Undefined scores are NaN."""

    share: FloatArray
    precision: FloatArray
    recall: FloatArray

    @classmethod
    def from_totals(cls, actual: FloatArray, predicted: FloatArray, hits: FloatArray) -> Self:
        return cls(_share(actual, actual.sum()), _share(hits, predicted), _share(hits, actual))

    @classmethod
    def from_scored(cls, scored: Scored) -> Self:
        predicted = np.bincount(scored.answers.argmax(axis=1), scored.weights, scored.target.width)
        return cls.from_totals(scored.totals.weight, predicted.astype(float), scored.totals.hits)


class OperatingPoint(NamedTuple):
    """The outcome of predicting a class whenever its probability reaches a threshold."""

    threshold: float
    #: The share of all rows that is given the class.
    flagged: float
    recall: float
    precision: float
    #: False positives for each true positive.
    false_alarms: float

    def shown(self) -> list[str]:
        """The fields as text, in the order of `OPERATING_POINT_TITLES`."""
        shares = map(percent, (self.flagged, self.recall, self.precision))
        return [f"{self.threshold:g}", *shares, f"{self.false_alarms:z.1f}"]


def class_score_name(measure: str, label: object) -> str:
    return f"{measure}:{category_text(label)}"


def named_class_scores(label: object, precision: float, recall: float) -> dict[str, float]:
    names = (class_score_name(measure, label) for measure in CLASS_MEASURES)
    return dict(zip(names, (precision, recall), strict=True))


def imbalanced_class(scored: Scored) -> int | None:
    """The rarest class, if missing all of it would cost little accuracy and the AUC says more."""
    counts = np.unique(scored.labels, return_counts=True)[1]
    if len(counts) > 2 and counts.min() < MIN_ROWS_FOR_MACRO_AUC:
        return None
    return _rarest_class(scored, IMBALANCED_SHARE)


def rare_class(scored: Scored) -> int | None:
    """The rarest class, if it is rare and often missed."""
    rarest, totals = _rarest_class(scored, RARE_SHARE), scored.totals
    if rarest is not None and totals.hits[rarest] < SHOWN_RECALLS[-1] * totals.weight[rarest]:
        return rarest
    return None


def _rarest_class(scored: Scored, max_share: float) -> int | None:
    """The rarest scored class, if it has under `max_share` of the mean class's weight."""
    weight = scored.totals.weight
    present = np.flatnonzero(weight)
    rarest = int(present[weight[present].argmin()])
    return rarest if weight[rarest] < max_share * weight[present].mean() else None


def operating_points(scored: Scored, label: int) -> list[OperatingPoint]:
    """The operating points of a class at a few two-digit thresholds, highest first."""
    proba, is_class = scored.answers[:, label], scored.labels == label
    if not is_class.any():
        return []
    levels = np.quantile(
        proba[is_class],
        1 - np.array(SHOWN_RECALLS),
        weights=scored.weights[is_class],
        method="inverted_cdf",
    )
    thresholds = {_rounded_down(level) for level in levels if level > 0}
    points = []
    for threshold in sorted(thresholds, reverse=True):
        chosen = proba >= threshold - ROUNDING
        flagged = float(scored.weights[chosen].sum())
        caught = float(scored.weights[chosen & is_class].sum())
        recall = caught / float(scored.weights[is_class].sum())
        share = flagged / float(scored.weights.sum())
        points.append(
            OperatingPoint(
                threshold=threshold,
                flagged=share,
                recall=recall,
                precision=caught / flagged,
                false_alarms=flagged / caught - 1,
            )
        )
    return points


def _rounded_down(level: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (np.floor(np.log10(level)) - 1)
    return float(f"{np.floor(level / unit + ROUNDING) * unit:.2g}")


def _share(part: FloatArray, whole: FloatArray | float) -> FloatArray:
    undefined = np.full(len(part), np.nan)
    return np.asarray(np.divide(part, whole, out=undefined, where=np.asarray(whole) > 0))


def expected_scores(
    model: Model,
    policy: DecisionPolicy | None = None,
    min_margin: float = 0,
    in_period_share: float = 0,
) -> dict[str, float]:
    """The estimate of `fit`, by the names that a requirement uses. Undefined scores are absent.

    Held-out rows are decided by the `policy`, and those under `min_margin` are left out, as
    abstentions are. The queries' `in_period_share` chooses between the estimates of a dated table.
    """
    estimate, target = model.estimate, model.target
    if estimate is None:
        return {}
    estimate = estimate.for_queries(in_period_share)
    scores = dict(estimate.scores)
    if estimate.held_out is None or not target.n_classes:
        return scores
    scored = decided = Scored.from_held_out(estimate.held_out, target)
    if policy is not None or min_margin:
        answered = target.output_columns(scored.answers)["margin"] >= min_margin
        if not answered.any():
            return {}
        columns = scored.labels, scored.answers, scored.weights
        scored = Scored(target, *(column[answered] for column in columns))
        chosen = (policy or DecisionPolicy.from_options(target)).choose(scored.answers)
        decided = replace(scored, answers=target.true_answers(chosen))
        scores = {
            name: measure.score(scored if measure.needs_probabilities else decided)
            for name, measure in measures_of(target.task).items()
        }
    _, precision, recall = ClassScores.from_scored(decided)
    labels = model.classes.tolist()
    for row in zip(labels, precision.tolist(), recall.tolist(), strict=True):
        scores |= named_class_scores(*row)
    return {name: score for name, score in scores.items() if np.isfinite(score)}


def held_out_classes(model: Model) -> Scored | None:
    """The held-out labels and probabilities, if the model is a classifier that has any."""
    estimate, target = model.estimate, model.target
    if estimate is None or estimate.held_out is None or not target.n_classes:
        return None
    return Scored.from_held_out(estimate.held_out, target)


def rare_label(model: Model) -> str | None:
    """The name of a class that is so rare among the held-out rows that accuracy misleads."""
    scored = held_out_classes(model)
    rare = None if scored is None else imbalanced_class(scored)
    return None if rare is None else str(model.classes[rare])


def has_class_weights(target: Target) -> bool:
    return isinstance(target, ClassificationTarget) and bool(np.ptp(target.class_weight) > 0)


def class_weight_notes(model: Model) -> list[str]:
    """Warn if class weights have moved the probabilities away from the true rates."""
    if not has_class_weights(model.target):
        return []
    note = "Class weights have moved the probabilities away from the true rates"
    estimate = model.estimate
    if estimate is None or (held_out := estimate.held_out) is None:
        return [f"{note}."]
    rate = model.target.constant_answer(held_out.labels, held_out.weights)
    mean = np.average(held_out.answers, axis=0, weights=held_out.weights)
    inflated = int((mean - rate).argmax())
    return [
        f"{note}: {quoted(model.classes[inflated])} gets {mean[inflated]:.1%} on average, and "
        f"is {rate[inflated]:.1%} of the rows. For true rates fit without them, and decide by cost."
    ]
