"""Pickling objects that hold tasks, so that the copy needs no cluster and no input files."""

import io
from typing import Any

import cloudpickle

from knn_dask.parallel.running import gather
from knn_dask.parallel.tasks import Task, task, value


def dumps_with_results(item: Any) -> bytes:
    """A pickle in which each task is replaced by its result."""
    stream = io.BytesIO()
    _ResultPickler(stream).dump(item)
    return stream.getvalue()


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Task):
            return value, (gather([task(value, item)])[0],)
        return super().reducer_override(item)
