"""`knn-dask explain`."""

from dataclasses import asdict
from typing import Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, FileOptions, option
from knn_dask.cli.output import print_json, print_line, print_notes
from knn_dask.common.wording import counted


def explain(
    model: options.ModelFolder,
    data: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="Rows to explain: a file, a folder, a glob or a URL."),
    ],
    *,
    report: Annotated[str, option(metavar="FILE", help="The HTML page to write.")],
    rows: Annotated[
        list[str] | None,
        option(
            metavar="LIST",
            help="Which rows, counted from 0, such as 7 or 0-4,12. By default the first 20.",
        ),
    ] = None,
    ids: Annotated[
        list[str] | None, option("--id", metavar="COLUMN", help="Name each row by this column.")
    ] = None,
    as_json: options.AsJson = False,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Write a page that explains some answers in plain words."""
    from knn_dask.workflows import explain as workflow

    spans = options.row_ranges(rows)
    with compute.active():
        result = workflow.explain(model, data, report, spans, options.names(ids), reading.options())
    print_notes(*result.notes)
    if as_json:
        print_json({"report": report, **asdict(result)})
    else:
        print_line(f"Explained {counted(len(result.rows), 'row')} in {report}")
