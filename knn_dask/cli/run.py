"""`knn-dask run`."""

import io
import json
from contextlib import chdir, nullcontext, redirect_stdout
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.jobs import Step, read_job
from knn_dask.cli.options import Compute
from knn_dask.cli.output import HELD_BACK, note, say, say_json
from knn_dask.common.wording import counted

_STEP_COMMANDS = (
    "fit",
    "predict",
    "update",
    "evaluate",
    "recommend",
    "sweep",
    "profile",
    "rebuild",
)


def run(
    context: typer.Context,
    job: Annotated[str, typer.Argument(help="A TOML file of steps. Its paths are relative to it.")],
    *,
    check: Annotated[bool, typer.Option("--check", help="Check the file and run nothing.")] = False,
    as_json: options.AsJson = False,
    compute: Compute,
) -> None:
    """Run the steps of a job file in order, on one cluster."""
    program: Any = context.find_root().command
    plan = read_job(job, {name: program.commands[name] for name in _STEP_COMMANDS})
    if check:
        names = [step.name for step in plan.steps]
        if as_json:
            say_json({"steps": [{"name": name} for name in names]})
        else:
            say(f"{job} has {counted(len(names), 'valid step')}: {', '.join(names)}.")
        return
    compute = _overridden(plan.compute, compute)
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
            (note if as_json else say)(heading if number == 1 else f"\n{heading}")
            outcomes.append(_run_step(step, common, as_json))
            # After a rebuild that is held back, the store still serves its earlier model.
            if outcomes[-1]["status"] == HELD_BACK and step.command.name != "rebuild":
                if later := plan.steps[number:]:
                    note(f"The job stops here, and leaves out {counted(len(later), 'later step')}.")
                break
    if as_json:
        say_json({"steps": outcomes})
    raise typer.Exit(max(outcome["status"] for outcome in outcomes))


def _overridden(in_file: Compute, on_command_line: Compute) -> Compute:
    given = asdict(on_command_line)
    if on_command_line.scheduler is not None:  # The file's sizes were meant for its own scheduler.
        in_file = replace(in_file, workers=None, memory_limit=None)
    return replace(in_file, **{k: v for k, v in given.items() if v is not None and v is not False})


def _run_step(step: Step, common: list[str], as_json: bool) -> dict[str, Any]:
    """A step that fails raises; one that runs to its end gives its status."""
    printed, status = io.StringIO(), 0
    try:
        with redirect_stdout(printed) if as_json else nullcontext(), step.parse(*common) as parsed:
            step.command.invoke(parsed)
    except typer.Exit as finished:
        status = finished.exit_code
    result = json.loads(printed.getvalue() or "null")
    return {"name": step.name, "command": step.command.name, "status": status, "result": result}
