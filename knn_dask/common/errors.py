"""The errors that commands report without a traceback, and checks of arguments."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A mistake in the user's data or options. The message names the cause and the remedy.

    Attributes
    ----------
    exit_status : int
        The status with which a command exits after this error.

    Examples
    --------
    >>> from knn_dask import InputError, KNNClassifier
    >>> try:
    ...     KNNClassifier(n_neighbors=0).fit([[0], [1]], ["a", "b"])
    ... except InputError as error:
    ...     print(error)
    n_neighbors must be a whole number of at least 1, not 0.
    """

    exit_status = 2


class RunError(RuntimeError):
    """Valid input could not be processed, for example because the cluster was lost."""

    exit_status = 1


def require_count(name: str, value: Any) -> None:
    """Raise `InputError` unless `value` is an integer of at least 1."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")


def require_number(name: str, value: Any, wanted: str, is_valid: Callable[[float], bool]) -> None:
    """Raise `InputError` unless `value` is finite and valid. `wanted` words the condition."""
    if not (isinstance(value, Real) and math.isfinite(float(value)) and is_valid(float(value))):
        raise InputError(f"{name} must be a number {wanted}, not {value!r}.")
