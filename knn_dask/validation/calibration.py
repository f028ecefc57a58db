"""Choosing a calibration by the log loss of held-out answers."""

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.statistics import HeldOut
from knn_dask.spaces.transforms import Calibration
from knn_dask.validation.scoring import PARTS

_POWERS: FloatArray = np.power(1.07, np.arange(-4.0, 12))
#: Summed over the classes.
_FLOORS: FloatArray = 0.3 / 3.0 ** np.arange(8)
#: The summed loss rises by this times the squared logarithm of the power, which holds it near 1.
_RELUCTANCE = 8.0
_MOST_CELLS = 100_000


def calibrate(held_out: HeldOut, importance: FloatArray) -> tuple[Calibration, FloatArray]:
    """The step; and each held-out answer after a step in which its row had no say."""
    rows, classes = held_out.answers.shape
    weights = held_out.weights * importance
    weights = weights / (weights.mean() or 1.0)
    judged = slice(max(_MOST_CELLS // classes, 10 * PARTS))
    shares, labels = held_out.answers[judged], held_out.labels[judged]
    floors = _FLOORS / classes
    losses = np.array([_losses(shares + floor, labels, weights[judged]) for floor in floors])
    # As if one more row had been given no share at all, so that few rows cannot promise certainty.
    surprise = -np.log(floors)[:, None] * _POWERS
    total = losses.sum(axis=2) + surprise + _RELUCTANCE * np.log(_POWERS) ** 2

    def best(loss: FloatArray) -> Calibration:
        floor, power = np.unravel_index(loss.astype(np.float32).argmin(), loss.shape)
        return Calibration(floors[[floor]], _POWERS[[power]])

    answers = np.empty((rows, classes))
    for part in range(PARTS):
        answers[part::PARTS] = best(total - losses[..., part])(held_out.answers[part::PARTS])
    return best(total), answers


def _losses(shares: FloatArray, labels: IntArray, weights: FloatArray) -> FloatArray:
    """Summed log losses: (powers, PARTS)."""
    logs = np.log(shares)
    rows = np.arange(len(labels))
    normalisers = np.log(np.exp(_POWERS[:, None, None] * logs.T.copy()).sum(axis=1))
    each = (normalisers - _POWERS[:, None] * logs[rows, labels]) * weights
    return np.column_stack([each[:, part::PARTS].sum(axis=1) for part in range(PARTS)])
