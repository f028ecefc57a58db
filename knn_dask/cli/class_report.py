"""What `knn-dask fit` says about each class, and about thresholds for a rare one."""

import shlex
from typing import Any

import numpy as np

from knn_dask.cli.class_table import say_class_table, say_ranking
from knn_dask.cli.output import say, say_table
from knn_dask.common.wording import quoted
from knn_dask.estimators.base import Estimator
from knn_dask.inspection.decisions import (
    OPERATING_POINT_TITLES,
    ClassScores,
    operating_points,
    rare_class,
)
from knn_dask.validation.measures import Scored


def class_summary(estimator: Estimator) -> dict[str, Any]:
    if (scored := _held_out_classes(estimator)) is None:
        return {}
    keys = "label", *ClassScores._fields
    summary: dict[str, Any] = {
        "class_scores": [dict(zip(keys, line, strict=True)) for line in _class_lines(scored)]
    }
    if (rare := rare_class(scored)) is not None:
        label = estimator.model_.classes[rare]
        summary["thresholds"] = [
            {"label": label, **one._asdict()} for one in operating_points(scored, rare)
        ]
    return summary


def say_classes(estimator: Estimator, *, with_auc: bool) -> None:
    estimate = estimator.model_.estimate
    if estimate is None or (scored := _held_out_classes(estimator)) is None:
        return
    auc = estimate.scores.get("auc", np.nan) if with_auc else np.nan
    say_ranking(auc, estimate.scores["log_loss"])
    say_class_table(_class_lines(scored))
    rare = rare_class(scored)
    if rare is None or not (tried := operating_points(scored, rare)):
        return
    label = estimator.model_.classes[rare]
    example = shlex.quote(f"{label}={tried[len(tried) // 2].threshold:g}")
    say(f"{quoted(label)} is rare. With predict --threshold {example} or the like, expect:")
    say_table(OPERATING_POINT_TITLES, [one.shown() for one in tried], left=0)


def _held_out_classes(estimator: Estimator) -> Scored | None:
    estimate, target = estimator.model_.estimate, estimator.model_.target
    if estimate is None or estimate.held_out is None or not target.n_classes:
        return None
    return Scored.from_held_out(estimate.held_out, target)


def _class_lines(scored: Scored) -> list[Any]:
    labels = scored.target.decode(np.arange(scored.target.n_classes)).tolist()
    return list(zip(labels, *ClassScores.from_scored(scored), strict=True))
