"""The rows as 16-bit integers, arranged so that rounding can only let too many points through.

Numbers are clipped to a box and rounded to a grid. Clipping never moves two rows apart, and
rounding moves them by at most one step a column: that is the whole `error`, since integer sums
are exact. A point within reach therefore always passes. Whatever passes is measured in float64.

On the grid, the squared Euclidean distance is |x|^2 - 2 q.x + |q|^2, and the Manhattan distance
is 2 sum(max(q, x)) - sum(x) - sum(q). A tile sums the middle term onto a *bias* that holds the
point's term; the query's term is moved into the *gate* that the sum is compared with.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Floats, Words
from knn_dask.common.jit import inlined, kernel, step
from knn_dask.neighbors.kernels.tile import PANEL
from knn_dask.neighbors.kernels.tree import GRAIN, Tree

_OPEN = 2**31 - 1  # a gate that every score passes
_LARGEST_SCORE = 2.0**30
_WIDEST = 32_000  # steps across a column, so that twice a centred value fits 16 bits
_SAMPLE = 128


class IntegerFilter(NamedTuple):
    """The training points as the filter sees them."""

    #: (panels, lines, PANEL). A line is two numeric columns, a nominal one or, last, the bias.
    panels: Words
    centre: Floats
    limit: Floats  # how many steps from the centre each column is clipped
    steps: float  # in a unit of distance
    error: float  # in steps
    mismatch: Words
    manhattan: bool
    of_larger: int  # what tiles multiply each larger value by; with 0 they sum products


def build_filter(tree: Tree, mismatch: Floats, manhattan: bool) -> IntegerFilter:
    """Pack the points, padded to whole tiles, into panels aligned with the cache's lines."""
    numeric = tree.points.shape[1] - len(mismatch)
    low, high = _usual_box(tree, numeric)
    power = 1 if manhattan else 2
    diagonal = (((high - low) ** power).sum() + mismatch.sum()) ** (1 / power)
    stride = max(diagonal / _LARGEST_SCORE ** (1 / power), (high - low).max(initial=0) / _WIDEST)
    steps = 1 / max(stride, 1e-150)
    lines = (numeric + 1) // 2 + len(mismatch) + 1
    shape = (-(-len(tree.points) // GRAIN) * GRAIN // PANEL, lines, PANEL)
    grid = IntegerFilter(
        _aligned_zeros(shape),
        (low + high) / 2,
        np.floor((high - low) / 2 * steps),
        steps,
        numeric ** (1 / power) + 1e-3,
        (mismatch * steps**power).astype(np.int32),
        manhattan,
        2 * manhattan,
    )
    _pack(grid, tree.points)
    return grid


def _aligned_zeros(shape: tuple[int, ...]) -> Words:
    memory = np.zeros(np.prod(shape) + PANEL, np.int32)
    return memory[-memory.ctypes.data % 64 // 4 :][: np.prod(shape)].reshape(shape)


def realigned(grid: IntegerFilter) -> IntegerFilter:
    """Unpickling puts the panels anywhere, and loads that straddle two lines cost double."""
    if grid.panels.ctypes.data % 64 == 0:
        return grid
    panels = _aligned_zeros(grid.panels.shape)
    panels[:] = grid.panels
    return grid._replace(panels=panels)


def _usual_box(tree: Tree, numeric: int) -> tuple[Floats, Floats]:
    """The points' box with a margin for queries, less outliers, which would coarsen the grid."""
    low, high = tree.low[0, :numeric], tree.high[0, :numeric]
    sample = tree.points[:: len(tree.points) // _SAMPLE + 1, :numeric]
    middle = np.sort(sample, axis=0)[len(sample) // 2]
    radius = 8 * np.sort(np.abs(sample - middle).max(axis=1, initial=0.0))[len(sample) * 9 // 10]
    margin = (high - low) / 8
    return np.maximum(low - margin, middle - radius), np.minimum(high + margin, middle + radius)


@inlined
def _round_row(grid: IntegerFilter, row: Floats, factor: int, out: Words) -> float:
    """Write the row's lines, with its numbers times `factor`; return its own term."""
    numeric, halves = len(grid.centre), out.view(np.int16)
    total = squares = 0.0
    for j in range(numeric):
        value, limit = np.rint((row[j] - grid.centre[j]) * grid.steps), grid.limit[j]
        value = value if value < limit else limit
        value = value if value > -limit else -limit
        halves[j] = np.int32(factor * value)
        total += value
        squares += value * value
    for j in range(len(grid.mismatch)):
        out[(numeric + 1) // 2 + j] = row[numeric + j]
    return -total if grid.manhattan else squares


@kernel
def _pack(grid: IntegerFilter, points: Floats) -> None:
    lines = np.zeros(grid.panels.shape[1], np.int32)
    for point in range(len(points)):
        lines[-1] = _round_row(grid, points[point], 1, lines)
        panel = grid.panels[point // PANEL]
        for j in range(len(lines)):
            panel[j, point % PANEL] = lines[j]


@step
def round_query(grid: IntegerFilter, query: Floats, out: Words) -> float:
    """Write the query into zeros as tiles read it, and return its own term for `gate`."""
    return _round_row(grid, query, 1 if grid.manhattan else -2, out)


@inlined
def gate(grid: IntegerFilter, reach: float, own_term: float) -> float:
    """The highest score that a point within `reach` can have."""
    apart = (reach if grid.manhattan else np.sqrt(reach)) * grid.steps + grid.error
    return min((apart if grid.manhattan else apart * apart) - own_term + 1, _OPEN)
