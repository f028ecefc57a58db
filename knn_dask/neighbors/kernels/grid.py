"""Choosing the grid that the filter rounds to. The choice affects speed, and never an answer."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray
from knn_dask.neighbors.kernels.tree import Tree
from knn_dask.neighbors.kernels.vectors import HAS_BYTE_PRODUCTS

_LARGEST_SCORE = 2.0**30
_STEPS_IN_HALVES = 32_000  # across a column, so that a word's two products fit 32 bits
_STEPS_IN_BYTES = 253  # so that a centred value is at most 127
_FINEST_STEP = 1e-150
_SAMPLE = 128
_OUTLYING = 8  # times the radius that holds nine rows in ten
_QUERY_MARGIN = 1 / 8  # of a column's range, on either side

# Bytes are fine enough if rounding two rows moves them by a small share of a neighbour's distance.
_FEWEST_COLUMNS_FOR_BYTES = 12
_COARSEST_BYTES = 0.05
_PROBED_RUNS = 4


class Grid(NamedTuple):
    """A box around the numeric columns, divided into equal steps."""

    centre: FloatArray
    limit: FloatArray  # how many whole steps from the centre each column is clipped
    steps: float  # in a unit of distance
    manhattan: bool
    in_bytes: bool  # or else in 16-bit halves of a word

    @property
    def power(self) -> int:
        """What a distance is raised to in a separation."""
        return 1 if self.manhattan else 2

    @property
    def numeric_words(self) -> int:
        """The 32-bit words that hold a row's numbers."""
        return -(-len(self.centre) // (4 if self.in_bytes else 2))


def choose_grid(tree: Tree, mismatch: FloatArray, manhattan: bool, try_bytes: bool) -> Grid:
    """The finest grid on which no score overflows: in bytes, if those are fine enough."""
    numbers = tree.points[:, : tree.points.shape[1] - len(mismatch)]
    low = tree.low[0, : numbers.shape[1]]
    high = tree.high[0, : numbers.shape[1]]
    usual = _usual_box(numbers)

    def grid_of(margin: FloatArray | float, steps_across: int, in_bytes: bool) -> Grid:
        lowest, highest = np.clip([low - margin, high + margin], *usual)
        width = highest - lowest
        power = 1 if manhattan else 2
        diagonal = ((width**power).sum() + mismatch.sum()) ** (1 / power)
        step = max(diagonal / _LARGEST_SCORE ** (1 / power), width.max(initial=0) / steps_across)
        steps = 1 / max(float(step), _FINEST_STEP)
        return Grid(lowest + width / 2, np.ceil(width / 2 * steps), steps, manhattan, in_bytes)

    wide = numbers.shape[1] >= _FEWEST_COLUMNS_FOR_BYTES
    if try_bytes and wide and HAS_BYTE_PRODUCTS:
        coarse = grid_of(0.0, _STEPS_IN_BYTES, in_bytes=True)
        usual_rounding = np.sqrt(numbers.shape[1] / 12) / coarse.steps  # as of uniform errors
        if 2 * usual_rounding <= _COARSEST_BYTES * _neighbor_distance(numbers):
            return coarse
    return grid_of((high - low) * _QUERY_MARGIN, _STEPS_IN_HALVES, in_bytes=False)


def _usual_box(numbers: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A box that leaves out only outliers, which would coarsen the grid."""
    sample = numbers[:: len(numbers) // _SAMPLE + 1]
    middle = np.sort(sample, axis=0)[len(sample) // 2]
    radii = np.sort(np.abs(sample - middle).max(axis=1, initial=0.0))
    radius = _OUTLYING * radii[len(sample) * 9 // 10]
    return middle - radius, middle + radius


def _neighbor_distance(numbers: FloatArray) -> float:
    """A low quartile of the Euclidean distance to the nearest point that is near in the tree."""
    nearest = []
    for first in np.linspace(0, len(numbers) - _SAMPLE, _PROBED_RUNS + 2, dtype=int)[1:-1]:
        run = numbers[first : first + _SAMPLE] - numbers[first]
        products = run @ run.T
        squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
        np.fill_diagonal(squares, np.inf)
        nearest.append(squares.min(axis=1))
    ascending = np.sort(np.concatenate(nearest))
    return float(np.sqrt(max(ascending[len(ascending) // 4], 0.0)))
