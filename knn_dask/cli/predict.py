"""`knn-dask predict`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from knn_dask.cli import options
from knn_dask.cli.options import Compute, Reading, option
from knn_dask.cli.output import note, say, say_json, say_table
from knn_dask.common.wording import counted, listed, quoted

if TYPE_CHECKING:
    from knn_dask.workflows.predict.run import Predicted

_MOST_LINES = 12


def predict(
    model: Annotated[str, typer.Argument(help="A model folder that fit wrote.")],
    data: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="Rows to classify: a file, a folder, a glob or a URL."
        ),
    ],
    *,
    out: Annotated[str, option(metavar="PATH", help="A Parquet folder, or a file ending in .csv.")],
    ids: Annotated[
        list[str] | None, option("--id", metavar="COLUMN", help="Copy a column to the output.")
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
    chunk_rows: Annotated[
        int | None, option(metavar="N", help="Rows in each task; chosen to suit by default.")
    ] = None,
    as_json: options.AsJson = False,
    reading: Reading,
    compute: Compute,
) -> None:
    """Classify a table of any size. An interrupted run resumes."""
    from knn_dask.workflows.predict import run as workflow
    from knn_dask.workflows.predict.output import Extras

    extras = Extras(margin, abstain_below, triples, explain or 0)
    with compute.active():
        done = workflow.predict(
            model, data, out, options.names(ids), extras, reading.options(), chunk_rows
        )
    note(*done.notes, *_input_notes(done))
    if as_json:
        counts = [{"label": label, "rows": rows} for label, rows in done.predictions]
        say_json({"out": out, **asdict(done), "predictions": counts})
    else:
        _say_result(done, out)


def _input_notes(done: "Predicted") -> list[str]:
    notes = [
        f"Column {quoted(name)} has an unseen category in {counted(count, 'row')}, such as "
        f"{listed(done.unseen_examples[name])}; it differs from every training row."
        for name, count in list(done.unseen.items())[:_MOST_LINES]
    ]
    if more := list(done.unseen)[_MOST_LINES:]:
        notes.append(f"There are unseen categories in {listed(more)} too.")
    if done.missing:
        cells = counted(sum(done.missing.values()), "missing cell")
        notes.append(f"The input has {cells}, in {listed(list(done.missing))}.")
    if done.resumed_rows:
        notes.append(f"Resumed: an earlier run had finished {counted(done.resumed_rows, 'row')}.")
    return notes


def _say_result(done: "Predicted", out: str) -> None:
    say(f"Wrote {counted(done.rows, 'prediction')} to {out}")
    if not done.rows:
        return
    ranked = sorted((pair for pair in done.predictions if pair[1]), key=lambda pair: -pair[1])
    lines = ranked[:_MOST_LINES]
    if rest := ranked[_MOST_LINES:]:
        lines.append((f"({len(rest):,} more)", sum(rows for _, rows in rest)))
    if done.abstained:
        lines.append(("(abstained)", done.abstained))
    shares = [(label, f"{rows:,}", f"{rows / done.rows:.1%}") for label, rows in lines]
    say_table(("prediction", "rows", "share"), shares)
    if score := done.score:
        rows = counted(score.rows, "answered row" if done.abstained else "row")
        say(
            f"Accuracy against {quoted(done.target)}: {score.accuracy:.1%} of {rows} "
            f"(balanced: {score.balanced_accuracy:.1%})."
        )
        if score.unknown_labels:
            unknown = counted(score.unknown_labels, "row")
            say(f"Counted as wrong: {unknown} of a class that the model lacks.")
