"""`knn-dask predict`."""

from dataclasses import asdict
from math import isnan, nan
from typing import TYPE_CHECKING, Annotated, Any

import typer

from knn_dask.cli import options
from knn_dask.cli.options import ComputeOptions, FileOptions, option
from knn_dask.cli.output import (
    HELD_BACK,
    print_class_table,
    print_json,
    print_line,
    print_notes,
    print_table,
)
from knn_dask.common.wording import amount, counted, listed, quoted

if TYPE_CHECKING:
    from knn_dask.workflows.predict.run import PredictionResult
    from knn_dask.workflows.predict.scores import ClassifierScores, RegressorScores

MAX_LINES = 12
#: Rows like the training rows stay under this share of unfamiliar ones.
USUAL_UNFAMILIAR_SHARE = 0.03


def predict(
    model: options.ModelFolder,
    data: Annotated[
        str,
        typer.Argument(metavar="INPUT", help="Rows to predict: a file, a folder, a glob or a URL."),
    ],
    *,
    out: options.Out,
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
    contributions: Annotated[
        bool, typer.Option("--contributions", help="Add each column's part in the answer.")
    ] = False,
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
    chunk_rows: options.ChunkRows = None,
    as_json: options.AsJson = False,
    reading: FileOptions,
    compute: ComputeOptions,
) -> None:
    """Predict for a table of any size. An interrupted run resumes."""
    from knn_dask.inspection.requirements import Gate
    from knn_dask.workflows.predict import run as workflow
    from knn_dask.workflows.predict.output import OutputOptions, PredictionLimits

    output_options = OutputOptions(
        margin=margin,
        abstain_below=abstain_below,
        triples=triples,
        explain=explain or 0,
        contributions=contributions,
        cost=options.numbers_by_class("--cost", cost),
        threshold=options.numbers_by_class("--threshold", threshold),
        coverage=coverage,
        unfamiliar=unfamiliar,
    )
    limits = PredictionLimits(max_unfamiliar, Gate.parse(require, min_score))
    read_options = reading.options()
    held_back = None
    try:
        with compute.active():
            result = workflow.predict(
                model,
                data,
                out,
                ids=options.names(ids),
                output_options=output_options,
                options=read_options,
                chunk_rows=chunk_rows,
                limits=limits,
                bad_rows=bad_rows,
            )
    except workflow.PredictionsHeldBackError as error:
        held_back = error
        result = error.result
    print_notes(*result.notes, *_input_notes(result))
    if as_json:
        print_json({"out": out, **_as_json(result), "held_back": bool(held_back)})
    else:
        if not held_back:
            print_line(f"Wrote {counted(result.rows, 'prediction')} to {out}")
        if result.bad_rows:
            listing = "" if held_back else f"; {bad_rows} has the reasons"
            print_line(f"Set aside {counted(result.bad_rows, 'unreadable row')}{listing}.")
        _print_result(result)
    if held_back:
        print_notes(str(held_back))
        raise typer.Exit(HELD_BACK)


def _as_json(result: "PredictionResult") -> dict[str, Any]:
    summary = asdict(result)
    summary["predictions"] = [{"label": label, "rows": rows} for label, rows in result.predictions]
    if result.score is not None and result.predictions:
        summary["score"]["classes"] = [one._asdict() for one in summary["score"]["classes"]]
    return summary


def _input_notes(result: "PredictionResult") -> list[str]:
    notes = [
        f"Column {quoted(name)} has an unseen category in {counted(count, 'row')}, such as "
        f"{listed(result.unseen_examples[name])}; it differs from every training row."
        for name, count in list(result.unseen.items())[:MAX_LINES]
    ]
    if more := list(result.unseen)[MAX_LINES:]:
        notes.append(f"There are unseen categories in {listed(more)} too.")
    if result.missing:
        cells = counted(sum(result.missing.values()), "missing cell")
        notes.append(f"The input has {cells}, in {listed(list(result.missing))}.")
    notes += map(str, result.shifted[:MAX_LINES])
    if more := [shift.column for shift in result.shifted[MAX_LINES:]]:
        notes.append(f"Columns {listed(more)} have changed too.")
    if result.resumed_rows:
        notes.append(f"Resumed: an earlier run had finished {counted(result.resumed_rows, 'row')}.")
    return notes


