"""`knn-dask fit`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ColumnOptions, ComputeOptions, FileOptions, RowOptions, option
from knn_dask.cli.output import HELD_BACK, print_json, print_notes
from knn_dask.common.errors import InputError


def fit(
    data: options.Tables,
    *,
    model: Annotated[str, option(metavar="DIR", help="The model folder to write.")],
    rule: Annotated[
        str | None,
        option(
            metavar="NAME",
            help="auto (default), knn (default with -k, --scale or --metric), majority, dudani, "
            "dual, hassanat, kriging, fuzzy, fuzzy-keller, geometric, geometric-keller, "
            "neutrosophic or neutrosophic-published. The manual has more, for comparison.",
        ),
    ] = None,
    k: Annotated[
        str | None, option("-k", "--k", metavar="K", help="A number, auto (a sweep) or meta.")
    ] = None,
    scale: options.Scale = None,
    metric: options.Metric = None,
    scoring: options.Scoring = None,
    class_weight: options.ClassWeight = None,
    settings: options.Settings = None,
    single: Annotated[
        bool, typer.Option("--single", help="With auto: pure k-NN, without learned models.")
    ] = False,
    effort: Annotated[
        str | None, option(metavar="LEVEL", help="With auto: quick, normal (default) or best.")
    ] = None,
    row_id: Annotated[
        str | None, option("--id", metavar="COLUMN", help="What explanations call each row.")
    ] = None,
    report: Annotated[
        str | None, option(metavar="FILE", help="Write a page about the model, as .html.")
    ] = None,
    require: Annotated[
        list[str] | None,
        option(
            metavar="CONDITION",
            help="Hold the model back unless a score meets this, such as 'auc>=0.75', 'rmse<=20' "
            "or 'recall:CLASS>=0.5'.",
        ),
    ] = None,
    min_score: Annotated[
        float | None,
        option(metavar="X", help="Hold the model back under this accuracy (0 to 1) or R²."),
    ] = None,
    shard_rows: options.ShardRows = None,
    as_json: options.AsJson = False,
    columns: ColumnOptions,
    row_options: RowOptions,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Learn from a labelled table and write a model folder."""
    from knn_dask.cli.fit_report import fit_summary, print_fit, print_written
    from knn_dask.inspection.requirements import Gate
    from knn_dask.workflows import fit as workflow

    gate = Gate.parse(require, min_score)
    parameters: dict[str, Any] = {
        "n_neighbors": _parse_k(k),
        "metric": metric,
        "scoring": scoring,
        "class_weight": options.parse_class_weight(class_weight),
        "single": single or None,
        "effort": effort,
    }
    parameters = {name: value for name, value in parameters.items() if value is not None}
    if scale is not None:
        parameters["scale"] = options.parse_scale(scale)
    rule = rule or ("knn" if parameters.keys() & {"n_neighbors", "scale", "metric"} else "auto")
    request = row_options.added_to(columns.request(data, reading, shard_rows=shard_rows))
    request = replace(request, id=row_id)
    parameters |= options.rule_settings(settings)
    held_back = None
    try:
        with compute.active():
            result = workflow.fit(request, model, rule, report, gate, **parameters)
    except workflow.FitHeldBackError as error:
        held_back = error
        result = error.result
    print_notes(*result.table.notes)
    if as_json:
        summary = fit_summary(result)
        print_json({"model": model, "rule": rule, **summary, "held_back": bool(held_back)})
    else:
        print_fit(result, rule)
    if held_back:
        print_notes(str(held_back))
        raise typer.Exit(HELD_BACK)
    if not as_json:
        print_written(result, model, report)


def _parse_k(k: str | None) -> int | str | None:
    if k is None or k in ("auto", "meta"):
        return k
    if not k.isdecimal() or int(k) < 1:
        raise InputError(f"-k takes a whole number from 1, auto or meta, not {k!r}.")
    return int(k)
