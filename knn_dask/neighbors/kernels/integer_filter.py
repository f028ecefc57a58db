"""The rows as small integers, whose distances bound the true ones from both sides.

Numbers are clipped to a box and rounded to a grid, and integer sums are exact. Clipping never
moves two rows apart, so their distance on the grid exceeds the true one by at most how far
*rounding* moved each. It falls short by at most how far each was *moved* in all.

On the grid, the squared Euclidean distance is |x|^2 - 2 q.x + |q|^2, and the Manhattan distance
is 2 sum(max(q, x)) - sum(x) - sum(q). A *score* is half of that without the query's *own term*:
a tile sums the middle term onto a *bias* that holds the point's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array
from knn_dask.common.jit import inlined, kernel
from knn_dask.neighbors.kernels.grid import Grid
from knn_dask.neighbors.kernels.tile import PANEL
from knn_dask.neighbors.kernels.tree import GRAIN
from knn_dask.neighbors.kernels.vectors import aligned

#: A gate that every score passes, and one that none does.
OPEN = 2**31 - 1
SHUT = -(2**31)
#: What is known of a rounded row: the columns of its *facts*. Distances are in steps.
TOTAL, OWN_TERM, ROUNDING, MOVED = range(4)
_FACTS = 4
_FLOAT_ERROR = 1e-3  # in steps: far more than float64 loses in placing a row on the grid
_UNSIGNED_ZERO = 128  # the processor multiplies signed bytes only with unsigned ones
_CACHED_NUMBERS = 1 << 17


class Margins(NamedTuple):
    """What turns scores into bounds on separations, and back."""

    manhattan: bool
    steps: float  # in a unit of distance
    rounding: float  # the most of any point
    halving: float  # the most that twice a score loses by being a sum of whole numbers


class IntegerFilter(NamedTuple):
    """The training points as the filter sees them."""

    #: (panels, lines, PANEL). A line is 2 or 4 numeric columns, a nominal one or, last, the bias.
    panels: Int32Array
    costs: Int32Array  # of each mismatch, as a score
    moved: Float32Array  # each point; empty if none is clipped
    in_bytes: bool
    margins: Margins


def build_filter(grid: Grid, points: FloatArray, mismatch: FloatArray) -> IntegerFilter:
    """Pack the points, padded to whole tiles, into panels aligned with the cache's lines."""
    lines = grid.numeric_words + len(mismatch) + 1
    panels = aligned((_in_whole_grains(len(points)) // PANEL, lines, PANEL), np.int32)
    rounding = 0.0
    moved = np.empty(len(points))
    batch = (_CACHED_NUMBERS // (GRAIN * lines) + 1) * GRAIN
    for first in range(0, len(points), batch):
        rows = points[first : first + batch]
        words = np.zeros((_in_whole_grains(len(rows)), lines), np.int32)
        facts = _write_words(grid, rows, words, sign=1, zero=0)
        bias = np.floor(facts[:, OWN_TERM] / 2) - _query_zero(grid) * facts[:, TOTAL]
        words[: len(rows), -1] = bias
        packed = words.reshape(-1, PANEL, lines).transpose(0, 2, 1)
        panels[first // PANEL :][: len(packed)] = packed
        rounding = max(rounding, facts[:, ROUNDING].max())
        moved[first : first + batch] = facts[:, MOVED]
    costs = (mismatch * grid.steps**grid.power / 2).astype(np.int32)
    margins = Margins(grid.manhattan, grid.steps, rounding + _FLOAT_ERROR, 2.0 * len(costs) + 2)
    clipped = moved if moved.max() > margins.rounding else moved[:0]
    with np.errstate(over="ignore"):
        at_least = np.nextafter(clipped.astype(np.float32), np.float32(np.inf))
    return IntegerFilter(panels, costs, at_least, grid.in_bytes, margins)


def round_queries(grid: Grid, queries: FloatArray) -> tuple[Int32Array, FloatArray]:
    """The queries' words, with a row to spare, and their facts."""
    nominal = queries.shape[1] - len(grid.centre)
    words = np.zeros((len(queries) + 1, grid.numeric_words + nominal), np.int32)
    sign = 1 if grid.manhattan else -1
    return words, _write_words(grid, queries, words, sign, _query_zero(grid))


def _in_whole_grains(points: int) -> int:
    return -(-points // GRAIN) * GRAIN


def _query_zero(grid: Grid) -> int:
    """What is added to a query's numbers. The bias takes its products away again."""
    return _UNSIGNED_ZERO if grid.in_bytes and not grid.manhattan else 0


def _write_words(
    grid: Grid, rows: FloatArray, words: Int32Array, sign: int, zero: int
) -> FloatArray:
    """Write each row's numbers, as ``zero + sign * number``, then its codes; return its facts."""
    numeric = len(grid.centre)
    numbers = np.empty((len(rows), numeric), np.int16)
    facts = np.empty((len(rows), _FACTS))
    _round(rows, grid.centre, grid.limit, grid.steps, grid.manhattan, sign, zero, numbers, facts)
    words.view(np.int8 if grid.in_bytes else np.int16)[: len(rows), :numeric] = numbers
    codes = rows[:, numeric:]
    words[: len(rows), grid.numeric_words :][:, : codes.shape[1]] = codes
    return facts


@inlined
def _round_row(
    row: FloatArray,
    centre: FloatArray,
    limit: FloatArray,
    steps: float,
    manhattan: bool,
    sign: int,
    zero: int,
    numbers: NDArray[np.int16],
    facts: FloatArray,
) -> None:
    total = squares = rounding = moved = 0.0
    for j in range(len(centre)):
        exact = (row[j] - centre[j]) * steps
        clipped = exact if exact < limit[j] else limit[j]
        clipped = clipped if clipped > -limit[j] else -limit[j]
        whole = np.rint(clipped)
        numbers[j] = np.int32(zero + sign * whole)
        total += whole
        squares += whole * whole
        rounding += abs(whole - clipped) if manhattan else (whole - clipped) * (whole - clipped)
        moved += abs(whole - exact) if manhattan else (whole - exact) * (whole - exact)
    facts[TOTAL] = total
    facts[OWN_TERM] = -total if manhattan else squares
    facts[ROUNDING] = rounding if manhattan else np.sqrt(rounding)
    facts[MOVED] = moved if manhattan else np.sqrt(moved)


@kernel
def _round(
    rows: FloatArray,
    centre: FloatArray,
    limit: FloatArray,
    steps: float,
    manhattan: bool,
    sign: int,
    zero: int,
    numbers: NDArray[np.int16],
    facts: FloatArray,
) -> None:
    for i in range(len(rows)):
        _round_row(rows[i], centre, limit, steps, manhattan, sign, zero, numbers[i], facts[i])


@inlined
def highest_score(margins: Margins, facts: FloatArray, reach: float) -> int:
    """The highest score that a point within the separation `reach` of a query can have."""
    distance = reach if margins.manhattan else np.sqrt(reach)
    apart = distance * margins.steps + margins.rounding + facts[ROUNDING]
    score = ((apart if margins.manhattan else apart * apart) - facts[OWN_TERM]) / 2 + 1
    return int(score) if score < OPEN else OPEN


@inlined
def widest_separation(margins: Margins, facts: FloatArray, score: int, moved: float) -> float:
    """The most that separates a query from a point with this score, which was `moved` so far."""
    on_grid = 2.0 * score + facts[OWN_TERM] + margins.halving
    apart = (on_grid if margins.manhattan else np.sqrt(on_grid)) + moved + facts[MOVED]
    distance = (apart + _FLOAT_ERROR) / margins.steps
    return float(distance if margins.manhattan else distance * distance)
