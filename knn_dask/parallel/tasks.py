"""Building Dask tasks out of plain functions.

A `Call` is evaluated inside the task that uses it, as a nested ``dask.task_spec.Task`` is. Dask's
class will not do, because it evaluates a nested task again for every use. For example, a saved
shard's rows and their class memberships come from one call, and a prediction that needs both would
read every shard's file twice.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dask.delayed import Delayed, delayed

from knn_dask.common.errors import RunError
from knn_dask.parallel.scheduler import as_task

Task: TypeAlias = Delayed


class PersistedTask(Delayed):
    """A task whose result a cluster holds, for as long as its client is open."""

    __slots__ = ()

    def __init__(self, persisted: Task) -> None:
        (layer,) = persisted.__dask_layers__()
        Delayed.__init__(self, persisted.key, persisted.dask, layer=layer)

    def require_open_client(self) -> None:
        from distributed import futures_of

        if any(future.client and future.client.status == "closed" for future in futures_of(self)):
            raise RunError(
                "This model's shards were held by a cluster whose client has closed. Fit it "
                "again, and keep it with save_model or pickle while the client is open."
            )


class Call:
    """A deferred function call, evaluated once inside each task that needs its result.

    A shard that is loaded, scaled and indexed by calls exists only while that task runs, so a
    worker can search more shards than it could hold.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments


class _TaskInput(NamedTuple):
    """A placeholder for the result of another task."""

    position: int


class _TaskBody:
    """The function that Dask runs for a task. Dask neither searches nor hashes what it holds."""

    def __init__(self, call: Call, inputs: list[Task]) -> None:
        """Append the tasks that `call` depends on to `inputs`."""
        #: The calls whose result is needed twice. Any other result is freed once it is used.
        self._shared: set[Call] = set()
        self._call = self._replace_tasks(call, inputs, {})

    def __call__(self, *inputs: Any) -> Any:
        with as_task():
            return self._evaluate(self._call, inputs, {})

    def _replace_tasks(self, node: Any, inputs: list[Task], copies: dict[int, Any]) -> Any:
        """Copy a graph of calls, with a placeholder for each task in it."""
        if not isinstance(node, Call | Delayed):
            return node
        if id(node) in copies:
            if isinstance(node, Call):
                self._shared.add(copies[id(node)])
        elif isinstance(node, Call):
            arguments = [self._replace_tasks(child, inputs, copies) for child in node.arguments]
            copies[id(node)] = Call(node.function, *arguments)
        else:
            if isinstance(node, PersistedTask):
                node.require_open_client()
            copies[id(node)] = _TaskInput(len(inputs))
            inputs.append(node)
        return copies[id(node)]

    def _evaluate(self, node: Any, inputs: Sequence[Any], results: dict[Call, Any]) -> Any:
        if isinstance(node, _TaskInput):
            return inputs[node.position]
        if not isinstance(node, Call):
            return node
        if node in results:
            return results[node]
        result = node.function(*(self._evaluate(one, inputs, results) for one in node.arguments))
        if node in self._shared:
            results[node] = result
        return result


def task(function: Callable[..., Any], *arguments: Any) -> Task:
    """Make a task for ``function(*arguments)``, where arguments may be tasks or `Call`s.

    Its key is unique, so a cluster never reuses a result that was computed from an outdated file.
    """
    inputs: list[Task] = []
    body = _TaskBody(Call(function, *arguments), inputs)
    name = task_name(function)
    result: Task = delayed(body, name=name)(*inputs, dask_key_name=f"{name}-{uuid.uuid4().hex}")
    return result


def task_name(function: Callable[..., Any]) -> str:
    """What Dask's dashboard and logs call the tasks of a function."""
    return getattr(getattr(function, "func", function), "__name__", "knn").strip("_<>")


def value(item: Any) -> Any:
    """Return the argument. ``task(value, x)`` makes a task of a value or a `Call`."""
    return item


def tree_reduce(combine: Callable[..., Any], tasks: Sequence[Task], fan_in: int = 4) -> Task:
    """Apply ``combine(*results)`` in rounds, on the workers, until one result is left."""
    while len(tasks) > 1:
        tasks = [task(combine, *tasks[i : i + fan_in]) for i in range(0, len(tasks), fan_in)]
    return tasks[0]
