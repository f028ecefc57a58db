"""`knn-dask profile`."""

from contextlib import ExitStack
from typing import Annotated

from knn_dask.cli import options
from knn_dask.cli.options import Columns, Compute, Reading, option
from knn_dask.cli.output import note, say, say_json, say_table

_SUSPECTS_HEADER = b"row,label,complexity,suggested,margin"


def profile(
    data: options.Tables,
    *,
    scale: options.Scale = None,
    suspects: Annotated[
        str | None, option(metavar="FILE", help="Write the likeliest mislabelled rows as CSV.")
    ] = None,
    plot: options.Plot = None,
    shard_rows: options.ShardRows = None,
    as_json: options.AsJson = False,
    columns: Columns,
    reading: Reading,
    compute: Compute,
) -> None:
    """Show how mixed the classes are, and which rows look mislabelled."""
    import pyarrow as pa

    from knn_dask.cli.plotting import plotting
    from knn_dask.metamodel import profile as profiling
    from knn_dask.storage.folders import publish_file
    from knn_dask.tables.formats.safe_csv import csv_bytes
    from knn_dask.validation.duplicates import duplicate_notes
    from knn_dask.workflows.training import open_training

    request = columns.request(data, reading, shard_rows=shard_rows)
    with ExitStack() as stack:
        draw = stack.enter_context(plotting(plot, request.inputs))
        if suspects:
            file = stack.enter_context(publish_file(suspects, request.inputs, _lists_suspects))
        stack.enter_context(compute.active())
        table = stack.enter_context(open_training(request, needs_classes="The complexity profile"))
        note(*table.notes, *duplicate_notes(table.dataset))
        result = profiling.profile(table.dataset, scale=options.scale_named(scale))
        doubted = result.suspects()
        draw(result.plot)
        if suspects:
            file.write(csv_bytes(pa.Table.from_pandas(doubted)))
    dataset = table.dataset
    shape = {
        "rows": len(dataset),
        "columns": len(dataset.schema.columns),
        "classes": len(dataset.classes),
    }
    features = profiling.profile_features(result.values)
    if as_json:
        say_json({"target": table.target, **shape, **features, "suspects": len(doubted)})
        return
    lines = [(name, f"{n:,}") for name, n in shape.items()]
    say_table(["feature", "value"], lines + [(name, f"{v:.3f}") for name, v in features.items()])
    where = f"written to {suspects}" if suspects else "--suspects FILE lists them"
    say(f"\nRows outvoted by another class: {len(doubted):,} ({where}).")


def _lists_suspects(head: bytes) -> bool:
    return _SUSPECTS_HEADER in head[:80].replace(b'"', b"")
