"""Fitting and scoring estimators on one fold, with one neighbour search for those that can share.

A *cell* is one rule on one fold of one data set: one row of a study's score table.
"""

from collections.abc import Mapping, Sequence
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

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_metadata import RowMetadata
from knn_dask.engine.search import SearchRequest, SearchResult
from knn_dask.engine.view import View
from knn_dask.estimators.auto import Automatic
from knn_dask.estimators.base import Estimator, fit_dataset
from knn_dask.estimators.single_rule import SingleRule, fit_tuned, rule_of, sweeper_of
from knn_dask.estimators.tasks import Classifier
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.study.datasets import FoldPart, StudyDataset
from knn_dask.study.splits import FoldRows
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget, Target
from knn_dask.validation.drift import check_drift
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.validation.measures import Scored, measures_of

#: The measure that the automatic rule estimates from its training rows.
ESTIMATED_MEASURE = {"classification": "accuracy", "regression": "rmse"}
#: The measure drawn against k. It has no unit, so that curves can be averaged over data sets.
CURVE_MEASURE = {"classification": "accuracy", "regression": "r2"}
#: How many predicted values are kept for figures, over all the folds of a rule.
MAX_SAMPLED_VALUES = 40_000
#: Another library's error is cut to this length, since it may print a whole table.
MAX_ERROR_LENGTH = 400


@dataclass(frozen=True)
class CellResult:
    """The result of a cell. It is saved as JSON, so that an interrupted study can resume."""

    #: The numeric columns of the score table, without those that are undefined.
    values: dict[str, float] = field(default_factory=dict)
    #: Pairs of k and the sweep's `CURVE_MEASURE` at that k.
    curve: list[list[float]] = field(default_factory=list)
    #: Triples of actual class index, predicted class index and number of rows.
    confusion: list[list[int]] = field(default_factory=list)
    #: For a sample of the test rows: the label, the weight, and the value or the probabilities.
    answers: list[list[float]] = field(default_factory=list)
    error: str | None = None


class _FoldPredictions(NamedTuple):
    estimator: Any
    predicted: Any
    proba: FloatArray | None
    times: dict[str, float]


def score_estimators(data: StudyDataset, fold: int, estimators: Sequence[Any]) -> list[CellResult]:
    """Fit and score clones of one group from `group_by_search`. Errors are returned, not raised."""
    train, test = (data.part(rows) for rows in data.folds[fold])
    try:
        clones = [clone(estimator, safe=False) for estimator in estimators]
        # Unlike a limit on BLAS, a limit on OpenMP applies to this thread alone.
        with _openmp().limit(limits=1):
            if len(clones) > 1:
                predictions = _fit_predict_shared(clones, train, test)
            else:
                predictions = [_fit_predict(clones[0], train, test)]
        return [_score_cell(data, data.folds[fold], one) for one in predictions]
    except Exception as error:
        if len(estimators) > 1:  # Retry each alone, so that only the one at fault fails.
            return [score_estimators(data, fold, [estimator])[0] for estimator in estimators]
        message = " ".join(str(error).split())
        if not isinstance(error, InputError):
            message = f"{type(error).__name__}: {message[:MAX_ERROR_LENGTH]}"
        return [CellResult(error=message)]


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _fit_predict(estimator: Any, train: FoldPart, test: FoldPart) -> _FoldPredictions:
    start = perf_counter()
    estimator.fit(train.X, train.y, **_fit_params(estimator, train.metadata))
    fit_end = perf_counter()
    predicted = estimator.predict(test.X)
    times = _times(start, fit_end, shared_by=1)
    proba = estimator.predict_proba(test.X) if hasattr(estimator, "predict_proba") else None
    return _FoldPredictions(estimator, predicted, proba, times)


