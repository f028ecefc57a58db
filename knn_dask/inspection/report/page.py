"""Rendering HTML pages, and the page about a model and its held-out answers."""

from base64 import b64encode
from typing import TYPE_CHECKING, Any

import jinja2

from knn_dask import __version__
from knn_dask.common.wording import counted, listed, percent, quoted
from knn_dask.engine.model import Model
from knn_dask.engine.statistics import Estimate
from knn_dask.inspection.decisions import (
    OPERATING_POINT_TITLES,
    ClassScores,
    class_weight_notes,
    operating_points,
    rare_class,
    rare_label,
)
from knn_dask.inspection.description import describe_rule
from knn_dask.inspection.report import plots
from knn_dask.inspection.report.columns import column_table, kind_counts
from knn_dask.inspection.report.intervals import interval_table
from knn_dask.inspection.report.page_table import PageTable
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


def render(template: str, *packages: str, **values: Any) -> bytes:
    """Fill in a template of this package or of `packages`. All values are escaped."""
    loaders = [jinja2.PackageLoader(name) for name in (*packages, "knn_dask.inspection.report")]
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template).render(version=__version__, **values)
    # A file name that is not UTF-8 holds lone surrogates.
    return page.encode(errors="replace")


def svg_data_url(svg: bytes) -> str:
    """An SVG as a data URL. Scripts cannot run in an image that is shown this way."""
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"


def is_our_page(head: bytes) -> bool:
    return b'<meta name="generator" content="knn-dask">' in head


def model_page(model: Model, target: str | None) -> bytes:
    """A self-contained HTML page about the model. `target` is the name of its label column."""
    estimate = model.estimate
    tables = {"columns": column_table(model)}
    figures: dict[str, Figure] = {}
    cautions = class_weight_notes(model)
    rare = None
    if estimate is not None and estimate.held_out is not None:
        scored = Scored.from_held_out(estimate.held_out, model.target)
        tables["scores"] = _scores(estimate, rare_label(model))
        if model.target.n_classes:
            tables |= _class_tables(scored, model.classes.tolist())
            figures["confusion"] = plots.confusion_matrix(plots.confusion_counts(scored))
            figures["roc"] = plots.roc_curves(scored)
            figures["precision"] = plots.precision_recall_curves(scored)
            figures["calibration"] = plots.calibration_curve(scored)
            missed = model.classes[ClassScores.from_scored(scored).recall == 0].tolist()
            cautions += [f"No row of {listed(missed)} is found."] if missed else []
            rare = rare_class(scored)
        else:
            figures["predicted"] = plots.predicted_against_actual(scored)
            figures["residuals"] = plots.residuals_against_predicted(scored)
            figures["histogram"] = plots.residual_histogram(scored)
            if model.neighborhoods is not None:
                tables["intervals"] = interval_table(model)
    if model.importances is not None:
        names = model.schema.names
        share_of = "the distance" if model.baseline is None else "the added loss"
        figures["importances"] = plots.importance_bars(names, model.importances, share_of)
    if estimate is not None and estimate.same_period is not None:
        cautions.append(_same_period_caution(estimate.same_period))
    if added := model.updates.rows:
        cautions.append(f"The held-out figures are from before {counted(added, 'row')} were added.")
    return render(
        "model.html",
        target=target,
        extent=f"{counted(model.n_rows, 'row')} and {counted(len(model.schema.columns), 'column')}",
        source=model.origin.source,
        fitted_on=model.origin.fitted_on,
        target_unit=model.origin.target_unit,
        n_columns=len(model.schema.columns),
        kinds=kind_counts(model.schema.columns),
        rule=describe_rule(model),
        has_baseline=model.baseline is not None,
        estimate=estimate,
        cautions=cautions,
        n_classes=model.target.n_classes,
        rare=None if rare is None else model.classes[rare],
        max_curves=plots.MAX_CURVES,
        residual_tail=percent(plots.RESIDUAL_TAIL_SHARE),
        tables=tables,
        figures={name: svg_data_url(plots.svg_bytes(figure)) for name, figure in figures.items()},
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


def _scores(estimate: Estimate, rare: str | None) -> PageTable:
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
            MEASURES[name].show_with_unit(estimate.constant_scores[name]),
        ]
        for name, meaning in meanings.items()
        if name in estimate.scores
    ]
    constant = "Always the mean" if "rmse" in estimate.scores else "Ignoring the columns"
    return PageTable(["Measure", "Meaning", "This model", constant], rows, n_text_columns=2)


def _class_tables(scored: Scored, labels: list[object]) -> dict[str, PageTable]:
    by_class = zip(labels, *ClassScores.from_scored(scored), strict=True)
    header = ["Class", "Share", "Right when predicted (precision)", "Found (recall)"]
    rows = [[str(label), *map(percent, scores)] for label, *scores in by_class]
    tables = {"classes": PageTable(header, rows)}
    if (rare := rare_class(scored)) is not None and (tried := operating_points(scored, rare)):
        titles = [title.capitalize() for title in OPERATING_POINT_TITLES]
        tables["thresholds"] = PageTable(titles, [point.shown() for point in tried])
    return tables
