"""Weights for the columns of a Manhattan distance, by neighbourhood components analysis."""

import numpy as np
from scipy.special import ndtr

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.rows import Rows

#: What a differing category adds to the distance, where a number has unit variance.
MISMATCH = 1.5
#: The share of the information that chance alone would show, which is taken off.
_CHANCE_SHARE = 0.7
#: Every column starts as if it had this share of the mean information, besides its own.
_LEAST_INFORMATION = 0.12
#: The weights start with this sum, times the root of their number.
_FIRST_REACH = 4.0
#: Steps for each doubling of the rows; in each, so many anchors look among so many candidates.
_STEPS = 20
_ANCHORS = 48
_CANDIDATES = 512
_RATE = 0.3
_MEAN_MEMORY, _SQUARE_MEMORY = 0.7, 0.9
#: Added to each slope's size, as a share of a typical one, so that idle columns do not wander.
_DAMPING = 0.3
#: Added to the chance of the right class, so that hopeless rows do not rule the loss.
_FORGIVEN = 0.1


def column_weights(rows: Rows, numeric: int) -> FloatArray:
    """Weights under which a row's near neighbours tend to share its class.

    The descent starts from each column's mutual information with the class, and is held near
    that start by a penalty that fades as the rows grow.
    """
    start = informed_weights(rows, numeric)
    steps = _STEPS * int(np.clip(np.log2(len(rows) / 250), 1, 6))
    values = rows.values.astype(np.float32)
    random = np.random.default_rng(0)
    size = min(len(rows), _CANDIDATES)
    work = np.empty((2, size), np.float32)
    moved, mean, square = np.zeros((3, len(start)))
    path = []
    for done in range(1, steps + 1):  # Adam, on the logarithms of the weights
        batch = random.choice(len(rows), size, replace=False)
        weights = (start * np.exp(moved)).astype(np.float32)
        slope = np.zeros(len(start))
        _mean_slopes(values[batch].T.copy(), numeric, rows.label[batch], weights, work, slope)
        slope -= (moved - moved.mean()) / len(rows)
        mean += (1 - _MEAN_MEMORY) * (slope - mean)
        square += (1 - _SQUARE_MEMORY) * (slope**2 - square)
        unbiased = square / (1 - _SQUARE_MEMORY**done)
        spread = np.sqrt(unbiased) + _DAMPING * np.sqrt(unbiased.mean()) + 1e-9
        moved = moved + _RATE * mean / (1 - _MEAN_MEMORY**done) / spread
        path.append(moved)
    learned: FloatArray = start * np.exp(np.mean(path[steps // 2 :], axis=0))
    return learned


def informed_weights(rows: Rows, numeric: int) -> FloatArray:
    """Weights from what each column tells of the class on its own."""
    information = _mutual_information(rows, numeric)
    weights = np.sqrt(information / (information.mean() + 1e-12) + _LEAST_INFORMATION)
    scaled: FloatArray = weights * _FIRST_REACH * np.sqrt(len(weights)) / weights.sum()
    return scaled


def _mutual_information(rows: Rows, numeric: int) -> FloatArray:
    """Of each column with the class, less most of what chance gives. Numbers are normal scores."""
    bins = int(np.clip(np.sqrt(len(rows) / 5), 3, 12))
    cells = rows.values.copy()
    cells[:, :numeric] = np.minimum(ndtr(cells[:, :numeric]) * bins, bins - 1)
    in_class = np.bincount(rows.label)
    columns = np.ascontiguousarray(cells.T, np.int64)
    return np.array([_information(column, rows.label, in_class) for column in columns])


def _information(cell: IntArray, label: IntArray, in_class: IntArray) -> float:
    in_cell = np.bincount(cell)
    pairs, together = np.unique(cell * len(in_class) + label, return_counts=True)
    apart = in_cell[pairs // len(in_class)] * in_class[pairs % len(in_class)] / len(label)
    chance = (np.count_nonzero(in_cell) - 1) * (np.count_nonzero(in_class) - 1) / 2
    return max(float(together @ np.log(together / apart) - _CHANCE_SHARE * chance), 0) / len(label)


@inlined
def _attend(distance: Float32Array, same: Float32Array, anchor: int) -> None:
    """Replace distances by the slope of log(_FORGIVEN + P(right class)) in each of them."""
    distance[anchor] = np.inf
    nearest = np.float32(np.inf)
    for value in distance:
        nearest = value if value < nearest else nearest
    total = right = np.float32(0)
    for i in range(len(distance)):
        # (1 - x/32)^32 is close to exp(-x), and runs in vectors; the floor avoids denormals.
        share = max(np.float32(1) - (distance[i] - nearest) / np.float32(32), np.float32(0.4))
        for _ in range(5):
            share *= share
        distance[i] = share
        total += share
        right += share * same[i]
    right /= total
    factor = np.float32(1) / (total * (right + np.float32(_FORGIVEN)))
    for i in range(len(distance)):
        distance[i] *= (right - same[i]) * factor


@inlined
def _gap(column: Float32Array, i: int, own: np.float32, nominal: bool) -> np.float32:
    gap: np.float32 = abs(column[i] - own)
    return min(gap, np.float32(1)) * np.float32(MISMATCH) if nominal else gap


@inlined
def _weighted_gaps(
    column: Float32Array, own: np.float32, nominal: bool, slope: Float32Array
) -> float:
    total = np.float32(0)
    for i in range(len(slope)):
        total += slope[i] * _gap(column, i, own, nominal)
    return float(total)


@kernel
def _mean_slopes(
    columns: Float32Array,
    numeric: int,
    label: IntArray,
    weights: Float32Array,
    work: Float32Array,
    out: FloatArray,
) -> None:
    """Over the first rows as anchors, in the logarithm of each column's weight."""
    distance = work[0]
    same = work[1]
    anchors = _ANCHORS if len(label) > _ANCHORS else len(label)
    for anchor in range(anchors):
        for i in range(len(label)):
            distance[i] = 0
            same[i] = 1 if label[i] == label[anchor] else 0
        for j in range(len(columns)):
            column = columns[j]
            own = column[anchor]
            weight = weights[j]
            for i in range(len(distance)):
                distance[i] += weight * _gap(column, i, own, j >= numeric)
        _attend(distance, same, anchor)
        for j in range(len(columns)):
            slope = _weighted_gaps(columns[j], columns[j, anchor], j >= numeric, distance)
            out[j] += weights[j] * slope / anchors
