"""`knn-dask run`: the TOML steps of a job file become command lines, which the commands parse."""

import glob
import io
import json
import os
import tomllib
from collections.abc import Mapping
from contextlib import chdir, nullcontext, redirect_stdout
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, FileOptions, numbers_by_class
from knn_dask.cli.output import HELD_BACK, print_json, print_line, print_notes
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, listed, quoted

_JOB_SETTINGS = {
    "scheduler": str,
    "workers": int,
    "memory_limit": str,
    "patience": int | float,
    "quiet": bool,
}
#: The options that name what a command writes, and a later step may read.
_OUTPUT_OPTIONS = {
    "fit": "model",
    "predict": "out",
    "neighbors": "out",
    "suspects": "out",
    "evaluate": "out",
    "rebuild": "store",
}
_NOT_STEPS = ("run", "store")


@dataclass(frozen=True)
class JobStep:
    """A step of a job file, as a command line that its Typer `command` will parse."""

    name: str
    command: Any
    arguments: list[str]

    def parse(self, *more: str) -> Any:
        return self.command.make_context(self.command.name, [*more, *self.arguments])


@dataclass(frozen=True)
class JobFile:
    """Steps that run in `folder`, on the cluster that `compute` describes."""

    folder: Path
    compute: ComputeOptions
    steps: list[JobStep]


def run(
    context: typer.Context,
    job: Annotated[str, typer.Argument(help="A TOML file of steps. Its paths are relative to it.")],
    *,
    check: Annotated[bool, typer.Option("--check", help="Check the file and run nothing.")] = False,
    as_json: options.AsJson = False,
    compute: ComputeOptions,
) -> None:
    """Run the steps of a job file in order, on one cluster."""
    program: Any = context.find_root().command
    commands = {name: c for name, c in program.commands.items() if name not in _NOT_STEPS}
    plan = read_job(job, commands)
    if check:
        names = [step.name for step in plan.steps]
        if as_json:
            print_json({"steps": [{"name": name} for name in names]})
        else:
            print_line(f"{job} has {counted(len(names), 'valid step')}: {', '.join(names)}.")
        return
    compute = _merge_compute(plan.compute, compute)
    # Steps use the job's client if there is one. Threads leave none, so they must be named again.
    wanted = {
        "--scheduler=threads": compute.scheduler == "threads",
        "--quiet": compute.quiet,
        "--json": as_json,
    }
    common = [word for word, is_wanted in wanted.items() if is_wanted]
    outcomes = []
    with compute.active(), chdir(plan.folder):
        for number, step in enumerate(plan.steps, 1):
            heading = f"[{number}/{len(plan.steps)}] {step.name}"
            (print_notes if as_json else print_line)(heading if number == 1 else f"\n{heading}")
            outcomes.append(_run_step(step, common, as_json))
            # After a rebuild that is held back, the store still serves its earlier model.
            if outcomes[-1]["status"] == HELD_BACK and step.command.name != "rebuild":
                if later := plan.steps[number:]:
                    print_notes(
                        f"The job stops here, and leaves out {counted(len(later), 'later step')}."
                    )
                break
    if as_json:
        print_json({"steps": outcomes})
    raise typer.Exit(max(outcome["status"] for outcome in outcomes))


def _merge_compute(in_file: ComputeOptions, on_command_line: ComputeOptions) -> ComputeOptions:
    given = asdict(on_command_line)
    if on_command_line.scheduler is not None:  # The file's sizes were meant for its own scheduler.
        in_file = replace(in_file, workers=None, memory_limit=None)
    return replace(in_file, **{k: v for k, v in given.items() if v is not None and v is not False})


def _run_step(step: JobStep, common: list[str], as_json: bool) -> dict[str, Any]:
    """Run a step and return its exit status and JSON result. An error is raised, not returned."""
    printed, status = io.StringIO(), 0
    try:
        with redirect_stdout(printed) if as_json else nullcontext(), step.parse(*common) as parsed:
            step.command.invoke(parsed)
    except typer.Exit as finished:
        status = finished.exit_code
    result = json.loads(printed.getvalue() or "null")
    return {"name": step.name, "command": step.command.name, "status": status, "result": result}


def read_job(path: str, commands: Mapping[str, Any]) -> JobFile:
    """The job in a file, with every step checked as far as possible without running it."""
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as a TOML job file ({reason}).") from None
    folder, tables = Path(path).absolute().parent, content.pop("step", None)
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise InputError(f"{path} has no steps; begin each with a line [[step]].")
    steps: list[JobStep] = []
    written: list[str] = []
    for number, table in enumerate(tables, 1):
        name = str(table.pop("name", table.get("command", number)))
        try:
            if any(step.name == name for step in steps):
                raise InputError("an earlier step has the same name; give each its own.")
            steps.append(_parse_step(name, table, commands))
            written += _check_step(steps[-1], folder, written)
        except InputError as error:
            raise InputError(f"{path}, step {quoted(name)}: {error}") from None
    return JobFile(folder, _parse_compute(content, path, folder), steps)


