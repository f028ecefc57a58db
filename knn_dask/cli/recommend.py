"""`knn-dask recommend`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ColumnOptions, ComputeOptions, FileOptions, option
from knn_dask.cli.output import plotting, print_json, print_line, print_notes, print_table
from knn_dask.cli.sweep import sweep_summary

if TYPE_CHECKING:
    from knn_dask.metamodel.recommend import Recommendation
    from knn_dask.validation.sweep import Sweep

_SHOWN_KS = (1, 3, 5, 10, 20, 50, 100)


def recommend(
    data: options.Tables,
    *,
    store: Annotated[
        str | None, option(metavar="DIR", help="A meta store, instead of the shipped model.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Run the exact sweep too.")] = False,
    method: Annotated[str, option(metavar="NAME", help="The model: curve or paper.")] = "curve",
    plot: options.Plot = None,
    shard_rows: options.ShardRows = None,
    as_json: options.AsJson = False,
    columns: ColumnOptions,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Recommend k at once, from what was best on similar tables."""
    from knn_dask.metamodel.recommend import recommend_k
    from knn_dask.validation.duplicates import mark_duplicates
    from knn_dask.validation.sweep import Sweeper
    from knn_dask.workflows.training import open_training

    request = columns.request(data, reading, shard_rows=shard_rows)
    with (
        plotting(plot, request.inputs) as draw,
        compute.active(),
        open_training(request, needs_classes="The meta-model") as table,
    ):
        print_notes(*table.notes)
        result = recommend_k(table.dataset, store=store, method=method)
        if result.queried_rows < len(table.dataset):
            print_notes(
                f"Profiled a sample of {result.queried_rows:,} rows against all the others."
            )
        sweep = (
            Sweeper().search(mark_duplicates(table.dataset), "knn", {}).sweep if verify else None
        )
        draw(partial(result.plot, sweep=sweep))
    if as_json:
        print_json({**_as_json(result, sweep), "target": table.target})
    else:
        _print_recommendation(result, sweep)


def _as_json(result: "Recommendation", sweep: "Sweep | None") -> dict[str, Any]:
    return {
        "k": result.k,
        "method": result.method,
        "predicted_regret": result.regret[result.k],
        "curve": result.regret.reset_index().to_dict("records"),
        "similar": result.similar.to_dict("records"),
        "features": result.features,
        "queried_rows": result.queried_rows,
        "verify": sweep and {"regret": _measured_regret(result.k, sweep), **sweep_summary(sweep)},
    }


def _measured_regret(k: int, sweep: "Sweep") -> float:
    from knn_dask.metamodel.recommend import measured_regret

    return float(measured_regret(sweep)[k])


def _print_recommendation(result: "Recommendation", sweep: "Sweep | None") -> None:
    header = ["Similar tables", "rows", "columns", "classes", "best k", "weight"]
    similar = (
        [one.name, f"{one.rows:,}", one.columns, one.classes, one.best_k, f"{one.weight:.0%}"]
        for one in result.similar.itertuples()
    )
    print_table(header, similar)
    print_line()
    _print_curve(result, sweep)
    print_line("\nRegret is the accuracy lost against the best k, in points.")
    if sweep is not None:
        print_line(
            f"The exact sweep ({sweep.method}) finds k = {sweep.best_k} best; "
            f"k = {result.k} loses {_measured_regret(result.k, sweep):.2f} points."
        )
    print_line(f"Recommended k = {result.k}.")


def _print_curve(result: "Recommendation", sweep: "Sweep | None") -> None:
    best = sweep.best_k if sweep else None
    rows = []
    for k in sorted({result.k, best or 1, *(k for k in _SHOWN_KS if k in result.regret)}):
        predicted = f"{result.regret[k]:.2f}" if k in result.regret else ""
        exact = (
            [f"{_measured_regret(k, sweep):.2f}", f"{sweep.scores.loc[k, 'accuracy']:.2%}"]
            if sweep
            else []
        )
        marks = ["recommended"] * (k == result.k) + ["best"] * (k == best)
        rows.append([k, predicted, *exact, ", ".join(marks)])
    measured = ["measured regret", "accuracy"] if sweep else []
    print_table(["k", "predicted regret", *measured, ""], rows, left=0)
