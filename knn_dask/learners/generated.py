"""Generated features: arithmetic on two numbers, and crosses of two categories.

Trees need many splits for a ratio or a diagonal, and cannot learn a mean for each pair of rare
categories. The candidates are screened by how much of a first model's residuals they explain.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.jit import inlined, kernel
from knn_dask.learners.base import Examples
from knn_dask.learners.screening import ResidualScreen
from knn_dask.learners.transform import Transform, require_indices, require_shape
from knn_dask.learners.trees.binning import between
from knn_dask.neighbors.layout import Layout
from knn_dask.parallel.shared_input import SharedInput

SUM, DIFFERENCE, PRODUCT, RATIO = OPERATIONS = range(4)
N_COMBINATIONS = 30
N_CROSSES = 12
#: Beyond so many candidates of each kind, a random sample is screened.
MAX_COMBINATIONS = 1200
MAX_CROSSES = 600
#: Candidates times rows. Such a task takes some hundredths of a second.
SCREENED_CELLS_PER_TASK = 5_000_000
#: A combination is screened in so many bins, at the quantiles of so many rows.
N_BINS = 16
N_QUANTILE_ROWS = 512
#: A numeric column with at most so many values is crossed as a category.
MAX_DISCRETE_VALUES = 32
#: One with more becomes a category by itself if a value has over so many rows on average.
MIN_ROWS_PER_VALUE = 3
#: Differences under this share of a typical size are rounding errors, which must decide nothing.
RESOLUTION = 2.0**-28
#: A larger result counts as missing, so that sums and squares of generated numbers stay finite.
MAX_MAGNITUDE = 1e100
#: The code of a pair of values that no training row has.
UNSEEN = 0


@dataclass(frozen=True)
class Cross(Transform):
    """Gives each pair of values in two columns a category code."""

    columns: IntArray
    #: For each of the two columns, the edges between its values.
    edges: tuple[FloatArray, FloatArray]
    #: The sorted keys of the pairs that were seen.
    keys: IntArray

    @classmethod
    def fit(cls, columns: IntArray, examples: Examples, is_training: BoolArray) -> Self:
        first, second = (_edges(examples, column, is_training) for column in columns)
        unfitted = cls(columns, (first, second), np.empty(0, np.int64))
        return replace(unfitted, keys=np.unique(unfitted._keys_of(examples.values)[is_training]))

    def __call__(self, values: FloatArray) -> FloatArray:
        keys = self._keys_of(values)
        position = np.searchsorted(self.keys[:-1], keys)
        return np.where(self.keys[position] == keys, position + 1.0, UNSEEN)[:, None]

    def _keys_of(self, values: FloatArray) -> IntArray:
        first, second = self.key_terms(*values[:, self.columns].T)
        return first + second

    def key_terms(self, first: FloatArray, second: FloatArray) -> tuple[IntArray, IntArray]:
        """What values of each of the two columns add to the key of a pair."""
        first_edges, second_edges = self.edges
        first_terms = np.searchsorted(first_edges, first) * (len(second_edges) + 1)
        return first_terms, np.searchsorted(second_edges, second)

    def layout(self, given: Layout) -> Layout:
        require_shape((2,), self.columns)
        if [edges.ndim for edges in self.edges] != [1, 1]:
            raise ValueError("a cross needs the edges of two columns")
        require_indices(self.columns, 0, given.width)
        require_shape((max(len(self.keys), 1),), self.keys)
        return Layout(0, (len(self.keys) + 1,))


def _edges(examples: Examples, column: int, is_training: BoolArray) -> FloatArray:
    """Edges between a column's categories or training values, then infinity to set NaN apart."""
    if column >= examples.numeric:
        return np.append(np.arange(examples.levels[column - examples.numeric]) + 0.5, np.inf)
    values = examples.values[is_training, column]
    distinct = np.unique(values[~np.isnan(values)])
    return np.append(between(distinct[:-1], distinct[1:]), np.inf)