def _fit_params(estimator: Any, metadata: RowMetadata) -> dict[str, Any]:
    """The weights, groups and times, as far as the estimator's ``fit`` takes them."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return {f"{step}__{name}": value for name, value in _fit_params(last, metadata).items()}
    params: dict[str, Any] = {"sample_weight": metadata.weights}
    if isinstance(estimator, Estimator):
        params |= {"groups": metadata.groups, "time": metadata.time_argument}
    elif metadata.weights is None or not has_fit_parameter(estimator, "sample_weight"):
        return {}
    return {name: value for name, value in params.items() if value is not None}


def _times(start: float, fit_end: float, shared_by: int) -> dict[str, float]:
    return {
        "fit_seconds": (fit_end - start) / shared_by,
        "predict_seconds": (perf_counter() - fit_end) / shared_by,
        "shared_by": shared_by,
    }


def group_by_search(estimators: Mapping[str, Any]) -> list[list[str]]:
    """Group the names of the estimators that can share their neighbour searches."""
    groups: dict[object, list[str]] = {}
    for name, estimator in estimators.items():
        key = _search_key(estimator) if _can_share(estimator) else name
        groups.setdefault(key, []).append(name)
    return list(groups.values())


def _can_share(estimator: Any) -> bool:
    """Sharing bypasses these methods, so a subclass that overrides one runs alone."""
    return isinstance(estimator, SingleRule) and all(
        getattr(type(estimator), method, None) in (getattr(Classifier, method), None)
        for method in ("fit", "predict", "predict_proba")
    )


def _search_key(estimator: SingleRule) -> tuple[object, ...]:
    """What rules must have in common to share: the distance, and the way that k is chosen.

    Rules with a second pass over the training rows share only with each other, because that pass
    costs far more than the search and grows with the group's largest k.
    """
    rule = rule_of(estimator)
    sweeps = estimator.n_neighbors == "auto"
    return (
        repr(replace(sweeper_of(estimator), ks=[1])),
        (rule.learns_from_labels, rule.ks_to_try) if sweeps else estimator.n_neighbors == "meta",
        rule.needs_second_pass,
    )


def _fit_predict_shared(
    estimators: Sequence[Any], train: FoldPart, test: FoldPart
) -> list[_FoldPredictions]:
    start = perf_counter()
    _fit_shared(estimators, train)
    fit_end = perf_counter()
    all_answers = _predict_shared(estimators, test.X)
    times = _times(start, fit_end, shared_by=len(estimators))
    predictions = []
    for estimator, answers in zip(estimators, all_answers, strict=True):
        columns = estimator.model_.target.output_columns(answers)
        predicted, proba = columns["prediction"], columns.get("proba")
        predictions.append(_FoldPredictions(estimator, predicted, proba, times))
    return predictions


def _fit_shared(estimators: Sequence[SingleRule], train: FoldPart) -> None:
    """Fit each estimator as its own ``fit`` would, with one search to choose every k."""
    first, metadata = estimators[0], train.metadata
    dataset = Dataset.from_table(
        train.X,
        train.y,
        task=ClassificationTarget.task if isinstance(first, Classifier) else RegressionTarget.task,
        weights=metadata.weights,
        groups=metadata.groups,
        time=metadata.time_argument,
    )
    if first.n_neighbors != "auto":
        for estimator in estimators:
            fit_dataset(estimator, dataset)
        return
    drift = check_drift(mark_duplicates(dataset))
    tunings = sweeper_of(first).tune(drift.dataset, [rule_of(one) for one in estimators])
    for estimator, tuning in zip(estimators, tunings, strict=True):
        fit_tuned(estimator, dataset, drift, tuning)


def _predict_shared(estimators: Sequence[SingleRule], X: Any) -> list[FloatArray]:
    """Each fitted estimator's answers, from one search at the largest k."""
    views = [estimator.model_.views[0] for estimator in estimators]
    members = [view.members[0] for view in views]
    learned = [view.learned[0] for view in views]
    # A second pass over neighbours that a rule will not use costs more than a search of its own.
    wasteful = members[0].rule.needs_second_pass and len({member.k for member in members}) > 1
    if wasteful or any(own.kept is not None for own in learned):
        return [_own_answers(estimator, X) for estimator in estimators]
    shared = View.from_learned(views[0].index, members, learned)
    request = SearchRequest(shared.depth, shared.members)
    queries = ShardedRows.whole(Rows.unlabelled(estimators[0].model_.schema.encode(X)))
    return list(shared.index.map_results(_member_answers, queries, request).values())


