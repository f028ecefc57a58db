"""What a space is learned from, and the losses that its models descend."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray, IntArray
from knn_dask.learners.transform import Transform

#: Scores beyond this add nothing to a float32 probability, and their exponentials would overflow.
_SUREST = 30.0
#: A gain is worth its cost if it passes these shares of the least loss, and of the first.
_WORTHWHILE_SHARE = 1e-3
_WORTHWHILE_OF_FIRST = 5e-5


class Loss(Protocol):
    """Of scores against targets, both (rows, outputs)."""

    def expected(self, scores: Float32Array) -> Float32Array:
        """The targets' expected values. Less the targets, this is the slope of the loss."""

    def curvature(self, expected: Float32Array) -> Float32Array:
        """The second derivative of the loss in each score."""

    def score_for(self, mean: FloatArray) -> FloatArray:
        """The scores at which `mean` is expected."""

    def each(self, scores: Float32Array, targets: Float32Array) -> Float32Array:
        """The loss of each row."""


class SquaredLoss:
    """Half the squared error, for a number."""

    def expected(self, scores: Float32Array) -> Float32Array:
        return scores

    def curvature(self, expected: Float32Array) -> Float32Array:
        return np.ones_like(expected)

    def score_for(self, mean: FloatArray) -> FloatArray:
        return mean

    def each(self, scores: Float32Array, targets: Float32Array) -> Float32Array:
        return np.asarray(np.square(scores - targets)[:, 0] / 2)


class LogLoss:
    """For classes. The first class has no output of its own if there are only two."""

    def expected(self, scores: Float32Array) -> Float32Array:
        if scores.shape[1] == 1:
            return np.asarray(1 / (1 + np.exp(-scores.clip(-_SUREST, _SUREST))))
        by_class = np.ascontiguousarray(scores.T)  # NumPy is slow along a short last axis
        odds = np.exp(np.maximum(by_class - by_class.max(axis=0), -_SUREST))
        return np.ascontiguousarray((odds / odds.sum(axis=0)).T)

    def curvature(self, expected: Float32Array) -> Float32Array:
        return expected * (1 - expected)

    def score_for(self, mean: FloatArray) -> FloatArray:
        shares = np.clip(mean, 1e-6, 1 - 1e-6)
        return np.log(shares / (1 - shares) if len(shares) == 1 else shares)

    def each(self, scores: Float32Array, targets: Float32Array) -> Float32Array:
        if scores.shape[1] == 1:
            against = (scores * (1 - 2 * targets))[:, 0]
            return np.asarray(np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))
        return np.asarray(-np.log(np.einsum("ij,ij->i", self.expected(scores), targets)))


@dataclass(frozen=True)
class Examples:
    """Labelled rows in an order that follows their content.

    Attributes:
        values: Numbers, with NaN for gaps, and then a code for each entry of `levels`.
        targets: (rows, outputs). Flags of the classes, or a number of about unit spread.
        weight: Of each row, with a mean of about 1.
    """

    values: FloatArray
    levels: tuple[int, ...]
    targets: Float32Array
    weight: Float32Array
    loss: Loss

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: BoolArray | IntArray | slice) -> Self:
        return replace(
            self,
            values=self.values[chosen],
            targets=self.targets[chosen],
            weight=self.weight[chosen],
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
        mean: FloatArray = self.weight.astype(np.float64) @ self.targets / self.weight.sum()
        return mean

    def mean_loss(self, scores: Float32Array) -> float:
        return float(np.average(self.loss.each(scores, self.targets), weights=self.weight))


class Course(Protocol):
    """A model at each checkpoint of its training."""

    @property
    def losses(self) -> list[float]:
        """On the rows that it did not learn from."""

    @property
    def work(self) -> int:
        """The trees grown or the steps taken, either of which costs about the same."""

    def at(self, checkpoint: int) -> Transform:
        """The model as it then was: a step from rows to their scores."""


class Learner(Protocol):
    """Settings for one kind of model. Its checkpoints do not depend on the rows."""

    @property
    def name(self) -> str: ...

    def train(self, learned: Examples, held: Examples, seed: int) -> Course:
        """Learn until the `held` rows have stopped gaining."""


def checkpoints(first: int, last: int, growth: float) -> list[int]:
    """Counts that grow by the given share, and by at least `first`."""
    counts = [0]
    while counts[-1] < last:
        counts.append(min(counts[-1] + max(first, int(growth * counts[-1])), last))
    return counts


def has_stalled(losses: list[float], patience: int) -> bool:
    """Whether the latest so many checkpoints have gained nothing worth their cost."""
    if len(losses) <= patience:
        return False
    gain = min(losses[:-patience]) - min(losses[-patience:])
    return not gain > _WORTHWHILE_SHARE * min(losses) + _WORTHWHILE_OF_FIRST * losses[0]
