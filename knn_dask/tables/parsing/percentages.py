"""Telling percentages that have lost their sign (61.3) from fractions (0.613)."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray

PERCENT = "%"
#: Ends a workbook's number whose format pads it by the width of a percent sign. It is whitespace
#: to all but the models of release 0.2, which learned such numbers as percentages.
PERCENT_PADDING = "\u2007"
#: Halfway between a fraction and its percentage, on a logarithmic scale.
_FRACTION_RATIO = 10


class PercentScale(NamedTuple):
    """The sum of the binary exponents of some numbers other than 0, and how many they are.

    Integers add up to the same total however the rows are divided into shards.
    """

    exponents: int
    n_values: int

    @classmethod
    def from_values(cls, values: Any, repeats: IntArray | None = None) -> Self:
        values = np.asarray(values, np.float64)
        counts = (np.abs(values) > 0) * (1 if repeats is None else repeats)
        return cls(int((np.frexp(values)[1] * counts).sum()), int(counts.sum()))


def typical_size(scales: Iterable[PercentScale]) -> float:
    """About the geometric mean of the numbers' sizes, or 0 if there are none."""
    exponents, n_values = map(sum, zip(PercentScale(0, 0), *scales, strict=True))
    return float(f"{2 ** (exponents / n_values - 0.5):.3g}") if n_values else 0.0


def look_like_fractions(numbers: FloatArray, typical: float) -> bool:
    """Whether `numbers` are nearer to a hundredth of the `typical` percentage than to it."""
    return 0 < typical_size([PercentScale.from_values(numbers)]) < typical / _FRACTION_RATIO
