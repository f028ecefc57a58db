"""Saying when class weights have moved the probabilities away from the true rates."""

import numpy as np

from knn_dask.common.wording import quoted
from knn_dask.engine.model import Model
from knn_dask.tables.targets import ClassificationTarget, Target


def has_class_weights(target: Target) -> bool:
    return isinstance(target, ClassificationTarget) and bool(np.ptp(target.class_weight) > 0)


def class_weight_notes(model: Model) -> list[str]:
    if not has_class_weights(model.target):
        return []
    note = "Class weights have moved the probabilities away from the true rates"
    estimate = model.estimate
    if estimate is None or (held_out := estimate.held_out) is None:
        return [f"{note}."]
    target = model.target
    rate = target.constant_answer(held_out.labels, held_out.weights)
    mean = np.average(held_out.answers, axis=0, weights=held_out.weights)
    most = int((mean - rate).argmax())
    return [
        f"{note}: {quoted(model.classes[most])} gets {mean[most]:.1%} on average, and "
        f"is {rate[most]:.1%} of the rows. For true rates fit without them, and decide by cost."
    ]
