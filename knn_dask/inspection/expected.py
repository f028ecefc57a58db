"""The scores that a model is expected to have, with each class's precision and recall."""

from dataclasses import replace

import numpy as np

from knn_dask.engine.model import Model
from knn_dask.inspection.per_class import ClassScores, imbalanced_class, named_class_scores
from knn_dask.inspection.policy import Policy
from knn_dask.validation.measures import Scored, measures_of


def expected_scores(
    model: Model,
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
    estimate, target = model.estimate, model.target
    if estimate is None:
        return {}
    estimate = estimate.for_queries(in_period_share)
    scores = dict(estimate.scores)
    if estimate.held_out is None or not target.n_classes:
        return scores
    scored = decided = Scored.from_held_out(estimate.held_out, target)
    if policy is not None or min_margin:
        answered = target.output_columns(scored.answers)["margin"] >= min_margin
        if not answered.any():
            return {}
        columns = scored.labels, scored.answers, scored.weights
        scored = Scored(target, *(column[answered] for column in columns))
        chosen = (policy or Policy.of(target)).choose(scored.answers)
        decided = replace(scored, answers=target.true_answers(chosen))
        scores = {
            name: measure.score(scored if measure.needs_probabilities else decided)
            for name, measure in measures_of(target.task).items()
        }
    _, precision, recall = ClassScores.of(decided)
    labels = model.classes.tolist()
    for line in zip(labels, precision.tolist(), recall.tolist(), strict=True):
        scores |= named_class_scores(*line)
    return {name: score for name, score in scores.items() if np.isfinite(score)}


def rare_label(model: Model) -> str | None:
    """The name of a class that is so rare among the held-out rows that accuracy misleads."""
    estimate, target = model.estimate, model.target
    if estimate is None or estimate.held_out is None or not target.n_classes:
        return None
    rare = imbalanced_class(Scored.from_held_out(estimate.held_out, target))
    return None if rare is None else str(model.classes[rare])
