"""A column that training never filled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray
from knn_dask.tables.columns.base import Column
from knn_dask.tables.parsing.cells import Cells


@dataclass(frozen=True)
class EmptyColumn(Column):
    """Nothing is known of its values, so whatever a query holds there counts as a gap."""

    kind = "empty"

    def read(self, cells: Cells, date_order: str | None) -> FloatArray:
        return np.full(len(cells.raw), np.nan)

    def encode(self, cells: pd.Series) -> FloatArray:
        return np.full((len(cells), 1), np.nan)

    def decode(self, features: FloatArray) -> FloatArray:
        return features[:, 0]