@dataclass(frozen=True)
class FeatureGenerator(Transform):
    """Puts combinations of numbers before the columns, and crosses after them."""

    #: (combinations, 3): the first column, the operation, and the second column.
    combinations: IntArray
    #: (combinations, 2): the step to which the result is rounded, and the magnitude up to which
    #: a divisor counts as 0 and gives a missing value.
    resolutions: FloatArray
    crosses: tuple[Transform, ...]

    def __call__(self, values: FloatArray) -> FloatArray:
        numbers = np.empty((len(values), len(self.combinations)))
        _combine(np.ascontiguousarray(values), self.combinations, self.resolutions, numbers)
        return np.hstack([numbers, values, *(cross(values) for cross in self.crosses)])

    def extend(self, examples: Examples) -> Examples:
        levels = self.layout(Layout(examples.numeric, examples.levels)).levels
        return replace(examples, values=self(examples.values), levels=levels)

    def layout(self, given: Layout) -> Layout:
        require_shape((len(self.combinations), 3), self.combinations)
        require_shape((len(self.combinations), 2), self.resolutions)
        require_indices(self.combinations[:, ::2], 0, given.numeric)
        require_indices(self.combinations[:, 1], 0, len(OPERATIONS))
        crossed = [cross.layout(given) for cross in self.crosses]
        if any(layout.numeric for layout in crossed):
            raise ValueError("a cross gives numbers instead of categories")
        levels = [level for layout in crossed for level in layout.levels]
        return Layout(len(self.combinations) + given.numeric, (*given.levels, *levels))


@inlined
def _operate(first: float, operation: int, second: float, min_divisor: float) -> float:
    if operation == SUM:
        return first + second
    if operation == DIFFERENCE:
        return first - second
    if operation == PRODUCT:
        return first * second
    return first / second if abs(second) > min_divisor else np.nan


@inlined
def combined(first: float, operation: int, second: float, step: float, min_divisor: float) -> float:
    """The value of a generated feature."""
    result = np.rint(_operate(first, operation, second, min_divisor) / step) * step
    return float(result) if abs(result) <= MAX_MAGNITUDE else np.nan


@kernel
def _combine(
    values: FloatArray, combinations: IntArray, resolutions: FloatArray, out: FloatArray
) -> None:
    for j in range(len(combinations)):
        first, operation, second = combinations[j, 0], combinations[j, 1], combinations[j, 2]
        step, min_divisor = resolutions[j, 0], resolutions[j, 1]
        for i in range(len(values)):
            out[i, j] = combined(values[i, first], operation, values[i, second], step, min_divisor)


@kernel
def _bin_combination(
    first: FloatArray,
    operation: int,
    second: FloatArray,
    min_divisor: float,
    edges: FloatArray,
    out: IntArray,
) -> None:
    """Missing values get the bin after the last."""
    for i in range(len(out)):
        result = _operate(first[i], operation, second[i], min_divisor)
        below = 0
        for j in range(N_BINS - 1):
            below += edges[j] < result
        out[i] = N_BINS if np.isnan(result) else below


class _Candidates(NamedTuple):
    combinations: IntArray
    #: (crosses, 2). A column that is crossed with itself becomes a category.
    crosses: IntArray


class _ScreenedRows(NamedTuple):
    #: (columns, rows): the values, and a code for each distinct value.
    columns: FloatArray
    codes: IntArray
    screen: ResidualScreen


class _Scores(NamedTuple):
    """The z-score of each candidate without each fold: (candidates, folds + 1)."""

    combinations: FloatArray
    crosses: FloatArray


def fit_generators(
    examples: Examples, fold: IntArray, screen: ResidualScreen
) -> list[FeatureGenerator]:
    """For each fold, the features that do best on the other folds' rows.

    The `screen` has the residuals of the first rows of the `examples`.
    """
    columns = np.ascontiguousarray(examples.values[: len(screen.residuals)].T)
    codes = np.array([pd.factorize(column, use_na_sentinel=False)[0] for column in columns])
    candidates = _candidates(codes.max(axis=1) + 1, examples.numeric, columns.shape[1])
    scores = _score_in_tasks(_ScreenedRows(columns, codes, screen), candidates)
    generators = []
    for held_out in range(int(fold.max()) + 1):
        combinations = candidates.combinations[_best(scores.combinations, held_out, N_COMBINATIONS)]
        resolutions, _ = _resolutions_and_edges(columns, combinations)
        pairs = candidates.crosses[_best(scores.crosses, held_out, N_CROSSES)]
        crosses = tuple(Cross.fit(pair, examples, fold != held_out) for pair in pairs)
        generators.append(FeatureGenerator(combinations, resolutions, crosses))
    return generators


