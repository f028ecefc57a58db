"""The measures of one method on one fold."""

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.data.targets.classes import Classes
from knn_dask.validation.measures import Scored, measures_of

MEASURES = measures_of(Classes.task)


def score_fold(truth: Ints, predicted: Ints, proba: Floats | None) -> dict[str, float]:
    """Return every measure; those that a fold or a method leaves undefined are NaN."""
    n = max(truth.max(), predicted.max()) + 1 if proba is None else proba.shape[1]
    target, weights = Classes(np.arange(n), np.ones(n)), np.ones(len(truth))
    decided = Scored(target, truth, target.ideal(predicted), weights)
    graded = None if proba is None else Scored(target, truth, proba, weights)
    scored = {
        name: graded if one.needs_probabilities else decided for name, one in MEASURES.items()
    }
    return {name: MEASURES[name].score(rows) if rows else np.nan for name, rows in scored.items()}
