"""Linear maps, learned from the labels, under which Euclidean neighbours share a class.

Each takes centred features (rows, width) and returns a matrix (width, directions).
"""

import numpy as np
from scipy import linalg

from knn_dask.common.arrays import Floats, Ints
from knn_dask.rules.base import one_hot

_RIDGE = 0.1
_MOST_OUTPUTS = 12


def principal_axes(features: Floats, width: int) -> Floats:
    """About the `width` leading principal axes, by seeded subspace iteration."""
    axes = np.random.default_rng(0).normal(size=(features.shape[1], min(width, len(features))))
    for _ in range(3):
        axes = np.linalg.qr(features.T @ (features @ axes))[0]
    return axes


def _class_means(features: Floats, label: Ints) -> tuple[Floats, Ints, Ints]:
    _, place, sizes = np.unique(label, return_inverse=True, return_counts=True)
    order = np.argsort(place, kind="stable")
    return np.add.reduceat(features[order], np.cumsum(sizes) - sizes) / sizes[:, None], place, sizes


def whitening(features: Floats, label: Ints) -> Floats:
    """Makes the spread within classes the same in all directions, with Ledoit-Wolf shrinkage."""
    means, place, _ = _class_means(features, label)
    residuals, identity = features - means[place], np.eye(features.shape[1])
    covariance = residuals.T @ residuals / len(residuals)
    level = np.trace(covariance) / len(covariance) + 1e-12
    noise = (np.mean((residuals**2).sum(axis=1) ** 2) - (covariance**2).sum()) / len(residuals)
    shrinkage = np.clip(noise / (((covariance - level * identity) ** 2).sum() + 1e-30), 1e-9, 1)
    variances, axes = np.linalg.eigh((1 - shrinkage) * covariance + shrinkage * level * identity)
    matrix: Floats = axes / np.sqrt(variances)
    return matrix


def discriminant(features: Floats, label: Ints) -> Floats:
    """Fisher's directions, each as long as it is telling, beside a fainter copy of the features.

    The copy keeps what class means cannot show, such as a class in two clusters.
    """
    white = whitening(features, label)
    means, _, sizes = _class_means(features, label)
    between = (means - features.mean(axis=0)) @ white * np.sqrt(sizes / len(label))[:, None]
    _, apart, directions = np.linalg.svd(between, full_matrices=False)
    correlation = apart / np.sqrt(1 + apart**2)
    fisher = white @ directions.T * correlation
    faint = 0.49 * (correlation**2).sum() / (features.var(axis=0).sum() + 1e-12)
    return _root(fisher @ fisher.T + faint * np.eye(len(fisher)))


def gradient(features: Floats, label: Ints) -> Floats:
    """Stretches each direction by how fast the class changes along it.

    A Laplace-kernel smoother of the labels gives a gradient at every row, and their mean outer
    product is the metric. The smoother is then thrown away.
    """
    present = np.unique(label, return_inverse=True)[1]
    targets, rows = one_hot(present, present.max() + 1), features.astype(np.float32)
    squares = (rows**2).sum(axis=1)
    distance = rows @ (-2 * rows.T)
    distance += squares
    distance += squares[:, None]
    np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
    reach = 2 * distance.mean() + 1e-12
    similarity = np.exp(distance / -reach)
    # The kernel has no gradient at a row itself, nor at what float32 cannot tell from it.
    pull = np.where(distance > 2e-3 * reach, similarity, 0) / np.maximum(distance, 2e-3 * reach)
    similarity[np.diag_indices(len(rows))] = 1 + _RIDGE
    factor = linalg.cho_factor(similarity.T, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve(factor, (targets - targets.mean(axis=0)).astype(np.float32))
    outputs = np.linalg.svd(weights, full_matrices=False)[2][: min(_MOST_OUTPUTS, present.max())]
    outer = np.zeros((rows.shape[1], rows.shape[1]))
    for weight in outputs @ weights.T:
        slopes = pull @ (weight[:, None] * rows) - (pull @ weight)[:, None] * rows
        outer += slopes.T @ slopes
    return _root(outer)


def _root(metric: Floats) -> Floats:
    """A matrix whose Euclidean distances are those of a Mahalanobis `metric`, of unit trace.

    The longest direction comes first.
    """
    floor = 1e-9 * np.eye(len(metric))
    stretch, axes = np.linalg.eigh(metric / (np.trace(metric) + 1e-300) + floor)
    return np.ascontiguousarray((axes * np.sqrt(np.maximum(stretch, 0)))[:, ::-1])
