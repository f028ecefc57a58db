"""The training rows whose labels the rest of the table contradicts most."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from knn_dask.auto.held_out import fold_searches
from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.baseline import OutputDecoder, correction
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.model import Model
from knn_dask.engine.predict import corrected
from knn_dask.engine.search import Member, SearchResult, join
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.weighted import Weighted
from knn_dask.tables.targets import Target
from knn_dask.validation.duplicates import mark_duplicates
from knn_dask.validation.splits import Fold

N_SUSPECTS = 100
#: A model without a baseline predicts by a vote of at least this many rows. Under fewer, too many
#: labels would tie at a probability of 0.
MIN_VOTERS = 20
#: Typical errors are measured in up to this many quantile bins of the predictions.
MAX_ERROR_BINS = 10
MIN_ROWS_PER_BIN = 100
#: A bin's typical error is at least this share of that of all the rows.
MIN_RELATIVE_ERROR = 0.5
#: Scores are compared rounded, so that equal ones come in order of row however they were summed.
SCORE_DECIMALS = 10


def suspect_table(model: Model, n_rows: int) -> pd.DataFrame:
    dataset = model.training_dataset().with_class_weight(None)
    compared = _label_errors(model, dataset)
    prediction, score = compared["prediction"], compared["error"]
    if not dataset.target.n_classes:
        score = score / _typical_errors(prediction, score)
    worst = np.argsort(-score.round(SCORE_DECIMALS), kind="stable")[:n_rows]
    table = pd.DataFrame({"row": dataset.numbers[worst]})
    if model.ids is not None:
        table["id"] = model.ids.lookup(dataset.numbers[worst]).to_pandas(integer_object_nulls=True)
    label = dataset.target.decode(dataset.labels[worst])
    return table.assign(label=label, prediction=prediction[worst], score=score[worst])


def _label_errors(model: Model, dataset: Dataset) -> Answer:
    """Each row's `prediction` by the other rows, and the `error` of its label."""
    view, target = model.views[0], dataset.target
    errors: Callable[[SearchResult], Answer]
    if model.baseline is None:
        k = min(max(view.members[0].k, MIN_VOTERS), model.n_rows)
        member = Member(Weighted("dudani"), k)
        errors = _errors_by_vote
    elif model.rows_have_weight:
        member = view.members[0]
        errors = partial(_errors_by_correction, model.baseline.decoder)
    else:
        by_baseline = partial(_errors_by_baseline, model.baseline.decoder, target)
        return join(dataset.rows.shards.map(by_baseline).gather())
    dataset = mark_duplicates(dataset)
    every_row = np.ones(len(dataset), bool)
    (search,) = fold_searches(dataset, [Fold(every_row, every_row, True)], view.index.space)
    return search.map(errors, dataset.rows, member)


def _errors_by_vote(result: SearchResult) -> Answer:
    return _compare(result.target, result.queries, result.answers(result.members[0])[:, 0])


def _errors_by_baseline(decoder: OutputDecoder, target: Target, rows: Rows) -> Answer:
    return _compare(target, rows, decoder.answers(rows.baseline_or_empty, target))


def _errors_by_correction(decoder: OutputDecoder, result: SearchResult) -> Answer:
    rows, target = result.queries, result.target
    baseline = decoder.answers(rows.baseline_or_empty, target)
    return _compare(target, rows, corrected(baseline, correction(decoder, result), target))


def _compare(target: Target, rows: Rows, answers: FloatArray) -> Answer:
    if target.n_classes:
        error = 1 - answers[np.arange(len(rows)), rows.label]
    else:
        error = np.abs(rows.label - answers[:, 0])
    return {"prediction": target.output_columns(answers)["prediction"], "error": error}


def _typical_errors(predictions: FloatArray, errors: FloatArray) -> FloatArray:
    """For each row, the median error of the rows with similar predictions."""
    overall = np.median(errors) or errors.mean() or 1.0
    n_bins = int(np.clip(len(errors) // MIN_ROWS_PER_BIN, 1, MAX_ERROR_BINS))
    edges = np.quantile(predictions, np.arange(1, n_bins) / n_bins)
    medians = pd.Series(errors).groupby(np.searchsorted(edges, predictions)).transform("median")
    return np.asarray(np.maximum(medians.to_numpy(), MIN_RELATIVE_ERROR * overall))
