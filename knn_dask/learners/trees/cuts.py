"""Where to cut one feature, from its histogram of the loss's slope and curvature.

A slope and a curvature travel together as one complex number, so one addition sums both.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.jit import inlined, step

Pairs: TypeAlias = NDArray[np.complex64]

#: With more bins than this, neighbouring cuts differ little.
_FINE_BINS = 128
#: A bin with under this share of a leaf's least curvature holds only rounding errors.
_EMPTY = 0.01


class Limits(NamedTuple):
    """What holds a tree back.

    Attributes:
        ridge: Added to a leaf's curvature, which shrinks leaves of few rows.
        least_curvature: Of a leaf.
        random_cuts: Try one cut a feature, drawn at random, instead of all.
    """

    ridge: float
    least_curvature: float
    random_cuts: bool


@inlined
def _fit(left: complex, total: complex, limits: Limits) -> float:
    """Twice what Newton steps on both sides of a cut lower the loss by; 0 if one is too small."""
    right = total - left
    if left.imag < limits.least_curvature or right.imag < limits.least_curvature:
        return 0.0
    left_mass = left.imag + limits.ridge
    right_mass = right.imag + limits.ridge
    crossed = left.real * left.real * right_mass + right.real * right.real * left_mass
    return crossed / (left_mass * right_mass)


@inlined
def sum_of(sums: Pairs) -> complex:
    total = 0j
    for place in range(len(sums)):
        total += sums[place]
    return total


@step
def _random_cut(sums: Pairs, limits: Limits, draw: float) -> int:
    """Somewhere between the first and the last bin that have rows."""
    first = 0
    last = len(sums) - 1
    while first < last and sums[first].imag < _EMPTY * limits.least_curvature:
        first += 1
    while first < last and sums[last].imag < _EMPTY * limits.least_curvature:
        last -= 1
    return first + int(draw * (last - first))


@step
def _best_fourth_cut(sums: Pairs, total: complex, limits: Limits) -> int:
    left = 0j
    best = 0.0
    best_cut = 0
    for group in range(len(sums) // 4):
        four = sums[4 * group :]
        left += (four[0] + four[1]) + (four[2] + four[3])
        fit = _fit(left, total, limits)
        if fit > best:
            best = fit
            best_cut = 4 * group + 3
    return best_cut


@step
def best_cut_of(sums: Pairs, total: complex, limits: Limits, draw: float) -> tuple[float, int]:
    """The best `_fit` among the cuts of one feature that are tried, and that cut."""
    first = 0
    stop = len(sums) - 1
    if limits.random_cuts:
        first = _random_cut(sums, limits, draw)
        stop = first + 1
    elif len(sums) > _FINE_BINS:  # a rough look first, and then a close one
        rough = _best_fourth_cut(sums, total, limits)
        first = rough - 3 if rough > 3 else 0
        stop = rough + 4 if rough + 4 < stop else stop
    left = sum_of(sums[:first])
    best = 0.0
    best_cut = 0
    for cut in range(first, stop):
        left += sums[cut]
        fit = _fit(left, total, limits)
        if fit > best:
            best = fit
            best_cut = cut
    return best, best_cut
