"""One self-contained page about a model, from its held-out answers."""

from typing import TYPE_CHECKING, NamedTuple

from knn_dask.common.wording import counted, listed, percent, quoted
from knn_dask.engine.model import Model
from knn_dask.engine.statistics import Estimate
from knn_dask.inspection.class_weights import class_weight_notes
from knn_dask.inspection.expected import rare_label
from knn_dask.inspection.per_class import CUTOFF_TITLES, ClassScores, cutoffs, rare_class
from knn_dask.inspection.report import answers
from knn_dask.inspection.report.canvas import svg_bytes
from knn_dask.inspection.report.confusion import confusion_counts, confusion_matrix
from knn_dask.inspection.report.frame import embedded, render
from knn_dask.validation.measures import MEASURES, Scored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEANINGS = {
    "accuracy": "The share of rows that get the right class.",
    "balanced_accuracy": "The share of each class that is found, averaged over the classes.",
    "auc": "How often a row of a class outranks a row of another: 0.5 is guessing, 1 is perfect.",
    "log_loss": "How surprised the probabilities are by the truth. Lower is better.",
    "rmse": "The typical error, in which large ones count most.",
    "mae": "The mean size of an error.",
    "r2": "The share of the target's variance that is explained.",
}


class Listing(NamedTuple):
    """A table whose first `texts` columns are words, and whose others are numbers."""

    header: list[str]
    rows: list[list[str]]
    texts: int = 1


def model_page(model: Model, target: str | None) -> bytes:
    estimate = model.estimate
    tables: dict[str, Listing] = {}
    figures: dict[str, Figure] = {}
    cautions = class_weight_notes(model)
    rare = None
    if estimate is not None and estimate.held_out is not None:
        scored = Scored.from_held_out(estimate.held_out, model.target)
        tables["scores"] = _scores(estimate, rare_label(model))
        if model.target.n_classes:
            tables |= _class_tables(scored, model.classes.tolist())
            figures |= _class_figures(scored)
            missed = model.classes[ClassScores.of(scored).recall == 0].tolist()
            cautions += [f"No row of {listed(missed)} is found."] if missed else []
            rare = rare_class(scored)
        else:
            figures["predicted"] = answers.predicted_against_actual(scored)
    if model.importances is not None:
        names = [column.name for column in model.schema.columns]
        figures["importances"] = answers.importance_bars(names, model.importances)
    if estimate is not None and estimate.same_period is not None:
        cautions.append(_same_period_caution(estimate.same_period))
    if added := model.updates.rows:
        cautions.append(f"These figures are from before {counted(added, 'row')} were added.")
    return render(
        "model.html",
        target=target,
        extent=f"{counted(model.n_rows, 'row')} and {counted(len(model.schema.columns), 'column')}",
        estimate=estimate,
        cautions=cautions,
        n_classes=model.target.n_classes,
        rare=None if rare is None else model.classes[rare],
        most_curves=answers.MOST_CURVES,
        tables=tables,
        figures={name: embedded(svg_bytes(figure)) for name, figure in figures.items()},
    )


def _same_period_caution(same_period: Estimate) -> str:
    shown = [name for name in ("accuracy", "auc", "rmse", "r2") if name in same_period.scores]
    figures = (
        f"{MEASURES[n].noun} {MEASURES[n].show_with_unit(same_period.scores[n])}" for n in shown
    )
    return (
        "These figures are for rows later than the training rows. For rows of the same period "
        f"expect {' and '.join(figures)}."
    )


def is_our_page(head: bytes) -> bool:
    return b'<meta name="generator" content="knn-dask">' in head


def _scores(estimate: Estimate, rare: str | None) -> Listing:
    """With a `rare` class, the AUC comes first and the accuracy last."""
    meanings = _MEANINGS
    if rare is not None:
        meanings = {name: _MEANINGS[name] for name in ("auc", "balanced_accuracy", "log_loss")}
        meanings["accuracy"] = f"{_MEANINGS['accuracy']} It says little: {quoted(rare)} is rare."
    rows = [
        [
            MEASURES[name].title.removesuffix(" %"),
            meaning,
            MEASURES[name].show_with_unit(estimate.scores[name]),
            MEASURES[name].show_with_unit(estimate.baseline[name]),
        ]
        for name, meaning in meanings.items()
        if name in estimate.scores
    ]
    constant = "Always the mean" if "rmse" in estimate.scores else "Ignoring the columns"
    return Listing(["Measure", "Meaning", "This model", constant], rows, texts=2)


def _class_tables(scored: Scored, labels: list[object]) -> dict[str, Listing]:
    lines = zip(labels, *ClassScores.of(scored), strict=True)
    header = ["Class", "Share", "Right when predicted (precision)", "Found (recall)"]
    rows = [[str(label), *map(percent, scores)] for label, *scores in lines]
    tables = {"classes": Listing(header, rows)}
    if (rare := rare_class(scored)) is not None and (tried := cutoffs(scored, rare)):
        titles = [title.capitalize() for title in CUTOFF_TITLES]
        tables["thresholds"] = Listing(titles, [cutoff.shown() for cutoff in tried])
    return tables


def _class_figures(scored: Scored) -> "dict[str, Figure]":
    return {
        "confusion": confusion_matrix(confusion_counts(scored)),
        "roc": answers.roc_curves(scored),
        "precision": answers.precision_recall_curves(scored),
        "calibration": answers.calibration_curve(scored),
    }
