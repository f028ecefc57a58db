"""The page that explains single answers to a reader who knows no statistics. Each is a *case*."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import TOTAL_WEIGHT, Outputs
from knn_dask.engine.predict import encode, predict_rows
from knn_dask.inspection.conformal import ConformalIntervals
from knn_dask.inspection.contributions import BASE_VALUE, COLUMNS, NEIGHBORS, Contributor
from knn_dask.inspection.decisions import has_class_weights
from knn_dask.inspection.explanation import N_ROWS_SHOWN, Comparables, given_cells
from knn_dask.inspection.familiarity import Familiarity
from knn_dask.inspection.report.case_text import (
    AnswerFormat,
    cell_text,
    probability_text,
    shortened,
)
from knn_dask.inspection.report.page import render
from knn_dask.tables.columns.base import Column
from knn_dask.tables.columns.number import NumberColumn

#: So many cases make a file of about 10 MB, which a browser still opens and prints.
MAX_CASES = 1000
#: With these limits a case fits on a printed page.
MAX_CONTRIBUTIONS_SHOWN = 8
MAX_COLUMNS_SHOWN = 20
MAX_OTHER_CLASSES_SHOWN = 3
COVERAGE = 0.9
#: A weight or a probability under this would be shown as 0.0%.
MIN_SHOWN_SHARE = 0.0005


class ContributionLine(NamedTuple):
    """A step from the base value to the answer."""

    name: str
    cell: str
    change: str
    #: The signed length of its bar, from -1 to 1.
    length: float


class ShownComparable(NamedTuple):
    title: str
    label: str
    weight: str
    #: These are empty if the model adjusts no labels. The first is what no named column explains.
    other_adjustment: str
    adjusted: str
    effect: str


class ComparedColumn(NamedTuple):
    name: str
    query_cell: str
    #: For each comparable: its cell, and any adjustment for this column.
    cells: list[tuple[str, str]]


class Case(NamedTuple):
    """The texts about one answer."""

    title: str
    #: The predicted class or number, and that number or the class's probability.
    prediction: str
    answer: str
    #: The next likeliest classes, each with its probability.
    other_classes: list[tuple[str, str]]
    interval: list[str]
    is_unfamiliar: bool
    #: These four are empty if the model has no baseline.
    contributions: list[ContributionLine]
    base_value: str
    baseline: str
    neighbors: ContributionLine | None
    comparables: list[ShownComparable]
    columns: list[ComparedColumn]
    #: The weight of the rows shown, of the others, and of the baseline. Each is empty for none.
    shown_weight: str
    other_weight: str
    baseline_weight: str
    #: What the rows that are not shown add to the answer.
    other_effect: str


def check_case_count(n_rows: int) -> None:
    if n_rows > MAX_CASES:
        raise InputError(
            f"A page explains at most {MAX_CASES:,} rows; choose fewer. For more, use "
            "predict --explain and --contributions, or the methods explain and contributions."
        )


def explanation_page(model: Model, table: Any, titles: Sequence[str]) -> bytes:
    """A self-contained HTML page with a case for each row of the `table`."""
    if not len(table):
        raise InputError("X has no rows to explain.")
    writer = CaseWriter.from_table(model, table)
    return render(
        "explanation.html",
        cases=[writer.case(query, title) for query, title in enumerate(titles)],
        target=model.origin.target,
        has_classes=bool(model.target.n_classes),
        has_class_weights=has_class_weights(model.target),
        is_adjusted=writer.is_adjusted,
        coverage=f"{COVERAGE:.0%}",
        n_columns=len(model.schema.columns),
        past_cases=counted(model.n_rows, "past case"),
        fitted_on=model.origin.fitted_on,
    )


@dataclass(frozen=True)
class CaseWriter:
    """All that was computed about some queries, and its wording for each."""

    model: Model
    format: AnswerFormat
    answer: Answer
    comparables: Comparables
    #: The cells of the queries, and of the comparables. The latter lack columns of free text.
    query_cells: pd.DataFrame
    comparable_cells: pd.DataFrame
    #: What `Contributor.split` gives. This and the next two are None if the model cannot say.
    parts: Answer | None
    bounds: FloatArray | None
    is_unfamiliar: Sequence[bool] | None

    @classmethod
    def from_table(cls, model: Model, table: Any) -> Self:
        queries = encode(model.schema, table)
        is_measured = model.neighborhoods is not None
        has_intervals = is_measured and not model.target.n_classes
        outputs = Outputs(
            nearest_distance=True, disagreement=has_intervals, n_heaviest=N_ROWS_SHOWN
        )
        answer = predict_rows(model, queries, outputs)
        comparables = Comparables.from_answer(model, queries.values, answer)
        parts = bounds = is_unfamiliar = None
        if model.baseline is not None:
            parts = Contributor.from_model(model).split(
                queries.values, answer, comparables.elements
            )
        if has_intervals:
            bounds = ConformalIntervals.fit(model, COVERAGE).bounds(queries.values, answer)
        if is_measured:
            familiarity = Familiarity.from_model(model)
            is_unfamiliar = familiarity.unfamiliar(queries.values, answer).tolist()
        return cls(
            model=model,
            format=AnswerFormat.from_model(model),
            answer=answer,
            comparables=comparables,
            query_cells=given_cells(model.schema, table),
            comparable_cells=model.schema.decode(comparables.rows.values),
            parts=parts,
            bounds=bounds,
            is_unfamiliar=is_unfamiliar,
        )

    @property
    def is_adjusted(self) -> bool:
        return self.model.baseline is not None and bool(self.model.baseline.models)

    def case(self, query: int, title: str) -> Case:
        element = int(self.comparables.elements[query])
        entries = np.flatnonzero(self.comparables.query == query).tolist()
        prediction, answer = self._prediction(query, element)
        shown_weight = float(self.comparables.described["weight"][entries].sum())
        total_weight = float(self.answer[TOTAL_WEIGHT][query])
        lines: list[ContributionLine] = []
        base_value = baseline = other_effect = ""
        neighbors = None
        if self.parts is not None:
            *lines, neighbors = self._contributions(self.parts, query)
            base_value = self.format.value(self.parts[BASE_VALUE][query])
            baseline = self.format.value(self.answer["baseline"][query, element])
            shown_effect = sum(self._effect(entry) for entry in entries)
            other_effect = self.format.change(self.parts[NEIGHBORS][query] - shown_effect)
        return Case(
            title=title,
            prediction=prediction,
            answer=answer,
            other_classes=self._other_classes(query, element),
            interval=self._interval(query),
            is_unfamiliar=bool(self.is_unfamiliar and self.is_unfamiliar[query]),
            contributions=lines,
            base_value=base_value,
            baseline=baseline,
            neighbors=neighbors,
            comparables=[self._comparable(entry) for entry in entries],
            columns=self._compared_columns(query, entries),
            shown_weight=_share_text(shown_weight) if shown_weight else "",
            other_weight=_share_if_any(total_weight - shown_weight),
            baseline_weight="" if self.parts is None else _share_if_any(1 - total_weight),
            other_effect=other_effect,
        )

    def _prediction(self, query: int, element: int) -> tuple[str, str]:
        prediction = self._label_text(self.answer["prediction"][query])
        if not self.format.is_probability:
            return prediction, prediction
        return prediction, probability_text(self.answer["proba"][query, element])

    def _label_text(self, label: Any) -> str:
        return shortened(str(label)) if self.format.is_probability else self.format.value(label)

    def _other_classes(self, query: int, element: int) -> list[tuple[str, str]]:
        if not self.format.is_probability:
            return []
        proba = self.answer["proba"][query]
        likeliest = np.argsort(-proba, kind="stable")[: MAX_OTHER_CLASSES_SHOWN + 1]
        return [
            (self._label_text(self.model.classes[other]), f"{proba[other]:.1%}")
            for other in likeliest
            if other != element and proba[other] >= MIN_SHOWN_SHARE
        ]

    def _interval(self, query: int) -> list[str]:
        if self.bounds is None or not np.isfinite(self.bounds[query]).all():
            return []
        return [self.format.value(bound) for bound in self.bounds[query]]

    def _contributions(self, parts: Answer, query: int) -> list[ContributionLine]:
        """The largest, then the sum of the others, and last the neighbours' part."""
        by_column, columns = parts[COLUMNS][query], self.model.schema.columns
        largest = np.argsort(-np.abs(by_column), kind="stable")[:MAX_CONTRIBUTIONS_SHOWN]
        shown = [j for j in largest if not self.format.rounds_to_zero(by_column[j])]
        steps = [
            (_column_title(columns[j]), cell_text(self.query_cells.iat[query, j]), by_column[j])
            for j in shown
        ]
        if self.is_adjusted and (n_others := len(columns) - len(shown)):
            name = counted(n_others, "other detail") if shown else "All the details"
            steps.append((name, "", np.delete(by_column, shown).sum()))
        steps.append(("Similar past cases", "", parts[NEIGHBORS][query]))
        longest = max(abs(change) for _, _, change in steps) or 1.0
        return [
            ContributionLine(name, cell, self.format.change(change), float(change / longest))
            for name, cell, change in steps
        ]

    def _effect(self, entry: int) -> float:
        """What one comparable adds to its query's baseline."""
        described, query = self.comparables.described, self.comparables.query[entry]
        baseline = self.answer["baseline"][query, self.comparables.elements[query]]
        return float(described["weight"][entry] * (described["adjusted"][entry] - baseline))

    def _comparable(self, entry: int) -> ShownComparable:
        described = self.comparables.described
        identifier = described["id"][entry].as_py() if "id" in described else None
        name = f"No. {described['row'][entry]}" if identifier is None else str(identifier)
        shown = ShownComparable(
            title=shortened(name),
            label=self._label_text(described["label"][entry]),
            weight=_share_text(described["weight"][entry]),
            other_adjustment="",
            adjusted="",
            effect="",
        )
        if not self.is_adjusted:
            return shown
        return shown._replace(
            other_adjustment=self._adjustment_text(self._other_adjustment(entry)),
            adjusted=self.format.value(described["adjusted"][entry]),
            effect=self.format.change(self._effect(entry)),
        )

    def _other_adjustment(self, entry: int) -> float:
        """With the named adjustments, it leads from a comparable's label to its adjusted value."""
        comparables = self.comparables
        label = comparables.rows.label[entry]
        if self.format.is_probability:
            label = float(label == comparables.elements[comparables.query[entry]])
        named = sum(one.amount for one in comparables.adjustments[entry])
        return float(comparables.described["adjusted"][entry] - label - named)

    def _adjustment_text(self, change: float) -> str:
        return "" if self.format.rounds_to_zero(change) else self.format.change(change)

    def _compared_columns(self, query: int, entries: list[int]) -> list[ComparedColumn]:
        """Those that were adjusted for, and those that count most in the distance or the answer."""
        model = self.model
        priority = np.zeros(len(model.schema.columns))
        if model.distance_shares is not None:
            priority += model.distance_shares
        if self.parts is not None:
            sizes = np.abs(self.parts[COLUMNS][query])
            priority += sizes / (sizes.sum() or 1.0)
        amounts = [dict(self.comparables.adjustments[entry]) for entry in entries]
        is_named = np.isin(np.arange(len(priority)), [j for named in amounts for j in named])
        shown = np.lexsort((-priority, ~is_named))[:MAX_COLUMNS_SHOWN]
        compared = []
        for j in shown[np.argsort(-priority[shown], kind="stable")]:
            column = model.schema.columns[j]
            cells = ["not kept"] * len(entries)
            if column.name in self.comparable_cells:
                cells = list(map(cell_text, self.comparable_cells[column.name].iloc[entries]))
            query_cell = cell_text(self.query_cells.iat[query, j])
            changes = [self._adjustment_text(named.get(j, 0.0)) for named in amounts]
            pairs = list(zip(cells, changes, strict=True))
            compared.append(ComparedColumn(_column_title(column), query_cell, pairs))
        return compared


def _column_title(column: Column) -> str:
    unit = column.unit if isinstance(column, NumberColumn) else ""
    return shortened(column.name) + (f" ({unit})" if unit else "")


def _share_text(share: float) -> str:
    return "under 0.1%" if 0 < share < MIN_SHOWN_SHARE else f"{share:.1%}"


def _share_if_any(share: float) -> str:
    return f"{share:.1%}" if abs(share) >= MIN_SHOWN_SHARE else ""
