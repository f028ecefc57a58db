"""What trees and networks share: training examples, losses, interfaces and early stopping."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, IntArray
from knn_dask.learners.transform import Transform

#: Larger logits add nothing to a float32 probability, and their exponentials could overflow.
MAX_LOGIT = 30.0
#: Training goes on while the validation loss falls by more than this share of the best loss,
_TOLERANCE_OF_BEST = 1e-3
#: plus this share of the initial loss.
_TOLERANCE_OF_INITIAL = 5e-5


class Loss(Protocol):
    """A loss of raw scores against targets, both (rows, outputs)."""

    def link(self, mean: FloatArray) -> FloatArray:
        """Return the scores that predict the given mean target."""

    def inverse_link(self, scores: Float32Array) -> Float32Array:
        """Return the predicted targets. The loss's gradient is these minus the true targets."""

    def hessian(self, predicted: Float32Array) -> Float32Array:
        """Return the second derivative of the loss with respect to each score."""

    def per_row(self, scores: Float32Array, targets: Float32Array) -> Float32Array:
        """Return the loss of each row."""


class SquaredLoss:
    """Half the squared error, for regression."""

    def link(self, mean: FloatArray) -> FloatArray:
        return mean

    def inverse_link(self, scores: Float32Array) -> Float32Array:
        return scores

    def hessian(self, predicted: Float32Array) -> Float32Array:
        return np.ones_like(predicted)

    def per_row(self, scores: Float32Array, targets: Float32Array) -> Float32Array:
        return np.asarray(np.square(scores - targets)[:, 0] / 2)


class LogLoss:
    """Cross-entropy. Two classes have one output, the logit of the second; more have one each."""

    def link(self, mean: FloatArray) -> FloatArray:
        shares = np.clip(mean, 1e-6, 1 - 1e-6)
        return np.log(shares / (1 - shares) if len(shares) == 1 else shares)

    def inverse_link(self, scores: Float32Array) -> Float32Array:
        if scores.shape[1] == 1:
            return np.asarray(1 / (1 + np.exp(-scores.clip(-MAX_LOGIT, MAX_LOGIT))))
        by_class = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis
        odds = np.exp(np.maximum(by_class - by_class.max(axis=0), -MAX_LOGIT))
        return np.ascontiguousarray((odds / odds.sum(axis=0)).T)

    def hessian(self, predicted: Float32Array) -> Float32Array:
        return predicted * (1 - predicted)

    def per_row(self, scores: Float32Array, targets: Float32Array) -> Float32Array:
        if scores.shape[1] == 1:
            wrong = (scores * (1 - 2 * targets))[:, 0]  # the logit of the wrong class
            return np.asarray(np.maximum(wrong, 0) + np.log1p(np.exp(-np.abs(wrong))))
        return np.asarray(-np.log(np.einsum("ij,ij->i", self.inverse_link(scores), targets)))


@dataclass(frozen=True)
class Examples:
    """Weighted, labelled rows, in an order that depends only on their content."""

    #: Numeric columns, with NaN where missing, and then a category code for each of `levels`.
    values: FloatArray
    levels: tuple[int, ...]
    #: (rows, outputs): class indicators, or a standardised regression target.
    targets: Float32Array
    #: Sample weights, with a mean of about 1.
    weight: Float32Array
    loss: Loss

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: BoolArray | IntArray | slice) -> Self:
        return replace(
            self, values=self.values[rows], targets=self.targets[rows], weight=self.weight[rows]
        )

    def __sizeof__(self) -> int:
        return self.values.nbytes + self.targets.nbytes + self.weight.nbytes

    @property
    def numeric(self) -> int:
        return int(self.values.shape[1]) - len(self.levels)

    @property
    def outputs(self) -> int:
        return int(self.targets.shape[1])

    @property
    def mean_target(self) -> FloatArray:
        return np.asarray(self.weight.astype(np.float64) @ self.targets / self.weight.sum())

    def mean_loss(self, scores: Float32Array) -> float:
        return float(np.average(self.loss.per_row(scores, self.targets), weights=self.weight))


@dataclass(frozen=True)
class TrainingHistory(ABC):
    """A model and its validation loss at each checkpoint of training."""

    losses: list[float]
    #: The number of trees grown or of optimiser steps taken, which cost about the same.
    cost: int

    @abstractmethod
    def model_at(self, checkpoint: int) -> Transform:
        """Return the model of a checkpoint, which maps rows to raw scores."""


class Learner(Protocol):
    """The hyperparameters of one kind of model. Its checkpoints do not depend on the rows."""

    def train(self, training: Examples, validation: Examples, seed: int) -> TrainingHistory:
        """Train until the validation loss stops falling."""


def checkpoints(min_interval: int, last: int, growth: float) -> list[int]:
    """Return iteration counts from 0 to `last`, each larger by the share `growth`."""
    counts = [0]
    while counts[-1] < last:
        interval = max(min_interval, int(growth * counts[-1]))
        counts.append(min(counts[-1] + interval, last))
    return counts


def should_stop_early(losses: list[float], patience: int) -> bool:
    """Return whether the last `patience` checkpoints improved by no more than the tolerance."""
    if len(losses) <= patience:
        return False
    gain = min(losses[:-patience]) - min(losses[-patience:])
    return not gain > _TOLERANCE_OF_BEST * min(losses) + _TOLERANCE_OF_INITIAL * losses[0]
