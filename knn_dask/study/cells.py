"""The work of one task: some rules fitted and scored on one fold of one data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import ThreadpoolController

from knn_dask.common.arrays import Floats, Ints
from knn_dask.common.errors import InputError
from knn_dask.estimators.auto import Automatic
from knn_dask.estimators.tasks import Classifier
from knn_dask.study.data import Part, SplitData
from knn_dask.study.scores import score_fold
from knn_dask.study.shared_search import fit_together, predict_together


@dataclass(frozen=True)
class Outcome:
    """What a cell leaves behind, in plain values that JSON can hold.

    Attributes:
        values: Its numeric columns in the score table, without those that are undefined.
        curve: The accuracy that its sweep found at k = 1, 2, ...
        confusion: Triples of actual class, predicted class and rows; classes by their places.
    """

    values: dict[str, float] = field(default_factory=dict)
    curve: list[float] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    error: str | None = None


class _Answers(NamedTuple):
    fitted: Any
    predicted: Any
    proba: Floats | None
    times: dict[str, float]


def run_cells(data: SplitData, fold: int, team: Sequence[Any]) -> list[Outcome]:
    """The outcome of each unfitted estimator of a team. A failure is an outcome too."""
    train, test = (data.part(rows) for rows in data.folds[fold])
    try:
        fresh = [clone(estimator, safe=False) for estimator in team]
        # Unlike the limit on BLAS, the one on OpenMP belongs to this thread alone.
        with _openmp().limit(limits=1):
            answers = _together(fresh, train, test) if team[1:] else [_alone(fresh[0], train, test)]
        return [_outcome(data, data.labels[data.folds[fold].test], one) for one in answers]
    except Exception as error:
        if team[1:]:  # One member's fault must not be charged to the others.
            return [run_cells(data, fold, [estimator])[0] for estimator in team]
        return [Outcome(error=reason(error))]


def reason(error: Exception) -> str:
    """A failure in one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text[:400]}"


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _alone(estimator: Any, train: Part, test: Part) -> _Answers:
    ours = isinstance(estimator, Classifier)
    grouping = {"groups": train.groups} if ours and train.groups is not None else {}
    start = perf_counter()
    estimator.fit(train.X, train.y, **grouping)
    fitted = perf_counter()
    predicted = estimator.predict(test.X)
    times = _times(start, fitted, 1)
    proba = estimator.predict_proba(test.X) if hasattr(estimator, "predict_proba") else None
    return _Answers(estimator, predicted, proba, times)


def _together(team: Sequence[Any], train: Part, test: Part) -> list[_Answers]:
    start = perf_counter()
    fit_together(team, train)
    fitted = perf_counter()
    probas = predict_together(team, test.X)
    times = _times(start, fitted, len(team))
    return [
        _Answers(member, member.classes_[proba.argmax(axis=1)], proba, times)
        for member, proba in zip(team, probas, strict=True)
    ]


def _times(start: float, fitted: float, sharers: int) -> dict[str, float]:
    return {
        "fit_seconds": (fitted - start) / sharers,
        "predict_seconds": (perf_counter() - fitted) / sharers,
        "shared_by": sharers,
    }


def _outcome(data: SplitData, truth: Ints, answers: _Answers) -> Outcome:
    fitted, predicted, proba = answers.fitted, _places(data, answers.predicted), None
    if answers.proba is not None:
        if not np.isfinite(answers.proba).all():
            raise InputError("predict_proba gave NaN or infinity.")
        # A training fold may lack a class, whose probability is then 0.
        proba = np.zeros((len(truth), len(data.classes)))
        proba[:, _places(data, fitted.classes_)] = answers.proba
    values = score_fold(truth, predicted, proba) | answers.times
    values["k"] = getattr(fitted, "n_neighbors_", np.nan)
    if isinstance(fitted, Automatic):  # for other rules it would cost a further search
        values["expected_accuracy"] = fitted.expected_accuracy_
    sweep = getattr(fitted, "sweep_", None)
    pairs, rows = np.unique(np.column_stack([truth, predicted]), axis=0, return_counts=True)
    return Outcome(
        {name: float(value) for name, value in values.items() if pd.notna(value)},
        [] if sweep is None else sweep.scores["accuracy"].tolist(),
        np.column_stack([pairs, rows]).tolist(),
    )


def _places(data: SplitData, labels: Any) -> Ints:
    places: Ints = pd.Index(data.classes).get_indexer(np.ravel(labels))
    if (places < 0).any():
        raise InputError("It predicted values that are not classes; a study takes classifiers.")
    return places
