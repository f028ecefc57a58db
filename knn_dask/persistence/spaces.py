"""How spaces and their steps are described, and restored."""

from itertools import takewhile
from typing import Any

import numpy as np

from knn_dask.learners.transform import Transform
from knn_dask.neighbors.layout import Layout
from knn_dask.neighbors.metric import Metric
from knn_dask.neighbors.rows import Rows
from knn_dask.persistence.arrays import ArrayList, numbers
from knn_dask.spaces.base import Space
from knn_dask.spaces.ranks import Ranks
from knn_dask.spaces.registry import STEPS, name_of_step


def describe_space(space: Space, arrays: ArrayList) -> dict[str, Any]:
    return {
        "name": space.name,
        "steps": [describe_step(step, arrays) for step in space.steps],
        "metric": space.metric.name,
        "mismatch": space.metric.mismatch,
        "levels": space.metric.levels,
    }


def describe_step(step: Transform, arrays: ArrayList) -> dict[str, Any]:
    def describe(part: Any) -> Any:
        if isinstance(part, tuple):
            return list(map(describe, part))
        return describe_step(part, arrays) if isinstance(part, Transform) else arrays.add(part)

    parts = {name: describe(part) for name, part in step.parts().items()}
    return {"step": name_of_step(step), "parts": parts}


def check_space(space: Space, given: Layout) -> None:
    """A ValueError unless its steps fit each other and fill the gaps, which no search survives."""
    space.layout(given)
    gaps = np.zeros((1, given.width))
    gaps[:, : given.numeric] = np.nan
    rows = Rows.unlabelled(gaps)
    for step in takewhile(lambda step: not isinstance(step, Ranks), space.steps):
        rows = step.apply(rows)
    if np.isnan(rows.values).any():
        raise ValueError("a space leaves gaps")


class StoredSteps:
    """Restores the steps of one model. Spaces that shared a step share it again."""

    def __init__(self, arrays: ArrayList) -> None:
        self._arrays = arrays
        self._restored: dict[str, Transform] = {}

    def space(self, stored: Any) -> Space:
        levels = tuple(map(int, stored["levels"]))
        mismatch = abs(numbers(stored["mismatch"], len(levels)))
        metric = Metric(stored["metric"], tuple(mismatch.tolist()), levels)
        return Space(str(stored["name"]), tuple(map(self.step, stored["steps"])), metric)

    def step(self, stored: Any) -> Transform:
        key = repr(stored)
        if key not in self._restored:
            parts = {name: self._part(part) for name, part in stored["parts"].items()}
            self._restored[key] = STEPS[stored["step"]](**parts)
        return self._restored[key]

    def _part(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return tuple(map(self._part, stored))
        return self.step(stored) if isinstance(stored, dict) else self._arrays[stored]
