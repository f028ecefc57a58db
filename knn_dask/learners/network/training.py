"""Training a network: AdamW, with Muon's orthogonal steps for the hidden matrices."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.examples import Examples, checkpoints, has_stalled
from knn_dask.learners.network.embedding import design_of
from knn_dask.learners.network.gradient import Weights, find_slopes
from knn_dask.learners.network.layers import Network
from knn_dask.learners.network.slots import Slots

_FIRST_CHECKPOINT = 10
_CHECKPOINT_GROWTH = 0.17
_PATIENCE = 4
_WARM_UP_STEPS = 10
#: The rate falls in a line from about half way, to this share of itself at the last step.
_LAST_RATE = 0.1
_MOMENTUM = 0.9
_SQUARE_MEMORY = 0.98
#: The stored weights are a mean over about this share of the steps so far.
_AVERAGED_SHARE = 0.1
#: The deviations at the start: of a row's sum of vectors, of a step, a bias and the scores.
_FIRST_SUM, _FIRST_STEP_SHARE, _FIRST_BIAS, _FIRST_SCORE = 0.35, 0.1, 0.3, 0.3
#: Odd polynomials that, one after another, take all but the least singular values close to 1.
_ORTHOGONALISING = ((4.08, -6.89, 2.93), (3.95, -6.3, 2.64), (2.9, -3.1, 1.2))


@dataclass(frozen=True)
class Trained:
    """The course of training."""

    networks: list[Network]
    losses: list[float]
    work: int

    def at(self, checkpoint: int) -> Network:
        return self.networks[checkpoint]


@dataclass(frozen=True)
class Training:
    """How a network is learned.

    Attributes:
        decay: Each step shrinks the weights by this, times the rate.
        step_gain: How freely a number's vectors bend at its knots.
        column_cost: Each column's scale adds this much to the summed loss, so idle ones fade.
    """

    name: str
    rate: float
    decay: float
    step_gain: float
    column_cost: float
    layers: int
    width: int = 64
    batch: int = 256
    most_steps: int = 1000

    def train(self, learned: Examples, held: Examples, seed: int) -> Trained:
        random = np.random.default_rng(seed)
        slots = Slots.learn(learned)
        cells = slots.cells(learned.values)
        held_cells = slots.cells(held.values)
        design = design_of(slots, cells, learned, self.step_gain)
        weights = Weights(design, self.width, self.layers, learned.outputs)
        _initialise(weights, learned, random)
        optimiser = _Optimiser(self, weights)
        slopes = weights.blank()
        batches = _batches(len(learned), self.batch, random)
        networks: list[Network] = []
        losses: list[float] = []
        for count in checkpoints(_FIRST_CHECKPOINT, self.most_steps, _CHECKPOINT_GROWTH):
            if has_stalled(losses, _PATIENCE):
                break
            while optimiser.steps < count:
                rows = next(batches)
                mass = learned.weight[rows] / np.float32(len(rows))
                find_slopes(
                    weights, cells.of(rows), learned.targets[rows], mass, learned.loss, slopes
                )
                slopes.log_scales += self.column_cost / len(learned) * np.exp(weights.log_scales)
                optimiser.descend(slopes)
            networks.append(optimiser.average.stored(slots))
            losses.append(held.mean_loss(optimiser.average.scores(held_cells)))
        return Trained(networks, losses, optimiser.steps)


def _initialise(weights: Weights, examples: Examples, random: np.random.Generator) -> None:
    columns, width = weights.lines.shape
    of_cell = _FIRST_SUM / np.sqrt(columns)
    of_slot = np.where(weights.design.gain < 1, _FIRST_STEP_SHARE, 1.0)[:, None] * of_cell
    weights.lines[:] = random.normal(0, of_cell, weights.lines.shape)
    weights.own[:] = random.normal(0, of_slot, weights.own.shape)
    weights.biases[0] = random.normal(0, _FIRST_BIAS, width)
    weights.hidden[:] = random.normal(0, width**-0.5, weights.hidden.shape)
    weights.head[:] = random.normal(0, _FIRST_SCORE * width**-0.5, weights.head.shape)
    weights.head_bias[:] = examples.loss.score_for(examples.mean_target)


def _batches(rows: int, size: int, random: np.random.Generator) -> Iterator[IntArray]:
    while True:
        yield from np.array_split(random.permutation(rows), max(rows // size, 1))


class _Optimiser:
    """Moves the weights, and keeps their running `average`."""

    def __init__(self, plan: Training, weights: Weights) -> None:
        self.plan = plan
        self.weights = weights
        self.steps = 0
        self.average = weights.blank()
        self.average.flat[:] = weights.flat
        self.moments = np.zeros((2, weights.flat.size - weights.hidden.size), np.float32)
        self.momentum = np.zeros_like(weights.hidden)

    def descend(self, slopes: Weights) -> None:
        plan, weights = self.plan, self.weights
        self.steps += 1
        cooling = _LAST_RATE + 2 * (1 - self.steps / plan.most_steps)
        rate = plan.rate * min(self.steps / _WARM_UP_STEPS, cooling, 1.0)
        weights.flat *= 1 - rate * plan.decay
        unbiased = rate * np.sqrt(1 - _SQUARE_MEMORY**self.steps)
        _adam_step(weights.flat, slopes.flat, self.moments, np.float32(unbiased))
        self.momentum *= _MOMENTUM
        self.momentum += slopes.hidden
        weights.hidden -= rate * _orthogonalised(slopes.hidden + _MOMENTUM * self.momentum)
        self.average.flat += (weights.flat - self.average.flat) / (1 + _AVERAGED_SHARE * self.steps)


def _orthogonalised(matrices: Float32Array) -> Float32Array:
    """Each matrix with its singular values near 1, by Newton-Schulz iteration."""
    sizes = np.sqrt(np.einsum("lij,lij->l", matrices, matrices))
    matrices = matrices / (sizes[:, None, None] + 1e-12)
    for linear, cubic, quintic in _ORTHOGONALISING:
        gram = np.ascontiguousarray(matrices.transpose(0, 2, 1)) @ matrices
        matrices = linear * matrices + matrices @ (cubic * gram + quintic * (gram @ gram))
    return np.asarray(matrices)


@kernel
def _adam_step(
    weights: Float32Array, slopes: Float32Array, moments: Float32Array, rate: np.float32
) -> None:
    """For as many of the leading weights as have moments."""
    mean = moments[0]
    square = moments[1]
    tiny = np.float32(1e-16)  # also keeps the moments from becoming denormal, which is slow
    for i in range(len(mean)):
        slope = slopes[i] + tiny
        mean[i] += np.float32(1 - _MOMENTUM) * (slope - mean[i])
        square[i] += np.float32(1 - _SQUARE_MEMORY) * (slope * slope + tiny - square[i])
        weights[i] -= rate * mean[i] / np.sqrt(square[i])
