"""The tables of a study, each as exact CSV and as rounded text for the page and for LaTeX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from knn_dask.io.formats.spreadsheet import csv_bytes
from knn_dask.study.result import Study
from knn_dask.study.scores import MEASURES
from knn_dask.study.statistics import ALPHA
from knn_dask.validation.measures import Measure

MISSING = "\N{EN DASH}"
_RANK = Measure("Mean rank", task="", decimals=2, lower_is_better=True)
_LATEX = str.maketrans(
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


class Column(NamedTuple):
    """A column's heading and values; ``show`` rounds a number, and is None for text."""

    title: str
    values: pd.Series
    show: Callable[[Any], str] | None = None
    strong: pd.Series | None = None


class Cell(NamedTuple):
    """A value as the reader sees it."""

    text: str
    numeric: bool
    strong: bool


@dataclass(frozen=True)
class Table:
    """Columns under the names of their values, which are the names that the CSV file uses."""

    columns: list[Column]

    def rows(self) -> list[tuple[Cell, ...]]:
        """The body of the table as displayed."""
        return list(zip(*map(_cells, self.columns), strict=True))

    def to_csv(self) -> bytes:
        """Unrounded values in their stored units."""
        arrays = [pa.Array.from_pandas(column.values) for column in self.columns]
        return csv_bytes(pa.table(arrays, [str(column.values.name) for column in self.columns]))

    def to_latex(self) -> str:
        """A ``tabular`` that needs no package."""
        alignment = "".join("r" if column.show else "l" for column in self.columns)
        head = [Cell(column.title, False, False) for column in self.columns]
        first, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [head, *self.rows()])
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", first, r"\hline", *body]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def study_tables(study: Study) -> dict[str, Table]:
    """Every table that has rows, under the stem of its file name."""
    tables = {
        "summary": summary_table(study),
        study.measure: _by_dataset(study),
        "pairs": _pairs(study),
        "datasets": _datasets(study),
        "failures": _failures(study),
    }
    return {name: table for name, table in tables.items() if len(table.columns[0].values)}


def show_p(p: float) -> str:
    """A p-value with the digits that matter."""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def summary_table(study: Study) -> Table:
    """One row a rule, best first."""
    summary = study.summary.reset_index()
    columns = [Column("Rule", summary["rule"]), _best(summary["mean_rank"], _RANK)]
    columns += [_best(summary[name], measure) for name, measure in MEASURES.items()]
    if summary["expected_accuracy"].notna().any():
        percent = MEASURES["accuracy"].show
        columns.append(Column("Own estimate %", summary["expected_accuracy"], percent))
    columns.append(Column("Fit (s)", summary["fit_seconds"], "{:.3f}".format))
    columns.append(Column("Predict (s)", summary["predict_seconds"], "{:.3f}".format))
    return Table(columns)


def _by_dataset(study: Study) -> Table:
    measure, compared = MEASURES[study.measure], study.comparison
    table = study.table()[[*compared.ranks.index, *compared.unranked]]
    best = _is_best(table, measure)
    names = Column("Data set", table.index.to_series(name="dataset"))
    return Table([names, *(Column(r, table[r], measure.show, best[r]) for r in table)])


def _pairs(study: Study) -> Table:
    pairs, gain = study.comparison.pairs, partial(MEASURES[study.measure].show, sign="+")
    statistic = ("t", "{:.2f}") if study.comparison.over_folds else ("W-", "{:g}")
    return Table(
        [
            *(Column(name.title(), pairs[name]) for name in ("rule", "against")),
            *(Column(name.title(), pairs[name], str) for name in ("wins", "ties", "losses")),
            Column("Mean gain", pairs["mean_gain"], gain),
            Column("Median gain", pairs["median_gain"], gain),
            Column(statistic[0], pairs["statistic"], statistic[1].format),
            Column("p", pairs["p"], show_p),
            Column("Holm p", pairs["p_holm"], show_p, pairs["p_holm"] < ALPHA),
        ]
    )


def _datasets(study: Study) -> Table:
    used = study.datasets[study.datasets["error"].isna()]
    sizes = ("rows", "columns", "classes", "folds")
    return Table(
        [
            Column("Data set", used["dataset"]),
            *(Column(name.title(), used[name], "{:,.0f}".format) for name in sizes),
            *(Column(name.title(), used[name]) for name in ("target", "notes")),
        ]
    )


def _failures(study: Study) -> Table:
    by_cause = study.failures.groupby(["dataset", "rule", "error"], sort=False, dropna=False)
    failures = by_cause["fold"].count().rename("folds").reset_index()
    return Table(
        [
            Column("Data set", failures["dataset"]),
            Column("Rule", failures["rule"]),
            Column("Folds", failures["folds"].where(failures["folds"] > 0), "{:.0f}".format),
            Column("Reason", failures["error"]),
        ]
    )


def _best(values: pd.Series, measure: Measure) -> Column:
    best = _is_best(values.to_frame().T, measure).iloc[0]
    return Column(measure.title, values, measure.show, best)


def _is_best(table: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """Mark the best of each row as displayed, so that figures that look equal are marked alike."""
    shown = (table * measure.factor).round(measure.decimals)
    best = shown.min(axis=1) if measure.lower_is_better else shown.max(axis=1)
    return shown.eq(best, axis=0) & (table.shape[1] > 1)


def _cells(column: Column) -> list[Cell]:
    strong = [False] * len(column.values) if column.strong is None else column.strong
    show = column.show or str
    return [
        Cell(MISSING if pd.isna(value) else show(value), column.show is not None, bool(marked))
        for value, marked in zip(column.values, strong, strict=True)
    ]


def _latex(cell: Cell) -> str:
    text = cell.text.translate(_LATEX)
    return rf"\textbf{{{text}}}" if cell.strong else text
