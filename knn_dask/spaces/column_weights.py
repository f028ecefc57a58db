"""Learning a weight for each column of a Manhattan distance, from the labels."""

import numpy as np
from scipy.special import ndtr

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.rows import Rows

#: What differing categories add to the distance, where numeric columns have unit variance.
MISMATCH_DISTANCE = 1.5
#: Mutual information takes sqrt(rows / this) bins of a number, within `_BINS_RANGE`.
_ROWS_PER_SQUARED_BIN = 5
_BINS_RANGE = (3, 12)
#: This share of the mutual information that is expected by chance is subtracted.
_CHANCE_SHARE = 0.7
#: Every column is credited with this share of the mean information, besides its own.
_INFORMATION_FLOOR = 0.12
#: The initial weights sum to this, times the square root of their number.
_INITIAL_SUM = 4.0

#: NCA takes this many steps for each doubling of the rows from `_NCA_BASE_ROWS`.
_NCA_STEPS = 20
_NCA_BASE_ROWS = 250
_NCA_DOUBLINGS_RANGE = (1, 6)
#: In a step, the first rows of a batch are anchors, which look for neighbours in all of it.
_NCA_ANCHORS = 48
_NCA_BATCH_SIZE = 512
_NCA_LEARNING_RATE = 0.3
#: This share of a typical gradient is Adam's epsilon, so that useless columns do not drift.
_NCA_DAMPING = 0.3
#: Added to the probability of the true class, so that hopeless rows do not dominate the loss.
_PROBABILITY_FLOOR = 0.1


class AdamMoments:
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
    n_bins = int(np.clip(np.sqrt(len(rows) / _ROWS_PER_SQUARED_BIN), *_BINS_RANGE))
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

    This is neighbourhood components analysis (NCA) on small batches. Adam starts from
    `mutual_information_weights`, and a penalty that fades as the rows grow holds it near them.
    The second half of its path is averaged.
    """
    initial = mutual_information_weights(rows, numeric)
    n_doublings = int(np.clip(np.log2(len(rows) / _NCA_BASE_ROWS), *_NCA_DOUBLINGS_RANGE))
    n_steps = _NCA_STEPS * n_doublings
    values = rows.values.astype(np.float32)
    rng = np.random.default_rng(0)
    batch_size = min(len(rows), _NCA_BATCH_SIZE)
    buffer = np.empty((2, batch_size), np.float32)
    log_factors = np.zeros(len(initial))
    adam = AdamMoments(len(initial), beta_1=0.7, beta_2=0.9)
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
