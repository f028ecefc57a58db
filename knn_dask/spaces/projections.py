"""Linear maps, learned from the labels, under which Euclidean neighbours share a class.

Each takes centred features (rows, width) and returns a matrix (width, directions).
"""

import numpy as np
from scipy import linalg

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray

_RIDGE = 0.1
_MOST_OUTPUTS = 12
_LONGEST_CODE = 100
_INDISTINCT = 2e-3
#: The copy of the features is this long, against Fisher's directions.
_FAINTNESS = 0.7


def principal_axes(features: FloatArray, width: int) -> FloatArray:
    """About the `width` leading principal axes, by seeded subspace iteration."""
    axes = np.random.default_rng(0).normal(size=(features.shape[1], min(width, len(features))))
    for _ in range(3):
        axes = np.linalg.qr(features.T @ (features @ axes))[0]
    return axes


def _class_means(features: FloatArray, label: IntArray) -> tuple[FloatArray, IntArray, IntArray]:
    _, place, sizes = np.unique(label, return_inverse=True, return_counts=True)
    order = np.argsort(place, kind="stable")
    return np.add.reduceat(features[order], np.cumsum(sizes) - sizes) / sizes[:, None], place, sizes


def whitening(features: FloatArray, label: IntArray) -> FloatArray:
    """Makes the spread within classes the same in all directions, with Ledoit-Wolf shrinkage."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    means, place, _ = _class_means(features, label)
    residuals = features - means[place]
    covariance = residuals.T @ residuals / len(residuals)
    level = np.trace(covariance) / len(covariance) + 1e-12
    shrinkage = np.clip(ledoit_wolf_shrinkage(residuals, assume_centered=True), 1e-9, 1)
    sphere = level * np.eye(len(covariance))
    variances, axes = np.linalg.eigh((1 - shrinkage) * covariance + shrinkage * sphere)
    matrix: FloatArray = axes / np.sqrt(variances)
    return matrix


def discriminant(features: FloatArray, label: IntArray) -> FloatArray:
    """Fisher's directions, each as long as it is telling, beside a fainter copy of the features.

    The copy keeps what class means cannot show, such as a class in two clusters.
    """
    white = whitening(features, label)
    means, _, sizes = _class_means(features, label)
    between = (means - features.mean(axis=0)) @ white * np.sqrt(sizes / len(label))[:, None]
    _, apart, directions = np.linalg.svd(between, full_matrices=False)
    correlation = apart / np.sqrt(1 + apart**2)
    fisher = white @ directions.T * correlation
    faint = _FAINTNESS**2 * (correlation**2).sum() / (features.var(axis=0).sum() + 1e-12)
    return _root(fisher @ fisher.T + faint * np.eye(len(fisher)))


def gradient(features: FloatArray, label: IntArray) -> FloatArray:
    """Stretches each direction by how fast the class changes along it.

    A Laplace-kernel smoother of the labels gives a gradient at every row, and their mean outer
    product is the metric. The smoother is then thrown away.
    """
    present = np.unique(label, return_inverse=True)[1]
    rows = features.astype(np.float32)
    similarity, pull = _laplace_kernel(rows)
    similarity[np.diag_indices(len(rows))] = 1 + _RIDGE
    factor = linalg.cho_factor(similarity.T, overwrite_a=True, check_finite=False)
    targets = _class_codes(present.max() + 1)[present]
    weights = linalg.cho_solve(factor, (targets - targets.mean(axis=0)).astype(np.float32))
    outputs = np.linalg.svd(weights, full_matrices=False)[2][: min(_MOST_OUTPUTS, present.max())]
    outer = np.zeros((rows.shape[1], rows.shape[1]))
    for weight in outputs @ weights.T:
        slopes = pull @ (weight[:, None] * rows) - (pull @ weight)[:, None] * rows
        outer += slopes.T @ slopes
    return _root(outer)


def _class_codes(classes: int) -> FloatArray:
    """One-hot; or for very many classes, random directions, which are nearly as far apart."""
    if classes <= _LONGEST_CODE:
        return np.eye(classes)
    return np.random.default_rng(0).normal(size=(classes, _LONGEST_CODE))


def _laplace_kernel(rows: Float32Array) -> tuple[Float32Array, Float32Array]:
    """The rows' similarities, and each divided by its distance. No third such matrix is made."""
    squares = (rows**2).sum(axis=1)
    distance = rows @ (-2 * rows.T)
    distance += squares
    distance += squares[:, None]
    np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
    reach = 2 * distance.mean() + 1e-12
    similarity = distance / -reach
    np.exp(similarity, out=similarity)
    # The kernel has no gradient at a row itself, nor at what float32 cannot tell from it.
    distance[distance <= _INDISTINCT * reach] = np.inf
    return similarity, np.divide(similarity, distance, out=distance)


def _root(metric: FloatArray) -> FloatArray:
    """A matrix whose Euclidean distances are those of a Mahalanobis `metric`, of unit trace.

    The longest direction comes first.
    """
    floor = 1e-9 * np.eye(len(metric))
    stretch, axes = np.linalg.eigh(metric / (np.trace(metric) + 1e-300) + floor)
    return np.ascontiguousarray((axes * np.sqrt(np.maximum(stretch, 0)))[:, ::-1])
