"""Numbers such as -999 that stand for "not measured" in a regression target."""

import re

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.wording import counted, quoted

#: Surveys use a few codes side by side, such as 997, 998 and 999.
_MAX_CODES_PER_END = 3
#: Among fewer distinct values, a wide step is nothing unusual.
_MIN_DISTINCT_VALUES = 10
#: Runs of nines or eights, and the limits of 16-bit integers.
_CONVENTIONAL = re.compile(r"9+[789](\.9+)?|8{3,}|7{3,}|3276[78]|65535")


def gap_code_notes(target: pd.Series) -> list[str]:
    """A sentence for each value that seems to mark a gap."""
    if target.dtype.kind not in "fiu":
        return []
    values, counts = np.unique(target.dropna().to_numpy(np.float64), return_counts=True)
    return [
        f"The target {quoted(target.name)} is {values[place]:.10g} in "
        f"{counted(int(counts[place]), 'row')}, apart from all its other values. If that means "
        f'"not measured", leave those rows out with --missing={values[place]:.10g}.'
        for place in _find_gap_codes(values, counts)
    ]


def _find_gap_codes(values: FloatArray, counts: IntArray) -> list[int]:
    """The places of repeated, code-like values that lie apart at either end of sorted `values`."""
    candidates = [
        (low, high)
        for low in range(_MAX_CODES_PER_END, -1, -1)
        for high in range(_MAX_CODES_PER_END, -1, -1)
        if len(values) - low - high >= _MIN_DISTINCT_VALUES
    ]
    for low, high in candidates:
        rest = values[low : len(values) - high]
        places = [*range(low), *range(len(values) - high, len(values))]
        if all(counts[place] > 1 and _is_gap_code(values[place], rest) for place in places):
            return places
    return []


def _is_gap_code(value: float, rest: FloatArray) -> bool:
    """A large round value, such as a limit of 5,000, is real unless it is a conventional code."""
    distance = max(rest[0] - value, value - rest[-1])
    spread = rest[-1] - rest[0]
    if _CONVENTIONAL.fullmatch(f"{abs(value):.10g}") and distance > spread / 2:
        return True
    if value >= 0 or value % 1:
        return False
    if rest[0] >= 0:  # -1 next to 0, 1 and 2 only continues the scale.
        return bool(distance > 2 * np.median(np.diff(rest[:_MIN_DISTINCT_VALUES])))
    return bool(distance > spread)
