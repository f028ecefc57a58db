"""The measures of one method on one fold."""

from dataclasses import replace

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.tables.targets import ClassificationTarget
from knn_dask.validation.measures import Scored, measures_of

#: What a rule with an estimate of its own is held to.
EXPECTED = {"classification": "accuracy", "regression": "rmse"}


def score_fold(decided: Scored, proba: FloatArray | None) -> dict[str, float]:
    """Every measure of the predictions and their probabilities; NaN where it is undefined."""
    graded = None if proba is None else replace(decided, answers=proba)
    scores = {}
    for name, measure in measures_of(decided.target.task).items():
        scored = graded if measure.needs_probabilities else decided
        scores[name] = np.nan if scored is None else measure.score(scored)
    return scores


def score_columns(task: str) -> list[str]:
    """The columns of a study's scores that are averaged in its summary."""
    measures = list(measures_of(task))
    baselines = (
        [] if task == ClassificationTarget.task else [f"baseline_{name}" for name in measures]
    )
    return [*measures, f"expected_{EXPECTED[task]}", *baselines]
