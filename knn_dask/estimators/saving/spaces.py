"""How spaces and their steps are described, and restored."""

from typing import Any

from knn_dask.estimators.saving.arrays import ArrayList, numbers
from knn_dask.neighbors.metric import Metric
from knn_dask.spaces.base import Space, Step
from knn_dask.spaces.registry import STEPS, name_of_step


def describe_space(space: Space, arrays: ArrayList) -> dict[str, Any]:
    return {
        "name": space.name,
        "steps": [describe_step(step, arrays) for step in space.steps],
        "metric": space.metric.name,
        "mismatch": space.metric.mismatch,
        "levels": space.metric.levels,
    }


def restore_space(stored: Any, arrays: ArrayList) -> Space:
    levels = tuple(map(int, stored["levels"]))
    mismatch = abs(numbers(stored["mismatch"], len(levels)))
    metric = Metric(stored["metric"], tuple(mismatch.tolist()), levels)
    steps = tuple(restore_step(step, arrays) for step in stored["steps"])
    return Space(str(stored["name"]), steps, metric)


def describe_step(step: Step, arrays: ArrayList) -> dict[str, Any]:
    def describe(part: Any) -> Any:
        if isinstance(part, tuple):
            return list(map(describe, part))
        return describe_step(part, arrays) if isinstance(part, Step) else arrays.add(part)

    parts = {name: describe(part) for name, part in step.parts().items()}
    return {"step": name_of_step(step), "parts": parts}


def restore_step(stored: Any, arrays: ArrayList) -> Step:
    def restore(part: Any) -> Any:
        if isinstance(part, list):
            return tuple(map(restore, part))
        return restore_step(part, arrays) if isinstance(part, dict) else arrays[part]

    return STEPS[stored["step"]](**{name: restore(part) for name, part in stored["parts"].items()})