def _own_answers(estimator: SingleRule, X: Any) -> FloatArray:
    if isinstance(estimator, Classifier):
        return np.asarray(estimator.predict_proba(X))
    return np.asarray(estimator.predict(X))[:, None]


def _member_answers(result: SearchResult) -> Answer:
    return {member.prefix: result.answers(member)[:, 0] for member in result.members}


def score_columns(task: str) -> list[str]:
    """The columns of the score table that the summary averages."""
    measures = list(measures_of(task))
    baselines = [f"baseline_{name}" for name in measures if task == RegressionTarget.task]
    return [*measures, f"expected_{ESTIMATED_MEASURE[task]}", *baselines]


def score_fold(scored: Scored, proba: FloatArray | None) -> dict[str, float]:
    """Every measure of the predictions and their probabilities; NaN where it is undefined."""
    with_proba = None if proba is None else replace(scored, answers=proba)
    scores = {}
    for name, measure in measures_of(scored.target.task).items():
        measured = with_proba if measure.needs_probabilities else scored
        scores[name] = np.nan if measured is None else measure.score(measured)
    return scores


def _score_cell(data: StudyDataset, fold: FoldRows, predictions: _FoldPredictions) -> CellResult:
    target, estimator = data.target, predictions.estimator
    truth = data.labels[fold.test]
    predicted = _encode(target, predictions.predicted)
    weights = data.metadata[fold.test].weights
    weights = np.ones(len(truth)) if weights is None else weights
    scored = Scored(target, truth, target.true_answers(predicted), weights)
    proba = _proba_of_all_classes(target, predictions)
    values = score_fold(scored, proba) | predictions.times
    values["k"] = getattr(estimator, "n_neighbors_", np.nan)
    if isinstance(estimator, Automatic):  # Other rules would need a further search for it.
        expected = f"expected_{ESTIMATED_MEASURE[target.task]}"
        values[expected] = getattr(estimator, f"{expected}_")
    confusion = []
    if target.n_classes:
        pairs, counts = np.unique(np.column_stack([truth, predicted]), axis=0, return_counts=True)
        confusion = np.column_stack([pairs, counts]).tolist()
    else:
        mean = target.constant_answer(data.labels[fold.train], data.metadata[fold.train].weights)
        constant = replace(scored, answers=np.tile(mean, (len(truth), 1)))
        values |= {f"baseline_{name}": score for name, score in constant.scores().items()}
    sweep = getattr(estimator, "sweep_", None)
    curve = () if sweep is None else sweep.scores[CURVE_MEASURE[target.task]].items()
    return CellResult(
        values={name: float(value) for name, value in values.items() if pd.notna(value)},
        curve=[[k, score] for k, score in curve],
        confusion=confusion,
        answers=_sample_answers(data, scored, proba) if data.keeps_answers else [],
    )


def _sample_answers(data: StudyDataset, scored: Scored, proba: FloatArray | None) -> Any:
    if proba is None and data.target.n_classes:
        return []
    answers = scored.answers if proba is None else proba
    rows = np.column_stack([scored.labels, scored.weights, answers])
    size = max(MAX_SAMPLED_VALUES // (len(data.folds) * data.target.width), 1)
    return np.random.default_rng(0).permutation(rows)[:size].tolist()


def _proba_of_all_classes(target: Target, predictions: _FoldPredictions) -> FloatArray | None:
    """Give probability 0 to the classes that the training fold lacks."""
    if predictions.proba is None:
        return None
    if not np.isfinite(predictions.proba).all():
        raise InputError("predict_proba gave NaN or infinity.")
    proba = np.zeros((len(predictions.proba), target.n_classes))
    proba[:, _encode(target, predictions.estimator.classes_)] = predictions.proba
    return proba


def _encode(target: Target, predicted: Any) -> NDArray[Any]:
    if not isinstance(target, ClassificationTarget):
        return target.encode(np.ravel(predicted))[1]
    indices: IntArray = pd.Index(target.classes).get_indexer(np.ravel(predicted))
    if (indices < 0).any():
        raise InputError("It predicted values that are not classes; this study takes classifiers.")
    return indices