def _parse_compute(content: dict[str, Any], path: str, folder: Path) -> ComputeOptions:
    settings = {key.replace("-", "_"): value for key, value in content.items()}
    for key, value in settings.items():
        if not isinstance(value, _JOB_SETTINGS.get(key, ())):
            raise InputError(
                f"{path}: {key} = {value!r} is not a setting of the whole job; those are "
                "scheduler, workers, memory-limit, patience and quiet."
            )
    scheduler = settings.get("scheduler")
    if scheduler not in (None, "threads", "local") and (folder / scheduler).is_file():
        settings["scheduler"] = str(folder / scheduler)
    return ComputeOptions(**settings)


def _parse_step(name: str, table: dict[str, Any], commands: Mapping[str, Any]) -> JobStep:
    command = commands.get(str(table.pop("command", name)))
    if command is None:
        raise InputError(f"set command to one of {listed(list(commands))}.")
    known = {_toml_key(parameter): parameter for parameter in command.params}
    given = {key.replace("_", "-"): value for key, value in table.items()}
    for key in given:
        if key.replace("-", "_") in _JOB_SETTINGS or key == "json":
            raise InputError(f"{key} applies to the whole job; give it to knn-dask run instead.")
        if key not in known:
            raise InputError(
                f"{command.name} has no option {quoted(key)}; see knn-dask {command.name} --help."
            )
    flags: list[str] = []
    arguments: list[str] = []
    for key, parameter in known.items():
        if key in given:
            line = arguments if _is_argument(parameter) else flags
            line += _command_words(key, parameter, given[key])
        elif parameter.required:
            raise InputError(f"{command.name} needs {key}; add it to the step.")
    return JobStep(name, command, [*flags, "--", *arguments])


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _toml_key(parameter: Any) -> str:
    """The name that --help shows: an option without its dashes, an argument in lower case."""
    if _is_argument(parameter):
        return str(parameter.metavar or parameter.name).lower()
    return str(max(parameter.opts, key=len)).lstrip("-")


def _command_words(key: str, parameter: Any, value: Any) -> list[str]:
    if getattr(parameter, "is_flag", False):
        if not isinstance(value, bool):
            raise InputError(f"{key} takes true or false, not {value!r}.")
        return list(parameter.opts[:1] if value else parameter.secondary_opts[:1])
    if isinstance(value, dict):  # set = { p = [1, 2] }
        value = [f"{name}={_option_text(setting)}" for name, setting in value.items()]
    several = isinstance(value, list) and (parameter.multiple or parameter.nargs == -1)
    texts = [_option_text(item) for item in (value if several else [value])]
    if _is_argument(parameter):
        return [os.path.expanduser(text) for text in texts]
    return [f"--{key}={text}" for text in texts]


def _option_text(value: Any) -> str:
    return ",".join(map(_option_text, value)) if isinstance(value, list) else str(value)


def _check_step(step: JobStep, folder: Path, written: list[str]) -> list[str]:
    """Refuse a step that is certain to fail, and return the paths that it writes."""
    try:
        values = step.parse().params
    except typer.BadParameter as error:
        raise InputError(error.format_message()) from None
    reading = values.keys() & {field.name for field in fields(FileOptions)}
    FileOptions(**{name: values[name] for name in reading}).options()
    if values.get("rule"):
        from knn_dask.estimators.by_name import make_estimator

        make_estimator(values["rule"])
    if values.get("require") or values.get("min_score") is not None:
        from knn_dask.inspection.requirements import Gate

        Gate.parse(values["require"], values["min_score"])
    options.row_ranges(values.get("rows"))
    for option in ("cost", "threshold"):
        numbers_by_class(f"--{option}", values.get(option))
    inputs = step.arguments[step.arguments.index("--") + 1 :]
    if step.command.name == "remove" and values["ids"]:
        inputs.append(values["ids"])
    for path in inputs:
        whole = os.path.normpath(folder / path)
        expected = "://" in path or any(Path(whole).is_relative_to(made) for made in written)
        if not (
            expected or os.path.exists(whole) or glob.glob(path, root_dir=folder, recursive=True)
        ):
            raise InputError(
                f"{path} does not exist, and no earlier step writes it; "
                "paths are relative to the job file."
            )
    output = values.get(_OUTPUT_OPTIONS.get(step.command.name, ""))
    return [os.path.normpath(folder / os.path.expanduser(output))] if output else []
