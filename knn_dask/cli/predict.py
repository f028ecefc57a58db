"""`knn-dask predict`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import Compute, Reading, option
from knn_dask.cli.output import HELD_BACK, note, say, say_json
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted, quoted


def predict(
    model: Annotated[str, typer.Argument(help="A model folder that fit wrote.")],
    data: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="Rows to predict: a file, a folder, a glob or a URL."),
    ],
    *,
    out: Annotated[str, option(metavar="PATH", help="A Parquet folder, or a file ending in .csv.")],
    ids: Annotated[
        list[str] | None, option("--id", metavar="COLUMN", help="Copy a column to the output.")
    ] = None,
    cost: Annotated[
        list[str] | None,
        option(metavar="CLASS=N", help="Missing this class costs N; missing another costs 1."),
    ] = None,
    threshold: Annotated[
        list[str] | None,
        option(metavar="CLASS=P", help="Predict this class from probability P on."),
    ] = None,
    coverage: Annotated[
        float | None,
        option(metavar="P", help="Add sets or intervals that hold the truth for this share."),
    ] = None,
    margin: Annotated[
        bool, typer.Option("--margin", help="Add the lead of the top class over the second.")
    ] = False,
    abstain_below: Annotated[
        float | None, option(metavar="MARGIN", help="Give no answer under this margin, 0 to 1.")
    ] = None,
    triples: Annotated[
        bool, typer.Option("--triples", help="Add T, I and F, with a neutrosophic model.")
    ] = False,
    explain: Annotated[
        int | None, option(metavar="N", help="Add the N training rows that weighed most.")
    ] = None,
    unfamiliar: Annotated[
        bool, typer.Option("--unfamiliar", help="Add whether a row is unlike the training rows.")
    ] = False,
    max_unfamiliar: Annotated[
        float | None,
        option(metavar="SHARE", help="Hold the result back if more rows are unfamiliar, 0 to 1."),
    ] = None,
    require: Annotated[
        list[str] | None,
        option(
            metavar="CONDITION",
            help="Hold the result back unless a score meets this, such as 'auc>=0.75', 'rmse<=20' "
            "or 'recall:CLASS>=0.5'.",
        ),
    ] = None,
    min_score: Annotated[
        float | None,
        option(metavar="X", help="Hold the result back under this accuracy (0 to 1) or R²."),
    ] = None,
    bad_rows: Annotated[
        str | None,
        option(metavar="FILE", help="List unreadable rows in this .csv; answer the rest."),
    ] = None,
    chunk_rows: Annotated[
        int | None, option(metavar="N", help="Rows in each task; chosen to suit by default.")
    ] = None,
    as_json: options.AsJson = False,
    reading: Reading,
    compute: Compute,
) -> None:
    """Predict for a table of any size. An interrupted run resumes."""
    from knn_dask.cli.predict_report import input_notes, predict_summary, say_predicted
    from knn_dask.inspection.requirements import Gate
    from knn_dask.workflows.predict import run as workflow
    from knn_dask.workflows.predict.extras import Extras, Limits
    from knn_dask.workflows.predict.summary import PredictionsHeldBackError

    extras = Extras(
        margin=margin,
        abstain_below=abstain_below,
        triples=triples,
        explain=explain or 0,
        cost=numbers_by_class("--cost", cost),
        threshold=numbers_by_class("--threshold", threshold),
        coverage=coverage,
        unfamiliar=unfamiliar,
    )
    limits = Limits(max_unfamiliar, Gate.parse(require, min_score))
    arguments = options.names(ids), extras, reading.options(), chunk_rows, limits, bad_rows
    held_back = None
    try:
        with compute.active():
            done = workflow.predict(model, data, out, *arguments)
    except PredictionsHeldBackError as error:
        held_back = error
        done = error.predicted
    note(*done.notes, *input_notes(done))
    if as_json:
        say_json({"out": out, **predict_summary(done), "held_back": bool(held_back)})
    else:
        if not held_back:
            say(f"Wrote {counted(done.rows, 'prediction')} to {out}")
        if done.bad_rows:
            listing = "" if held_back else f"; {bad_rows} has the reasons"
            say(f"Set aside {counted(done.bad_rows, 'unreadable row')}{listing}.")
        say_predicted(done)
    if held_back:
        note(str(held_back))
        raise typer.Exit(HELD_BACK)


def numbers_by_class(option: str, given: Sequence[str] | None) -> dict[str, float]:
    """The values of a repeatable CLASS=NUMBER option. A class's name may hold = or a comma."""
    numbers = {}
    for text in given or ():
        several = options.names([text])
        for pair in several if all("=" in pair for pair in several) else [text]:
            label, separator, number = pair.rpartition("=")
            try:
                numbers[label.strip()] = float(number if separator else "")
            except ValueError:
                raise InputError(f"{option} takes CLASS=NUMBER, not {quoted(pair)}.") from None
    return numbers
