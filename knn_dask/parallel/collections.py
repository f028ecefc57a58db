"""Taking Dask arrays and DataFrames as input, in a fixed row order, and returning lazy arrays.

After a join, grouping or sort, Dask's default shuffles give rows in the order in which they arrive,
and its optimiser merges partitions according to the columns that are read. So ``frame[features]``
and ``frame[label]`` would come out in different orders, and each row would get another's label.
"""

import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
import numpy as np
from dask.base import is_dask_collection
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias
from dask.utils import key_split
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.parallel.running import gather
from knn_dask.parallel.shards import Shards
from knn_dask.parallel.tasks import Task, task

_ORDERED_SHUFFLE = "tasks"
_UNORDERED_SHUFFLES = ("disk", "p2p")
_SHUFFLE_PARAMETERS = ("method", "shuffle_method")
#: How Dask names the tasks of the unordered shuffles.
_UNORDERED_TASKS = {"shuffle-partition", "shuffle-transfer", "hash-join-transfer"}
_NO_FIXED_ORDER = "Dask gives the rows of a joined, grouped or sorted DataFrame in no fixed order"


def is_lazy(data: Any) -> bool:
    return bool(is_dask_collection(data))


def computed(data: Any) -> Any:
    """Bring data into memory. Unlike `compute`, this raises if the cluster loses its workers."""
    if _is_dask_frame(data):
        data = task(_concatenate, *_frame_blocks(data))
    return gather([data])[0] if is_lazy(data) else data


def _concatenate(*blocks: Any) -> Any:
    from dask.dataframe.dispatch import concat

    with_rows = [block for block in blocks if len(block)]  # The others may have other types.
    return concat(with_rows, uniform=True) if with_rows else blocks[0]


def _row_blocks(table: Any, max_rows: int | None = None) -> tuple[list[Task], list[float]]:
    """Split into blocks of whole rows. Also return their lengths, which are NaN if unknown."""
    if table.ndim != 2:
        raise InputError(f"X must have rows and columns, not {table.ndim} dimension(s).")
    if _is_dask_frame(table):
        blocks = _frame_blocks(table)
        return blocks, [np.nan] * len(blocks)
    too_long = max_rows is not None and max(table.chunks[0]) > max_rows
    table = table.rechunk({0: max_rows, 1: -1} if too_long else {1: -1})
    return list(table.to_delayed().ravel()), list(table.chunks[0])


def _frame_blocks(frame: Any) -> list[Task]:
    """Make a task for each partition, with every alias in the graph under its own key.

    ``from_delayed`` stores aliases under other keys, which breaks any array made from the frame.
    """
    blocks = _in_fixed_order(frame).to_delayed(optimize_graph=False)
    graph = {
        key: Alias(key, node.target) if isinstance(node, Alias) else node
        for key, node in blocks[0].__dask_graph__().items()
    }
    name = f"frame-{uuid.uuid4().hex}"
    layers = HighLevelGraph.from_collections(name, graph)
    return [Task(block.key, layers, layer=name) for block in blocks]


def partitions(table: Any) -> Shards[Any]:
    """The blocks of rows of a Dask array or DataFrame."""
    _require_repeatable_order(table)
    return Shards(_row_blocks(table)[0], lazy=True)


def empty_like(table: Any) -> Any:
    """An in-memory table with the columns of a Dask array or DataFrame, and no rows."""
    if hasattr(table, "chunks"):
        return np.empty((0, *table.shape[1:]), table.dtype)
    from dask.dataframe.dispatch import make_meta

    return make_meta(table)


def lazy_arrays(
    table: Any,
    answer: Callable[[Task], Task],
    examples: dict[str, NDArray[Any]],
    max_rows: int | None,
) -> dict[str, Any]:
    """Apply `answer` to each block, and return Dask arrays with the columns of the `examples`."""
    import dask.array

    blocks, lengths = _row_blocks(table, max_rows)
    answers: list[Any] = [answer(block) for block in blocks]
    return {
        key: dask.array.concatenate(
            [
                dask.array.from_delayed(block[key], (length, *example.shape[1:]), meta=example[:0])
                for block, length in zip(answers, lengths, strict=True)
            ]
        )
        for key, example in examples.items()
    }


def _is_dask_frame(data: Any) -> bool:
    """Whether it is a Dask DataFrame, Series or Index."""
    return is_dask_collection(data) and not isinstance(data, Delayed) and hasattr(data, "divisions")


def _in_fixed_order(frame: Any) -> Any:
    """Optimise a frame so that its row order is the same in every run and for any columns.

    It keeps its partitions. Take them with ``optimize_graph=False``.
    """
    from dask.dataframe import get_collection_type
    from dask.dataframe.dispatch import make_meta

    plan = _physical_plan(frame).simplify().fuse()
    return get_collection_type(make_meta(frame))(plan)


def require_same_order(X: Any, *columns: Any) -> None:
    """Raise if `columns`, such as labels or weights, may come in another order than X's rows."""
    given = [data for data in (X, *columns) if data is not None]
    if len({_is_shuffled_frame(data) for data in given}) > 1:
        raise InputError(
            f"{_NO_FIXED_ORDER}, so X cannot be matched with its labels or other values. Pass "
            "them all as columns of that DataFrame, or take them from frame.persist()."
        )
    for data in given:
        _require_repeatable_order(data)


def _require_repeatable_order(data: Any) -> None:
    """Refuse a Dask array that was made from a shuffled frame: its shuffle cannot be changed."""
    if not is_dask_collection(data) or _is_dask_frame(data):
        return
    if not _UNORDERED_TASKS.isdisjoint(map(key_split, data.__dask_graph__())):
        raise InputError(
            f"{_NO_FIXED_ORDER}, so arrays made from it cannot be matched row by row. Pass the "
            "DataFrame's columns, or make the arrays from frame.persist()."
        )


def warn_if_shuffled(X: Any) -> None:
    """Warn that lazy predictions for a shuffled frame may not line up with its rows."""
    if _is_shuffled_frame(X):
        warnings.warn(
            f"{_NO_FIXED_ORDER}. To match these answers with its rows, pass frame.persist().",
            stacklevel=2,
        )


def _is_shuffled_frame(data: Any) -> bool:
    if not _is_dask_frame(data):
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
