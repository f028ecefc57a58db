"""A fitted network as it is stored, and prediction with it."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray
from knn_dask.common.jit import kernel
from knn_dask.learners.network.embedding import EmbeddingIndexer
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.learners.vectors import FLOAT_LANES, TILE_ROWS, multiply_tile
from knn_dask.neighbors.layout import Layout

#: The activations of this many rows stay in the processor's cache.
BLOCK_ROWS = 512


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
        scores = np.empty((len(values), len(self.head_bias)))
        for start in range(0, len(values), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            state = self.indexer.indices(values[block]).embed(self.embedding_table)
            for bias, matrix in zip(self.biases, [*self.hidden, self.head], strict=True):
                activate(state, bias, np.empty_like(state))
                product = np.empty((len(state), matrix.shape[1]), np.float32)
                _multiply(state, np.ascontiguousarray(matrix, np.float32), product)
                state = product
            scores[block] = state + self.head_bias
        return scores

    def layout(self, given: Layout) -> Layout:
        self.indexer.layout(given)
        width, outputs = self.head.shape
        require_shape((self.indexer.n_slots, width), self.embedding_table)
        require_shape((len(self.hidden), width, width), self.hidden)
        require_shape((len(self.hidden) + 1, width), self.biases)
        require_shape((outputs,), self.head_bias)
        return Layout(outputs)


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


@kernel
def _multiply(state: Float32Array, matrix: Float32Array, out: Float32Array) -> None:
    """A matrix product that, unlike BLAS, sums in one order whatever block a row comes in."""
    for first_row in range(0, len(state), TILE_ROWS):
        for column in range(0, matrix.shape[1], FLOAT_LANES):
            multiply_tile(state, matrix, out, first_row, column)
