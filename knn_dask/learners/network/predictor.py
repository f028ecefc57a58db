"""A fitted network as it is stored, and prediction with it."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array
from knn_dask.common.jit import kernel, step
from knn_dask.learners.network.embedding import EmbeddingIndexer, embed
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.learners.vectors import FLOAT_LANES, TILE_ROWS, multiply_tile
from knn_dask.neighbors.layout import Layout

#: The activations of this many rows stay in the processor's cache.
BLOCK_ROWS = 64


@dataclass(frozen=True)
class Network(Transform):
    """Maps a row through its embedding and some dense layers to raw scores."""

    indexer: EmbeddingIndexer
    #: (slots, width)
    embedding_table: Float32Array
    #: (layers, width, width)
    hidden: Float32Array
    #: Added before each activation, (layers + 1, width).
    biases: Float32Array
    #: (width, outputs)
    head: Float32Array
    head_bias: Float32Array

    def __call__(self, values: FloatArray) -> FloatArray:
        scores = np.empty((len(values), len(self.head_bias)), np.float32)
        table, hidden, biases, head = (
            np.require(array, np.float32, ["C", "W"])
            for array in (self.embedding_table, self.hidden, self.biases, self.head)
        )
        run_network(*self.indexer.indices(values), table, hidden, biases, head, scores)
        return np.asarray(scores + self.head_bias, float)

    def layout(self, given: Layout) -> Layout:
        self.indexer.layout(given)
        width, outputs = self.head.shape
        require_shape((self.indexer.n_slots, width), self.embedding_table)
        require_shape((len(self.hidden), width, width), self.hidden)
        require_shape((len(self.hidden) + 1, width), self.biases)
        require_shape((outputs,), self.head_bias)
        return Layout(outputs)


@kernel
def run_network(
    slot: Int32Array,
    fraction: Float32Array,
    table: Float32Array,
    hidden: Float32Array,
    biases: Float32Array,
    head: Float32Array,
    scores: Float32Array,
) -> None:
    """Write the rows' `scores`, without the head's bias."""
    state = np.empty((min(len(scores), BLOCK_ROWS), table.shape[1]), np.float32)
    spare = np.empty(state.shape, np.float32)
    for start in range(0, len(scores), BLOCK_ROWS):
        block_scores = scores[start : start + BLOCK_ROWS]
        state, spare = state[: len(block_scores)], spare[: len(block_scores)]
        embed(slot[start:], fraction[start:], table, state)
        for layer in range(len(hidden)):
            activate(state, biases[layer], spare)
            _multiply(state, hidden[layer], spare)
            state, spare = spare, state
        activate(state, biases[len(hidden)], spare)
        _multiply(state, head, block_scores)


@kernel
def activate(state: Float32Array, bias: Float32Array, derivative: Float32Array) -> None:
    """Replace `state` by the activation of `state + bias`, and fill in its `derivative`.

    The activation x (1 + x / sqrt(x^2 + 2)) / 2 is shaped like SiLU, but vectorises.
    """
    half = np.float32(0.5)
    for i in range(len(state)):
        for m in range(len(bias)):
            x = state[i, m] + bias[m]
            inverse = np.float32(1) / np.sqrt(x * x + np.float32(2))
            gate = half + half * x * inverse
            state[i, m] = x * gate
            derivative[i, m] = gate + x * inverse * inverse * inverse


@step
def _multiply(state: Float32Array, matrix: Float32Array, out: Float32Array) -> None:
    """A matrix product that, unlike BLAS, sums in one order whatever block a row comes in."""
    for first_row in range(0, len(state), TILE_ROWS):
        for column in range(0, matrix.shape[1], FLOAT_LANES):
            multiply_tile(state, matrix, out, first_row, column)
