"""Refining a distance by gradient descent, so that a row's nearest rows predict its residuals.

Unlike NCA on batches, it uses each row's true nearest neighbours. So it finds what matters at close
range, such as a location or a date.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.column_weights import AdamMoments

N_NEIGHBORS = 40
#: Up to this many rows, a row's neighbours are half of the table or more, and nothing is refined.
MAX_UNREFINED_ROWS = 2 * N_NEIGHBORS
MAX_ANCHORS = 6000
#: Anchors times neighbours times columns, which bounds the memory of `AnchorNeighbors`.
MAX_CELLS = 6_000_000
N_STEPS = 60
BATCH_SIZE = 256
LEARNING_RATE = 0.15
#: A linear map has many more parameters than column weights have, so each moves this much less.
MATRIX_RATE_FACTOR = 0.2
#: This share of a typical gradient is Adam's epsilon, so that useless columns do not drift.
DAMPING = 0.2
#: A neighbour's vote is its distance to the minus this, before the power is learned.
INITIAL_POWER = 3.0
#: No vote is under exp(-this) of the nearest neighbour's, which avoids slow denormal numbers.
MAX_VOTE_EXPONENT = 30
#: Added to distances, which are scaled so that the mean distance to a neighbour is 1.
DISTANCE_FLOOR = 1e-3
#: Neighbours are searched again in the new distance if they predict this share of the loss.
MIN_ROUND_GAIN = 0.02


class AnchorNeighbors(NamedTuple):
    """The nearest neighbours of some anchor rows."""

    #: Each neighbour's coordinates less its anchor's, (anchors, neighbours, columns).
    differences: Float32Array
    #: (anchors, neighbours, outputs) and (anchors, outputs).
    neighbor_residuals: Float32Array
    anchor_residuals: Float32Array


#: From parameters and differences: the distances, and the function that takes a gradient with
#: respect to those to one with respect to the parameters. All parameters at 0 change nothing.
Distances: TypeAlias = Callable[
    [FloatArray, Float32Array], tuple[Float32Array, Callable[[Float32Array], Float32Array]]
]


def refined_weights(
    values: FloatArray,
    levels: tuple[int, ...],
    starts: Sequence[FloatArray],
    residuals: Float32Array,
    rounds: int,
) -> tuple[float, FloatArray]:
    """Improve the best of some initial column weights of a Manhattan distance.

    Return the share of the squared residuals that the neighbours then predict, and the weights.
    """

    def refine(weights: FloatArray) -> tuple[float, FloatArray]:
        neighbors = _anchor_neighbors(*_weighted(values, levels, weights), residuals)
        np.abs(neighbors.differences, out=neighbors.differences)
        gain, log_factors = _minimise(manhattan_distances, len(weights), neighbors)
        return gain, weights * np.exp(log_factors)

    return _in_rounds(refine, starts, rounds, len(values))


def neighbor_distance(values: FloatArray, levels: tuple[int, ...], weights: FloatArray) -> float:
    """The lower quartile of the Manhattan distances from rows to their nearest."""
    if len(values) <= N_NEIGHBORS:
        return 0.0
    _, distance = _nearest_others(*_weighted(values, levels, weights), min(len(values), BATCH_SIZE))
    return float(np.quantile(distance[:, 0], 0.25))


def _weighted(
    values: FloatArray, levels: tuple[int, ...], weights: FloatArray
) -> tuple[FloatArray, Metric]:
    numeric = values.shape[1] - len(levels)
    metric = Metric("manhattan", tuple(weights[numeric:].tolist()), levels)
    return values * np.append(weights[:numeric], np.ones(len(levels))), metric


def refined_map(
    features: FloatArray, start: FloatArray, residuals: Float32Array, rounds: int
) -> FloatArray:
    """Improve a linear map, (features, directions), after which the distance is Euclidean."""

    def refine(matrix: FloatArray) -> tuple[float, FloatArray]:
        neighbors = _anchor_neighbors(features @ matrix, Metric(), residuals)
        gain, parameters = _minimise(euclidean_distances, matrix.shape[1] ** 2, neighbors)
        return gain, matrix @ _as_matrix(parameters)

    _, matrix = _in_rounds(refine, [start], rounds, len(features))
    return matrix


def _in_rounds(
    refine: Callable[[FloatArray], tuple[float, FloatArray]],
    starts: Sequence[FloatArray],
    rounds: int,
    n_rows: int,
) -> tuple[float, FloatArray]:
    """Refine each start, and then the best result again. Return its gain and the result."""
    gain = 0.0
    if n_rows <= MAX_UNREFINED_ROWS:
        return gain, starts[0]
    for _ in range(rounds):
        gain, best = max(map(refine, starts), key=itemgetter(0))
        starts = [best]
        if not gain > MIN_ROUND_GAIN:
            break
    return gain, starts[0]


def manhattan_distances(
    parameters: FloatArray, differences: Float32Array
) -> tuple[Float32Array, Callable[[Float32Array], Float32Array]]:
    """The parameters are the logs of the columns' factors, and the differences are absolute."""
    factors = np.exp(parameters).astype(differences.dtype)

    def backward(gradient: Float32Array) -> Float32Array:
        return np.asarray(factors * (gradient.ravel() @ differences.reshape(-1, len(factors))))

    return differences @ factors + DISTANCE_FLOOR, backward


