"""Job files: TOML steps, turned into command lines that the commands themselves then parse."""

import glob
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import typer

from knn_dask.cli.options import Compute, Reading
from knn_dask.cli.predict import numbers_by_class
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted

_WHOLE_JOB = {
    "scheduler": str,
    "workers": int,
    "memory_limit": str,
    "patience": int | float,
    "quiet": bool,
}
#: The options that name what a command writes, and a later step may read.
_OUTPUTS = {"fit": "model", "predict": "out", "evaluate": "out", "rebuild": "store"}


@dataclass(frozen=True)
class Step:
    """A named command line. `command` is the command as Typer built it."""

    name: str
    command: Any
    arguments: list[str]

    def parse(self, *more: str) -> Any:
        return self.command.make_context(self.command.name, [*more, *self.arguments])


@dataclass(frozen=True)
class JobFile:
    """Steps that run in `folder`, on the cluster that `compute` describes."""

    folder: Path
    compute: Compute
    steps: list[Step]


def read_job(path: str, commands: Mapping[str, Any]) -> JobFile:
    """The job in a file, with every step checked as far as can be without running any."""
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as a TOML job file ({reason}).") from None
    folder, tables = Path(path).absolute().parent, content.pop("step", None)
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise InputError(f"{path} has no steps; begin each with a line [[step]].")
    steps, written = list[Step](), list[str]()
    for number, table in enumerate(tables, 1):
        name = str(table.pop("name", table.get("command", number)))
        try:
            if any(step.name == name for step in steps):
                raise InputError("an earlier step has the same name; give each its own.")
            steps.append(_step(name, table, commands))
            written += _check(steps[-1], folder, written)
        except InputError as error:
            raise InputError(f"{path}, step {quoted(name)}: {error}") from None
    return JobFile(folder, _compute(content, path, folder), steps)


def _compute(content: dict[str, Any], path: str, folder: Path) -> Compute:
    settings = {key.replace("-", "_"): value for key, value in content.items()}
    for key, value in settings.items():
        if not isinstance(value, _WHOLE_JOB.get(key, ())):
            raise InputError(
                f"{path}: {key} = {value!r} is not a setting of the whole job; those are "
                "scheduler, workers, memory-limit, patience and quiet."
            )
    scheduler = settings.get("scheduler")
    if scheduler not in (None, "threads", "local") and (folder / scheduler).is_file():
        settings["scheduler"] = str(folder / scheduler)
    return Compute(**settings)


def _step(name: str, table: dict[str, Any], commands: Mapping[str, Any]) -> Step:
    command = commands.get(str(table.pop("command", name)))
    if command is None:
        raise InputError(f"set command to one of {listed(list(commands))}.")
    known = {_key(parameter): parameter for parameter in command.params}
    given = {key.replace("_", "-"): value for key, value in table.items()}
    for key in given:
        if key.replace("-", "_") in _WHOLE_JOB or key == "json":
            raise InputError(f"{key} applies to the whole job; give it to knn-dask run instead.")
        if key not in known:
            raise InputError(
                f"{command.name} has no option {quoted(key)}; see knn-dask {command.name} --help."
            )
    options, arguments = list[str](), list[str]()
    for key, parameter in known.items():
        if key in given:
            line = arguments if _is_argument(parameter) else options
            line += _words(key, parameter, given[key])
        elif parameter.required:
            raise InputError(f"{command.name} needs {key}; add it to the step.")
    return Step(name, command, [*options, "--", *arguments])


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _key(parameter: Any) -> str:
    """The name that --help shows: an option without its dashes, an argument in lower case."""
    if _is_argument(parameter):
        return str(parameter.metavar or parameter.name).lower()
    return str(max(parameter.opts, key=len)).lstrip("-")


def _words(key: str, parameter: Any, value: Any) -> list[str]:
    if getattr(parameter, "is_flag", False):
        if not isinstance(value, bool):
            raise InputError(f"{key} takes true or false, not {value!r}.")
        return list(parameter.opts[:1] if value else parameter.secondary_opts[:1])
    if isinstance(value, dict):  # set = { p = [1, 2] }
        value = [f"{name}={_text(setting)}" for name, setting in value.items()]
    several = isinstance(value, list) and (parameter.multiple or parameter.nargs == -1)
    texts = [_text(item) for item in (value if several else [value])]
    if _is_argument(parameter):
        return [os.path.expanduser(text) for text in texts]
    return [f"--{key}={text}" for text in texts]


def _text(value: Any) -> str:
    return ",".join(map(_text, value)) if isinstance(value, list) else str(value)


def _check(step: Step, folder: Path, written: list[str]) -> list[str]:
    """Refuse what would certainly fail when the step's turn came. Returns the paths it writes."""
    try:
        values = step.parse().params
    except typer.BadParameter as error:
        raise InputError(error.format_message()) from None
    Reading(**{field.name: values[field.name] for field in fields(Reading)}).options()
    if values.get("rule"):
        from knn_dask.estimators.by_name import make_estimator

        make_estimator(values["rule"])
    if values.get("require") or values.get("min_score") is not None:
        from knn_dask.inspection.requirements import Gate

        Gate.parse(values["require"], values["min_score"])
    for option in ("cost", "threshold"):
        numbers_by_class(f"--{option}", values.get(option))
    for path in step.arguments[step.arguments.index("--") + 1 :]:
        whole = os.path.normpath(folder / path)
        expected = "://" in path or any(Path(whole).is_relative_to(made) for made in written)
        if not (
            expected or os.path.exists(whole) or glob.glob(path, root_dir=folder, recursive=True)
        ):
            raise InputError(
                f"{path} does not exist, and no earlier step writes it; "
                "paths are relative to the job file."
            )
    output = values.get(_OUTPUTS.get(step.command.name, ""))
    return [os.path.normpath(folder / os.path.expanduser(output))] if output else []
