"""A network as it is stored. Its sums have one order, whatever block a row comes in."""

from dataclasses import dataclass

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.learners.network.slots import Cells, Slots
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout

#: So many rows' states stay in the cache.
BLOCK = 512


@dataclass(frozen=True)
class Network(Transform):
    """Sums the vectors of a row's cells, and passes that through some layers to give scores.

    Attributes:
        vectors: Of each slot, (slots, width).
        hidden: (layers, width, width).
        biases: Added before each activation, (layers + 1, width).
        head: (width, outputs).
    """

    slots: Slots
    vectors: Float32Array
    hidden: Float32Array
    biases: Float32Array
    head: Float32Array
    head_bias: Float32Array

    def __call__(self, values: FloatArray) -> FloatArray:
        scores = np.empty((len(values), len(self.head_bias)))
        for first in range(0, len(values), BLOCK):
            state = look_up(self.slots.cells(values[first : first + BLOCK]), self.vectors)
            for bias, matrix in zip(self.biases, [*self.hidden, self.head], strict=True):
                activate(state, bias)
                state = _product(state, matrix)
            scores[first : first + BLOCK] = state + self.head_bias
        return scores

    def layout(self, given: Layout) -> Layout:
        self.slots.layout(given)
        width, outputs = self.head.shape
        require_shape((self.slots.count, width), self.vectors)
        require_shape((len(self.hidden), width, width), self.hidden)
        require_shape((len(self.hidden) + 1, width), self.biases)
        require_shape((outputs,), self.head_bias)
        return Layout(outputs)


def look_up(cells: Cells, vectors: Float32Array) -> Float32Array:
    """Each row's sum of its cells' vectors."""
    sums = np.zeros((len(cells.slot), vectors.shape[1]), vectors.dtype)
    _look_up(cells, vectors, sums)
    return sums


def activate(state: Float32Array, bias: Float32Array) -> Float32Array:
    """Replace each x + bias by its activation, and give the slopes there.

    The activation x (1 + x / sqrt(x^2 + 2)) / 2 is shaped like SiLU, but runs in vectors.
    """
    slopes = np.empty_like(state)
    _activate(state, bias, slopes)
    return slopes


def _product(state: Float32Array, matrix: Float32Array) -> Float32Array:
    out = np.zeros((len(state), matrix.shape[1]), np.float32)
    _add_product(state, matrix, out)
    return out


@inlined
def add_multiple(total: Float32Array, factor: np.float32, vector: Float32Array) -> None:
    for m in range(len(total)):
        total[m] += factor * vector[m]


@kernel
def _look_up(cells: Cells, vectors: Float32Array, sums: Float32Array) -> None:
    for i in range(len(sums)):
        total = sums[i]
        for j in range(cells.slot.shape[1]):
            along = cells.along[i, j]
            lower = vectors[cells.slot[i, j]]
            upper = vectors[cells.slot[i, j] + (1 if along else 0)]
            for m in range(len(total)):
                total[m] += lower[m] + along * (upper[m] - lower[m])


@kernel
def _activate(state: Float32Array, bias: Float32Array, slopes: Float32Array) -> None:
    half = np.float32(0.5)
    for i in range(len(state)):
        for m in range(len(bias)):
            x = state[i, m] + bias[m]
            inverse = np.float32(1) / np.sqrt(x * x + np.float32(2))
            gate = half + half * x * inverse
            state[i, m] = x * gate
            slopes[i, m] = gate + x * inverse * inverse * inverse


@kernel
def _add_product(state: Float32Array, matrix: Float32Array, out: Float32Array) -> None:
    for i in range(len(state)):
        for j in range(len(matrix)):
            add_multiple(out[i], state[i, j], matrix[j])
