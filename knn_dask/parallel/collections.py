"""Dask arrays and DataFrames in, and lazy arrays out."""

import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias
from numpy.typing import NDArray

from knn_dask.common.errors import InputError
from knn_dask.parallel.row_order import in_fixed_order, is_dask_frame, require_repeatable_order
from knn_dask.parallel.running import gather
from knn_dask.parallel.shards import Shards
from knn_dask.parallel.tasks import Task, task


def is_lazy(data: Any) -> bool:
    return bool(is_dask_collection(data))


def computed(data: Any) -> Any:
    """The data in memory, computed under the same deadline as any task."""
    if is_dask_frame(data):
        data = task(_concatenate, *_frame_blocks(data))
    return gather([data])[0] if is_lazy(data) else data


def _concatenate(*blocks: Any) -> Any:
    from dask.dataframe.dispatch import concat

    with_rows = [block for block in blocks if len(block)]  # The others may have other types.
    return concat(with_rows, uniform=True) if with_rows else blocks[0]


def _by_rows(table: Any, most_rows: int | None = None) -> tuple[list[Task], list[float]]:
    """Blocks of whole rows, and their lengths, which are NaN where Dask does not know them."""
    if table.ndim != 2:
        raise InputError(f"X must have rows and columns, not {table.ndim} dimension(s).")
    if is_dask_frame(table):
        blocks = _frame_blocks(table)
        return blocks, [np.nan] * len(blocks)
    too_long = most_rows is not None and max(table.chunks[0]) > most_rows
    table = table.rechunk({0: most_rows, 1: -1} if too_long else {1: -1})
    return list(table.to_delayed().ravel()), list(table.chunks[0])


def _frame_blocks(frame: Any) -> list[Task]:
    """The partitions, with every alias under its own key.

    ``from_delayed`` files aliases under other keys, which breaks any array made from the frame.
    """
    blocks = in_fixed_order(frame).to_delayed(optimize_graph=False)
    graph = {
        key: Alias(key, node.target) if isinstance(node, Alias) else node
        for key, node in blocks[0].__dask_graph__().items()
    }
    layers = HighLevelGraph.from_collections(name := f"frame-{uuid.uuid4().hex}", graph)
    return [Task(block.key, layers, layer=name) for block in blocks]


def partitions(table: Any) -> Shards[Any]:
    """The blocks of rows of a Dask array or DataFrame."""
    require_repeatable_order(table)
    return Shards(_by_rows(table)[0], lazy=True)


def example_of(table: Any) -> Any:
    """No rows, but the columns of a Dask array or DataFrame."""
    if hasattr(table, "chunks"):
        return np.empty((0, *table.shape[1:]), table.dtype)
    from dask.dataframe.dispatch import make_meta

    return make_meta(table)


def lazy_arrays(
    table: Any,
    answer: Callable[[Task], Task],
    examples: dict[str, NDArray[Any]],
    most_rows: int | None,
) -> dict[str, Any]:
    """Dask arrays shaped like the `examples`, from each block's `answer`."""
    import dask.array

    blocks, lengths = _by_rows(table, most_rows)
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
