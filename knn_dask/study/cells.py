"""The work of one task: some rules fitted and scored on one fold of one data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import ThreadpoolController

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.estimators.auto import Automatic
from knn_dask.estimators.base import Estimator
from knn_dask.study.data import Side, SplitData
from knn_dask.study.scores import EXPECTED, score_fold
from knn_dask.study.shared_search import fit_together, predict_together
from knn_dask.study.splits import FoldRows
from knn_dask.tables.targets import ClassificationTarget, Target
from knn_dask.validation.measures import Scored

#: All the folds of a rule together keep about this many numbers of their answers.
_KEPT_CELLS = 40_000


@dataclass(frozen=True)
class Outcome:
    """What a cell leaves behind, in plain values that JSON can hold.

    Attributes:
        values: Its numeric columns in the score table, without those that are undefined.
        curve: Pairs of k and the accuracy, or the R², that its sweep found there.
        confusion: Triples of actual class, predicted class and rows; classes by their places.
        answers: For some test rows: the label, the weight, and the answer.
    """

    values: dict[str, float] = field(default_factory=dict)
    curve: list[list[float]] = field(default_factory=list)
    confusion: list[list[int]] = field(default_factory=list)
    answers: list[list[float]] = field(default_factory=list)
    error: str | None = None


class _Predictions(NamedTuple):
    fitted: Any
    predicted: Any
    proba: FloatArray | None
    times: dict[str, float]


def run_cells(data: SplitData, fold: int, team: Sequence[Any]) -> list[Outcome]:
    """The outcome of each unfitted estimator of a team. A failure is an outcome too."""
    train, test = (data.side(rows) for rows in data.folds[fold])
    try:
        fresh = [clone(estimator, safe=False) for estimator in team]
        # Unlike the limit on BLAS, the one on OpenMP belongs to this thread alone.
        with _openmp().limit(limits=1):
            made = _together(fresh, train, test) if team[1:] else [_alone(fresh[0], train, test)]
        return [_outcome(data, data.folds[fold], one) for one in made]
    except Exception as error:
        if team[1:]:  # One member's fault must not be charged to the others.
            return [run_cells(data, fold, [estimator])[0] for estimator in team]
        return [Outcome(error=reason(error))]


def reason(error: Exception) -> str:
    """A failure in one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text[:400]}"


def curve_measure(task: str) -> str:
    """One without a unit, so that curves can be averaged over data sets."""
    return "accuracy" if task == ClassificationTarget.task else "r2"


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _alone(estimator: Any, train: Side, test: Side) -> _Predictions:
    start = perf_counter()
    estimator.fit(train.X, train.y, **_fit_arguments(estimator, train.metadata))
    fitted = perf_counter()
    predicted = estimator.predict(test.X)
    times = _times(start, fitted, 1)
    proba = estimator.predict_proba(test.X) if hasattr(estimator, "predict_proba") else None
    return _Predictions(estimator, predicted, proba, times)


def _fit_arguments(estimator: Any, metadata: RowMetadata) -> dict[str, Any]:
    """As many of the metadata as the estimator takes."""
    if isinstance(estimator, Estimator):
        given = {
            "sample_weight": metadata.weights,
            "groups": metadata.groups,
            "time": metadata.time_argument,
        }
        return {name: fact for name, fact in given.items() if fact is not None}
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return {f"{step}__{name}": fact for name, fact in _fit_arguments(last, metadata).items()}
    if metadata.weights is not None and has_fit_parameter(estimator, "sample_weight"):
        return {"sample_weight": metadata.weights}
    return {}


def _together(team: Sequence[Any], train: Side, test: Side) -> list[_Predictions]:
    start = perf_counter()
    fit_together(team, train)
    fitted = perf_counter()
    answers = predict_together(team, test.X)
    times = _times(start, fitted, len(team))
    columns = [
        one.model_.target.output_columns(own) for one, own in zip(team, answers, strict=True)
    ]
    return [
        _Predictions(member, own["prediction"], own.get("proba"), times)
        for member, own in zip(team, columns, strict=True)
    ]


def _times(start: float, fitted: float, sharers: int) -> dict[str, float]:
    return {
        "fit_seconds": (fitted - start) / sharers,
        "predict_seconds": (perf_counter() - fitted) / sharers,
        "shared_by": sharers,
    }


def _outcome(data: SplitData, fold: FoldRows, made: _Predictions) -> Outcome:
    target, fitted = data.target, made.fitted
    truth, predicted = data.labels[fold.test], _as_labels(target, made.predicted)
    weights = data.metadata[fold.test].weights
    weights = np.ones(len(truth)) if weights is None else weights
    decided = Scored(target, truth, target.true_answers(predicted), weights)
    proba = None if made.proba is None else _for_all_classes(target, made)
    values = score_fold(decided, proba) | made.times
    values["k"] = getattr(fitted, "n_neighbors_", np.nan)
    if isinstance(fitted, Automatic):  # for other rules it would cost a further search
        expected = f"expected_{EXPECTED[target.task]}"
        values[expected] = getattr(fitted, f"{expected}_")
    if not target.n_classes:
        values |= _baseline(data, fold, decided)
    sweep = getattr(fitted, "sweep_", None)
    return Outcome(
        {name: float(value) for name, value in values.items() if pd.notna(value)},
        []
        if sweep is None
        else [[*pair] for pair in sweep.scores[curve_measure(target.task)].items()],
        _confusion(truth, predicted) if target.n_classes else [],
        _some_answers(data, decided, proba) if data.keeps_answers else [],
    )


def _baseline(data: SplitData, fold: FoldRows, scored: Scored) -> dict[str, float]:
    mean = data.target.constant_answer(data.labels[fold.train], data.metadata[fold.train].weights)
    scores = replace(scored, answers=np.tile(mean, (len(fold.test), 1))).scores()
    return {f"baseline_{name}": score for name, score in scores.items()}


def _confusion(truth: IntArray, predicted: IntArray) -> list[list[int]]:
    pairs, rows = np.unique(np.column_stack([truth, predicted]), axis=0, return_counts=True)
    counted: list[list[int]] = np.column_stack([pairs, rows]).tolist()
    return counted


def _some_answers(data: SplitData, decided: Scored, proba: FloatArray | None) -> list[list[float]]:
    if proba is None and data.target.n_classes:
        return []
    lines = np.column_stack(
        [decided.labels, decided.weights, decided.answers if proba is None else proba]
    )
    most = max(_KEPT_CELLS // (len(data.folds) * data.target.width), 1)
    some: list[list[float]] = np.random.default_rng(0).permutation(lines)[:most].tolist()
    return some


def _for_all_classes(target: Target, made: _Predictions) -> FloatArray:
    """A training fold may lack a class, whose probability is then 0."""
    assert made.proba is not None
    if not np.isfinite(made.proba).all():
        raise InputError("predict_proba gave NaN or infinity.")
    proba = np.zeros((len(made.proba), target.n_classes))
    proba[:, _as_labels(target, made.fitted.classes_)] = made.proba
    return proba


def _as_labels(target: Target, predicted: Any) -> NDArray[Any]:
    if not isinstance(target, ClassificationTarget):
        return target.encode(np.ravel(predicted))[1]
    places: IntArray = pd.Index(target.classes).get_indexer(np.ravel(predicted))
    if (places < 0).any():
        raise InputError("It predicted values that are not classes; this study takes classifiers.")
    return places
