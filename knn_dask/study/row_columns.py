"""Separating a table's features from the columns that say something else about its rows."""

import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.tables.files.table import TableRequest
from knn_dask.tables.names import require_names


def split_row_columns(X: pd.DataFrame, request: TableRequest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features; and those of `groups`, `time`, `weights` and `id` that the request names.

    The time column is in both.
    """
    about_rows = pd.DataFrame(index=X.index)
    not_features = set()
    for option, wanted in request.row_columns.items():
        (name,) = require_names([wanted], list(X.columns), request.name, option)
        about_rows[option.removeprefix("--")] = X[name]
        if option != "--time":
            not_features.add(name)
    if len(not_features) == X.shape[1]:
        raise InputError(f"{request.name} has no column left to learn from.")
    return X.drop(columns=list(not_features)) if not_features else X, about_rows
