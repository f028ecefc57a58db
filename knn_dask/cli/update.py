"""`knn-dask update`."""

from dataclasses import asdict
from typing import Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, FileOptions, option
from knn_dask.cli.output import print_json, print_line, print_notes
from knn_dask.common.wording import counted, listed, quoted


def update(
    model: options.ModelFolder,
    data: Annotated[
        list[str] | None,
        typer.Argument(metavar="DATA", help="Labelled rows: files, folders, globs or URLs."),
    ] = None,
    *,
    relearn: Annotated[
        bool, typer.Option("--relearn", help="Fit again on all the rows that the model then holds.")
    ] = False,
    target: Annotated[
        str | None, option(metavar="COLUMN", help="The labels, if not under their name in fit.")
    ] = None,
    as_json: options.AsJson = False,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Add labelled rows to a model folder, or have it relearn from its rows."""
    from knn_dask.inspection.updates import refit_note
    from knn_dask.workflows import update as workflow

    with compute.active():
        result = workflow.update(model, data or (), target, reading.options(), relearn)
    print_notes(*result.notes)
    if as_json:
        print_json({"model": model, **asdict(result)})
        return
    if data:
        added = counted(result.added_rows, "row")
        print_line(f"Added {added} to {model}, which has {result.rows:,} in all.")
    else:
        print_line(f"{model} has {counted(result.rows, 'row')}.")
    if result.new_classes:
        print_line(f"New classes: {listed(result.new_classes)}.")
    for column, categories in result.new_categories.items():
        print_line(f"New categories of {quoted(column)}: {listed(categories)}.")
    if result.relearned:
        print_line("It was fitted again on all of them.")
    elif result.refit_due:
        print_line(refit_note(result.refit_due))
    else:
        print_line("There is no sign that it needs fitting again.")
