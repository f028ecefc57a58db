"""`knn-dask fit`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import Columns, Compute, Reading, option
from knn_dask.cli.output import HELD_BACK, note, say_json
from knn_dask.cli.row_options import AboutRows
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
        bool, typer.Option("--single", help="With auto: one member only, which is easy to explain.")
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
    columns: Columns,
    about_rows: AboutRows,
    reading: Reading,
    compute: Compute,
) -> None:
    """Learn from a labelled table and write a model folder."""
    from knn_dask.cli.fit_report import fit_summary, say_fit, say_written
    from knn_dask.inspection.requirements import Gate
    from knn_dask.workflows import fit as workflow

    gate = Gate.parse(require, min_score)
    given: dict[str, Any] = {
        "n_neighbors": _k_named(k),
        "metric": metric,
        "scoring": scoring,
        "class_weight": options.class_weight_named(class_weight),
        "single": single or None,
        "effort": effort,
    }
    given = {name: value for name, value in given.items() if value is not None}
    if scale is not None:
        given["scale"] = options.scale_named(scale)
    rule = rule or ("knn" if given.keys() & {"n_neighbors", "scale", "metric"} else "auto")
    request = about_rows.added_to(columns.request(data, reading, shard_rows=shard_rows))
    request = replace(request, id=row_id)
    given |= options.rule_settings(settings)
    held_back = None
    try:
        with compute.active():
            fitted = workflow.fit(request, model, rule, report, gate, **given)
    except workflow.FitHeldBackError as error:
        held_back = error
        fitted = error.fitted
    note(*fitted.table.notes)
    if as_json:
        say_json(
            {"model": model, "rule": rule, **fit_summary(fitted), "held_back": bool(held_back)}
        )
    else:
        say_fit(fitted, rule)
    if held_back:
        note(str(held_back))
        raise typer.Exit(HELD_BACK)
    if not as_json:
        say_written(fitted, model, report)


def _k_named(k: str | None) -> int | str | None:
    if k is None or k in ("auto", "meta"):
        return k
    if not k.isdecimal() or int(k) < 1:
        raise InputError(f"-k takes a whole number from 1, auto or meta, not {k!r}.")
    return int(k)
