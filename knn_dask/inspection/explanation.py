"""The training rows behind each answer, their adjusted labels, and where they are near."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.wording import amount
from knn_dask.engine.baseline import OutputDecoder, adjust
from knn_dask.engine.model import Model, RowFinder
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import encode, predict_rows
from knn_dask.engine.row_metadata import RowIds
from knn_dask.engine.statistics import N_QUANTILES
from knn_dask.inspection.walks import Walker, column_orders, map_blocks
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import gather
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target

N_ROWS_SHOWN = 5
MAX_NAMED_COLUMNS = 3
#: Two random rows are this far apart in rank on average.
MEAN_RANK_DIFFERENCE = 1 / 3
#: A label is not said to be adjusted for a column with less than this share of the largest amount.
MIN_RELATIVE_AMOUNT = 0.01
#: Gains are compared rounded, so that equal ones come in the order of their columns.
GAIN_DECIMALS = 12


def predicted_elements(answer: Answer) -> IntArray:
    """For each query, the position of its likeliest class, or 0 for a number."""
    if "proba" in answer:
        return np.asarray(answer["proba"].argmax(axis=1))
    return np.zeros(len(answer["prediction"]), np.int64)


def answer_and_baseline(answer: Answer, elements: IntArray) -> tuple[FloatArray, FloatArray]:
    """Each query's number, or the probability of the class in `elements`; and its baseline."""
    value = _pick(answer["proba"], elements) if "proba" in answer else answer["prediction"]
    return value, _pick(answer["baseline"], elements)


def _pick(answers: FloatArray, elements: IntArray) -> FloatArray:
    return answers[np.arange(len(answers)), elements]


@dataclass(frozen=True)
class Explainer:
    """Describes the rows that an answer lists. It is small enough to be sent to workers."""

    schema: Schema
    target: Target
    #: For each feature: its training quantiles, and its column's share of the distance.
    quantiles: FloatArray
    distance_shares: FloatArray
    ids: RowIds | None
    #: None if the model has no baseline.
    decoder: OutputDecoder | None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        statistics = model.statistics
        # Without a baseline, a model's importances are its columns' shares of the distance.
        shares, decoder = statistics.importances, None
        if model.baseline is not None and model.distance_shares is not None:
            shares = model.distance_shares[model.schema.column_of_feature]
            decoder = model.baseline.decoder
        return cls(model.schema, model.target, statistics.quantiles, shares, model.ids, decoder)

    def describe(
        self, queries: FloatArray, answer: Answer, elements: IntArray, neighbors: Rows
    ) -> dict[str, Any]:
        """Columns with an element for each row that the answer lists, query by query.

        `elements` says for each query which class is explained, or is 0 for a number. `neighbors`
        holds the listed training rows, in the order of their numbers.
        """
        is_listed = answer["neighbor_row"] >= 0
        query, listed = _listed_rows(answer, neighbors)
        columns: dict[str, Any] = {"row": listed.number}
        if self.ids is not None:
            columns["id"] = self.ids.lookup(listed.number)
        columns |= {
            "label": self.target.decode(listed.label),
            "distance": answer["neighbor_distance"][is_listed],
            "weight": answer["neighbor_weight"][is_listed],
            "near_in": pa.array(self._near_in(queries[query], listed.values), pa.string()),
        }
        if self.decoder is not None:
            own_baseline = self.decoder.answers(listed.baseline_or_empty, self.target)
            adjusted = adjust(listed.label, own_baseline, answer["baseline"][query], self.target)
            columns["adjusted"] = _pick(adjusted, elements[query])
        return columns

    def _near_in(self, queries: FloatArray, neighbors: FloatArray) -> NDArray[np.object_]:
        """For each pair of encoded rows, the names of the columns that most make them near.

        A column scores its share of the distance, times how much more alike the two rows are in it
        than the query and a random training row would be. This works in any learned space.
        """
        columns = self.schema.columns
        n_numeric = self.schema.layout.numeric
        gains = np.zeros((len(queries), len(columns)))
        for j in np.flatnonzero(self.distance_shares):
            gain = _gain_in_rank if j < n_numeric else _gain_in_category
            column = self.schema.features[j].column
            weight = self.distance_shares[j] / len(self.schema.feature_indices[column])
            gains[:, column] += weight * gain(self.quantiles[j], queries[:, j], neighbors[:, j])
        best = np.argsort(-gains.round(GAIN_DECIMALS), axis=1, kind="stable")[:, :MAX_NAMED_COLUMNS]
        best[np.take_along_axis(gains, best, 1) <= 0] = -1
        choices, choice = np.unique(best, axis=0, return_inverse=True)
        texts = [", ".join(columns[j].name for j in row if j >= 0) for row in choices.tolist()]
        return np.array(texts, object)[choice.ravel()]


class Adjustment(NamedTuple):
    """How much of the change from a row's label to its adjusted label is due to one column."""

    #: The column's position in the schema.
    column: int
    amount: float


