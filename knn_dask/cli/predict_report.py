"""What `knn-dask predict` says: what it met in the input, what it answered, and how well."""

from dataclasses import asdict
from math import isnan, nan
from typing import Any

from knn_dask.cli.class_table import say_class_table
from knn_dask.cli.output import say, say_table
from knn_dask.common.wording import amount, counted, listed, quoted
from knn_dask.validation.measures import MEASURES
from knn_dask.workflows.predict.class_scores import ClassScore
from knn_dask.workflows.predict.number_scores import NumberScore
from knn_dask.workflows.predict.summary import Predicted

_MOST_LINES = 12
#: Rows like the training rows stay under this share of unfamiliar ones.
_USUAL_UNFAMILIAR = 0.03


def predict_summary(done: Predicted) -> dict[str, Any]:
    summary = asdict(done)
    summary["predictions"] = [{"label": label, "rows": rows} for label, rows in done.predictions]
    if isinstance(done.score, ClassScore):
        summary["score"]["classes"] = [one._asdict() for one in done.score.classes]
    return summary


def input_notes(done: Predicted) -> list[str]:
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
    notes += map(str, done.shifted[:_MOST_LINES])
    if more := [shift.column for shift in done.shifted[_MOST_LINES:]]:
        notes.append(f"Columns {listed(more)} have changed too.")
    if done.resumed_rows:
        notes.append(f"Resumed: an earlier run had finished {counted(done.resumed_rows, 'row')}.")
    return notes


def say_predicted(done: Predicted) -> None:
    if not done.rows:
        return
    if done.predictions:
        _say_shares(done)
    if done.unfamiliar is not None:
        usual = "; 1% or 2% is usual" if done.unfamiliar > _USUAL_UNFAMILIAR else ""
        say(f"Unfamiliar rows, unlike those in training: {done.unfamiliar:.1%}{usual}.")
    if isinstance(done.score, ClassScore):
        _say_class_score(done, done.score)
    elif done.score is not None:
        _say_number_score(done, done.score)
    if done.score is not None and done.score.covered is not None:
        kind = "sets" if done.predictions else "intervals"
        say(f"The {kind} hold the truth for {done.score.covered:.1%} of those rows.")


def _say_shares(done: Predicted) -> None:
    ranked = sorted((pair for pair in done.predictions if pair[1]), key=lambda pair: -pair[1])
    lines = ranked[:_MOST_LINES]
    if rest := ranked[_MOST_LINES:]:
        lines.append((f"({len(rest):,} more)", sum(rows for _, rows in rest)))
    if done.abstained:
        lines.append(("(abstained)", done.abstained))
    shares = [(label, f"{rows:,}", f"{rows / done.rows:.1%}") for label, rows in lines]
    say_table(("prediction", "rows", "share"), shares)


def _say_scores(done: Predicted, score: ClassScore | NumberScore, names: list[str]) -> None:
    """The first measure as a sentence and the others as a table, beside what `fit` expected."""
    scores, expected = score.by_name(), done.expected or {}
    headline, *others = (
        (
            MEASURES[name].title.removesuffix(" %"),
            MEASURES[name].show_with_unit(scores[name]),
            MEASURES[name].show_with_unit(expected.get(name, nan)),
        )
        for name in names
    )
    title, reached, promised = headline
    rows = counted(score.rows, "answered row" if done.abstained else "row")
    beside = f"; fit expected {promised}" if names[0] in expected else ""
    say(f"{title} against {quoted(done.target)}: {reached} on {rows}{beside}.")
    say_table(("measure", "these rows", "expected"), others)


def _say_class_score(done: Predicted, score: ClassScore) -> None:
    names = ["accuracy", "balanced_accuracy", "auc", "log_loss"]
    if done.rare_class is not None:
        names = ["auc", "balanced_accuracy", "log_loss", "accuracy"]
        if isnan(score.auc):
            names = ["balanced_accuracy", "log_loss", "accuracy"]
    _say_scores(done, score, names)
    if score.unknown_labels:
        unknown = counted(score.unknown_labels, "row")
        say(f"Counted as wrong: {unknown} of a class that the model lacks.")
    say_class_table(
        [(one.label, one.rows / score.rows, one.precision, one.recall) for one in score.classes],
        done.expected,
    )
    if score.cost is not None:
        say(f"The mistakes cost {amount(score.cost)} in all.")


def _say_number_score(done: Predicted, score: NumberScore) -> None:
    _say_scores(done, score, ["rmse", "mae", "r2"])
    say(
        f"Always answering the mean gives RMSE {amount(score.baseline_rmse)} "
        f"(MAE {amount(score.baseline_mae)})."
    )
