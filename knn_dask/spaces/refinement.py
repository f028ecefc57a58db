"""Column weights under which a row's nearest rows foretell what the models got wrong about it.

Neighbourhood components analysis on small batches sees a table coarsely. This descent sees each
row's real neighbours, and so finds what matters at close range, such as a place or a day.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows

_NEIGHBORS = 40
_MOST_ANCHORS = 6000
_MOST_CELLS = 6_000_000
_STEPS = 60
_BATCH = 256
_RATE = 0.15
_MEAN_MEMORY, _SQUARE_MEMORY = 0.8, 0.95
#: Added to each slope's size, as a share of the mean one, so that idle columns do not wander.
_DAMPING = 0.2
_FIRST_STEEPNESS = 3.0
_NEAREST = 1e-3
#: New weights bring new neighbours. Those are looked up while the errors fall by this share.
_WORTH_A_ROUND = 0.02


class Surroundings(NamedTuple):
    """Of some anchor rows.

    Attributes:
        gaps: What each column adds to each neighbour's distance, (anchors, neighbours, columns).
        theirs: The neighbours' errors, (anchors, neighbours, outputs).
        own: The anchors' errors, (anchors, outputs).
    """

    gaps: Float32Array
    theirs: Float32Array
    own: Float32Array

    def of(self, anchors: slice) -> "Surroundings":
        return Surroundings(self.gaps[anchors], self.theirs[anchors], self.own[anchors])


def refined_weights(
    values: FloatArray,
    levels: tuple[int, ...],
    weights: FloatArray,
    errors: Float32Array,
    rounds: int,
) -> FloatArray:
    """Better `weights` for a Manhattan distance: of each number, and of each differing category."""
    if len(values) <= 2 * _NEIGHBORS:
        return weights
    for _ in range(rounds):
        around = _surroundings(values, levels, weights, errors)
        settings = _descend(around)
        weights = weights * np.exp(settings[:-2])
        if not loss_and_slopes(settings, around)[0] < (1 - _WORTH_A_ROUND) * np.sum(around.own**2):
            break
    return weights


def loss_and_slopes(settings: FloatArray, around: Surroundings) -> tuple[float, FloatArray]:
    """The squared misses of s * (the neighbours' mean error, weighted by distance^-p).

    The settings are the logarithms of the columns' weights and of p, and the log odds of s.
    """
    stretch = np.exp(settings[:-2]).astype(around.gaps.dtype)
    steepness = _FIRST_STEEPNESS * float(np.exp(settings[-2]))
    share = 1 / (1 + float(np.exp(-settings[-1])))
    distance = around.gaps @ stretch + _NEAREST
    logs = np.log(distance / distance.min(axis=1, keepdims=True))
    votes = np.exp(-np.minimum(steepness * logs, 30))
    votes /= votes.sum(axis=1, keepdims=True)
    mean = np.einsum("ij,ijo->io", votes, around.theirs)
    miss = share * mean - around.own
    pull = np.einsum("io,ijo->ij", miss, around.theirs - mean[:, None])
    of_logs = -2 * share * steepness * votes * pull
    of_columns = (of_logs / distance).ravel() @ around.gaps.reshape(-1, len(stretch)) * stretch
    of_share = 2 * np.sum(miss * mean) * share * (1 - share)
    return float(np.sum(miss**2)), np.append(of_columns, [np.sum(of_logs * logs), of_share])


def _descend(around: Surroundings) -> FloatArray:
    """Adam; the second half of the path is averaged."""
    settings, mean, square = np.zeros((3, around.gaps.shape[2] + 2))
    batches = max(len(around.own) // _BATCH, 1)
    path = []
    for done in range(_STEPS):
        first = done % batches * _BATCH
        slopes = loss_and_slopes(settings, around.of(slice(first, first + _BATCH)))[1]
        mean += (1 - _MEAN_MEMORY) * (slopes - mean)
        square += (1 - _SQUARE_MEMORY) * (slopes**2 - square)
        size = np.sqrt(square / (1 - _SQUARE_MEMORY ** (done + 1)))
        settings = settings - _RATE * mean / (size + _DAMPING * size[:-2].mean() + 1e-12)
        settings[:-2] -= settings[:-2].mean()
        path.append(settings)
    average: FloatArray = np.mean(path[_STEPS // 2 :], axis=0)
    return average


def _surroundings(
    values: FloatArray, levels: tuple[int, ...], weights: FloatArray, errors: Float32Array
) -> Surroundings:
    numeric = values.shape[1] - len(levels)
    cells = _NEIGHBORS * max(values.shape[1], errors.shape[1])
    anchors = min(len(values), _MOST_ANCHORS, max(_MOST_CELLS // cells, 1))
    stretched = values * np.append(weights[:numeric], np.ones(len(levels)))
    metric = Metric("manhattan", tuple(weights[numeric:].tolist()), levels)
    near = _nearest_others(stretched, metric, anchors)
    single = stretched.astype(np.float32)
    gaps = single.take(near, axis=0)
    gaps -= single[:anchors, None]
    np.abs(gaps, out=gaps)
    gaps[..., numeric:] = np.where(gaps[..., numeric:], weights[numeric:].astype(np.float32), 0)
    return Surroundings(gaps, errors.take(near, axis=0), errors[:anchors])


def _nearest_others(values: FloatArray, metric: Metric, anchors: int) -> IntArray:
    """The positions of the nearest other rows of each of the first rows."""
    numbers = np.arange(len(values))
    index = Index(Rows(values, np.zeros_like(numbers), numbers), metric)
    near = np.empty((anchors, _NEIGHBORS + 1), np.int64)
    for queries, table in index.search(values[:anchors], _NEIGHBORS + 1):
        near[queries] = index.expand_duplicates(table, _NEIGHBORS + 1).first_rows(_NEIGHBORS + 1)[1]
    return np.where(near == numbers[:anchors, None], near[:, -1:], near)[:, :-1]