@dataclass(frozen=True)
class Comparables:
    """The rows that an answer lists. All but `elements` have an entry for each, query by query."""

    #: For each query, the class that is explained, or 0 for a number.
    elements: IntArray
    query: IntArray
    rows: Rows
    #: What `Explainer.describe` gives.
    described: dict[str, Any]
    #: The largest first. All are empty if the model has no baseline, or a constant one.
    adjustments: list[list[Adjustment]]

    @classmethod
    def from_answer(cls, model: Model, queries: FloatArray, answer: Answer) -> Self:
        """The answer must have been made with `Outputs.n_heaviest`."""
        elements = predicted_elements(answer)
        (neighbors,) = gather([RowFinder(model.rows).task(answer["neighbor_row"])])
        described = Explainer.from_model(model).describe(queries, answer, elements, neighbors)
        query, rows = _listed_rows(answer, neighbors)
        adjustments: list[list[Adjustment]] = [[] for _ in query]
        if model.baseline is not None and model.baseline.models:
            labels = model.target.true_answers(rows.label)
            own_baseline = model.baseline.decoder.answers(rows.baseline_or_empty, model.target)
            amounts = map_blocks(
                Walker.from_model(model),
                _adjustment_amounts,
                rows.values,
                queries[query],
                labels - own_baseline,
                elements[query],
            )
            amounts[described["adjusted"] == _pick(labels, elements[query])] = 0.0
            adjustments = _largest_adjustments(amounts)
        return cls(elements, query, rows, described, adjustments)


def _adjustment_amounts(
    walker: Walker, rows: FloatArray, queries: FloatArray, residuals: FloatArray, elements: IntArray
) -> FloatArray:
    """(pairs, columns): what each column does to the adjusted label, from a row to its query.

    They miss a part of the adjustment, which is due to no column: a row's residual comes from the
    models that did not see it, and a walk runs them all.
    """
    amounts = np.empty((len(rows), walker.n_columns))
    orders = np.broadcast_to(column_orders(1, walker.n_columns), amounts.shape)
    for batch in walker.batches(len(rows)):
        effects = walker.effects(rows[batch], queries[batch], orders[batch], residuals[batch])
        amounts[batch] = effects[np.arange(len(effects)), :, elements[batch]]
    return amounts


def _largest_adjustments(amounts: FloatArray) -> list[list[Adjustment]]:
    largest = np.argsort(-np.abs(amounts), axis=1, kind="stable")[:, :MAX_NAMED_COLUMNS]
    by_row = zip(largest.tolist(), np.take_along_axis(amounts, largest, 1).tolist(), strict=True)
    return [
        [
            Adjustment(column, value)
            for column, value in zip(columns, values, strict=True)
            if abs(value) > MIN_RELATIVE_AMOUNT * abs(values[0])
        ]
        for columns, values in by_row
    ]


def explanation_table(model: Model, table: Any, n_rows: int) -> pd.DataFrame:
    """A row for each query of the `table` and each of its `n_rows` heaviest neighbours."""
    queries = encode(model.schema, table)
    answer = predict_rows(model, queries, Outputs(n_heaviest=min(n_rows, model.n_rows)))
    comparables = Comparables.from_answer(model, queries.values, answer)
    query = comparables.query
    columns = {"query": query, "prediction": answer["prediction"][query]}
    if model.baseline is not None:
        value, baseline = answer_and_baseline(answer, comparables.elements)
        columns |= {"answer": value[query], "baseline": baseline[query]}
    described = dict(comparables.described)
    if model.baseline is not None:
        texts = [_as_text(model.schema, named) for named in comparables.adjustments]
        described["adjusted_for"] = pa.array(texts, pa.string())
    for name, cells in described.items():
        is_arrow = isinstance(cells, pa.Array)
        columns[name] = cells.to_pandas(integer_object_nulls=True) if is_arrow else cells
    given = given_cells(model.schema, table).iloc[query].reset_index(drop=True)
    for name, cells in model.schema.decode(comparables.rows.values).items():
        columns |= {f"query_{name}": given[name], f"neighbor_{name}": cells}
    return pd.DataFrame(columns)


def given_cells(schema: Schema, table: Any) -> pd.DataFrame:
    """The queries' cells as given, so that a category which training lacked still shows."""
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table).infer_objects()
    return frame.set_axis(schema.names, axis=1)


def _as_text(schema: Schema, adjustments: list[Adjustment]) -> str:
    return "; ".join(
        f"{schema.columns[one.column].name} {amount(one.amount, '+')}" for one in adjustments
    )


def _listed_rows(answer: Answer, neighbors: Rows) -> tuple[IntArray, Rows]:
    """For each row that the answer lists, query by query: its query, and the row itself."""
    query, rank = np.nonzero(answer["neighbor_row"] >= 0)
    return query, neighbors[np.searchsorted(neighbors.number, answer["neighbor_row"][query, rank])]


def _gain_in_rank(quantiles: FloatArray, query: FloatArray, neighbor: FloatArray) -> FloatArray:
    """How much nearer in rank the neighbour is than a random row; 0 if a value is missing."""
    present = quantiles[~np.isnan(quantiles)]
    if not len(present):
        return np.zeros(len(query))
    distinct, counts = np.unique(present, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(present)
    expected = np.abs(ranks[:, None] - ranks) @ counts / len(present)
    difference = np.abs(np.interp(query, distinct, ranks) - np.interp(neighbor, distinct, ranks))
    gain = (np.interp(query, distinct, expected) - difference) / MEAN_RANK_DIFFERENCE
    return np.where(np.isnan(query) | np.isnan(neighbor), 0.0, gain)


def _gain_in_category(quantiles: FloatArray, query: FloatArray, neighbor: FloatArray) -> FloatArray:
    """The share of rows outside the query's category, if the neighbour is in it; else 0."""
    n_equal = np.searchsorted(quantiles, query, "right") - np.searchsorted(quantiles, query)
    return np.where(query == neighbor, 1 - n_equal / N_QUANTILES, 0.0)
