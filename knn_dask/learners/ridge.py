"""Ridge regression, on the columns themselves or on random features of them.

It needs no iterations, and suits the small, smooth tables on which trees and networks are noisy.
With classes, linear discriminant analysis turns the fitted indicators into logits, as in flexible
discriminant analysis (Hastie, Tibshirani and Buja, 1994).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from knn_dask.common.arrays import BoolArray, Float32Array, FloatArray
from knn_dask.learners.base import Examples, SquaredLoss, TrainingHistory
from knn_dask.learners.network.embedding import EmbeddingBasis, EmbeddingIndexer
from knn_dask.learners.network.predictor import Network, activate
from knn_dask.learners.transform import Transform, require_shape
from knn_dask.neighbors.layout import Layout

#: The penalties that are tried, relative to the features' total variance.
PENALTIES = 10.0 ** np.arange(-6, 2.1, 0.5)
#: The checkpoints multiply the scores by these, since discriminant analysis is overconfident.
FACTORS = (0.1, 0.17, 0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 3.0)
#: The length of a one-hot code, where numbers have unit variance.
INDICATOR_SIZE = 1.5
#: A number counts as no further from its median than this many times the extent of its bulk.
MAX_BULK_EXTENTS = 6.0
#: The standard deviation of a random feature's input, before its bias.
PROJECTION_STD = 1.5
#: This share of the mean variance is added to the covariance within classes.
COVARIANCE_SHRINKAGE = 0.02
#: So is this share of the variance between them, which bounds the logits of separable classes.
MIN_VARIANCE_RATIO = 0.02
#: A row's weight may have underflowed to 0 in float32, and its prediction is divided by it.
MIN_WEIGHT = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class AdditiveModel(Transform):
    """Maps a row to the sum of a piecewise-linear function of each column."""

    indexer: EmbeddingIndexer
    #: (slots, outputs)
    head: Float32Array
    head_bias: Float32Array

    def __call__(self, values: FloatArray) -> FloatArray:
        return np.asarray(self.indexer.indices(values).embed(self.head) + self.head_bias, float)

    def layout(self, given: Layout) -> Layout:
        self.indexer.layout(given)
        require_shape((self.indexer.n_slots, len(self.head_bias)), self.head)
        return Layout(len(self.head_bias))


@dataclass(frozen=True)
class RidgeHistory(TrainingHistory):
    #: Its scores are those of `prior` plus a function of the row.
    model: AdditiveModel | Network
    prior: FloatArray

    def model_at(self, checkpoint: int) -> Transform:
        factor = np.float32(FACTORS[checkpoint])
        bias = self.prior + factor * (self.model.head_bias - self.prior)
        return replace(self.model, head=factor * self.model.head, head_bias=bias.astype(np.float32))


class _LinearMap(NamedTuple):
    matrix: FloatArray
    bias: FloatArray


@dataclass(frozen=True)
class RidgeLearner:
    """With no random features, the model is linear in the numbers and the one-hot categories."""

    n_random_features: int = 0

    def train(self, training: Examples, validation: Examples, seed: int) -> RidgeHistory:
        indexer = EmbeddingIndexer.fit(training)
        prior = training.loss.link(training.mean_target)
        model: AdditiveModel | Network
        if self.n_random_features:
            model = _fit_on_random_features(indexer, training, self.n_random_features, seed)
        else:
            model = _fit_linear(indexer, training)
        deviations = model(validation.values).astype(np.float32)
        prior32 = prior.astype(np.float32)
        losses = [validation.mean_loss(prior32 + factor * deviations) for factor in FACTORS]
        model = replace(model, head_bias=model.head_bias + prior32)
        return RidgeHistory(losses, cost=0, model=model, prior=prior)


def _fit_linear(indexer: EmbeddingIndexer, examples: Examples) -> AdditiveModel:
    slot, fraction = indexer.indices(examples.values)
    numeric = examples.numeric
    values = _clipped_knots(indexer, numeric)
    is_used = np.bincount(slot.ravel(), minlength=indexer.n_slots) > 0
    to_features = _slots_to_features(indexer, numeric, values, is_used)
    features = np.zeros((len(slot), to_features.shape[1]))
    np.put_along_axis(features, to_features.indices[slot], to_features.data[slot], axis=1)
    features[:, :numeric] += fraction[:, :numeric] * np.diff(values, append=0)[slot[:, :numeric]]
    scale = np.ones(features.shape[1])
    deviation = features[:, :numeric].std(axis=0)
    np.divide(1, deviation, out=scale[:numeric], where=deviation > 0)
    features *= scale
    matrix, bias = _fit_scores(features, examples)
    head = to_features @ (scale[:, None] * matrix)
    return AdditiveModel(indexer, head.astype(np.float32), bias.astype(np.float32))


def _clipped_knots(indexer: EmbeddingIndexer, numeric: int) -> FloatArray:
    """Each numeric slot's value about its column's median, in extents of the column's bulk.

    The bulk leaves out the first and the last knot, so that one outlier flattens no column.
    """
    first, last = indexer.starts[:numeric] + 1, indexer.starts[1 : numeric + 1] - 1
    knots, middle = indexer.knots, (first + last) // 2
    has_bulk = last - first > 2
    extent = knots[last - has_bulk] - knots[first + has_bulk]
    sizes = last - first + 2
    values = (knots - np.repeat(knots[middle], sizes)) / np.repeat(extent + (extent == 0), sizes)
    return np.asarray(values.clip(-MAX_BULK_EXTENTS, MAX_BULK_EXTENTS))


def _slots_to_features(
    indexer: EmbeddingIndexer, numeric: int, knot_values: FloatArray, is_used: BoolArray
) -> sparse.csr_array:
    """(slots, features), with one entry in each row.

    There is a feature for each number, then for each category or missing value that `is_used`, and
    last one that is always 0, for those that are not.
    """
    feature = np.repeat(np.arange(len(indexer.starts) - 1), np.diff(indexer.starts))
    is_indicator = feature >= numeric
    is_indicator[indexer.starts[:numeric]] = True
    n_used = np.count_nonzero(is_indicator & is_used)
    feature[is_indicator] = numeric + n_used
    feature[is_indicator & is_used] = numeric + np.arange(n_used)
    values = INDICATOR_SIZE * is_used
    values[~is_indicator] = knot_values[~is_indicator[: len(knot_values)]]
    shape = indexer.n_slots, numeric + n_used + 1
    return sparse.csr_array((values, feature, np.arange(indexer.n_slots + 1)), shape)


def _fit_on_random_features(
    indexer: EmbeddingIndexer, examples: Examples, n_features: int, seed: int
) -> Network:
    """A network without hidden layers, of which only the head is trained."""
    rng = np.random.default_rng(seed)
    basis = EmbeddingBasis.fit(indexer, examples, knot_gain=0)
    z_scores = basis.z_score[: len(indexer.knots)].astype(float)
    to_features = _slots_to_features(indexer, examples.numeric, z_scores, basis.frequency > 0)
    table = to_features @ rng.standard_normal((to_features.shape[1], n_features))
    state = indexer.indices(examples.values).embed(table)
    factor = np.float32(PROJECTION_STD / (np.sqrt(state.var(axis=0).mean()) or 1.0))
    state *= factor
    biases = (rng.standard_normal(n_features) - state.mean(axis=0)).astype(np.float32)
    activate(state, biases, np.empty_like(state))
    matrix, bias = _fit_scores(state.astype(float), examples)
    return Network(
        indexer,
        embedding_table=(factor * table).astype(np.float32),
        hidden=np.empty((0, n_features, n_features), np.float32),
        biases=biases[None],
        head=matrix.astype(np.float32),
        head_bias=bias.astype(np.float32),
    )


def _fit_scores(features: FloatArray, examples: Examples) -> _LinearMap:
    """From the features to raw scores, less those of the mean target."""
    weight = examples.weight.astype(float)
    mean = weight @ features / weight.sum()
    targets = examples.targets - examples.mean_target
    matrix, leave_one_out = _ridge(features - mean, targets, weight)
    if isinstance(examples.loss, SquaredLoss):
        return _LinearMap(matrix, -mean @ matrix)
    if examples.outputs == 1:
        variance = np.average((leave_one_out - targets)[:, 0] ** 2, weights=weight)
        to_logits = _LinearMap(np.eye(1) / (variance + MIN_VARIANCE_RATIO), np.zeros(1))
    else:
        to_logits = _discriminant(leave_one_out, examples.targets, weight)
    matrix = matrix @ to_logits.matrix
    return _LinearMap(matrix, to_logits.bias - mean @ matrix)


def _ridge(
    features: FloatArray, targets: FloatArray, weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The coefficients with the least leave-one-out error, and the leave-one-out predictions.

    The features and the targets are centred.
    """
    root = np.sqrt(np.maximum(weight, MIN_WEIGHT))[:, None]
    features, targets = features * root, targets * root
    is_wide = features.shape[1] > len(features)
    variances, axes = np.linalg.eigh(features @ features.T if is_wide else features.T @ features)
    is_kept = variances > 1e-12 * variances[-1]
    variances, axes = variances[is_kept], axes[:, is_kept]
    if is_wide:
        axes = features.T @ axes / np.sqrt(variances)
    components = features @ axes
    covariances = components.T @ targets
    inverses = 1 / (variances + PENALTIES[:, None] * variances.sum() / len(features))
    leverage = inverses @ (components**2).T + weight / weight.sum()
    coefficients = inverses[:, :, None] * covariances
    errors = (targets - components @ coefficients) / np.maximum(1 - leverage, 1e-9)[:, :, None]
    best = np.einsum("pij,pij->p", errors, errors).argmin()
    return axes @ coefficients[best], (targets - errors[best]) / root


def _discriminant(points: FloatArray, indicators: Float32Array, weight: FloatArray) -> _LinearMap:
    """The log likelihoods of classes that are Gaussian with one covariance."""
    memberships = indicators * weight[:, None]
    means = memberships.T @ points / np.maximum(memberships.sum(axis=0), 1e-9)[:, None]
    residuals = points - indicators @ means
    covariance = (residuals.T * weight) @ residuals / weight.sum()
    size = len(covariance)
    shrinkage = (COVARIANCE_SHRINKAGE + size / len(points)) * np.trace(covariance) / size
    shrinkage += MIN_VARIANCE_RATIO * float((means**2).sum()) / size + 1e-9
    matrix = np.linalg.solve(covariance + shrinkage * np.eye(size), means.T)
    return _LinearMap(matrix, -np.einsum("ij,ji->i", means, matrix) / 2)
