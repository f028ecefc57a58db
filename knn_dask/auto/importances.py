"""Permutation importance: how much of the held-out loss shuffling each column would add."""

import math

import numpy as np

from knn_dask.auto.baseline import FittedBaseline, out_of_fold
from knn_dask.auto.held_out import FoldAnswerer
from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.search import Member
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import even_slices
from knn_dask.spaces.space import Space
from knn_dask.tables.targets import Target
from knn_dask.validation.measures import MIN_PROBABILITY
from knn_dask.validation.splits import Split, merged_folds

#: So many changed rows are predicted in all: fewer if each needs a search.
MAX_PREDICTIONS = 200_000
MAX_SEARCHES = 50_000
#: Each column is changed in about so many rows. Those of a small table are used several times.
MIN_ROWS = 40
MAX_ROWS = 4000
MAX_REPEATS = 5
MAX_BATCH_CELLS = 2_000_000


def permutation_importances(
    fitted: FittedBaseline, split: Split, space: Space, member: Member
) -> FloatArray:
    """Each column's share of the added log loss or squared error. All are 0 if none adds any."""
    dataset = fitted.dataset
    n_columns = len(dataset.schema.columns)
    added = np.zeros(n_columns)
    if not split.folds:
        return added
    budget = MAX_SEARCHES if member.rule.has_weight else MAX_PREDICTIONS
    affordable = min(budget // n_columns, MAX_BATCH_CELLS // dataset.rows.width)
    n_rows = int(np.clip(affordable, MIN_ROWS, MAX_ROWS))
    split = split.sampled(dataset, n_rows)
    n_repeats = min(math.ceil(n_rows / split.scored.sum()), MAX_REPEATS)
    donors = dataset.take(dataset.sample(n_rows, seed=2)).values
    weights = split.weights(dataset) * dataset.target.label_weights(dataset.labels)
    rng = np.random.default_rng(0)
    for fold in merged_folds(split.folds):
        positions = dataset.in_hash_order(fold.test)
        repeated = np.tile(np.arange(len(positions)), n_repeats)
        rows = dataset.rows.take(positions)[repeated]
        positions = positions[repeated]
        drawn = rng.permutation(max(len(donors), len(rows)))[: len(rows)]
        others = donors[drawn % len(donors)]
        answerer = FoldAnswerer.build(fitted, fold, space, member)
        losses = _losses_when_shuffled(fitted, answerer, rows, positions, others)
        added += (losses[1:] - losses[0]) @ weights[positions]
    added = np.maximum(added, 0)
    return np.asarray(added / (added.sum() or 1.0))


def _losses_when_shuffled(
    fitted: FittedBaseline,
    answerer: FoldAnswerer,
    rows: Rows,
    positions: IntArray,
    others: FloatArray,
) -> FloatArray:
    """(1 + columns, rows): as the rows are, and then with each column taken from the `others`."""
    dataset = fitted.dataset
    columns = np.arange(-1, len(dataset.schema.columns))
    cells_per_column = len(rows) * max(dataset.rows.width, dataset.target.width)
    losses = []
    for batch in even_slices(len(columns), max(MAX_BATCH_CELLS // cells_per_column, 1)):
        is_shuffled = columns[batch, None, None] == dataset.schema.column_of_feature
        values = np.where(is_shuffled, others, rows.values).reshape(-1, dataset.rows.width)
        source = np.arange(len(values)) % len(rows)
        queries = rows[source].with_values(values)
        if fitted.fold is not None:
            outputs = out_of_fold(fitted.baseline.models, values, fitted.fold[positions[source]])
            queries = queries.with_baseline(outputs)
        losses.append(_losses(answerer.answers(queries), queries, dataset.target))
    return np.concatenate(losses).reshape(len(columns), len(rows))


def _losses(answers: FloatArray, rows: Rows, target: Target) -> FloatArray:
    if not target.n_classes:
        return np.asarray((answers - target.true_answers(rows.label))[:, 0] ** 2)
    probability = answers[np.arange(len(rows)), rows.label]
    return np.asarray(-np.log(np.maximum(probability, MIN_PROBABILITY)))
