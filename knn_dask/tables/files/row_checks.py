"""Faults in a file's weights and times, found while their cells can still be pointed at."""

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import BoolArray
from knn_dask.tables.parsing.cells import Cells
from knn_dask.tables.parsing.strings import is_not_null


def check_weights(cells: Cells, values: pa.Array, labelled: BoolArray) -> None:
    """`values` are the cells in their column's type. Rows without a label need no weight."""
    remedy = "give every row a weight of 0 or more"
    cells.reject(labelled & ~is_not_null(values), "is a missing weight", remedy)
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        negative = np.asarray(values.to_numpy(False)) < 0
        cells.reject(labelled & negative, "is a negative weight", remedy)


def check_times(cells: Cells, values: pa.Array, labelled: BoolArray) -> None:
    remedy = "fill it in, or leave the row out"
    cells.reject(labelled & ~is_not_null(values), "is a missing time", remedy)


#: By the option that names the column.
ROW_CHECKS = {"--weights": check_weights, "--time": check_times}
