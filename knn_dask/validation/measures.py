"""The measures of one method on one fold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from knn_dask.common.errors import InputError

Codes = NDArray[np.intp]
Floats = NDArray[np.float64]


class Measure(NamedTuple):
    """How a score is ranked and shown: ``factor`` turns stored values into displayed ones."""

    noun: str
    unit: str = ""
    factor: float = 1
    decimals: int = 3
    lower_is_better: bool = False

    @property
    def title(self) -> str:
        return f"{self.noun[0].upper()}{self.noun[1:]} {self.unit}".strip()

    def show(self, value: float, sign: str = "") -> str:
        return f"{value * self.factor:{sign}z.{self.decimals}f}"


MEASURES = {
    "accuracy": Measure("accuracy", "%", factor=100, decimals=2),
    "balanced_accuracy": Measure("balanced accuracy", "%", factor=100, decimals=2),
    "kappa": Measure("kappa"),
    "auc": Measure("AUC"),
    "grade_advantage": Measure("grade advantage", "%", decimals=2),
    "brier": Measure("Brier score", lower_is_better=True),
}


def measure_named(name: str) -> Measure:
    """Look a measure up, or say which exist."""
    if name not in MEASURES:
        raise InputError(f"There is no measure {name!r}; choose from {', '.join(MEASURES)}.")
    return MEASURES[name]


def score_fold(truth: Codes, predicted: Codes, proba: Floats | None) -> dict[str, float]:
    """Return every measure; those that a fold or a method leaves undefined are NaN.

    ``proba`` has shape (n_rows, n_classes), with a column for each class of the whole data set.
    """
    scores = dict.fromkeys(MEASURES, np.nan) | {
        "accuracy": float(np.mean(truth == predicted)),
        "balanced_accuracy": balanced_accuracy(truth, predicted),
        "kappa": cohen_kappa(truth, predicted),
    }
    if proba is not None:
        scores["auc"] = macro_auc(truth, proba)
        scores["grade_advantage"] = grade_advantage(truth, proba)
        scores["brier"] = brier_score(truth, proba)
    return scores


def balanced_accuracy(truth: Codes, predicted: Codes) -> float:
    """Mean recall of the classes that occur in ``truth``."""
    rows, hits = np.bincount(truth), np.bincount(truth, weights=truth == predicted)
    return float(np.mean(hits[rows > 0] / rows[rows > 0]))


def cohen_kappa(truth: Codes, predicted: Codes) -> float:
    """Agreement beyond chance (the geometric paper's Eq. 13)."""
    chance = float(np.mean(np.bincount(predicted, minlength=truth.max() + 1)[truth])) / len(truth)
    return np.nan if chance == 1 else (float(np.mean(truth == predicted)) - chance) / (1 - chance)


def macro_auc(truth: Codes, proba: Floats) -> float:
    """Mean one-against-the-rest area under the ROC curve, over the classes in ``truth``."""
    present, rows = np.unique(truth, return_counts=True)
    if len(present) < 2:
        return np.nan
    ranks = rankdata(proba[:, present], axis=0)
    rank_sums = (ranks * (truth[:, None] == present)).sum(axis=0)
    return float(np.mean((rank_sums - rows * (rows + 1) / 2) / (rows * (len(truth) - rows))))


def grade_advantage(truth: Codes, proba: Floats) -> float:
    """The true class's share of itself and its strongest rival, in percent (Eq. 10)."""
    is_true = truth[:, None] == np.arange(proba.shape[1])
    own, rival = proba[is_true], np.where(is_true, 0, proba).max(axis=1)
    return float(100 * np.mean(own / (own + rival)))


def brier_score(truth: Codes, proba: Floats) -> float:
    """Squared error summed over the classes, from 0 to 2, averaged over the rows."""
    is_true = truth[:, None] == np.arange(proba.shape[1])
    return float(np.mean(np.sum((proba - is_true) ** 2, axis=1)))
