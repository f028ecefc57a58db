"""How much a neighbour's vote weighs, given its distance or its place."""

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined
from knn_dask.neighbors.table import end_of_tie

UNIFORM, INVERSE_POWER, GIVEN, DUDANI, DUAL, HASSANAT = range(6)
WEIGHTINGS = {
    "uniform": UNIFORM,
    "distance": INVERSE_POWER,
    "dudani": DUDANI,
    "dual": DUAL,
    "hassanat": HASSANAT,
}


@inlined
def changes_with_k(weighting: int) -> bool:
    """Whether a neighbour well inside the k places weighs differently at another k."""
    return weighting in (DUDANI, DUAL, HASSANAT)


@inlined
def by_distance(weighting: int, power: float, distance: float, nearest: float, kth: float) -> float:
    """The weight of a row at `distance`, under any weighting that ignores its place."""
    if weighting == INVERSE_POWER:
        return inverse_power(distance, nearest, power)
    if weighting == DUDANI and nearest < kth:
        return dudani(distance, nearest, kth)
    if weighting == DUAL and nearest < kth:
        return dual(distance, nearest, kth)
    return 1.0


@inlined
def inverse_power(distance: float, nearest: float, power: float) -> float:
    """d^-p, relative to the nearest row's so that it cannot overflow.

    If the nearest row is at 0, only the rows at 0 vote.
    """
    if distance == nearest:
        return 1.0
    ratio = nearest / distance
    return ratio if power == 1.0 else ratio * ratio if power == 2.0 else ratio**power


@inlined
def dudani(distance: float, nearest: float, kth: float) -> float:
    """WKNN: falls in a line from 1 at the nearest row to 0 at the k-th."""
    return (kth - distance) / (kth - nearest)


@inlined
def dual(distance: float, nearest: float, kth: float) -> float:
    """DWKNN: Dudani's weight, lowered further for distant rows."""
    return dudani(distance, nearest, kth) * (kth + nearest) / (kth + distance)


def hassanat_sums(k: int) -> FloatArray:
    """Running sums from which `hassanat` gets the weight of any range of places up to k."""
    place = np.arange(1, k + 1)
    terms = np.stack([np.ones(k), place // 2]) / np.log2(1 + place)
    return np.hstack([np.zeros((2, 1)), np.cumsum(terms, axis=1)])


@inlined
def hassanat(sums: FloatArray, k: int, after: int, through: int) -> float:
    """The sum of (ceil(k/2) - floor(i/2)) / log2(1 + i) over the places after < i <= through."""
    through = min(through, k - 1 + k % 2)  # the last place of an even k weighs exactly 0
    plain, halves = sums[0, through] - sums[0, after], sums[1, through] - sums[1, after]
    return float((k + 1) // 2 * plain - halves)


@inlined
def share_places(
    distance: FloatArray,
    count: IntArray,
    mass: FloatArray,
    sums: FloatArray,
    k: int,
    out: FloatArray,
) -> None:
    """Hassanat's weights, with each tie group sharing the weight of the places it occupies."""
    first = before = 0
    while first < len(distance):
        end, rows = end_of_tie(distance, first), 0
        for entry in range(first, end):
            rows += count[entry]
        weight = hassanat(sums, k, before, before + rows) / rows if before < k else 0.0
        for entry in range(first, end):
            out[entry] = weight * mass[entry]
        first, before = end, before + rows
