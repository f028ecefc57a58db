"""Weights for the columns of a Manhattan distance, by neighbourhood components analysis."""

import numpy as np
from scipy.special import ndtr

from knn_dask.common.arrays import Floats, Ints, Singles
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.rows import Rows

#: What a differing category adds to the distance, where a number has unit variance.
MISMATCH = 1.5
_STEPS, _ANCHORS, _CANDIDATES, _RATE = 20, 48, 512, 0.3


def column_weights(rows: Rows, numeric: int) -> Floats:
    """Weights under which a row's near neighbours tend to share its class.

    The descent starts from each column's mutual information with the class, and is held near
    that start by a penalty that fades as the rows grow.
    """
    information = mutual_information(rows, numeric)
    start = np.sqrt(information / (information.mean() + 1e-12) + 0.12)
    start *= 4 * np.sqrt(len(start)) / start.sum()
    steps = _STEPS * int(np.clip(np.log2(len(rows) / 250), 1, 6))
    random, size = np.random.default_rng(0), min(len(rows), _CANDIDATES)
    batches = np.array([random.choice(len(rows), size, replace=False) for _ in range(steps)])
    return _descend(rows.values.astype(np.float32), numeric, rows.label, np.log(start), batches)


def mutual_information(rows: Rows, numeric: int) -> Floats:
    """Of each column with the class, less most of what chance gives. Numbers are normal scores."""
    bins = int(np.clip(np.sqrt(len(rows) / 5), 3, 12))
    cells = rows.values.copy()
    cells[:, :numeric] = np.minimum(ndtr(cells[:, :numeric]) * bins, bins - 1)
    return _information(np.ascontiguousarray(cells.T, np.int64), rows.label)


@kernel
def _information(columns: Ints, label: Ints) -> Floats:
    information, size = np.zeros(len(columns)), len(label)
    in_class = np.bincount(label)
    by_class, together = np.argsort(label), np.zeros(columns.max() + 1, np.int64)
    for j, column in enumerate(columns):
        in_cell, first = np.bincount(column), 0
        for rows in in_class:
            members = by_class[first : first + rows]
            first += rows
            for row in members:
                together[column[row]] += 1
            for row in members:
                both = together[column[row]]
                if both:
                    information[j] += both * np.log(both * size / (rows * in_cell[column[row]]))
                    together[column[row]] = 0
        chance = ((in_cell > 0).sum() - 1) * ((in_class > 0).sum() - 1) / 2
        information[j] = max(information[j] - 0.7 * chance, 0.0) / size
    return information


@inlined
def _attend(distance: Singles, same: Singles, anchor: int) -> None:
    """Replace distances by the slope of log(0.1 + P(right class)) in each of them."""
    distance[anchor], nearest = np.inf, np.float32(np.inf)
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
    factor = np.float32(1) / (total * (right + np.float32(0.1)))
    for i in range(len(distance)):
        distance[i] *= (right - same[i]) * factor


@inlined
def _gap(column: Singles, i: int, own: np.float32, nominal: bool) -> np.float32:
    gap: np.float32 = abs(column[i] - own)
    return min(gap, np.float32(1)) * np.float32(MISMATCH) if nominal else gap


@inlined
def _weighted_gaps(column: Singles, own: np.float32, nominal: bool, slope: Singles) -> float:
    total = np.float32(0)
    for i in range(len(slope)):
        total += slope[i] * _gap(column, i, own, nominal)
    return float(total)


@step
def _add_slopes(
    columns: Singles,
    numeric: int,
    same: Singles,
    anchor: int,
    weights: Singles,
    work: Singles,
    out: Floats,
) -> None:
    work[:] = 0
    for j in range(len(columns)):
        column, own, weight = columns[j], columns[j, anchor], weights[j]
        for i in range(len(work)):
            work[i] += weight * _gap(column, i, own, j >= numeric)
    _attend(work, same, anchor)
    for j in range(len(columns)):
        out[j] += weights[j] * _weighted_gaps(columns[j], columns[j, anchor], j >= numeric, work)


@kernel
def _descend(values: Singles, numeric: int, label: Ints, start: Floats, batches: Ints) -> Floats:
    """Adam on the logarithms of the weights; the second half of the path is averaged."""
    width, size = values.shape[1], batches.shape[1]
    columns, weights = np.empty((width, size), np.float32), np.empty(width, np.float32)
    same, work = np.empty(size, np.float32), np.empty(size, np.float32)
    moved, mean, square, average = (
        np.zeros(width),
        np.zeros(width),
        np.zeros(width),
        np.zeros(width),
    )
    anchors, labels = min(_ANCHORS, size), np.empty(size, np.int64)
    for done, batch in enumerate(batches):
        for i, row in enumerate(batch):
            labels[i] = label[row]
            for j in range(width):
                columns[j, i] = values[row, j]
        slope = np.zeros(width)
        for j in range(width):
            weights[j] = np.exp(start[j] + moved[j])
        for anchor in range(anchors):
            for i in range(size):
                same[i] = labels[i] == labels[anchor]
            _add_slopes(columns, numeric, same, anchor, weights, work, slope)
        drift, started = moved.mean(), 1 - 0.9 ** (done + 1.0)
        for j in range(width):
            penalised = slope[j] / anchors - (moved[j] - drift) / len(values)
            mean[j] += 0.3 * (penalised - mean[j])
            square[j] += 0.1 * (penalised**2 - square[j])
        floor = 0.3 * np.sqrt(square.mean() / started) + 1e-9
        for j in range(width):
            stride = mean[j] / (1 - 0.7 ** (done + 1.0)) / (np.sqrt(square[j] / started) + floor)
            moved[j] += _RATE * stride
            average[j] += moved[j] * (done >= len(batches) // 2) / (len(batches) // 2)
    return np.exp(start + average)
