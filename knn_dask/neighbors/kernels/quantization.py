"""Quantising rows to small integers, whose distances bound the true ones from both sides.

Numbers are clipped to a box and rounded to a grid, and integer sums are exact. Clipping never moves
two rows apart, so their distance on the grid exceeds the true one by at most their *rounding
errors*. It falls short by at most their *total errors*, which include clipping.

On the grid, the squared Euclidean distance is |x|^2 - 2 q.x + |q|^2, and the Manhattan distance is
2 sum(max(q, x)) - sum(x) - sum(q). A *score* is half of that without the query's *norm term*.
`filter_tile` adds the term with both q and x to a *bias*, which holds the point's norm term.
"""

import math
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.kernels.tile import PANEL
from knn_dask.neighbors.kernels.tree import NODE_ALIGNMENT, KDTree
from knn_dask.neighbors.kernels.vectors import HAS_BYTE_PRODUCTS, aligned

_MAX_GRID_SCORE = 2.0**30
_INT16_STEPS = 32_000  # across a column, so that the sum of two products fits 32 bits
_INT8_STEPS = 253  # so that a centred value is at most 127
_MIN_STEP = 1e-150
_SAMPLE_ROWS = 128
_OUTLIER_FACTOR = 8  # times the radius that holds 90% of the rows
_QUERY_MARGIN = 1 / 8  # of a column's range, on either side
_MIN_COLUMNS_FOR_INT8 = 12
#: 8 bits suffice if two rows' rounding errors are at most this share of a neighbour's distance.
_MAX_INT8_ERROR = 0.05
_SAMPLED_RUNS = 4
#: As thresholds, these let every score pass, and none.
MAX_SCORE = 2**31 - 1
MIN_SCORE = -(2**31)
#: The columns of a quantised row's `stats`. Errors are in grid steps.
TOTAL, NORM_TERM, ROUNDING_ERROR, TOTAL_ERROR = range(4)
_N_STATS = 4
_FLOAT_ERROR = 1e-3  # in steps: far more than float64 loses in placing a row on the grid
_UNSIGNED_ZERO = 128  # the processor multiplies signed bytes only with unsigned ones
_CACHED_NUMBERS = 1 << 17
#: 8 bits halve the filter's work, but several times k candidates then need exact distances.
_MIN_POINTS_PER_NEIGHBOR_FOR_INT8 = 1500


class QuantizationGrid(NamedTuple):
    """A box around the numeric columns, divided into equal steps."""

    centre: FloatArray
    limit: FloatArray  # how many whole steps from the centre each column is clipped
    steps: float  # grid steps per unit of distance
    manhattan: bool
    in_bytes: bool  # 8-bit integers if true, otherwise 16-bit

    @property
    def numeric_words(self) -> int:
        """How many 32-bit words hold a row's numeric columns."""
        return math.ceil(len(self.centre) / (4 if self.in_bytes else 2))


def choose_grid(
    tree: KDTree, mismatch: FloatArray, manhattan: bool, try_bytes: bool
) -> QuantizationGrid:
    """Choose the finest grid on which no score overflows, in 8 bits if those are precise enough.

    The choice affects speed, and never an answer.
    """
    numbers = tree.points[:, : tree.points.shape[1] - len(mismatch)]
    low = tree.low[0, : numbers.shape[1]]
    high = tree.high[0, : numbers.shape[1]]
    inlier_box = _inlier_box(numbers)

    def make_grid(margin: FloatArray | float, n_steps: int, in_bytes: bool) -> QuantizationGrid:
        lowest, highest = np.clip([low - margin, high + margin], *inlier_box)
        width = highest - lowest
        power = 1 if manhattan else 2
        diagonal = ((width**power).sum() + mismatch.sum()) ** (1 / power)
        step = max(diagonal / _MAX_GRID_SCORE ** (1 / power), width.max(initial=0) / n_steps)
        steps = 1 / max(float(step), _MIN_STEP)
        limit = np.ceil(width / 2 * steps)
        return QuantizationGrid(lowest + width / 2, limit, steps, manhattan, in_bytes)

    wide = numbers.shape[1] >= _MIN_COLUMNS_FOR_INT8
    if try_bytes and wide and HAS_BYTE_PRODUCTS:
        coarse = make_grid(0.0, _INT8_STEPS, in_bytes=True)
        typical_error = np.sqrt(numbers.shape[1] / 12) / coarse.steps  # for uniform errors
        if 2 * typical_error <= _MAX_INT8_ERROR * _neighbor_distance(numbers):
            return coarse
    return make_grid((high - low) * _QUERY_MARGIN, _INT16_STEPS, in_bytes=False)


