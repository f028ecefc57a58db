"""`knn-dask neighbors`."""

from dataclasses import asdict
from typing import Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, FileOptions, option
from knn_dask.cli.output import print_json, print_line, print_notes
from knn_dask.common.wording import counted, listed


def neighbors(
    reference: Annotated[
        str, typer.Argument(help="The rows to search: a table or a model folder.")
    ],
    queries: Annotated[
        str | None,
        typer.Argument(help="The rows to find neighbours for. By default the reference's own."),
    ] = None,
    *,
    out: options.Out,
    k: Annotated[int, option("-k", "--k", metavar="N", help="The most neighbours of a row.")] = 5,
    same: Annotated[
        list[str] | None, option(metavar="COLUMN", help="A neighbour must equal the row in this.")
    ] = None,
    max_distance: Annotated[
        float | None, option(metavar="X", help="Leave out neighbours that are further away.")
    ] = None,
    id_column: Annotated[
        str | None, option("--id", metavar="COLUMN", help="Name the rows by this column.")
    ] = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    scale: options.Scale = None,
    metric: options.Metric = None,
    shard_rows: options.ShardRows = None,
    chunk_rows: options.ChunkRows = None,
    as_json: options.AsJson = False,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Find each row's nearest rows in a table or a model. An interrupted run resumes."""
    from knn_dask.workflows.neighbors import run as workflow

    join_options = workflow.JoinOptions(
        k=k,
        same=options.names(same),
        max_distance=max_distance,
        id=id_column,
        scale=scale,
        metric=metric,
        drop=options.names(drop),
        keep=options.names(keep),
        shard_rows=shard_rows,
        reading=reading.options(),
    )
    with compute.active():
        result = workflow.neighbors(reference, queries, out, join_options, chunk_rows)
    print_notes(*result.notes)
    if result.unseen:
        cells = counted(sum(result.unseen.values()), "cell")
        print_notes(
            f"The reference lacks the category of {cells}, in {listed(list(result.unseen))}."
        )
    if result.resumed_rows:
        print_notes(f"Resumed: an earlier run had finished {counted(result.resumed_rows, 'row')}.")
    if as_json:
        print_json({"out": out, **asdict(result)})
        return
    searched = f"{counted(result.reference_rows, 'row')} by {listed(result.columns)}"
    print_line(f"Searched {searched}.")
    print_line(f"Wrote {counted(result.pairs, 'pair')} for {counted(result.rows, 'row')} to {out}")
    if result.without_neighbors:
        print_line(f"No neighbour was found for {counted(result.without_neighbors, 'row')}.")
