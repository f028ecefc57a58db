"""The kinds of target, by the name of their task."""

from knn_dask.common.errors import InputError
from knn_dask.tables.targets.base import Target
from knn_dask.tables.targets.classes import Classes
from knn_dask.tables.targets.numbers import Numbers

TARGETS: dict[str, type[Target]] = {Classes.task: Classes, Numbers.task: Numbers}


def target_kind(task: str) -> type[Target]:
    if task not in TARGETS:
        raise InputError(f"Unknown task {task!r}: choose {' or '.join(TARGETS)}.")
    return TARGETS[task]
