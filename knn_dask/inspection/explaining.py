"""The training rows behind some answers, as one table for a person to read."""

from typing import Any

import numpy as np
import pandas as pd

from knn_dask.engine.lookup import RowFinder, values_of
from knn_dask.engine.model import answer_rows, as_queries
from knn_dask.engine.outputs.explanation import Explanation
from knn_dask.inspection.background import Background
from knn_dask.inspection.likeness import Likeness
from knn_dask.parallel.running import gather


def explanation_table(background: Background, table: Any, n_rows: int) -> pd.DataFrame:
    """A line for each query of the `table` and each of its `n_rows` heaviest neighbours."""
    model = background.model
    queries = as_queries(model.schema, table)
    found = answer_rows(model.predictor([Explanation(n_rows)]), queries)
    listed = found["neighbor_row"] >= 0
    query, numbers = np.nonzero(listed)[0], found["neighbor_row"][listed]
    neighbors = values_of(gather([RowFinder(model.rows).task(numbers)])[0], numbers)
    columns = {"query": query, "prediction": found["prediction"][query], "row": numbers}
    if background.ids is not None:
        columns["id"] = background.ids.named(numbers).to_pandas(integer_object_nulls=True)
    likeness = Likeness.of(model, background.ranges())
    columns |= {
        "label": model.target.decode(found["neighbor_label"][listed]),
        "distance": found["neighbor_distance"][listed],
        "weight": found["neighbor_weight"][listed],
        "near_in": likeness.near_in(queries.values[query], neighbors),
    }
    # The query's cells are taken as given, so that a category which training lacked still shows.
    given = pd.DataFrame(table).iloc[query].reset_index(drop=True)
    given.columns = likeness.names
    for name, cells in model.schema.decode(neighbors).items():
        columns |= {f"query_{name}": given[name], f"neighbor_{name}": cells}
    return pd.DataFrame(columns)
