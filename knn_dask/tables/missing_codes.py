"""Numbers such as -999 that stand for "not measured" in a regression target."""

import re

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.wording import counted, quoted

#: Surveys use a few codes side by side, such as 997, 998 and 999.
MAX_CODES_PER_END = 3
#: With fewer distinct values, an isolated one is not unusual.
MIN_DISTINCT_VALUES = 10
#: Runs of nines or eights, and the limits of 16-bit integers.
_CONVENTIONAL = re.compile(r"9+[789](\.9+)?|8{3,}|7{3,}|3276[78]|65535")
#: File formats fill gaps with huge numbers, such as 1e20 or 3.4e38.
MIN_FILL_VALUE = 1e20


def is_conventional_code(value: float) -> bool:
    """Whether a number, of either sign, is commonly written for "not measured"."""
    return abs(value) >= MIN_FILL_VALUE or bool(_CONVENTIONAL.fullmatch(f"{abs(value):.10g}"))


def missing_code_notes(target: pd.Series) -> list[str]:
    """Return a warning for each value of the target that seems to mean "missing"."""
    if target.dtype.kind not in "fiu":
        return []
    values, counts = np.unique(target.dropna().to_numpy(np.float64), return_counts=True)
    return [
        f"The target {quoted(target.name)} is {values[index]:.10g} in "
        f"{counted(int(counts[index]), 'row')}, apart from all its other values. If that means "
        f'"not measured", leave those rows out with --missing={values[index]:.10g}.'
        for index in _find_missing_codes(values, counts)
    ]


def _find_missing_codes(values: FloatArray, counts: IntArray) -> list[int]:
    """Find the indices of repeated, isolated, code-like values at the ends of sorted `values`."""
    candidates = [
        (low, high)
        for low in range(MAX_CODES_PER_END, -1, -1)
        for high in range(MAX_CODES_PER_END, -1, -1)
        if len(values) - low - high >= MIN_DISTINCT_VALUES
    ]
    for low, high in candidates:
        rest = values[low : len(values) - high]
        indices = [*range(low), *range(len(values) - high, len(values))]
        if all(counts[index] > 1 and _is_missing_code(values[index], rest) for index in indices):
            return indices
    return []


def _is_missing_code(value: float, rest: FloatArray) -> bool:
    """Whether `value` is a conventional code or a negative integer, far from the `rest`."""
    distance = max(rest[0] - value, value - rest[-1])
    spread = rest[-1] - rest[0]
    if is_conventional_code(value) and distance > spread / 2:
        return True
    if value >= 0 or value % 1:
        return False
    if rest[0] >= 0:  # -1 next to 0, 1 and 2 only continues the scale.
        return bool(distance > 2 * np.median(np.diff(rest[:MIN_DISTINCT_VALUES])))
    return bool(distance > spread)
