"""The report of a study: one self-contained page, and its tables and figures as files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from knn_dask.common.wording import counted
from knn_dask.inspection.report import plots
from knn_dask.inspection.report.page import render, svg_data_url
from knn_dask.inspection.report.plots import MAX_CLASSES_DRAWN, svg_bytes
from knn_dask.study.comparison import ALPHA
from knn_dask.study.result import Study
from knn_dask.study.scoring import ESTIMATED_MEASURE
from knn_dask.tables.formats.safe_csv import csv_bytes
from knn_dask.validation.measures import MEASURES, Measure, measures_of

PAGE = "report.html"
_CLASSIFICATION_FIGURES = {
    "calibration": plots.calibration_curve,
    "roc": plots.roc_curves,
    "precision": plots.precision_recall_curves,
}
_REGRESSION_FIGURES = {"predicted": plots.predicted_against_actual}
MISSING = "\N{EN DASH}"
_RANK = Measure("Mean rank", task="", decimals=2, lower_is_better=True)
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # they would extend a row's \\
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        MISSING: "--",
    }
)


class StudyColumn(NamedTuple):
    """A column of a report table. The CSV file names it by `values.name`, not by `title`."""

    title: str
    values: pd.Series
    #: Formats a number. None for a column of text.
    show: Callable[[Any], str] | None = None
    #: Which values to highlight.
    bold: pd.Series | None = None


class FormattedValue(NamedTuple):
    text: str
    numeric: bool
    bold: bool


@dataclass(frozen=True)
class StudyTable:
    """A table that is written as exact CSV, and as rounded text for the page and for LaTeX."""

    columns: list[StudyColumn]

    def rows(self) -> list[tuple[FormattedValue, ...]]:
        """The body of the table as displayed."""
        return list(zip(*map(_format_column, self.columns), strict=True))

    def to_csv(self) -> bytes:
        """Unrounded values in their stored units."""
        arrays = [pa.Array.from_pandas(column.values) for column in self.columns]
        return csv_bytes(pa.table(arrays, [str(column.values.name) for column in self.columns]))

    def to_latex(self) -> str:
        """A ``tabular`` that needs no package."""
        alignment = "".join("r" if column.show else "l" for column in self.columns)
        head = [FormattedValue(column.title, numeric=False, bold=False) for column in self.columns]
        first, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [head, *self.rows()])
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", first, r"\hline", *body]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def study_tables(study: Study) -> dict[str, StudyTable]:
    """Every table that has rows, under the stem of its file name."""
    tables = {
        "summary": summary_table(study),
        study.measure: _by_dataset_table(study),
        "pairs": _pairs_table(study),
        "datasets": _datasets_table(study),
        "failures": _failures_table(study),
    }
    return {name: table for name, table in tables.items() if len(table.columns[0].values)}


def show_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def summary_table(study: Study) -> StudyTable:
    """One row for each rule, best first."""
    summary = study.summary.reset_index()
    columns = [StudyColumn("Rule", summary["rule"]), _measure_column(summary["mean_rank"], _RANK)]
    columns += [
        _measure_column(summary[name], measure) for name, measure in measures_of(study.task).items()
    ]
    estimated = ESTIMATED_MEASURE[study.task]
    if (expected := summary[f"expected_{estimated}"]).notna().any():
        title = f"Own estimate {MEASURES[estimated].unit}".strip()
        columns.append(StudyColumn(title, expected, MEASURES[estimated].show))
    columns.append(StudyColumn("Fit (s)", summary["fit_seconds"], "{:.3f}".format))
    columns.append(StudyColumn("Predict (s)", summary["predict_seconds"], "{:.3f}".format))
    return StudyTable(columns)


def _by_dataset_table(study: Study) -> StudyTable:
    measure, compared = MEASURES[study.measure], study.comparison
    table = study.table()[[*compared.ranks.index, *compared.unranked]]
    best = _is_best(table, measure)
    names = StudyColumn("Data set", table.index.to_series(name="dataset"))
    return StudyTable([names, *(StudyColumn(r, table[r], measure.show, best[r]) for r in table)])


def _pairs_table(study: Study) -> StudyTable:
    pairs, gain = study.comparison.pairs, partial(MEASURES[study.measure].show, sign="+")
    symbol, template = ("t", "{:.2f}") if study.comparison.over_folds else ("W-", "{:g}")
    columns = [
        *(StudyColumn(name.title(), pairs[name]) for name in ("rule", "against")),
        *(StudyColumn(name.title(), pairs[name], str) for name in ("wins", "ties", "losses")),
        StudyColumn("Mean gain", pairs["mean_gain"], gain),
        StudyColumn("Median gain", pairs["median_gain"], gain),
        StudyColumn(symbol, pairs["statistic"], template.format),
        StudyColumn("p", pairs["p"], show_p),
        StudyColumn("Holm p", pairs["p_holm"], show_p, pairs["p_holm"] < ALPHA),
    ]
    return StudyTable(columns)


def _datasets_table(study: Study) -> StudyTable:
    used = study.datasets[study.datasets["error"].isna()]
    sizes = [name for name in ("rows", "columns", "classes", "folds") if used[name].notna().any()]
    columns = [
        StudyColumn("Data set", used["dataset"]),
        *(StudyColumn(name.title(), used[name], "{:,.0f}".format) for name in sizes),
        *(StudyColumn(name.title(), used[name]) for name in ("target", "notes")),
    ]
    return StudyTable(columns)


def _failures_table(study: Study) -> StudyTable:
    by_cause = study.failures.groupby(["dataset", "rule", "error"], sort=False, dropna=False)
    failures = by_cause["fold"].count().rename("folds").reset_index()
    columns = [
        StudyColumn("Data set", failures["dataset"]),
        StudyColumn("Rule", failures["rule"]),
        StudyColumn("Folds", failures["folds"].where(failures["folds"] > 0), "{:.0f}".format),
        StudyColumn("Reason", failures["error"]),
    ]
    return StudyTable(columns)


def _measure_column(values: pd.Series, measure: Measure) -> StudyColumn:
    best = _is_best(values.to_frame().T, measure).iloc[0]
    return StudyColumn(measure.title, values, measure.show, best)


def _is_best(table: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """Mark the best of each row after rounding, so that scores that look equal are all marked."""
    shown = table.map(lambda score: float(measure.show(score).replace(",", ""))).astype(float)
    best = shown.min(axis=1) if measure.lower_is_better else shown.max(axis=1)
    return shown.eq(best, axis=0) & (table.shape[1] > 1)


def _format_column(column: StudyColumn) -> list[FormattedValue]:
    bold = [False] * len(column.values) if column.bold is None else column.bold
    show = column.show or str
    return [
        FormattedValue(
            MISSING if pd.isna(value) else show(value), column.show is not None, bool(marked)
        )
        for value, marked in zip(column.values, bold, strict=True)
    ]


def _latex(cell: FormattedValue) -> str:
    text = cell.text.translate(_LATEX_ESCAPES)
    return rf"\textbf{{{text}}}" if cell.bold else text


def report_files(study: Study) -> dict[str, bytes]:
    """The content of each file of the report, by name."""
    tables, figures = study_tables(study), _figures(study)
    page = render(
        PAGE,
        "knn_dask.study",
        study=study,
        compared=study.comparison,
        measure=MEASURES[study.measure],
        curve_name=study.curves.columns[-1],
        curve_measure=MEASURES[study.curves.columns[-1]],
        verdict=verdict(study),
        tables=tables,
        figures={name: svg_data_url(svg) for name, svg in figures.items()},
        show_p=show_p,
        alpha=ALPHA,
        max_classes=MAX_CLASSES_DRAWN,
    )
    files = {PAGE: page}
    for name, table in tables.items():
        files[f"{name}.csv"] = table.to_csv()
        files[f"{name}.tex"] = table.to_latex().encode()
    return files | {f"{name}.svg": svg for name, svg in figures.items()}


def verdict(study: Study) -> str:
    """The finding in two sentences, claiming no more than the tests support."""
    compared, measure = study.comparison, MEASURES[study.measure]
    if compared.ranks.empty:
        return "No rule could be ranked."
    leader = compared.ranks.index[0]
    mean = measure.show(compared.scores[leader].mean())
    result = f"a mean {measure.noun} of {mean}{measure.unit}"
    over = f"over {counted(len(compared.scores), compared.unit)}"
    if len(compared.ranks) == 1:
        return f"{leader} has {result} {over}."
    n_tied = int((compared.ranks == compared.ranks.iloc[0]).sum()) - 1
    standing = f"shares first place with {counted(n_tied, 'other')}" if n_tied else "ranks first"
    return f"{leader} {standing} {over}, with {result}. {_significance(study, leader)}"


def _significance(study: Study, leader: str) -> str:
    subject = study.control or leader
    pairs = study.comparison.pairs.query("rule == @subject").dropna(subset="p_holm")
    if pairs.empty:
        return "Too little was scored to test the differences."
    # A two-sided test can also find that the leader by mean rank is the worse of a pair.
    decided = pairs["wins"] + pairs["losses"]
    by_ranks = pairs["statistic"] < decided * (decided + 1) / 4
    ahead = pairs["mean_gain"] > 0 if study.comparison.over_folds else by_ranks
    beaten = pairs[ahead & (pairs["p_holm"] < ALPHA)]
    who = f"The control, {subject}," if study.control else "It"
    if beaten.empty:
        return f"{who} is not significantly better than any other rule."
    others = "every other rule" if 1 < len(pairs) == len(beaten) else ", ".join(beaten["against"])
    return f"{who} is significantly better than {others}."


def _figures(study: Study) -> dict[str, bytes]:
    compared, figures = study.comparison, {}
    if len(compared.ranks) > 1 and len(compared.scores) > 1:
        figures["ranks"] = study.plot_ranks()
    if len(compared.scores) > 1 and (compared.over_folds or len(compared.ranks) > 1):
        figures["spread"] = study.plot_scores()
    if not study.curves.empty:
        figures[f"{study.curves.columns[-1]}-by-k"] = study.plot_k()
    if compared.over_folds and not compared.ranks.empty and not study.confusion.empty:
        figures["confusion"] = study.plot_confusion()
    if not compared.ranks.empty and (scored := study.answers.get(compared.ranks.index[0])):
        drawings = _CLASSIFICATION_FIGURES if scored.target.n_classes else _REGRESSION_FIGURES
        figures |= {name: draw(scored) for name, draw in drawings.items()}
    return {name: svg_bytes(figure) for name, figure in figures.items()}
