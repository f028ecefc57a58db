"""Holding back a result that is worse than the user allows."""

from knn_dask.common.checks import require_number
from knn_dask.common.errors import RunError
from knn_dask.data.targets.classes import Classes
from knn_dask.validation.measures import MEASURES


class HeldBackError(RunError):
    """The work was done, but its result has not replaced the earlier one."""

    exit_status = 4


def judged_by(task: str, scoring: object) -> str:
    """The measure that a least score applies to, for a model fitted with this `scoring`."""
    if task != Classes.task:
        return "r2"
    return "balanced_accuracy" if scoring == "balanced_accuracy" else "accuracy"


def check_min_score(least: float | None, task: str | None = None) -> None:
    if least is not None and task == Classes.task:
        require_number("The least accuracy", least, "from 0 to 1", lambda score: 0 <= score <= 1)
    elif least is not None:
        require_number("The least score", least, "of at most 1", lambda score: score <= 1)


def shortfall(measure: str, score: float, least: float) -> str | None:
    """Why a score is not good enough, if it is not."""
    if score >= least:
        return None
    return f"{MEASURES[measure].noun} is {score:.4f}, under the least allowed, {least:g}"
