"""How often rows, or their labels, would be equal by chance."""

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.dataset import Dataset

MAX_SAMPLE_ROWS = 20_000
#: A column with no more values than this is discrete, even if they are fractions.
MAX_DISCRETE_VALUES = 10


def disagreement(strata: IntArray) -> float:
    """The chance that two rows differ."""
    return float(1 - ((np.bincount(strata) / len(strata)) ** 2).sum())


def chance_share(dataset: Dataset) -> float:
    """The share of rows that would repeat if each column were shuffled on its own."""
    values = dataset.rows.take(dataset.in_hash_order(dataset.sample(MAX_SAMPLE_ROWS))).values
    columns = [feature.column for feature in dataset.schema.features]
    firsts = np.unique(columns, return_index=True)[1]
    if len(firsts) == 1:  # shuffling one column says nothing
        return 0.0 if _is_continuous(values[:, firsts[0]]) else 1.0
    random = np.random.default_rng(0)
    twins = np.full(len(values), len(dataset) - 1.0)
    for j in firsts:
        _, place, counts = np.unique(values[:, j], return_inverse=True, return_counts=True)
        twins *= random.permutation(counts[place] - 1) / max(len(values) - 1, 1)
    return float(np.mean(-np.expm1(-twins)))


def _is_continuous(column: FloatArray) -> bool:
    distinct = np.unique(column[~np.isnan(column)])
    return len(distinct) > max(len(column) / 10, MAX_DISCRETE_VALUES) and bool((distinct % 1).any())
