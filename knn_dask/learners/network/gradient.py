"""A network's weights while it learns, and the slope of the loss in each."""

from math import prod

import numpy as np

from knn_dask.common.arrays import Float32Array
from knn_dask.learners.examples import Loss
from knn_dask.learners.network.embedding import Design, make_vectors, pass_back
from knn_dask.learners.network.layers import BLOCK, Network, activate, look_up
from knn_dask.learners.network.slots import Cells, Slots


class Weights:
    """Named views of one flat array, which starts at 0. The `hidden` matrices come last in it."""

    def __init__(self, design: Design, width: int, layers: int, outputs: int) -> None:
        self.design = design
        columns = len(design.starts) - 1
        shapes = [
            (columns, width),
            (len(design.z), width),
            (columns,),
            (layers + 1, width),
            (width, outputs),
            (outputs,),
            (layers, width, width),
        ]
        ends = np.cumsum([prod(shape) for shape in shapes])
        self.flat = np.zeros(ends[-1], np.float32)
        views = map(np.reshape, np.split(self.flat, ends[:-1]), shapes)
        self.lines: Float32Array = next(views)
        self.own: Float32Array = next(views)
        self.log_scales: Float32Array = next(views)
        self.biases: Float32Array = next(views)
        self.head: Float32Array = next(views)
        self.head_bias: Float32Array = next(views)
        self.hidden: Float32Array = next(views)

    def blank(self) -> "Weights":
        width, outputs = self.head.shape
        return Weights(self.design, width, len(self.hidden), outputs)

    def vectors(self) -> Float32Array:
        room = np.empty((len(self.own) + 1, self.own.shape[1]), np.float32)
        make_vectors(self.design, self.lines, self.own, np.exp(self.log_scales), room)
        return room[:-1]

    def scores(self, cells: Cells) -> Float32Array:
        """For many rows, a few at a time."""
        vectors = self.vectors()
        blocks = np.array_split(np.arange(len(cells.slot)), len(cells.slot) // BLOCK + 1)
        return np.vstack([self.forward(look_up(cells.of(rows), vectors))[0] for rows in blocks])

    def forward(
        self, state: Float32Array
    ) -> tuple[Float32Array, list[Float32Array], list[Float32Array]]:
        """From the rows' sums of vectors: the scores, and each activation's values and slopes."""
        states, slopes = [], []
        for bias, matrix in zip(self.biases, [*self.hidden, self.head], strict=True):
            slopes.append(activate(state, bias))
            states.append(state)
            state = state @ matrix
        return state + self.head_bias, states, slopes

    def stored(self, slots: Slots) -> Network:
        layers = self.hidden, self.biases, self.head, self.head_bias
        return Network(slots, self.vectors(), *(array.copy() for array in layers))


def find_slopes(
    weights: Weights,
    cells: Cells,
    targets: Float32Array,
    mass: Float32Array,
    loss: Loss,
    out: Weights,
) -> None:
    """The slopes of the rows' losses, each times its `mass`, summed."""
    scores, states, activation_slopes = weights.forward(look_up(cells, weights.vectors()))
    ones = np.ones(len(scores), np.float32)
    slopes = (loss.expected(scores) - targets) * mass[:, None]
    out.flat[:] = 0
    out.head_bias[:] = ones @ slopes
    matrices = [*weights.hidden, weights.head]
    for layer, of_matrix in reversed(list(enumerate([*out.hidden, out.head]))):
        np.dot(states[layer].T, slopes, of_matrix)
        slopes = np.dot(slopes, matrices[layer].T)
        slopes *= activation_slopes[layer]
        np.dot(ones, slopes, out.biases[layer])
    design = weights.design
    work = np.zeros((len(weights.own) + 1, weights.own.shape[1]), np.float32)
    pass_back(design, cells, slopes, np.exp(weights.log_scales), work, out.lines, out.own)
    of_slots = np.einsum("ij,ij->i", out.own, weights.own)
    out.log_scales[:] = np.add.reduceat(of_slots, design.starts[:-1])
    out.log_scales += np.einsum("ij,ij->i", out.lines, weights.lines)
