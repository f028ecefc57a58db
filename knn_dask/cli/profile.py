"""`knn-dask profile`."""

from contextlib import ExitStack
from typing import Annotated

from knn_dask.cli import options
from knn_dask.cli.options import ColumnOptions, ComputeOptions, FileOptions, option
from knn_dask.cli.output import plotting, print_json, print_line, print_notes, print_table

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
    columns: ColumnOptions,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Show how mixed the classes are, and which rows look mislabelled."""
    import pyarrow as pa

    from knn_dask.metamodel import profile as profiling
    from knn_dask.storage.folders import publish_file
    from knn_dask.tables.formats.safe_csv import csv_bytes
    from knn_dask.validation.duplicates import duplicate_notes
    from knn_dask.workflows.training import open_training

    request = columns.request(data, reading, shard_rows=shard_rows)
    with ExitStack() as stack:
        draw = stack.enter_context(plotting(plot, request.inputs))
        if suspects:
            file = stack.enter_context(publish_file(suspects, request.inputs, _is_suspects_csv))
        stack.enter_context(compute.active())
        table = stack.enter_context(open_training(request, needs_classes="The complexity profile"))
        print_notes(*table.notes, *duplicate_notes(table.dataset))
        result = profiling.profile(table.dataset, scale=options.parse_scale(scale))
        suspect_rows = result.suspects()
        draw(result.plot)
        if suspects:
            file.write(csv_bytes(pa.Table.from_pandas(suspect_rows)))
    dataset = table.dataset
    shape = {
        "rows": len(dataset),
        "columns": len(dataset.schema.columns),
        "classes": len(dataset.classes),
    }
    features = profiling.profile_features(result.values)
    if as_json:
        print_json({"target": table.target, **shape, **features, "suspects": len(suspect_rows)})
        return
    lines = [(name, f"{n:,}") for name, n in shape.items()]
    print_table(["feature", "value"], lines + [(name, f"{v:.3f}") for name, v in features.items()])
    where = f"written to {suspects}" if suspects else "--suspects FILE lists them"
    print_line(f"\nRows outvoted by another class: {len(suspect_rows):,} ({where}).")


def _is_suspects_csv(head: bytes) -> bool:
    return _SUSPECTS_HEADER in head[:80].replace(b'"', b"")