def _print_result(result: "PredictionResult") -> None:
    from knn_dask.workflows.predict.scores import ClassifierScores

    if not result.rows:
        return
    if result.predictions:
        _print_shares(result)
    if result.unfamiliar is not None:
        usual = "; 1% or 2% is usual" if result.unfamiliar > USUAL_UNFAMILIAR_SHARE else ""
        share = f"{result.unfamiliar:.1%}"
        if result.unfamiliar_sample is not None:
            share += f" of a sample of {result.unfamiliar_sample:,}"
        print_line(f"Unfamiliar rows, unlike those in training: {share}{usual}.")
    if isinstance(result.score, ClassifierScores):
        _print_class_score(result, result.score)
    elif result.score is not None:
        _print_scores(result, result.score, ["rmse", "mae", "r2"])
        rmse, mae = amount(result.score.baseline_rmse), amount(result.score.baseline_mae)
        print_line(f"Always answering the mean gives RMSE {rmse} (MAE {mae}).")
    if result.score is not None and result.score.covered is not None:
        kind = "sets" if result.predictions else "intervals"
        print_line(f"The {kind} hold the truth for {result.score.covered:.1%} of those rows.")


def _print_shares(result: "PredictionResult") -> None:
    ranked = sorted((pair for pair in result.predictions if pair[1]), key=lambda pair: -pair[1])
    lines = ranked[:MAX_LINES]
    if rest := ranked[MAX_LINES:]:
        lines.append((f"({len(rest):,} more)", sum(rows for _, rows in rest)))
    if result.abstained:
        lines.append(("(abstained)", result.abstained))
    shares = [(label, f"{rows:,}", f"{rows / result.rows:.1%}") for label, rows in lines]
    print_table(("prediction", "rows", "share"), shares)


def _print_scores(
    result: "PredictionResult", score: "ClassifierScores | RegressorScores", names: list[str]
) -> None:
    """Print the first measure as a sentence and the others as a table, with what `fit` expected."""
    from knn_dask.validation.measures import MEASURES

    scores = score.by_name()
    expected = result.expected or {}
    headline, *others = (
        (
            MEASURES[name].title.removesuffix(" %"),
            MEASURES[name].show_with_unit(scores[name]),
            MEASURES[name].show_with_unit(expected.get(name, nan)),
        )
        for name in names
    )
    title, reached, expected_score = headline
    rows = counted(score.rows, "answered row" if result.abstained else "row")
    comparison = f"; fit expected {expected_score}" if names[0] in expected else ""
    print_line(f"{title} against {quoted(result.target)}: {reached} on {rows}{comparison}.")
    print_table(("measure", "these rows", "expected"), others)


def _print_class_score(result: "PredictionResult", score: "ClassifierScores") -> None:
    names = ["accuracy", "balanced_accuracy", "auc", "log_loss"]
    if result.rare_class is not None:
        names = ["auc", "balanced_accuracy", "log_loss", "accuracy"]
        if isnan(score.auc):
            names = ["balanced_accuracy", "log_loss", "accuracy"]
    _print_scores(result, score, names)
    if score.unknown_labels:
        unknown = counted(score.unknown_labels, "row")
        print_line(f"Counted as wrong: {unknown} of a class that the model lacks.")
    print_class_table(
        [(one.label, one.rows / score.rows, one.precision, one.recall) for one in score.classes],
        result.expected,
    )
    if score.cost is not None:
        print_line(f"The mistakes cost {amount(score.cost)} in all.")
