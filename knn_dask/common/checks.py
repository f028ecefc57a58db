"""Checks of arguments."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from knn_dask.common.errors import InputError


def require_count(name: str, value: Any) -> None:
    """Refuse anything but a whole number from 1 up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")


def require_number(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> None:
    """Refuse anything but a finite number of which `holds` is true."""
    if not (isinstance(value, Real) and np.isfinite(float(value)) and holds(float(value))):
        raise InputError(f"{name} must be a number {wanted}, not {value!r}.")
