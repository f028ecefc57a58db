"""`knn-dask update`."""

from dataclasses import asdict
from typing import Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import Compute, Reading, option
from knn_dask.cli.output import note, say, say_json
from knn_dask.common.wording import counted, listed, quoted


def update(
    model: Annotated[str, typer.Argument(help="A model folder that fit wrote.")],
    data: options.Tables,
    *,
    target: Annotated[
        str | None, option(metavar="COLUMN", help="The labels, if not under their name in fit.")
    ] = None,
    as_json: options.AsJson = False,
    reading: Reading,
    compute: Compute,
) -> None:
    """Add labelled rows to a model folder, without relearning."""
    from knn_dask.workflows import update as workflow

    with compute.active():
        done = workflow.update(model, data, target, reading.options())
    note(*done.notes)
    if as_json:
        say_json({"model": model, **asdict(done)})
        return
    say(f"Added {counted(done.added_rows, 'row')} to {model}, which has {done.rows:,} in all.")
    if done.new_classes:
        say(f"New classes: {listed(done.new_classes)}.")
    for column, categories in done.new_categories.items():
        say(f"New categories of {quoted(column)}: {listed(categories)}.")
    if done.refit_due:
        say(f"A refit is due: {'; '.join(done.refit_due)}.")
    else:
        say("There is no sign that it needs fitting again.")
