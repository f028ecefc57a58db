"""Separating a table's features from its columns of groups, times, weights and ids."""

import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.names import require_names


def split_row_columns(X: pd.DataFrame, request: TableRequest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the features, and the row columns that the request names. The time is in both."""
    row_columns = pd.DataFrame(index=X.index)
    not_features = set()
    for option, wanted in request.row_columns.items():
        (name,) = require_names([wanted], list(X.columns), request.name, option)
        row_columns[option.removeprefix("--")] = X[name]
        if option != "--time":
            not_features.add(name)
    if len(not_features) == X.shape[1]:
        raise InputError(f"{request.name} has no column left to learn from.")
    return X.drop(columns=list(not_features)) if not_features else X, row_columns
