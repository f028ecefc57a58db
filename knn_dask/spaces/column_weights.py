"""Learning a weight for each column of a Manhattan distance.

`nca_weights` runs neighbourhood components analysis (NCA) on small batches, which sees the table
only coarsely. `refined_weights` uses each row's true nearest neighbours, and so finds the columns
that matter at close range, such as a location or a date.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows

#: What differing categories add to the distance, where numeric columns have unit variance.
MISMATCH_DISTANCE = 1.5
#: This share of the mutual information that is expected by chance is subtracted.
_CHANCE_SHARE = 0.7
#: Every column is credited with this share of the mean information, besides its own.
_INFORMATION_FLOOR = 0.12
#: The initial weights sum to this, times the square root of their number.
_INITIAL_SUM = 4.0

#: NCA takes this many steps for each doubling of the rows.
_NCA_STEPS = 20
#: In a step, the first rows of a batch are anchors, which look for neighbours in all of it.
_NCA_ANCHORS = 48
_NCA_BATCH_SIZE = 512
_NCA_LEARNING_RATE = 0.3
#: This share of a typical gradient is Adam's epsilon, so that useless columns do not drift.
_NCA_DAMPING = 0.3
#: Added to the probability of the true class, so that hopeless rows do not dominate the loss.
_PROBABILITY_FLOOR = 0.1

_REFINE_NEIGHBORS = 40
MAX_REFINE_ANCHORS = 6000
MAX_REFINE_CELLS = 6_000_000
_REFINE_STEPS = 60
_REFINE_BATCH_SIZE = 256
_REFINE_LEARNING_RATE = 0.15
_REFINE_DAMPING = 0.2
_INITIAL_POWER = 3.0
_DISTANCE_FLOOR = 1e-3
#: Neighbours are searched again under the new weights while the loss falls by this share.
MIN_ROUND_GAIN = 0.02


class _AdamMoments:
    """Moving averages of a gradient and of its square."""

    def __init__(self, size: int, beta_1: float, beta_2: float) -> None:
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.mean = np.zeros(size)
        self.square = np.zeros(size)

    def update(self, gradient: FloatArray, step: int) -> FloatArray:
        """Add the gradient of a step, counted from 1, and return the bias-corrected square."""
        self.mean += (1 - self.beta_1) * (gradient - self.mean)
        self.square += (1 - self.beta_2) * (gradient**2 - self.square)
        return self.square / (1 - self.beta_2**step)


def mutual_information_weights(rows: Rows, numeric: int) -> FloatArray:
    """Return weights from each column's information on the class. Numbers are normal scores."""
    n_bins = int(np.clip(np.sqrt(len(rows) / 5), 3, 12))
    binned = rows.values.copy()
    binned[:, :numeric] = np.minimum(ndtr(binned[:, :numeric]) * n_bins, n_bins - 1)
    columns = np.ascontiguousarray(binned.T, np.int64)
    class_counts = np.bincount(rows.label)
    information = np.array([_mutual_information(one, rows.label, class_counts) for one in columns])
    weights = np.sqrt(information / (information.mean() + 1e-12) + _INFORMATION_FLOOR)
    return np.asarray(weights * _INITIAL_SUM * np.sqrt(len(weights)) / weights.sum())


