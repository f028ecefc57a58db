"""How well each class is found, and what other thresholds would find of a rare one."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.wording import percent
from knn_dask.inspection.policy import ROUNDING
from knn_dask.tables.categories import category_text
from knn_dask.validation.measures import Scored

#: A class is rare under this share of what it would have if all classes were alike.
_RARE = 0.6
#: Under this share, which with two classes is a quarter of the rows, accuracy is a poor headline.
_IMBALANCED = 0.5
#: The AUC of several classes is a plain mean, which a class of fewer rows than this makes noise.
_MIN_ROWS_FOR_MACRO_AUC = 10
#: The measures that are computed for one class.
CLASS_MEASURES = ("precision", "recall")
#: Thresholds are shown that catch about these shares of a rare class.
_RECALLS = (0.25, 0.5, 0.75, 0.9)


class ClassScores(NamedTuple):
    """With an element a class. What no row defines is NaN.

    Attributes:
        share: Of the rows.
        precision: The share of the rows given the class that truly have it.
        recall: The share of the rows that have it that were given it.
    """

    share: FloatArray
    precision: FloatArray
    recall: FloatArray

    @classmethod
    def of_totals(
        cls, actual: FloatArray, predicted: FloatArray, hits: FloatArray
    ) -> "ClassScores":
        return cls(_share(actual, actual.sum()), _share(hits, predicted), _share(hits, actual))

    @classmethod
    def of(cls, scored: Scored) -> "ClassScores":
        predicted = np.bincount(scored.answers.argmax(axis=1), scored.weights, scored.target.width)
        return cls.of_totals(scored.totals.weight, predicted.astype(float), scored.totals.hits)


class Cutoff(NamedTuple):
    """What happens if a class is chosen from some probability on."""

    threshold: float
    #: The share of all rows that is given the class.
    flagged: float
    recall: float
    precision: float
    #: For each row that is caught.
    false_alarms: float

    def shown(self) -> list[str]:
        """Under `CUTOFF_TITLES`."""
        shares = map(percent, (self.flagged, self.recall, self.precision))
        return [f"{self.threshold:g}", *shares, f"{self.false_alarms:z.1f}"]


CUTOFF_TITLES = "threshold", "rows flagged", "caught", "flags right", "false alarms per catch"


def class_score_name(measure: str, label: object) -> str:
    return f"{measure}:{category_text(label)}"


def named_class_scores(label: object, precision: float, recall: float) -> dict[str, float]:
    names = (class_score_name(measure, label) for measure in CLASS_MEASURES)
    return dict(zip(names, (precision, recall), strict=True))


def imbalanced_class(scored: Scored) -> int | None:
    """The rarest class, if missing all of it would cost little accuracy and the AUC says more."""
    counts = np.unique(scored.labels, return_counts=True)[1]
    if len(counts) > 2 and counts.min() < _MIN_ROWS_FOR_MACRO_AUC:
        return None
    class_totals = scored.totals.weight
    present: IntArray = np.flatnonzero(class_totals)
    rarest = int(present[class_totals[present].argmin()])
    return rarest if class_totals[rarest] < _IMBALANCED * class_totals[present].mean() else None


def rare_class(scored: Scored) -> int | None:
    """The rarest class that was scored, if it is rare and often missed."""
    weight = scored.totals.weight
    present: IntArray = np.flatnonzero(weight)
    rarest = int(present[weight[present].argmin()])
    is_missed = scored.totals.hits[rarest] < _RECALLS[-1] * weight[rarest]
    return rarest if is_missed and weight[rarest] < _RARE * weight[present].mean() else None


def cutoffs(scored: Scored, label: int) -> list[Cutoff]:
    """A few thresholds of two digits, from the highest down."""
    proba, is_class = scored.answers[:, label], scored.labels == label
    if not is_class.any():
        return []
    levels = np.quantile(
        proba[is_class],
        1 - np.array(_RECALLS),
        weights=scored.weights[is_class],
        method="inverted_cdf",
    )
    thresholds = {_rounded_down(level) for level in levels if level > 0}
    found = []
    for threshold in sorted(thresholds, reverse=True):
        chosen = proba >= threshold - ROUNDING
        flagged = float(scored.weights[chosen].sum())
        caught = float(scored.weights[chosen & is_class].sum())
        recall = caught / float(scored.weights[is_class].sum())
        share = flagged / float(scored.weights.sum())
        found.append(Cutoff(threshold, share, recall, caught / flagged, flagged / caught - 1))
    return found


def _rounded_down(level: float) -> float:
    unit = 10.0 ** (np.floor(np.log10(level)) - 1)
    return float(f"{np.floor(level / unit + ROUNDING) * unit:.2g}")


def _share(part: FloatArray, whole: FloatArray | float) -> FloatArray:
    shares: FloatArray = np.divide(
        part, whole, out=np.full(len(part), np.nan), where=np.asarray(whole) > 0
    )
    return shares
