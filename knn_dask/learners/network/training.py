"""Training a network: backpropagation, and AdamW with Muon updates for the hidden matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from knn_dask.common.arrays import Float32Array, IntArray
from knn_dask.common.jit import kernel
from knn_dask.learners.base import Examples, Loss, TrainingHistory, checkpoints, should_stop_early
from knn_dask.learners.network import embedding
from knn_dask.learners.network.embedding import EmbeddingBasis, EmbeddingIndexer, EmbeddingIndices
from knn_dask.learners.network.predictor import Network, activate

_PATIENCE = 4
#: The activations of this many validation rows stay in the processor's cache.
_SCORED_ROWS = 512
_WARM_UP_STEPS = 10
#: The learning rate falls linearly from about half way, to this share of itself at the last step.
_FINAL_RATE_SHARE = 0.1
_BETA_1 = 0.9
_BETA_2 = 0.98
#: The stored parameters are a moving average over about this share of the steps so far.
_AVERAGED_SHARE = 0.1
#: The initial standard deviations of a row's embedding, of the first bias and of the scores.
_EMBEDDING_STD = 0.35
_BIAS_STD = 0.3
_SCORE_STD = 0.3
#: Increments with a gain below 1 start smaller by this factor.
_LOW_GAIN_STD_FACTOR = 0.1
#: Odd polynomials that, applied in turn, take all but the smallest singular values close to 1.
_NEWTON_SCHULZ_COEFFICIENTS = ((4.08, -6.89, 2.93), (3.95, -6.3, 2.64), (2.9, -3.1, 1.2))


@dataclass(frozen=True)
class NetworkHistory(TrainingHistory):
    networks: list[Network]

    def model_at(self, checkpoint: int) -> Network:
        return self.networks[checkpoint]


@dataclass(frozen=True)
class NetworkLearner:
    """The hyperparameters of a network and of its training."""

    learning_rate: float
    weight_decay: float
    #: How freely a numeric column's embedding bends at its knots.
    knot_gain: float
    #: An L1 penalty on the columns' scales, added to the summed loss, so that useless ones fade.
    column_penalty: float
    layers: int
    width: int
    batch_size: int
    max_steps: int

    def train(self, training: Examples, validation: Examples, seed: int) -> NetworkHistory:
        rng = np.random.default_rng(seed)
        indexer = EmbeddingIndexer.fit(training)
        indices = indexer.indices(training.values)
        validation_indices = indexer.indices(validation.values)
        basis = EmbeddingBasis.fit(indexer, training, self.knot_gain)
        parameters = NetworkParameters(basis, self.width, self.layers, training.outputs)
        parameters.initialise(training, rng)
        optimiser = _MuonAdamW(self, parameters)
        gradient = parameters.zeros_like()
        penalty = self.column_penalty / len(training)
        batches = _batches(len(training), self.batch_size, rng)
        networks: list[Network] = []
        losses: list[float] = []
        for count in checkpoints(min_interval=10, last=self.max_steps, growth=0.17):
            if should_stop_early(losses, _PATIENCE):
                break
            while optimiser.steps < count:
                rows = next(batches)
                batch = indices.take(rows)
                targets = training.targets[rows]
                weight = training.weight[rows] / np.float32(len(rows))
                parameters.backpropagate(batch, targets, weight, training.loss, out=gradient)
                gradient.log_scales += penalty * np.exp(parameters.log_scales)
                optimiser.step(gradient)
            networks.append(optimiser.average.to_network(indexer))
            losses.append(validation.mean_loss(optimiser.average.scores(validation_indices)))
        return NetworkHistory(losses, cost=optimiser.steps, networks=networks)


def _batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[IntArray]:
    while True:
        yield from np.array_split(rng.permutation(n_rows), max(n_rows // size, 1))


class NetworkParameters:
    """A network's parameters, or their gradient, as named views of one flat array of zeros."""

    def __init__(self, basis: EmbeddingBasis, width: int, layers: int, outputs: int) -> None:
        self.basis = basis
        columns = len(basis.starts) - 1
        shapes = [
            (columns, width),
            (len(basis.gain), width),
            (columns,),
            (layers + 1, width),
            (width, outputs),
            (outputs,),
            (layers, width, width),
        ]
        ends = np.cumsum([prod(shape) for shape in shapes])
        self.flat = np.zeros(ends[-1], np.float32)
        views = map(np.reshape, np.split(self.flat, ends[:-1]), shapes)
        self.linear: Float32Array = next(views)
        self.increments: Float32Array = next(views)
        self.log_scales: Float32Array = next(views)
        self.biases: Float32Array = next(views)
        self.head: Float32Array = next(views)
        self.head_bias: Float32Array = next(views)
        self.hidden: Float32Array = next(views)  # last, because Adam updates all that is before

    def zeros_like(self) -> "NetworkParameters":
        width, outputs = self.head.shape
        return NetworkParameters(self.basis, width, len(self.hidden), outputs)

    def initialise(self, examples: Examples, rng: np.random.Generator) -> None:
        columns, width = self.linear.shape
        column_std = _EMBEDDING_STD / np.sqrt(columns)
        slot_std = np.where(self.basis.gain < 1, _LOW_GAIN_STD_FACTOR, 1.0)[:, None] * column_std
        self.linear[:] = rng.normal(0, column_std, self.linear.shape)
        self.increments[:] = rng.normal(0, slot_std, self.increments.shape)
        self.biases[0] = rng.normal(0, _BIAS_STD, width)
        self.hidden[:] = rng.normal(0, width**-0.5, self.hidden.shape)
        self.head[:] = rng.normal(0, _SCORE_STD * width**-0.5, self.head.shape)
        self.head_bias[:] = examples.loss.link(examples.mean_target)

    def to_network(self, indexer: EmbeddingIndexer) -> Network:
        layers = self.hidden, self.biases, self.head, self.head_bias
        return Network(indexer, self._table(), *(array.copy() for array in layers))

    def scores(self, indices: EmbeddingIndices) -> Float32Array:
        """Return the rows' raw scores. Unlike `Network`, this uses BLAS."""
        table = self._table()
        n_rows = len(indices.slot)
        blocks = np.array_split(np.arange(n_rows), n_rows // _SCORED_ROWS + 1)
        return np.vstack([self._forward(indices.take(rows).embed(table))[0] for rows in blocks])

    def backpropagate(
        self,
        indices: EmbeddingIndices,
        targets: Float32Array,
        weight: Float32Array,
        loss: Loss,
        out: "NetworkParameters",
    ) -> None:
        """Write the gradient of the weighted sum of the rows' losses to `out`."""
        scores, activations, derivatives = self._forward(indices.embed(self._table()))
        ones = np.ones(len(scores), np.float32)
        delta = (loss.inverse_link(scores) - targets) * weight[:, None]
        out.flat[:] = 0
        out.head_bias[:] = ones @ delta
        matrices = [*self.hidden, self.head]
        for layer, d_matrix in reversed(list(enumerate([*out.hidden, out.head]))):
            np.dot(activations[layer].T, delta, out=d_matrix)
            delta = np.dot(delta, matrices[layer].T)
            delta *= derivatives[layer]
            np.dot(ones, delta, out=out.biases[layer])
        d_table = np.zeros((len(self.increments) + 1, self.increments.shape[1]), np.float32)
        embedding.backpropagate_embedding(
            self.basis, indices, delta, np.exp(self.log_scales), d_table, out.linear, out.increments
        )
        by_slot = np.einsum("ij,ij->i", out.increments, self.increments)
        out.log_scales[:] = np.add.reduceat(by_slot, self.basis.starts[:-1])
        out.log_scales += np.einsum("ij,ij->i", out.linear, self.linear)

    def _table(self) -> Float32Array:
        table = np.empty((len(self.increments) + 1, self.increments.shape[1]), np.float32)
        scales = np.exp(self.log_scales)
        embedding.build_table(self.basis, self.linear, self.increments, scales, table)
        return table[:-1]

    def _forward(
        self, state: Float32Array
    ) -> tuple[Float32Array, list[Float32Array], list[Float32Array]]:
        """From embeddings, return the scores, and each layer's activations and derivatives."""
        activations, derivatives = [], []
        for bias, matrix in zip(self.biases, [*self.hidden, self.head], strict=True):
            derivatives.append(np.empty_like(state))
            activate(state, bias, derivatives[-1])
            activations.append(state)
            state = state @ matrix
        return state + self.head_bias, activations, derivatives


class _MuonAdamW:
    """Updates the parameters, and keeps their moving `average`."""

    def __init__(self, learner: NetworkLearner, parameters: NetworkParameters) -> None:
        self.learner = learner
        self.parameters = parameters
        self.steps = 0
        self.average = parameters.zeros_like()
        self.average.flat[:] = parameters.flat
        self.adam_moments = np.zeros((2, parameters.flat.size - parameters.hidden.size), np.float32)
        self.momentum = np.zeros_like(parameters.hidden)

    def step(self, gradient: NetworkParameters) -> None:
        learner, flat = self.learner, self.parameters.flat
        self.steps += 1
        annealing = _FINAL_RATE_SHARE + 2 * (1 - self.steps / learner.max_steps)
        rate = learner.learning_rate * min(self.steps / _WARM_UP_STEPS, annealing, 1.0)
        flat *= 1 - rate * learner.weight_decay
        corrected_rate = rate * np.sqrt(1 - _BETA_2**self.steps)
        _adam_step(flat, gradient.flat, self.adam_moments, np.float32(corrected_rate))
        self.momentum *= _BETA_1
        self.momentum += gradient.hidden
        self.parameters.hidden -= rate * _orthogonalise(gradient.hidden + _BETA_1 * self.momentum)
        self.average.flat += (flat - self.average.flat) / (1 + _AVERAGED_SHARE * self.steps)


def _orthogonalise(matrices: Float32Array) -> Float32Array:
    """Return each matrix with its singular values near 1, by Newton-Schulz iteration."""
    norms = np.sqrt(np.einsum("lij,lij->l", matrices, matrices))
    matrices = matrices / (norms[:, None, None] + 1e-12)
    for linear, cubic, quintic in _NEWTON_SCHULZ_COEFFICIENTS:
        gram = np.ascontiguousarray(matrices.transpose(0, 2, 1)) @ matrices
        matrices = linear * matrices + matrices @ (cubic * gram + quintic * (gram @ gram))
    return np.asarray(matrices)


@kernel
def _adam_step(
    parameters: Float32Array, gradient: Float32Array, moments: Float32Array, rate: np.float32
) -> None:
    """Update as many of the leading parameters as have moments."""
    mean = moments[0]
    square = moments[1]
    epsilon = np.float32(1e-16)  # also keeps the moments from becoming denormal, which is slow
    for i in range(len(mean)):
        g = gradient[i] + epsilon
        mean[i] += np.float32(1 - _BETA_1) * (g - mean[i])
        square[i] += np.float32(1 - _BETA_2) * (g * g + epsilon - square[i])
        parameters[i] -= rate * mean[i] / np.sqrt(square[i])