def euclidean_distances(
    parameters: FloatArray, differences: Float32Array
) -> tuple[Float32Array, Callable[[Float32Array], Float32Array]]:
    """The parameters are what a square matrix differs by from the identity."""
    flat = differences.reshape(-1, differences.shape[2])
    mapped = flat @ _as_matrix(parameters).astype(differences.dtype)
    distance = np.sqrt(np.einsum("ij,ij->i", mapped, mapped) + DISTANCE_FLOOR**2)

    def backward(gradient: Float32Array) -> Float32Array:
        d_matrix = flat.T @ (mapped * (gradient.ravel() / distance)[:, None])
        return np.asarray(MATRIX_RATE_FACTOR * d_matrix.ravel())

    return distance.reshape(differences.shape[:2]), backward


def _as_matrix(parameters: FloatArray) -> FloatArray:
    size = round(len(parameters) ** 0.5)
    return np.eye(size) + MATRIX_RATE_FACTOR * parameters.reshape(size, size)


def loss_and_gradient(
    distances: Distances, parameters: FloatArray, neighbors: AnchorNeighbors
) -> tuple[float, FloatArray]:
    """The squared error of shrinkage * (the neighbours' mean residual, by distance^-power).

    The last two `parameters` are the log of the power's factor and the logit of the shrinkage.
    """
    differences, neighbor_residuals, anchor_residuals = neighbors
    power = INITIAL_POWER * float(np.exp(parameters[-2]))
    shrinkage = 1 / (1 + float(np.exp(-parameters[-1])))
    distance, backward = distances(parameters[:-2], differences)
    log_distance = np.log(distance / distance.min(axis=1, keepdims=True))
    votes = np.exp(-np.minimum(power * log_distance, MAX_VOTE_EXPONENT))
    votes /= votes.sum(axis=1, keepdims=True)
    mean = np.einsum("ij,ijo->io", votes, neighbor_residuals)
    error = shrinkage * mean - anchor_residuals

    alignment = np.einsum("io,ijo->ij", error, neighbor_residuals - mean[:, None])
    d_log_distance = -2 * shrinkage * power * votes * alignment
    d_power = np.sum(d_log_distance * log_distance)
    d_shrinkage = 2 * np.sum(error * mean) * shrinkage * (1 - shrinkage)
    gradient = np.append(backward(d_log_distance / distance), [d_power, d_shrinkage])
    return float(np.sum(error**2)), gradient


def _minimise(
    distances: Distances, n_parameters: int, neighbors: AnchorNeighbors
) -> tuple[float, FloatArray]:
    """The share of the squared residuals that is predicted, and the distance's parameters.

    They are the mean of the second half of Adam's path.
    """
    parameters = np.zeros(n_parameters + 2)
    adam = AdamMoments(len(parameters), beta_1=0.8, beta_2=0.95)
    n_batches = max(len(neighbors.differences) // BATCH_SIZE, 1)
    path = []
    for step in range(N_STEPS):
        start = step % n_batches * BATCH_SIZE
        batch = AnchorNeighbors(*(array[start : start + BATCH_SIZE] for array in neighbors))
        _, gradient = loss_and_gradient(distances, parameters, batch)
        root = np.sqrt(adam.update(gradient, step + 1))
        norm = root + DAMPING * root[:-2].mean() + 1e-12
        parameters = parameters - LEARNING_RATE * adam.mean / norm
        path.append(parameters)
    parameters = np.mean(path[N_STEPS // 2 :], axis=0)
    loss, _ = loss_and_gradient(distances, parameters, neighbors)
    return 1 - loss / (float(np.sum(neighbors.anchor_residuals**2)) or 1.0), parameters[:-2]


def _anchor_neighbors(
    values: FloatArray, metric: Metric, residuals: Float32Array
) -> AnchorNeighbors:
    """The anchors are the first rows. Unequal categories differ by their mismatch cost."""
    numeric = values.shape[1] - len(metric.levels)
    cells_per_anchor = N_NEIGHBORS * max(values.shape[1], residuals.shape[1])
    n_anchors = min(len(values), MAX_ANCHORS, max(MAX_CELLS // cells_per_anchor, 1))
    nearest, distance = _nearest_others(values, metric, n_anchors)
    rounded = values.astype(np.float32)
    differences = rounded.take(nearest, axis=0)
    differences -= rounded[:n_anchors, None]
    mismatch = np.array(metric.mismatch, np.float32)
    differences[..., numeric:] = np.where(differences[..., numeric:], mismatch, 0)
    differences /= float(distance.mean()) or 1.0
    return AnchorNeighbors(differences, residuals.take(nearest, axis=0), residuals[:n_anchors])


def _nearest_others(
    values: FloatArray, metric: Metric, n_anchors: int
) -> tuple[IntArray, FloatArray]:
    """The positions of the nearest other rows of the first rows, and their distances."""
    k = N_NEIGHBORS + 1
    index = Index(Rows.unlabelled(values), metric)
    distance, nearest = np.empty((n_anchors, k)), np.empty((n_anchors, k), np.int64)
    for queries, table in index.search(values[:n_anchors], k):
        distance[queries], nearest[queries] = index.expand_duplicates(table, k).first_rows(k)
    # A row with copies need not be its own first neighbour. The last one takes its place.
    is_anchor = nearest == np.arange(n_anchors)[:, None]
    others = np.where(is_anchor, nearest[:, -1:], nearest)[:, :-1]
    return others, distance[:, 1:]
