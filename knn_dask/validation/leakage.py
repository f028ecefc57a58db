"""Finding columns that are the target in disguise: renamed, recoded, rescaled or binned.

If b is a function of a, then b changes little from row to row once the rows are sorted by a. That
is the idea of Chatterjee's rank correlation (2021), used here in both directions.
"""

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset
from knn_dask.tables.columns.nominal import MISSING

#: Enough to tell 99% from 95%, and few enough to add only milliseconds to a fit.
_SAMPLED_ROWS = 1000
#: Of a rare class, or of one among very many, at least so many rows are sampled if it has them.
_MIN_CLASS_ROWS = 20
_MIN_ROWS = 30
#: A dependence is judged only if chance would give this many times the least possible variation.
_MIN_CONTRAST = 10
#: The dependence of the target on a column, from 0 to 1, from which the column is named.
_MIN_DEPENDENCE_OF_TARGET = 0.95
#: That of a column on the target. Binning is exact, and honest columns come closer this way round.
_MIN_DEPENDENCE_OF_COLUMN = 0.995


def leakage_notes(dataset: Dataset) -> list[str]:
    if not (names := leaking_columns(dataset)):
        return []
    subject = f"Column {listed(names)}" if len(names) == 1 else f"Each of {listed(names)}"
    return [
        f"{subject} follows the target almost exactly, and may be the target in disguise. If it is "
        "not known when a prediction is needed, drop it, or the estimate is too optimistic."
    ]


def leaking_columns(dataset: Dataset) -> list[str]:
    """The columns that determine the target by themselves, or that the target determines."""
    schema = dataset.schema
    features = np.flatnonzero([feature.role in ("value", "moment") for feature in schema.features])
    if len(schema.columns) < 2 or not len(features):
        return []
    sample = dataset.rows.take(_sample(dataset))
    columns, labels = sample.values.T[features], sample.label.astype(float)
    is_category = features >= dataset.layout.numeric
    has_classes = bool(dataset.target.n_classes)
    leaks = _are_leaks(columns, is_category, labels, has_classes)
    # A copy of the target may be filled in for only some of the rows.
    is_filled = np.where(is_category[:, None], columns != MISSING, ~np.isnan(columns))
    for j in np.flatnonzero(~leaks & ~is_filled.all(axis=1)):
        filled = is_filled[j]
        leaks[j] = _are_leaks(
            columns[[j]][:, filled], is_category[[j]], labels[filled], has_classes
        )[0]
    return [schema.columns[schema.features[j].column].name for j in features[leaks]]


def _sample(dataset: Dataset) -> IntArray:
    """Positions in random order, with the classes in equal numbers as far as they have the rows."""
    random = np.random.default_rng(0)
    if not (n_classes := dataset.target.n_classes):
        return random.choice(len(dataset), min(len(dataset), _SAMPLED_ROWS), replace=False)
    per_class = max(_SAMPLED_ROWS // n_classes, _MIN_CLASS_ROWS)
    by_class = np.argsort(dataset.labels.astype(np.min_scalar_type(n_classes)), kind="stable")
    chosen = [
        random.choice(rows, min(len(rows), per_class), replace=False)
        for rows in np.split(by_class, np.cumsum(dataset.class_counts)[:-1])
    ]
    return random.permutation(np.concatenate(chosen))


def _are_leaks(
    columns: FloatArray, is_category: BoolArray, labels: FloatArray, has_classes: bool
) -> BoolArray:
    """`columns` is (columns, rows), and the rows are in random order, which breaks ties."""
    if len(labels) < _MIN_ROWS:
        return np.zeros(len(columns), bool)
    column_order, column_ranks = _order_and_ranks(columns)
    label_order, label_ranks = _order_and_ranks(labels[None])
    of_target = _dependence(label_ranks, np.array([has_classes]), label_order, column_order)
    of_column = _dependence(column_ranks, is_category, column_order, label_order)
    return (of_target >= _MIN_DEPENDENCE_OF_TARGET) | (of_column >= _MIN_DEPENDENCE_OF_COLUMN)


def _order_and_ranks(values: FloatArray) -> tuple[IntArray, IntArray]:
    """Along each line. Equal values share their lowest rank, and gaps come last."""
    values = np.where(np.isnan(values), np.inf, values)
    order = np.argsort(values, axis=1, kind="stable")
    ordered = np.take_along_axis(values, order, axis=1)
    starts = np.zeros(values.shape, np.int64)
    starts[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) * np.arange(1, values.shape[1])
    ranks = np.empty_like(starts)
    np.put_along_axis(ranks, order, np.maximum.accumulate(starts, axis=1), axis=1)
    return order, ranks


def _dependence(
    ranks: IntArray, is_category: BoolArray, own_order: IntArray, other_order: IntArray
) -> FloatArray:
    """1 if a variable varies as little in the other's order as in its own, 0 if as in any order."""
    by_chance = _total_variation(ranks, is_category)
    least = _total_variation(np.take_along_axis(ranks, own_order, axis=1), is_category)
    observed = _total_variation(np.take_along_axis(ranks, other_order, axis=1), is_category)
    dependence = (by_chance - observed) / np.maximum(by_chance - least, 1)
    return np.where(by_chance >= _MIN_CONTRAST * least, dependence, 0.0)


def _total_variation(ranks: IntArray, is_category: BoolArray) -> IntArray:
    """The sum of the steps between successive ranks, or the number of changes of category."""
    steps = np.abs(np.diff(ranks, axis=1))
    changes = np.count_nonzero(steps, axis=1)
    return np.asarray(np.where(is_category, changes, steps.sum(axis=1)))
