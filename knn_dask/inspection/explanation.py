"""The training rows behind each answer, and the columns in which they are near the query."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.model import Model, RowFinder
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import encode, predict_rows
from knn_dask.engine.row_metadata import RowIds
from knn_dask.engine.statistics import N_QUANTILES, FeatureStatistics
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.running import gather
from knn_dask.tables.schema import Schema
from knn_dask.tables.targets import Target

MAX_NAMED_COLUMNS = 3
#: Two random rows are this far apart in rank on average.
MEAN_RANK_DIFFERENCE = 1 / 3


@dataclass(frozen=True)
class Explainer:
    """Describes the rows that an answer lists. It is small enough to be sent to workers."""

    schema: Schema
    target: Target
    statistics: FeatureStatistics
    ids: RowIds | None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(model.schema, model.target, model.statistics, model.ids)

    def describe(self, queries: FloatArray, answer: Answer, neighbors: Rows) -> dict[str, Any]:
        """Columns with an element for each row that the answer lists, query by query.

        `neighbors` holds those training rows, in the order of their numbers.
        """
        is_listed = answer["neighbor_row"] >= 0
        query, numbers = np.nonzero(is_listed)[0], answer["neighbor_row"][is_listed]
        columns: dict[str, Any] = {"row": numbers}
        if self.ids is not None:
            columns["id"] = self.ids.lookup(numbers)
        listed = _rows_numbered(neighbors, numbers)
        near_in = self._near_in(queries[query], listed.values)
        return columns | {
            "label": self.target.decode(listed.label),
            "distance": answer["neighbor_distance"][is_listed],
            "weight": answer["neighbor_weight"][is_listed],
            "near_in": pa.array(near_in, pa.string()),
        }

    def _near_in(self, queries: FloatArray, neighbors: FloatArray) -> NDArray[np.object_]:
        """For each pair of encoded rows, the names of the columns that most make them near.

        A column scores its importance, times how much more alike the two rows are in it than the
        query and a random training row would be. This works in any learned space.
        """
        columns, statistics = self.schema.columns, self.statistics
        n_numeric = self.schema.layout.numeric
        gains = np.zeros((len(queries), len(columns)))
        for j in np.flatnonzero(statistics.importances):
            gain = _gain_in_rank if j < n_numeric else _gain_in_category
            column = self.schema.features[j].column
            weight = statistics.importances[j] / len(self.schema.feature_indices[column])
            gains[:, column] += weight * gain(
                statistics.quantiles[j], queries[:, j], neighbors[:, j]
            )
        best = np.argsort(-gains.round(12), axis=1, kind="stable")[:, :MAX_NAMED_COLUMNS]
        best[np.take_along_axis(gains, best, 1) <= 0] = -1
        choices, choice = np.unique(best, axis=0, return_inverse=True)
        texts = [", ".join(columns[j].name for j in row if j >= 0) for row in choices.tolist()]
        return np.array(texts, object)[choice.ravel()]


def explanation_table(model: Model, table: Any, n_rows: int) -> pd.DataFrame:
    """A row for each query of the `table` and each of its `n_rows` heaviest neighbours."""
    queries = encode(model.schema, table)
    answer = predict_rows(model, queries, Outputs(n_heaviest=n_rows))
    (neighbors,) = gather([RowFinder(model.rows).task(answer["neighbor_row"])])
    described = Explainer.from_model(model).describe(queries.values, answer, neighbors)
    query = np.nonzero(answer["neighbor_row"] >= 0)[0]
    columns = {"query": query, "prediction": answer["prediction"][query]}
    for name, cells in described.items():
        is_arrow = isinstance(cells, pa.Array)
        columns[name] = cells.to_pandas(integer_object_nulls=True) if is_arrow else cells
    # The query's cells are taken as given, so that a category which training lacked still shows.
    given = pd.DataFrame(table).iloc[query].reset_index(drop=True)
    given.columns = [column.name for column in model.schema.columns]
    listed = _rows_numbered(neighbors, described["row"])
    for name, cells in model.schema.decode(listed.values).items():
        columns |= {f"query_{name}": given[name], f"neighbor_{name}": cells}
    return pd.DataFrame(columns)


def _rows_numbered(rows: Rows, numbers: NDArray[np.int64]) -> Rows:
    return rows[np.searchsorted(rows.number, numbers)]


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
