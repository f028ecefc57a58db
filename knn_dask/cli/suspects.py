"""`knn-dask suspects`."""

from contextlib import nullcontext
from typing import Annotated, Any

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, option
from knn_dask.cli.output import print_json, print_line, print_table
from knn_dask.common.errors import InputError, require_count
from knn_dask.common.wording import amount, counted

_CSV_HEADERS = (b'"row","label","prediction","score"', b'"row","id","label","prediction","score"')


def suspects(
    model: options.ModelFolder,
    *,
    n_rows: Annotated[int, option("-n", "--n-rows", metavar="N", help="How many to list.")] = 100,
    out: Annotated[
        str | None, option(metavar="FILE", help="Write them to this .csv, and print none.")
    ] = None,
    as_json: options.AsJson = False,
    compute: ComputeOptions,
) -> None:
    """List the training rows of a model that are likeliest to be mislabelled."""
    import pyarrow as pa

    from knn_dask.estimators.saving import load_predictor
    from knn_dask.storage.folders import publish_file
    from knn_dask.tables.formats.safe_csv import csv_bytes
    from knn_dask.workflows.predict.parts import refuse_nested

    require_count("--n-rows", n_rows)
    if out is not None:
        refuse_nested("--out", out, model)
        if not out.lower().endswith(".csv"):
            raise InputError(f"--out takes a name that ends in .csv, not {out}.")
    publishing = nullcontext() if out is None else publish_file(out, is_ours=_is_suspects_csv)
    with publishing as file, compute.active():
        table = pa.Table.from_pandas(load_predictor(model).suspects(n_rows), preserve_index=False)
        if file is not None:
            file.write(csv_bytes(table))
    if as_json:
        print_json({"model": model, "out": out, "suspects": table.to_pylist()})
    elif out is not None:
        print_line(f"Wrote {counted(len(table), 'row')} to {out}")
    else:
        rows = (list(map(_shown, row.values())) for row in table.to_pylist())
        print_table(table.column_names, rows)


def _shown(cell: Any) -> Any:
    if cell is None:
        return ""
    return amount(cell) if isinstance(cell, float) else cell


def _is_suspects_csv(head: bytes) -> bool:
    return head.startswith(_CSV_HEADERS)
