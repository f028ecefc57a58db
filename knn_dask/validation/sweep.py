"""The sweep, as Python callers ask for it."""

import warnings
from typing import Any

from knn_dask.common.errors import require_count
from knn_dask.engine.dataset import Dataset
from knn_dask.parallel.collections import computed, require_same_order
from knn_dask.validation.sweep_result import Sweep
from knn_dask.validation.sweeper import Sweeper
from knn_dask.validation.task import evident_task


def sweep_k(
    X: Any,
    y: Any,
    k_max: int = 100,
    cv: Any = "loo",
    scale: str | None = "minmax",
    rule: str = "knn",
    metric: str = "euclidean",
    *,
    scoring: str | None = None,
    class_weight: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    task: str | None = None,
    max_queries: int | None = None,
    **settings: Any,
) -> Sweep:
    """Score every k from 1 to `k_max`, exactly as separate fits would, from one search a fold.

    Args:
        X, y: An array or DataFrame of shape (rows, columns), or its Dask form, and the target.
        k_max: The largest k, cut to what the folds allow.
        cv: "loo", a number of folds (stratified, shuffled, seed 0) or a scikit-learn splitter.
            Where leave-one-out would leak a row's label, group or future, "loo" means ten folds.
        scale: "minmax", "standard", "rank" or None.
        rule: A rule's name, such as "knn", "majority" or "fuzzy-keller".
        metric: "euclidean", "manhattan" or "cosine".
        scoring: What chooses the best k: "accuracy" (the default), "balanced_accuracy" or "brier";
            in regression "rmse" (the default), "mae" or "r2".
        class_weight: None, "balanced" or a dict. Weights the votes, and the rows in the scores.
        sample_weight: A weight for each row, likewise.
        groups: A group for each row. Rows of one group never score each other.
        time: A time for each row. Each fold is then scored from the rows before it.
        task: "classification" or "regression". By default, regression if y cannot be classes.
        max_queries: Score a sample of at most this many rows. All rows remain neighbours.
        settings: The rule's parameters. A list of values is searched: ``p=[1, 2, 3]``.
    """
    require_count("k_max", k_max)
    sweeper = Sweeper(range(1, k_max + 1), cv, scale, metric, scoring, class_weight, max_queries)
    require_same_order(X, y, sample_weight, groups, time)
    y = computed(y)
    task = task or evident_task(y)
    dataset = Dataset.from_table(X, y, task=task, weights=sample_weight, groups=groups, time=time)
    result = sweeper.report(dataset, rule, settings)
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result
