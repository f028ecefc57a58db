"""`knn-dask remove`."""

from dataclasses import asdict
from typing import Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, option
from knn_dask.cli.output import print_json, print_line, print_notes
from knn_dask.common.wording import counted


def remove(
    model: options.ModelFolder,
    *,
    ids: Annotated[
        str | None, option(metavar="FILE", help="The identifiers of the rows, one a line.")
    ] = None,
    rows: Annotated[
        list[str] | None, option(metavar="LIST", help="Their numbers, such as 7 or 0-4,12.")
    ] = None,
    keep_learned: Annotated[
        bool,
        typer.Option("--keep-learned", help="Do not fit again: keep what was learned from them."),
    ] = False,
    as_json: options.AsJson = False,
    compute: ComputeOptions,
) -> None:
    """Erase training rows from a model folder, and fit it again without them."""
    from knn_dask.workflows import remove as workflow

    spans = options.row_ranges(rows)
    with compute.active():
        result = workflow.remove(model, spans, ids, relearn=not keep_learned)
    print_notes(*result.notes)
    if as_json:
        print_json({"model": model, **asdict(result)})
        return
    removed = counted(result.removed_rows, "row")
    print_line(f"Removed {removed} from {model}, which has {result.rows:,} left.")
    if result.relearned:
        print_line("It was fitted again on those.")