def _score_in_tasks(rows: _ScreenedRows, candidates: _Candidates) -> _Scores:
    n_cells = rows.columns.shape[1] * sum(map(len, candidates))
    n_tasks = 1 + n_cells // SCREENED_CELLS_PER_TASK
    jobs = list(zip(*(np.array_split(kind, n_tasks) for kind in candidates), strict=True))
    shared = SharedInput(rows, working_bytes=rows.columns.nbytes + rows.codes.nbytes)
    by_task = shared.map(_score, jobs, "Screening features")
    return _Scores(*map(np.vstack, zip(*by_task, strict=True)))


def _score(rows: _ScreenedRows, combinations: IntArray, crosses: IntArray) -> _Scores:
    screen = rows.screen
    bins = _combination_bins(rows.columns, combinations)
    of_combinations = [screen.z_scores(cell, N_BINS + 1) for cell in bins]
    of_crosses = [screen.z_scores(*_cross_cells(*rows.codes[pair])) for pair in crosses]
    shape = -1, screen.n_folds + 1
    return _Scores(np.reshape(of_combinations, shape), np.reshape(of_crosses, shape))


def _candidates(n_values: IntArray, numeric: int, n_rows: int) -> _Candidates:
    """The features to screen, given each column's number of distinct values."""
    column = np.arange(len(n_values))
    is_discrete = (column >= numeric) | (n_values <= MAX_DISCRETE_VALUES)
    numbers = column[(column < numeric) & (n_values > 2)]
    triples = [
        (a, operation, b) for a, b in itertools.combinations(numbers, 2) for operation in OPERATIONS
    ]
    pairs = list(itertools.combinations(column[is_discrete & (n_values > 1)], 2))
    recurring = column[~is_discrete & (MIN_ROWS_PER_VALUE * n_values < n_rows)]
    rng = np.random.default_rng(0)
    crosses = rng.permutation(np.array(pairs, np.int64).reshape(-1, 2))[:MAX_CROSSES]
    return _Candidates(
        rng.permutation(np.array(triples, np.int64).reshape(-1, 3))[:MAX_COMBINATIONS],
        np.vstack([crosses, np.column_stack([recurring, recurring])]),
    )


def _resolutions_and_edges(
    columns: FloatArray, combinations: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Each combination's `FeatureGenerator.resolutions`, and the edges of its bins."""
    sample = np.ascontiguousarray(columns[:, :N_QUANTILE_ROWS].T)
    min_divisors = RESOLUTION * _typical_sizes(sample)[combinations[:, 2]]
    results = np.empty((len(sample), len(combinations)))
    unrounded = np.column_stack([np.full(len(combinations), 1 / MAX_MAGNITUDE), min_divisors])
    _combine(sample, combinations, unrounded, results)
    ordered = np.sort(results.T, axis=1)
    n_present = np.count_nonzero(~np.isnan(ordered), axis=1)
    positions = n_present[:, None] * np.arange(1, N_BINS) // N_BINS
    resolutions = np.column_stack([RESOLUTION * _typical_sizes(results), min_divisors])
    return resolutions, np.take_along_axis(ordered, positions, axis=1)


def _typical_sizes(values: FloatArray) -> FloatArray:
    """For each column, a power of 2 near the geometric mean of its magnitudes other than 0."""
    is_present = np.abs(values) > 0
    exponents = np.frexp(np.where(is_present, values, 0))[1]
    return np.asarray(2.0 ** (exponents.sum(axis=0) // np.maximum(is_present.sum(axis=0), 1)))


def _combination_bins(columns: FloatArray, combinations: IntArray) -> Iterator[IntArray]:
    resolutions, edges = _resolutions_and_edges(columns, combinations)
    for j, (first, operation, second) in enumerate(combinations.tolist()):
        bins = np.empty(columns.shape[1], np.int64)
        _bin_combination(
            columns[first], operation, columns[second], resolutions[j, 1], edges[j], bins
        )
        yield bins


def _cross_cells(first: IntArray, second: IntArray) -> tuple[IntArray, int]:
    """Each row's cell, and the number of cells."""
    cell = first * (second.max() + 1) + second
    if cell.max() >= len(cell):
        cell = pd.factorize(cell)[0]
    return cell, int(cell.max()) + 1


def _best(scores: FloatArray, fold: int, count: int) -> IntArray:
    """The indices of the `count` candidates that score highest without the `fold`."""
    return np.argsort(-scores[:, fold].astype(np.float32), kind="stable")[:count]
