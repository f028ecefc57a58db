"""Categories in training: target encoding, and extra weight for rare values that fix the class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.learners.base import Examples
from knn_dask.learners.transform import Transform, require_indices, require_offsets
from knn_dask.neighbors.layout import Layout

#: Columns with more categories than this are target-encoded; with fewer, the codes suffice.
MAX_LOW_CARDINALITY = 24
#: A category's mean target is shrunk towards the overall mean by a prior worth this many rows.
_PRIOR_ROWS = 8.0
MAX_ENCODED_OUTPUTS = 4
_ENCODING_FOLDS = 8

MIN_RARE_ROWS = 6
MAX_RARE_SHARE = 0.001
#: The allowed probability that the rows of any rare value share a class by chance.
_SIGNIFICANCE = 0.01
#: The rows of the rare values that fix the class together weigh this share of the table.
_RARE_WEIGHT_SHARE = 0.01
#: This many rows are looked at first, to rule out columns of many values quickly.
_PREVIEW_ROWS = 1000


@dataclass(frozen=True)
class TargetEncoder(Transform):
    """Prepends the frequency and mean targets of each high-cardinality column's category."""

    #: The indices of the encoded columns.
    columns: IntArray
    #: Where each column's categories start in `encodings`.
    starts: IntArray
    #: For each category, log(1 + its rows) and then its mean targets.
    encodings: FloatArray

    @classmethod
    def fit_transform(cls, examples: Examples) -> tuple[Self, Examples]:
        """Return the encoder, and the examples encoded out of fold so that no label leaks."""
        levels = np.array(examples.levels, np.int64)
        chosen = np.flatnonzero(levels > MAX_LOW_CARDINALITY)
        if len(chosen) == 0:
            return cls(chosen, chosen, np.empty((0, 1))), examples
        columns = examples.numeric + chosen
        starts = np.cumsum(levels[chosen]) - levels[chosen]
        codes = examples.values[:, columns].astype(np.int64) + starts
        n_categories = int(levels[chosen].sum())
        terms = _weighted_terms(examples, MAX_ENCODED_OUTPUTS)
        sums = _sum_by_category(codes, terms, n_categories)
        folds = np.random.default_rng(0).permutation(len(examples)) % _ENCODING_FOLDS
        encoded = np.empty((*codes.shape, terms.shape[1]))
        for fold in range(_ENCODING_FOLDS):
            rows = folds == fold
            other_sums = sums - _sum_by_category(codes[rows], terms[rows], n_categories)
            encoded[rows] = _encodings(other_sums)[codes[rows]]
        # The frequency leaves out only the row itself.
        encoded[:, :, 0] = np.log1p(np.maximum(sums[codes, 0] - examples.weight[:, None], 0))
        values = np.hstack([encoded.reshape(len(examples), -1), examples.values])
        return cls(columns, starts, _encodings(sums)), replace(examples, values=values)

    def __call__(self, values: FloatArray) -> FloatArray:
        if len(self.columns) == 0:
            return values
        encoded = self.encodings[values[:, self.columns].astype(np.int64) + self.starts]
        return np.hstack([encoded.reshape(len(values), self._added_columns), values])

    def layout(self, given: Layout) -> Layout:
        require_indices(self.columns, given.numeric, given.width)
        levels = np.array(given.levels, np.int64)[self.columns - given.numeric]
        require_offsets(self.starts, levels, len(self.encodings))
        return Layout(self._added_columns + given.numeric, given.levels)

    @property
    def _added_columns(self) -> int:
        return len(self.columns) * int(self.encodings.shape[1])


def mean_targets(codes: IntArray, levels: int, examples: Examples, max_outputs: int) -> FloatArray:
    """Return each category's shrunken, centred mean of the most variable outputs."""
    sums = _sum_by_category(codes[:, None], _weighted_terms(examples, max_outputs), levels)
    return _encodings(sums)[:, 1:]


def _weighted_terms(examples: Examples, max_outputs: int) -> FloatArray:
    """Return each row's weight, and then its weighted, centred, most variable outputs."""
    outputs = np.argsort(-examples.targets.var(axis=0), kind="stable")[:max_outputs]
    centred = (examples.targets - examples.mean_target)[:, outputs]
    terms = np.column_stack([np.ones(len(examples)), centred])
    return np.asarray(terms * examples.weight[:, None])


def _sum_by_category(codes: IntArray, terms: FloatArray, n_categories: int) -> FloatArray:
    repeated = np.repeat(terms, codes.shape[1], axis=0)
    return np.column_stack([np.bincount(codes.ravel(), term, n_categories) for term in repeated.T])


def _encodings(sums: FloatArray) -> FloatArray:
    counts = np.maximum(sums[:, :1], 0)
    return np.hstack([np.log1p(counts), sums[:, 1:] / (counts + _PRIOR_ROWS)])


def rare_value_weights(values: FloatArray, labels: IntArray) -> FloatArray:
    """Return a factor for each row's weight: 1, or more if a rare value fixes the row's class.

    A model of a large table would otherwise take those few rows for noise.
    """
    rare = [rows for column in values.T for rows in _rows_of_rare_values(column)]
    class_share = np.bincount(labels) / len(labels)
    boosted = np.zeros(len(labels), bool)
    for rows in rare:
        label = labels[rows[0]]
        p_value = len(rare) * class_share[label] ** len(rows)  # with Bonferroni's correction
        if p_value < _SIGNIFICANCE and (labels[rows] == label).all():
            boosted[rows] = True
    factor = _RARE_WEIGHT_SHARE * len(labels) / max(boosted.sum(), 1)
    return np.where(boosted, max(factor, 1.0), 1.0)


def _rows_of_rare_values(column: FloatArray) -> list[IntArray]:
    """Only low-cardinality columns count, because in any other most values are rare."""
    max_rows = MAX_RARE_SHARE * len(column)
    if max_rows < MIN_RARE_ROWS or len(np.unique(column[:_PREVIEW_ROWS])) > MAX_LOW_CARDINALITY:
        return []
    _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(counts) > MAX_LOW_CARDINALITY:
        return []
    rare = np.flatnonzero((counts >= MIN_RARE_ROWS) & (counts <= max_rows))
    return [np.flatnonzero(codes == code) for code in rare]
