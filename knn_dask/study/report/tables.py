"""The tables of a study, each as exact CSV and as rounded text for the page and for LaTeX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from knn_dask.study.result import Study
from knn_dask.study.scores import EXPECTED
from knn_dask.study.statistics import ALPHA
from knn_dask.tables.formats.safe_csv import csv_bytes
from knn_dask.validation.measures import MEASURES, Measure, measures_of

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


class ShownColumn(NamedTuple):
    """A column's heading and values; ``show`` rounds a number, and is None for text."""

    title: str
    values: pd.Series
    show: Callable[[Any], str] | None = None
    strong: pd.Series | None = None


class ShownCell(NamedTuple):
    """A value as the reader sees it."""

    text: str
    numeric: bool
    strong: bool


@dataclass(frozen=True)
class ShownTable:
    """Columns under the names of their values, which are the names that the CSV file uses."""

    columns: list[ShownColumn]

    def rows(self) -> list[tuple[ShownCell, ...]]:
        """The body of the table as displayed."""
        return list(zip(*map(_cells, self.columns), strict=True))

    def to_csv(self) -> bytes:
        """Unrounded values in their stored units."""
        arrays = [pa.Array.from_pandas(column.values) for column in self.columns]
        return csv_bytes(pa.table(arrays, [str(column.values.name) for column in self.columns]))

    def to_latex(self) -> str:
        """A ``tabular`` that needs no package."""
        alignment = "".join("r" if column.show else "l" for column in self.columns)
        head = [ShownCell(column.title, False, False) for column in self.columns]
        first, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [head, *self.rows()])
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", first, r"\hline", *body]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def study_tables(study: Study) -> dict[str, ShownTable]:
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


def summary_table(study: Study) -> ShownTable:
    """One row a rule, best first."""
    summary = study.summary.reset_index()
    columns = [ShownColumn("Rule", summary["rule"]), _best(summary["mean_rank"], _RANK)]
    columns += [_best(summary[name], measure) for name, measure in measures_of(study.task).items()]
    estimated = MEASURES[EXPECTED[study.task]]
    if (expected := summary[f"expected_{EXPECTED[study.task]}"]).notna().any():
        columns.append(
            ShownColumn(f"Own estimate {estimated.unit}".strip(), expected, estimated.show)
        )
    columns.append(ShownColumn("Fit (s)", summary["fit_seconds"], "{:.3f}".format))
    columns.append(ShownColumn("Predict (s)", summary["predict_seconds"], "{:.3f}".format))
    return ShownTable(columns)


def _by_dataset(study: Study) -> ShownTable:
    measure, compared = MEASURES[study.measure], study.comparison
    table = study.table()[[*compared.ranks.index, *compared.unranked]]
    best = _is_best(table, measure)
    names = ShownColumn("Data set", table.index.to_series(name="dataset"))
    return ShownTable([names, *(ShownColumn(r, table[r], measure.show, best[r]) for r in table)])


def _pairs(study: Study) -> ShownTable:
    pairs, gain = study.comparison.pairs, partial(MEASURES[study.measure].show, sign="+")
    statistic = ("t", "{:.2f}") if study.comparison.over_folds else ("W-", "{:g}")
    return ShownTable(
        [
            *(ShownColumn(name.title(), pairs[name]) for name in ("rule", "against")),
            *(ShownColumn(name.title(), pairs[name], str) for name in ("wins", "ties", "losses")),
            ShownColumn("Mean gain", pairs["mean_gain"], gain),
            ShownColumn("Median gain", pairs["median_gain"], gain),
            ShownColumn(statistic[0], pairs["statistic"], statistic[1].format),
            ShownColumn("p", pairs["p"], show_p),
            ShownColumn("Holm p", pairs["p_holm"], show_p, pairs["p_holm"] < ALPHA),
        ]
    )


def _datasets(study: Study) -> ShownTable:
    used = study.datasets[study.datasets["error"].isna()]
    sizes = [name for name in ("rows", "columns", "classes", "folds") if used[name].notna().any()]
    return ShownTable(
        [
            ShownColumn("Data set", used["dataset"]),
            *(ShownColumn(name.title(), used[name], "{:,.0f}".format) for name in sizes),
            *(ShownColumn(name.title(), used[name]) for name in ("target", "notes")),
        ]
    )


def _failures(study: Study) -> ShownTable:
    by_cause = study.failures.groupby(["dataset", "rule", "error"], sort=False, dropna=False)
    failures = by_cause["fold"].count().rename("folds").reset_index()
    return ShownTable(
        [
            ShownColumn("Data set", failures["dataset"]),
            ShownColumn("Rule", failures["rule"]),
            ShownColumn("Folds", failures["folds"].where(failures["folds"] > 0), "{:.0f}".format),
            ShownColumn("Reason", failures["error"]),
        ]
    )


def _best(values: pd.Series, measure: Measure) -> ShownColumn:
    best = _is_best(values.to_frame().T, measure).iloc[0]
    return ShownColumn(measure.title, values, measure.show, best)


def _is_best(table: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """Mark the best of each row as displayed, so that figures that look equal are marked alike."""
    shown = table.map(lambda score: float(measure.show(score).replace(",", ""))).astype(float)
    best = shown.min(axis=1) if measure.lower_is_better else shown.max(axis=1)
    return shown.eq(best, axis=0) & (table.shape[1] > 1)


def _cells(column: ShownColumn) -> list[ShownCell]:
    strong = [False] * len(column.values) if column.strong is None else column.strong
    show = column.show or str
    return [
        ShownCell(MISSING if pd.isna(value) else show(value), column.show is not None, bool(marked))
        for value, marked in zip(column.values, strong, strict=True)
    ]


def _latex(cell: ShownCell) -> str:
    text = cell.text.translate(_LATEX)
    return rf"\textbf{{{text}}}" if cell.strong else text