def _inlier_box(numbers: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A box that leaves out only outliers, which would coarsen the grid."""
    sample = numbers[:: len(numbers) // _SAMPLE_ROWS + 1]
    middle = np.sort(sample, axis=0)[len(sample) // 2]
    radii = np.sort(np.abs(sample - middle).max(axis=1, initial=0.0))
    radius = _OUTLIER_FACTOR * radii[len(sample) * 9 // 10]
    return middle - radius, middle + radius


def _neighbor_distance(numbers: FloatArray) -> float:
    """Estimate the lower quartile of nearest-neighbour distances from runs of tree points."""
    nearest = []
    for first in np.linspace(0, len(numbers) - _SAMPLE_ROWS, _SAMPLED_RUNS + 2, dtype=int)[1:-1]:
        run = numbers[first : first + _SAMPLE_ROWS] - numbers[first]
        products = run @ run.T
        squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
        np.fill_diagonal(squares, np.inf)
        nearest.append(squares.min(axis=1))
    ascending = np.sort(np.concatenate(nearest))
    return float(np.sqrt(max(ascending[len(ascending) // 4], 0.0)))


class ErrorBounds(NamedTuple):
    """The error bounds that convert between scores and reduced distances."""

    manhattan: bool
    steps: float  # grid steps per unit of distance
    rounding_error: float  # the largest of any point
    truncation_error: float  # the most that twice a score loses to integer truncation


class IntegerFilter(NamedTuple):
    """The quantised training points, packed for `filter_tile`."""

    #: (panels, words, PANEL). A word is 2 or 4 numeric columns, a nominal one or, last, the bias.
    panels: Int32Array
    costs: Int32Array  # of each mismatch, as a score
    total_error: Float32Array  # of each point; empty if none is clipped
    in_bytes: bool
    errors: ErrorBounds


def build_filter(grid: QuantizationGrid, points: FloatArray, mismatch: FloatArray) -> IntegerFilter:
    """Pack the points, padded to whole tiles, into panels aligned with the cache's lines."""
    n_words = grid.numeric_words + len(mismatch) + 1
    panels = aligned((_padded_size(len(points)) // PANEL, n_words, PANEL), np.int32)
    rounding_error = 0.0
    total_error = np.empty(len(points))
    batch = (_CACHED_NUMBERS // (NODE_ALIGNMENT * n_words) + 1) * NODE_ALIGNMENT
    for first in range(0, len(points), batch):
        rows = points[first : first + batch]
        words = np.zeros((_padded_size(len(rows)), n_words), np.int32)
        stats = _write_words(grid, rows, words, sign=1, zero=0)
        bias = np.floor(stats[:, NORM_TERM] / 2) - _query_zero(grid) * stats[:, TOTAL]
        words[: len(rows), -1] = bias
        packed = words.reshape(-1, PANEL, n_words).transpose(0, 2, 1)
        panels[first // PANEL :][: len(packed)] = packed
        rounding_error = max(rounding_error, stats[:, ROUNDING_ERROR].max())
        total_error[first : first + batch] = stats[:, TOTAL_ERROR]
    power = 1 if grid.manhattan else 2
    costs = (mismatch * grid.steps**power / 2).astype(np.int32)
    truncation_error = 2.0 * len(costs) + 2
    errors = ErrorBounds(
        grid.manhattan, grid.steps, rounding_error + _FLOAT_ERROR, truncation_error
    )
    clipped = total_error if total_error.max() > errors.rounding_error else total_error[:0]
    with np.errstate(over="ignore"):
        rounded_up = np.nextafter(clipped.astype(np.float32), np.float32(np.inf))
    return IntegerFilter(panels, costs, rounded_up, grid.in_bytes, errors)


def quantize_queries(grid: QuantizationGrid, queries: FloatArray) -> tuple[Int32Array, FloatArray]:
    """Quantise the queries. Return their words, with one spare row, and their statistics."""
    nominal = queries.shape[1] - len(grid.centre)
    words = np.zeros((len(queries) + 1, grid.numeric_words + nominal), np.int32)
    sign = 1 if grid.manhattan else -1
    return words, _write_words(grid, queries, words, sign, _query_zero(grid))


def _padded_size(points: int) -> int:
    return math.ceil(points / NODE_ALIGNMENT) * NODE_ALIGNMENT


def _query_zero(grid: QuantizationGrid) -> int:
    """The offset that makes a query's bytes unsigned. The points' biases cancel its effect."""
    return _UNSIGNED_ZERO if grid.in_bytes and not grid.manhattan else 0


def _write_words(
    grid: QuantizationGrid, rows: FloatArray, words: Int32Array, sign: int, zero: int
) -> FloatArray:
    """Write each row's numbers, as ``zero + sign * number``, and codes. Return its statistics."""
    numeric = len(grid.centre)
    numbers = np.empty((len(rows), numeric), np.int16)
    stats = np.empty((len(rows), _N_STATS))
    _quantize(rows, grid, sign, zero, numbers, stats)
    words.view(np.int8 if grid.in_bytes else np.int16)[: len(rows), :numeric] = numbers
    codes = rows[:, numeric:]
    words[: len(rows), grid.numeric_words :][:, : codes.shape[1]] = codes
    return stats


@inlined
def _power(difference: float, manhattan: bool) -> float:
    return abs(difference) if manhattan else difference * difference


@inlined
def _root(reduced: float, manhattan: bool) -> float:
    return reduced if manhattan else float(np.sqrt(reduced))


@inlined
def _quantize_row(
    row: FloatArray,
    grid: QuantizationGrid,
    sign: int,
    zero: int,
    numbers: NDArray[np.int16],
    stats: FloatArray,
) -> None:
    centre, limit, steps, manhattan, _ = grid
    total = squares = rounding_error = total_error = 0.0
    for j in range(len(centre)):
        exact = (row[j] - centre[j]) * steps
        clipped = exact if exact < limit[j] else limit[j]
        clipped = clipped if clipped > -limit[j] else -limit[j]
        rounded = np.rint(clipped)
        numbers[j] = np.int32(zero + sign * rounded)
        total += rounded
        squares += rounded * rounded
        rounding_error += _power(rounded - clipped, manhattan)
        total_error += _power(rounded - exact, manhattan)
    stats[TOTAL] = total
    stats[NORM_TERM] = -total if manhattan else squares
    stats[ROUNDING_ERROR] = _root(rounding_error, manhattan)
    stats[TOTAL_ERROR] = _root(total_error, manhattan)


@kernel
def _quantize(
    rows: FloatArray,
    grid: QuantizationGrid,
    sign: int,
    zero: int,
    numbers: NDArray[np.int16],
    stats: FloatArray,
) -> None:
    for i in range(len(rows)):
        _quantize_row(rows[i], grid, sign, zero, numbers[i], stats[i])


@inlined
def max_score(errors: ErrorBounds, stats: FloatArray, radius: float) -> int:
    """The highest score of any point within the reduced distance `radius` of a query."""
    distance = _root(radius, errors.manhattan)
    grid_distance = distance * errors.steps + errors.rounding_error + stats[ROUNDING_ERROR]
    score = (_power(grid_distance, errors.manhattan) - stats[NORM_TERM]) / 2 + 1
    return int(score) if score < MAX_SCORE else MAX_SCORE


@inlined
def max_reduced_distance(
    errors: ErrorBounds, stats: FloatArray, score: int, total_error: float
) -> float:
    """An upper bound on the reduced distance to a point with this score and `total_error`."""
    on_grid = 2.0 * score + stats[NORM_TERM] + errors.truncation_error
    grid_distance = _root(on_grid, errors.manhattan) + total_error + stats[TOTAL_ERROR]
    return _power((grid_distance + _FLOAT_ERROR) / errors.steps, errors.manhattan)


class FilterCache:
    """A tree's 16-bit and 8-bit filters, each built when a search first needs it."""

    def __init__(self, tree: KDTree, mismatch: FloatArray, manhattan: bool) -> None:
        self._tree = tree
        self._mismatch = mismatch
        self._manhattan = manhattan
        self._grids: dict[bool, QuantizationGrid] = {}  # by whether bytes were tried
        self._packed: dict[bool, IntegerFilter] = {}  # by whether it is in bytes
        self._lock = Lock()

    def __reduce__(self) -> tuple[type["FilterCache"], tuple[KDTree, FloatArray, bool]]:
        """Pickle without the filters: another processor may lack the 8-bit instructions."""
        return FilterCache, (self._tree, self._mismatch, self._manhattan)

    @property
    def nbytes(self) -> int:
        """The size of the 16-bit filter, whether or not it has been built."""
        points, columns = self._tree.points.shape
        return int(2 * points * (columns + len(self._mismatch) + 2))

    def for_k(self, k: int) -> tuple[QuantizationGrid, IntegerFilter]:
        """Return the grid and the filter that find k neighbours fastest."""
        tree, mismatch = self._tree, self._mismatch
        try_bytes = len(tree.points) >= _MIN_POINTS_PER_NEIGHBOR_FOR_INT8 * k
        with self._lock:
            if try_bytes not in self._grids:
                self._grids[try_bytes] = choose_grid(tree, mismatch, self._manhattan, try_bytes)
            grid = self._grids[try_bytes]
            if grid.in_bytes not in self._packed:
                self._packed[grid.in_bytes] = build_filter(grid, tree.points, mismatch)
            return grid, self._packed[grid.in_bytes]
