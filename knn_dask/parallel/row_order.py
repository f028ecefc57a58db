"""A fixed order for the rows of Dask DataFrames that have been joined, grouped or sorted.

Dask's default shuffles give rows in the order in which they arrive, and its optimiser merges
partitions according to the columns that are read. So ``frame[features]`` and ``frame[label]``
would come out in different orders, and each row would get another's label.
"""

import warnings
from contextlib import suppress
from typing import Any

import dask
from dask.base import is_dask_collection
from dask.delayed import Delayed
from dask.utils import key_split

from knn_dask.common.errors import InputError

_ORDERED_SHUFFLE = "tasks"
_UNORDERED_SHUFFLES = ("disk", "p2p")
_SHUFFLE_PARAMETERS = ("method", "shuffle_method")
#: How Dask names the tasks of the unordered shuffles.
_UNORDERED_TASKS = {"shuffle-partition", "shuffle-transfer", "hash-join-transfer"}
_NO_FIXED_ORDER = "Dask gives the rows of a joined, grouped or sorted DataFrame in no fixed order"


def is_dask_frame(data: Any) -> bool:
    """Whether it is a Dask DataFrame, Series or Index."""
    return is_dask_collection(data) and not isinstance(data, Delayed) and hasattr(data, "divisions")


def in_fixed_order(frame: Any) -> Any:
    """The frame optimised so that its order is the same in every run, whatever its columns.

    It keeps its partitions. Take them with ``optimize_graph=False``.
    """
    from dask.dataframe import get_collection_type
    from dask.dataframe.dispatch import make_meta

    plan = _physical_plan(frame).simplify().fuse()
    return get_collection_type(make_meta(frame))(plan)


def require_same_order(X: Any, *columns: Any) -> None:
    """Refuse columns that have a value for each row of X, if they may come in another order."""
    given = [data for data in (X, *columns) if data is not None]
    if len({_is_shuffled_frame(data) for data in given}) > 1:
        raise InputError(
            f"{_NO_FIXED_ORDER}, so X cannot be matched with its labels or other values. Pass "
            "them all as columns of that DataFrame, or take them from frame.persist()."
        )
    for data in given:
        require_repeatable_order(data)


def require_repeatable_order(data: Any) -> None:
    """Refuse a Dask array that was made from a shuffled frame: its shuffle cannot be changed."""
    if not is_dask_collection(data) or is_dask_frame(data):
        return
    if not _UNORDERED_TASKS.isdisjoint(map(key_split, data.__dask_graph__())):
        raise InputError(
            f"{_NO_FIXED_ORDER}, so arrays made from it cannot be matched row by row. Pass the "
            "DataFrame's columns, or make the arrays from frame.persist()."
        )


def warn_if_shuffled(X: Any) -> None:
    """For lazy answers, which the caller is likely to put beside the frame's rows."""
    if _is_shuffled_frame(X):
        warnings.warn(
            f"{_NO_FIXED_ORDER}. To match these answers with its rows, pass frame.persist().",
            stacklevel=2,
        )


def _is_shuffled_frame(data: Any) -> bool:
    if not is_dask_frame(data):
        return False
    steps = (type(step).__name__ for step in _physical_plan(data).walk())
    return any(name.endswith(("Shuffle", "BroadcastJoin")) for name in steps)


def _physical_plan(frame: Any) -> Any:
    """The first stages of Dask's optimiser, without the one that merges partitions."""
    plan = frame.expr
    while found := _find_unordered_shuffle(plan):
        step, parameter = found
        plan = plan.substitute(step, step.substitute_parameters({parameter: _ORDERED_SHUFFLE}))
    with dask.config.set({"dataframe.shuffle.method": _ORDERED_SHUFFLE}):
        return plan.simplify().lower_completely()


def _find_unordered_shuffle(plan: Any) -> tuple[Any, str] | None:
    """A step that names an unordered shuffle, and the parameter in which it does."""
    for step in plan.walk():
        for parameter in _SHUFFLE_PARAMETERS:
            with suppress(ValueError):  # The step has no such parameter.
                method = step.operand(parameter)
                if isinstance(method, str) and method in _UNORDERED_SHUFFLES:
                    return step, parameter
    return None
