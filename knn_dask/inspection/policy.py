"""Choosing a class from probabilities when mistakes are not all alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import InputError, require_number
from knn_dask.common.wording import listed, quoted
from knn_dask.tables.categories import category_text
from knn_dask.tables.targets import Target, require_classes

#: A vote of 3 in 10 reaches a threshold of 0.3 however it was summed.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Policy:
    """Each array has an element a class.

    Attributes:
        costs: Of missing the class. The class chosen has the least expected cost.
        thresholds: NaN where there is none. A class that has one is chosen if it reaches it,
            and not otherwise.
    """

    costs: FloatArray
    thresholds: FloatArray

    @classmethod
    def of(
        cls,
        target: Target,
        cost: Mapping[Any, float] | None = None,
        threshold: Mapping[Any, float] | None = None,
    ) -> Self:
        classes = require_classes(target, "A cost or a threshold").classes
        if cost and threshold:
            raise InputError("Give either costs or thresholds: each is a way to state the other.")
        costs = _by_class("cost", cost, classes, "above 0", lambda n: n > 0)
        thresholds = _by_class(
            "threshold", threshold, classes, "from 0 to 1", lambda p: 0 <= p <= 1
        )
        return cls(np.nan_to_num(costs, nan=1.0), thresholds)

    def choose(self, proba: FloatArray) -> IntArray:
        """Each row's class. Of several that reach their thresholds, the one furthest past wins."""
        has_threshold = ~np.isnan(self.thresholds)
        if not has_threshold.any():
            return _highest(proba * self.costs)
        lead = np.where(has_threshold, proba - self.thresholds, -np.inf)
        if has_threshold.all():
            return _highest(lead)
        likeliest_other = _highest(np.where(has_threshold, -np.inf, proba))
        reached = lead.max(axis=1) >= -ROUNDING
        chosen: IntArray = np.where(reached, _highest(lead), likeliest_other)
        return chosen


def _highest(scores: FloatArray) -> IntArray:
    return np.asarray(scores.argmax(axis=1))


def class_position(classes: NDArray[Any], label: object) -> int:
    """Of a class that is given as itself, or as it would be typed."""
    names = [category_text(one) for one in classes.tolist()]
    if category_text(label) not in names:
        raise InputError(f"{quoted(label)} is no class of the model, which has {listed(names)}.")
    return names.index(category_text(label))


def _by_class(
    what: str, given: object, classes: NDArray[Any], wanted: str, holds: Callable[[float], bool]
) -> FloatArray:
    numbers = np.full(len(classes), np.nan)
    if given is None:
        return numbers
    if not isinstance(given, Mapping):
        raise InputError(f"{what} must be a dict from classes to numbers, not {given!r}.")
    for label, number in given.items():
        require_number(f"The {what} of {quoted(label)}", number, wanted, holds)
        numbers[class_position(classes, label)] = number
    return numbers