def _mutual_information(bins: IntArray, labels: IntArray, class_counts: IntArray) -> float:
    bin_counts = np.bincount(bins)
    n_classes = len(class_counts)
    pairs, observed = np.unique(bins * n_classes + labels, return_counts=True)
    expected = bin_counts[pairs // n_classes] * class_counts[pairs % n_classes] / len(labels)
    by_chance = (np.count_nonzero(bin_counts) - 1) * (np.count_nonzero(class_counts) - 1) / 2
    information = float(observed @ np.log(observed / expected) - _CHANCE_SHARE * by_chance)
    return max(information, 0) / len(labels)


def nca_weights(rows: Rows, numeric: int) -> FloatArray:
    """Return weights under which a row's near neighbours tend to share its class.

    Adam starts from `mutual_information_weights`, and a penalty that fades as the rows grow holds
    it near them. The second half of its path is averaged.
    """
    initial = mutual_information_weights(rows, numeric)
    n_steps = _NCA_STEPS * int(np.clip(np.log2(len(rows) / 250), 1, 6))
    values = rows.values.astype(np.float32)
    rng = np.random.default_rng(0)
    batch_size = min(len(rows), _NCA_BATCH_SIZE)
    buffer = np.empty((2, batch_size), np.float32)
    log_factors = np.zeros(len(initial))
    adam = _AdamMoments(len(initial), beta_1=0.7, beta_2=0.9)
    path = []
    for step in range(1, n_steps + 1):
        batch = rng.choice(len(rows), batch_size, replace=False)
        weights = (initial * np.exp(log_factors)).astype(np.float32)
        gradient = np.zeros(len(initial))
        _nca_gradient(values[batch].T.copy(), numeric, rows.label[batch], weights, buffer, gradient)
        gradient -= (log_factors - log_factors.mean()) / len(rows)
        square = adam.update(gradient, step)
        norm = np.sqrt(square) + _NCA_DAMPING * np.sqrt(square.mean()) + 1e-9
        log_factors = log_factors + _NCA_LEARNING_RATE * adam.mean / (1 - adam.beta_1**step) / norm
        path.append(log_factors)
    return np.asarray(initial * np.exp(np.mean(path[n_steps // 2 :], axis=0)))


@kernel
def _nca_gradient(
    columns: Float32Array,
    numeric: int,
    label: IntArray,
    weights: Float32Array,
    buffer: Float32Array,
    out: FloatArray,
) -> None:
    """Add the anchors' mean gradient, with respect to the log of each weight, to `out`."""
    distance = buffer[0]
    same_class = buffer[1]
    anchors = _NCA_ANCHORS if len(label) > _NCA_ANCHORS else len(label)
    for anchor in range(anchors):
        for i in range(len(label)):
            distance[i] = 0
            same_class[i] = 1 if label[i] == label[anchor] else 0
        for j in range(len(columns)):
            column = columns[j]
            value = column[anchor]
            weight = weights[j]
            for i in range(len(distance)):
                distance[i] += weight * _difference(column[i], value, j >= numeric)
        _to_distance_gradient(distance, same_class, anchor)
        for j in range(len(columns)):
            gradient = _dot_differences(columns[j], columns[j, anchor], j >= numeric, distance)
            out[j] += weights[j] * gradient / anchors


@inlined
def _to_distance_gradient(distance: Float32Array, same_class: Float32Array, anchor: int) -> None:
    """Replace each distance by the derivative of log(floor + P(true class)) with respect to it."""
    distance[anchor] = np.inf
    nearest = np.float32(np.inf)
    for value in distance:
        nearest = value if value < nearest else nearest
    total = p_true = np.float32(0)
    for i in range(len(distance)):
        # (1 - x/32)^32 is close to exp(-x), and vectorises; the floor avoids denormals.
        vote = max(np.float32(1) - (distance[i] - nearest) / np.float32(32), np.float32(0.4))
        for _ in range(5):
            vote *= vote
        distance[i] = vote
        total += vote
        p_true += vote * same_class[i]
    p_true /= total
    factor = np.float32(1) / (total * (p_true + np.float32(_PROBABILITY_FLOOR)))
    for i in range(len(distance)):
        distance[i] *= (p_true - same_class[i]) * factor


@inlined
def _difference(a: np.float32, b: np.float32, nominal: bool) -> np.float32:
    difference: np.float32 = abs(a - b)
    return min(difference, np.float32(1)) * np.float32(MISMATCH_DISTANCE) if nominal else difference


@inlined
def _dot_differences(
    column: Float32Array, value: np.float32, nominal: bool, factors: Float32Array
) -> float:
    total = np.float32(0)
    for i in range(len(factors)):
        total += factors[i] * _difference(column[i], value, nominal)
    return float(total)


class AnchorNeighbors(NamedTuple):
    """The nearest neighbours of some anchor rows."""

    #: What each column adds to each neighbour's distance, (anchors, neighbours, columns).
    differences: Float32Array
    #: The models' residuals: (anchors, neighbours, outputs) and (anchors, outputs).
    neighbor_residuals: Float32Array
    anchor_residuals: Float32Array


def refined_weights(
    values: FloatArray,
    levels: tuple[int, ...],
    weights: FloatArray,
    errors: Float32Array,
    rounds: int,
) -> FloatArray:
    """Improve `weights`, so that a row's neighbours predict its residuals, which are `errors`."""
    if len(values) <= 2 * _REFINE_NEIGHBORS:
        return weights
    for _ in range(rounds):
        neighbors = _anchor_neighbors(values, levels, weights, errors)
        parameters = _minimise_refinement_loss(neighbors)
        weights = weights * np.exp(parameters[:-2])
        loss, _gradient = refinement_loss_and_gradient(parameters, neighbors)
        if not loss < (1 - MIN_ROUND_GAIN) * np.sum(neighbors.anchor_residuals**2):
            break
    return weights


def refinement_loss_and_gradient(
    parameters: FloatArray, neighbors: AnchorNeighbors
) -> tuple[float, FloatArray]:
    """The squared error of shrinkage * (the neighbours' mean residual, by distance^-power).

    `parameters` holds the log of each column's factor, the log of the power's factor, and the
    logit of the shrinkage.
    """
    differences, neighbor_residuals, anchor_residuals = neighbors
    factors = np.exp(parameters[:-2]).astype(differences.dtype)
    power = _INITIAL_POWER * float(np.exp(parameters[-2]))
    shrinkage = 1 / (1 + float(np.exp(-parameters[-1])))
    distance = differences @ factors + _DISTANCE_FLOOR
    log_distance = np.log(distance / distance.min(axis=1, keepdims=True))
    votes = np.exp(-np.minimum(power * log_distance, 30))
    votes /= votes.sum(axis=1, keepdims=True)
    mean = np.einsum("ij,ijo->io", votes, neighbor_residuals)
    error = shrinkage * mean - anchor_residuals

    alignment = np.einsum("io,ijo->ij", error, neighbor_residuals - mean[:, None])
    d_log_distance = -2 * shrinkage * power * votes * alignment
    d_factors = (d_log_distance / distance).ravel() @ differences.reshape(-1, len(factors))
    d_power = np.sum(d_log_distance * log_distance)
    d_shrinkage = 2 * np.sum(error * mean) * shrinkage * (1 - shrinkage)
    return float(np.sum(error**2)), np.append(d_factors * factors, [d_power, d_shrinkage])


def _minimise_refinement_loss(neighbors: AnchorNeighbors) -> FloatArray:
    """Run Adam, and return the mean of the second half of its path."""
    n_anchors, _, n_columns = neighbors.differences.shape
    parameters = np.zeros(n_columns + 2)
    adam = _AdamMoments(len(parameters), beta_1=0.8, beta_2=0.95)
    n_batches = max(n_anchors // _REFINE_BATCH_SIZE, 1)
    path = []
    for step in range(_REFINE_STEPS):
        start = step % n_batches * _REFINE_BATCH_SIZE
        batch = AnchorNeighbors(*(array[start : start + _REFINE_BATCH_SIZE] for array in neighbors))
        _, gradient = refinement_loss_and_gradient(parameters, batch)
        root = np.sqrt(adam.update(gradient, step + 1))
        norm = root + _REFINE_DAMPING * root[:-2].mean() + 1e-12
        parameters = parameters - _REFINE_LEARNING_RATE * adam.mean / norm
        parameters[:-2] -= parameters[:-2].mean()
        path.append(parameters)
    return np.asarray(np.mean(path[_REFINE_STEPS // 2 :], axis=0))


def _anchor_neighbors(
    values: FloatArray, levels: tuple[int, ...], weights: FloatArray, residuals: Float32Array
) -> AnchorNeighbors:
    numeric = values.shape[1] - len(levels)
    cells_per_anchor = _REFINE_NEIGHBORS * max(values.shape[1], residuals.shape[1])
    anchors = min(len(values), MAX_REFINE_ANCHORS, max(MAX_REFINE_CELLS // cells_per_anchor, 1))
    weighted = values * np.append(weights[:numeric], np.ones(len(levels)))
    metric = Metric("manhattan", tuple(weights[numeric:].tolist()), levels)
    nearest = _nearest_others(weighted, metric, anchors)
    rounded = weighted.astype(np.float32)
    differences = rounded.take(nearest, axis=0)
    differences -= rounded[:anchors, None]
    np.abs(differences, out=differences)
    mismatch = weights[numeric:].astype(np.float32)
    differences[..., numeric:] = np.where(differences[..., numeric:], mismatch, 0)
    return AnchorNeighbors(differences, residuals.take(nearest, axis=0), residuals[:anchors])


def _nearest_others(values: FloatArray, metric: Metric, anchors: int) -> IntArray:
    """Return the positions of the nearest other rows of each of the first `anchors` rows."""
    k = _REFINE_NEIGHBORS + 1
    positions = np.arange(len(values))
    index = Index(Rows(values, np.zeros_like(positions), positions), metric)
    nearest = np.empty((anchors, k), np.int64)
    for queries, table in index.search(values[:anchors], k):
        nearest[queries] = index.expand_duplicates(table, k).first_rows(k)[1]
    return np.where(nearest == positions[:anchors, None], nearest[:, -1:], nearest)[:, :-1]
