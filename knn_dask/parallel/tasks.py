"""Building Dask tasks out of plain functions."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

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
    """A function call that is put off, and made inside whichever task needs its result.

    A shard that is loaded, scaled and indexed by calls exists only while that task runs,
    so a worker can search more shards than it could hold.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


class _Input:
    """Stands for the result of another task."""

    def __init__(self, position: int) -> None:
        self.position = position


class _Body:
    """A task's calls. Being opaque, their arguments are neither searched nor hashed by Dask."""

    def __init__(self, call: Call, inputs: list[Task]) -> None:
        self.call = _detach(call, inputs, {})
        self.reused = _reused(self.call)

    def __call__(self, *inputs: Any) -> Any:
        with as_task():
            return _evaluate(self.call, inputs, self.reused, {})


def _detach(value: Any, inputs: list[Task], seen: dict[int, Any]) -> Any:
    if not isinstance(value, Call | Delayed):
        return value
    if isinstance(value, PersistedTask):
        value.require_open_client()
    if id(value) not in seen:
        if isinstance(value, Call):
            arguments = (_detach(argument, inputs, seen) for argument in value.arguments)
            seen[id(value)] = Call(value.function, *arguments)
        else:
            seen[id(value)] = _Input(len(inputs))
            inputs.append(value)
    return seen[id(value)]


def _reused(call: Call) -> list[Call]:
    """The calls whose result is needed twice. Any other is freed as soon as it has been used."""
    pending, met, reused = [call], set[int](), []
    while pending:
        if id(one := pending.pop()) in met:
            reused.append(one)
        else:
            met.add(id(one))
            pending += [argument for argument in one.arguments if isinstance(argument, Call)]
    return reused


def _evaluate(value: Any, inputs: Sequence[Any], reused: list[Call], seen: dict[int, Any]) -> Any:
    if isinstance(value, _Input):
        return inputs[value.position]
    if not isinstance(value, Call):
        return value
    if id(value) in seen:
        return seen[id(value)]
    result = value.function(*(_evaluate(a, inputs, reused, seen) for a in value.arguments))
    if value in reused:
        seen[id(value)] = result
    return result


def task(function: Callable[..., Any], *arguments: Any) -> Task:
    """A task for ``function(*arguments)``, where arguments may be tasks or `Call`s.

    Its key is unique, so no cluster ever answers with a result made from a file since replaced.
    """
    inputs: list[Task] = []
    body = _Body(Call(function, *arguments), inputs)
    name = task_name(function)
    made: Task = delayed(body, name=name)(*inputs, dask_key_name=f"{name}-{uuid.uuid4().hex}")
    return made


def task_name(function: Callable[..., Any]) -> str:
    """What Dask's dashboard and logs call the tasks of a function."""
    return getattr(getattr(function, "func", function), "__name__", "knn").strip("_<>")


def value(item: Any) -> Any:
    """Its argument: ``task(value, x)`` is a task for a value or a `Call`."""
    return item


def tree_reduce(combine: Callable[..., Any], tasks: Sequence[Task], fan_in: int = 4) -> Task:
    """``combine(*results)`` applied in rounds, on the workers, until one result is left."""
    while len(tasks) > 1:
        tasks = [task(combine, *tasks[i : i + fan_in]) for i in range(0, len(tasks), fan_in)]
    return tasks[0]
