"""The range to which a regression target is clipped, so that a mistyped label does no harm."""

import numpy as np

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.spaces.transforms import inlier_range
from knn_dask.tables.missing_codes import is_conventional_code

#: A cluster has at least this many outliers, so that its median is no lone mistake.
MIN_CLUSTER_SIZE = 3
#: The chance that outliers in random rows form a cluster in any feature.
SIGNIFICANCE = 1e-4
#: The most values of the other rows that the outliers are compared with.
MAX_REFERENCE_CELLS = 2_000_000


def target_range(dataset: Dataset) -> tuple[float, float]:
    """The range of the inlying labels, widened to hold the outliers that a feature accounts for.

    Mistakes fall in random rows, whereas real extremes cluster: the largest bills share a plan.
    """
    labels = dataset.labels
    low, high = inlier_range(labels)
    is_inlier = (labels >= low) & (labels <= high)
    if is_inlier.all():
        return low, high
    below = _clustered_labels(dataset, labels < low, is_inlier)
    above = _clustered_labels(dataset, labels > high, is_inlier)
    return float(below.min(initial=low)), float(above.max(initial=high))


def _clustered_labels(dataset: Dataset, is_outlier: BoolArray, is_inlier: BoolArray) -> FloatArray:
    """The median label of each cluster of outliers."""
    positions = _evidence(dataset, is_outlier)
    if len(positions) < MIN_CLUSTER_SIZE:
        return np.empty(0)
    width = dataset.rows.width
    outliers = dataset.rows.take(positions)
    sample = dataset.sample(MAX_REFERENCE_CELLS // width + 1, among=is_inlier)
    inliers = dataset.rows.take(np.flatnonzero(sample))
    medians = []
    for feature, reference in zip(outliers.values.T, inliers.values.T, strict=True):
        order = np.argsort(feature, kind="stable")
        is_cluster = _p_values(feature[order], np.sort(reference)) < SIGNIFICANCE / width
        windows = np.lib.stride_tricks.sliding_window_view(outliers.label[order], MIN_CLUSTER_SIZE)
        medians.append(np.median(windows[is_cluster], axis=1))
    return np.concatenate(medians)


def _evidence(dataset: Dataset, is_outlier: BoolArray) -> IntArray:
    """The positions of the outliers, without duplicate rows and codes like -9999: both cluster."""
    positions = dataset.in_hash_order(is_outlier)
    positions = positions[np.unique(dataset.hashes.record[positions], return_index=True)[1]]
    is_code = np.array([is_conventional_code(label) for label in dataset.labels[positions]], bool)
    return np.asarray(positions[~is_code])


def _p_values(outliers: FloatArray, reference: FloatArray) -> FloatArray:
    """For each window of consecutive outliers, the chance of so many in so narrow an interval.

    Both arguments are sorted values of one feature. The chances are Bonferroni-corrected.
    """
    from scipy.special import bdtrc

    starts, ends = outliers[: 1 - MIN_CLUSTER_SIZE], outliers[MIN_CLUSTER_SIZE - 1 :]

    def n_within(values: FloatArray) -> FloatArray:
        return np.asarray(np.searchsorted(values, ends, "right") - np.searchsorted(values, starts))

    share = (n_within(reference) + 1) / (len(reference) + 1)
    # The outlier that starts an interval is in it by definition, so only the others are evidence.
    n_others = n_within(outliers) - 1
    return np.asarray(len(outliers) * bdtrc(n_others - 1, len(outliers) - 1, share))
