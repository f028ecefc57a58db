"""Linear maps, learned from the labels, under which Euclidean neighbours share a class.

Each takes centred features (rows, width) and returns a matrix (width, directions).
"""

import numpy as np
from scipy import linalg

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray

#: The ridge penalty of the kernel regression in `gradient_outer_product`.
_RIDGE = 0.1
#: That regression takes one row in so many, within these limits, since its work is cubic in them.
_ROWS_PER_GRADIENT_ROW = 5
MIN_GRADIENT_ROWS = 600
MAX_GRADIENT_ROWS = 3000
#: Gradients are taken of this many combinations of its outputs, those with the largest weights.
MAX_OUTPUTS = 12
#: With more classes than this, its targets are random codes of this length.
MAX_CODE_LENGTH = 100
#: Distances under this share of the kernel's bandwidth are lost in float32 rounding.
MIN_RELATIVE_DISTANCE = 2e-3
#: The scale of the original features, relative to Fisher's directions, in `discriminant`.
_FEATURE_SCALE = 0.7
_SUBSPACE_ITERATIONS = 3


def principal_axes(features: FloatArray, width: int) -> FloatArray:
    """Return about the `width` leading principal axes, by seeded subspace iteration."""
    axes = np.random.default_rng(0).normal(size=(features.shape[1], min(width, len(features))))
    for _ in range(_SUBSPACE_ITERATIONS):
        axes = np.linalg.qr(features.T @ (features @ axes))[0]
    return axes


def _class_means(features: FloatArray, label: IntArray) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the mean of each class that is present, each row's class, and the classes' sizes."""
    _, classes, sizes = np.unique(label, return_inverse=True, return_counts=True)
    order = np.argsort(classes, kind="stable")
    sums = np.add.reduceat(features[order], np.cumsum(sizes) - sizes)
    return sums / sizes[:, None], classes, sizes


def whitening(features: FloatArray, label: IntArray) -> FloatArray:
    """Whiten the within-class covariance, estimated with Ledoit-Wolf shrinkage."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    means, classes, _ = _class_means(features, label)
    residuals = features - means[classes]
    covariance = residuals.T @ residuals / len(residuals)
    mean_variance = np.trace(covariance) / len(covariance) + 1e-12
    shrinkage = np.clip(ledoit_wolf_shrinkage(residuals, assume_centered=True), 1e-9, 1)
    target = mean_variance * np.eye(len(covariance))
    variances, axes = np.linalg.eigh((1 - shrinkage) * covariance + shrinkage * target)
    return np.asarray(axes / np.sqrt(variances))


def discriminant(features: FloatArray, label: IntArray) -> FloatArray:
    """Combine Fisher's directions, scaled by their canonical correlations, with the features.

    The scaled-down features keep what class means cannot show, such as a class in two clusters.
    """
    white = whitening(features, label)
    means, _, sizes = _class_means(features, label)
    between = (means - features.mean(axis=0)) @ white * np.sqrt(sizes / len(label))[:, None]
    _, separation, directions = np.linalg.svd(between, full_matrices=False)
    correlation = separation / np.sqrt(1 + separation**2)
    fisher = white @ directions.T * correlation
    ridge = _FEATURE_SCALE**2 * (correlation**2).sum() / (features.var(axis=0).sum() + 1e-12)
    return _matrix_root(fisher @ fisher.T + ridge * np.eye(len(fisher)))


def gradient_outer_product(features: FloatArray, label: IntArray) -> FloatArray:
    """Scale each direction by how fast the class changes along it.

    Ridge regression of the labels with a Laplace kernel gives a gradient at every row. The mean
    outer product of those gradients is the metric; the regression itself is discarded.
    """
    classes = np.unique(label, return_inverse=True)[1]
    rows = features.astype(np.float32)
    kernel, per_distance = _laplace_kernel(rows)
    kernel[np.diag_indices(len(rows))] = 1 + _RIDGE
    factor = linalg.cho_factor(kernel.T, overwrite_a=True, check_finite=False)
    targets = _class_codes(classes.max() + 1)[classes]
    weights = linalg.cho_solve(factor, (targets - targets.mean(axis=0)).astype(np.float32))
    outputs = np.linalg.svd(weights, full_matrices=False)[2][: min(MAX_OUTPUTS, classes.max())]
    outer = np.zeros((rows.shape[1], rows.shape[1]))
    for weight in outputs @ weights.T:
        gradients = per_distance @ (weight[:, None] * rows)
        gradients -= (per_distance @ weight)[:, None] * rows
        outer += gradients.T @ gradients
    return _matrix_root(outer)


def discriminant_and_gradient(features: FloatArray, label: IntArray) -> FloatArray:
    """Sum the metrics of `discriminant` and `gradient_outer_product`, at equal total variance."""
    n_rows = int(
        np.clip(len(label) // _ROWS_PER_GRADIENT_ROW, MIN_GRADIENT_ROWS, MAX_GRADIENT_ROWS)
    )
    maps = discriminant(features, label), gradient_outer_product(features[:n_rows], label[:n_rows])
    variances = [(features[:n_rows] @ one).var(axis=0).sum() or 1.0 for one in maps]
    first, second = (one @ one.T / size for one, size in zip(maps, variances, strict=True))
    return _matrix_root(first + second)


def _class_codes(n_classes: int) -> FloatArray:
    """Return one-hot codes or, for very many classes, random ones, which are nearly orthogonal."""
    if n_classes <= MAX_CODE_LENGTH:
        return np.eye(n_classes)
    return np.random.default_rng(0).normal(size=(n_classes, MAX_CODE_LENGTH))


def _laplace_kernel(rows: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Return the kernel matrix, and that divided by the distances, using only two such arrays."""
    squares = (rows**2).sum(axis=1)
    distance = rows @ (-2 * rows.T)
    distance += squares
    distance += squares[:, None]
    np.sqrt(np.maximum(distance, 0, out=distance), out=distance)
    bandwidth = 2 * distance.mean() + 1e-12
    kernel = distance / -bandwidth
    np.exp(kernel, out=kernel)
    # The kernel has no gradient at a row itself, nor at what float32 cannot tell from it.
    distance[distance <= MIN_RELATIVE_DISTANCE * bandwidth] = np.inf
    return kernel, np.divide(kernel, distance, out=distance)


def _matrix_root(metric: FloatArray) -> FloatArray:
    """Return the linear map that turns a Mahalanobis `metric`, scaled to unit trace, Euclidean.

    The direction of the largest eigenvalue comes first.
    """
    floor = 1e-9 * np.eye(len(metric))
    eigenvalues, axes = np.linalg.eigh(metric / (np.trace(metric) + 1e-300) + floor)
    return np.ascontiguousarray((axes * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1])
