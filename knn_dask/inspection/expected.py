"""The scores that a model is expected to have, with each class's precision and recall."""

from dataclasses import replace

import numpy as np

from knn_dask.inspection.background import Background
from knn_dask.inspection.per_class import ClassScores, imbalanced_class, named_class_scores
from knn_dask.inspection.policy import Policy
from knn_dask.validation.measures import Scored, measures_of


def expected_scores(
    background: Background,
    policy: Policy | None = None,
    min_margin: float = 0,
    in_period_share: float = 0,
) -> dict[str, float]:
    """The estimate of `fit`, by the names that a requirement uses. Undefined scores are absent.

    Args:
        policy: The held-out rows are decided by it, instead of by their likeliest class.
        min_margin: Held-out rows with a smaller margin are not scored, as abstentions are not.
        in_period_share: Of the queries, which chooses between the estimates of a dated table.
    """
    estimate, target = background.estimate(), background.model.target
    if estimate is None:
        return {}
    estimate = estimate.for_queries(in_period_share)
    scores = dict(estimate.scores)
    if estimate.held_out is None or not target.n_classes:
        return scores
    scored = decided = estimate.held_out.scored(target)
    if policy is not None or min_margin:
        answered = target.columns(scored.answers)["margin"] >= min_margin
        if not answered.any():
            return {}
        columns = scored.labels, scored.answers, scored.weights
        scored = Scored(target, *(column[answered] for column in columns))
        chosen = (policy or Policy.of(target)).choose(scored.answers)
        decided = replace(scored, answers=target.ideal(chosen))
        scores = {
            name: measure.score(scored if measure.needs_probabilities else decided)
            for name, measure in measures_of(target.task).items()
        }
    _, precision, recall = ClassScores.of(decided)
    labels = background.model.classes.tolist()
    for line in zip(labels, precision.tolist(), recall.tolist(), strict=True):
        scores |= named_class_scores(*line)
    return {name: score for name, score in scores.items() if np.isfinite(score)}


def rare_label(background: Background) -> str | None:
    """The name of a class that is so rare among the held-out rows that accuracy misleads."""
    estimate, target = background.estimate(), background.model.target
    if estimate is None or estimate.held_out is None or not target.n_classes:
        return None
    rare = imbalanced_class(estimate.held_out.scored(target))
    return None if rare is None else str(background.model.classes[rare])
