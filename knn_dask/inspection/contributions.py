"""Splitting each answer into a base value, a part for each column, and the neighbours' part."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.model import Model
from knn_dask.engine.outputs import Outputs
from knn_dask.engine.predict import encode, predict_rows
from knn_dask.inspection.background import Background
from knn_dask.inspection.explanation import answer_and_baseline, predicted_elements
from knn_dask.inspection.walks import Walker, column_orders, map_blocks
from knn_dask.tables.names import unused_name

BASE_VALUE = "base_value"
NEIGHBORS = "neighbors"
COLUMNS = "columns"
#: The background has as many rows as hold this many cells, which keeps the time of a query level.
BACKGROUND_CELLS = 110
MIN_BACKGROUND_ROWS = 5
MAX_BACKGROUND_ROWS = 32
#: Few columns often interact in threes or more, so a narrow table is also walked in each order
#: rotated by half. That gains more than a background of twice the size.
MAX_NARROW_COLUMNS = 8


@dataclass(frozen=True)
class Contributor:
    """Estimates the baseline's Shapley values. It is small enough to be sent to workers."""

    walker: Walker
    #: None if the baseline is constant.
    background: Background | None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        require_baseline(model)
        walker = Walker.from_model(model)
        if not walker.baseline.models:
            return cls(walker, None)
        n_rows = BACKGROUND_CELLS // walker.n_columns
        n_rows = min(max(n_rows, MIN_BACKGROUND_ROWS), MAX_BACKGROUND_ROWS)
        return cls(walker, Background.fit(walker, model.training_dataset(), n_rows))

    def split(self, queries: FloatArray, answer: Answer, elements: IntArray) -> Answer:
        """`COLUMNS`, (queries, columns), `BASE_VALUE` and `NEIGHBORS`, which sum to the answer.

        `elements` says for each encoded query which class is explained, or is 0 for a number.
        """
        value, baseline = answer_and_baseline(answer, elements)
        by_column = np.zeros((len(queries), self.walker.n_columns))
        base_value = baseline
        if (background := self.background) is not None:
            base_value = background.base_values[elements]
            shapley_values = partial(_shapley_values, background=background)
            by_column = map_blocks(self.walker, shapley_values, queries, elements)
        return {COLUMNS: by_column, BASE_VALUE: base_value, NEIGHBORS: value - baseline}


def require_baseline(model: Model) -> None:
    if model.baseline is not None:
        return
    if model.distance_shares is not None:  # Only the automatic rule learns them.
        raise InputError(
            "Contributions need a baseline, and this model has none: it was saved by "
            "knn-dask 0.1 or 0.2. Refit it."
        )
    raise InputError(
        "Contributions need a model of the automatic rule, and this one has a single rule; "
        "fit without --rule and -k, or use --explain for the rows behind each answer."
    )


def _shapley_values(
    walker: Walker, queries: FloatArray, elements: IntArray, background: Background
) -> FloatArray:
    """The weighted mean effects of walking to each query from its background rows."""
    n_columns, n_rows = walker.n_columns, background.chosen.shape[1]
    rotations = [0, n_columns // 2] if n_columns <= MAX_NARROW_COLUMNS else [0]
    orders = np.vstack([(column_orders(n_rows, n_columns) + by) % n_columns for by in rotations])
    slot = np.tile(np.arange(n_rows), len(rotations))
    values = np.empty((len(queries), n_columns))
    for batch in walker.batches(len(queries), len(orders)):
        own = elements[batch]
        effects = walker.effects(
            starts=background.candidates[background.chosen[own][:, slot].ravel()],
            ends=np.repeat(queries[batch], len(orders), axis=0),
            orders=np.tile(orders, (len(own), 1)),
        )
        effects = effects.reshape(len(own), len(orders), n_columns, walker.target.width)
        explained = effects[np.arange(len(own)), :, :, own]
        values[batch] = 0.0
        for walk, weights in enumerate(background.weights[own][:, slot].T):
            # Summed in one order, so that a row's result does not depend on its block.
            values[batch] += weights[:, None] * explained[:, walk] / len(rotations)
    return values


def contribution_table(model: Model, contributor: Contributor, table: Any) -> pd.DataFrame:
    """A row for each query of the `table`, under its index if it has one."""
    queries = encode(model.schema, table)
    answer = predict_rows(model, queries, Outputs())
    parts = contributor.split(queries.values, answer, predicted_elements(answer))
    names = model.schema.names
    totals = [BASE_VALUE, NEIGHBORS]
    titles = [unused_name(name, [*names, *totals]) if name in totals else name for name in names]
    return pd.DataFrame(
        np.column_stack([parts[COLUMNS], parts[BASE_VALUE], parts[NEIGHBORS]]),
        index=table.index if isinstance(table, pd.DataFrame) else None,
        columns=[*titles, *totals],
    )
