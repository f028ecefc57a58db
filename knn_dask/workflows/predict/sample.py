"""The sample of input rows that is searched when predicting itself needs no search.

Only a row's position and the input's length decide whether it is in the sample. A text file's
length is unknown until its end, so each chunk searches the rows that would be in the sample if
the input ended with it. Those include all its rows of the final sample.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Answer, BoolArray, IntArray
from knn_dask.neighbors.rows import Rows
from knn_dask.workflows.predict.input import EncodedChunk

#: A share of 2% is then known to within about 0.6 points, 19 times in 20.
SAMPLED_ROWS = 2000
#: 2**64 over the golden ratio. Its multiples spread evenly, and follow no period in the input.
GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)


class SearchedSample(NamedTuple):
    """What `rows_to_search` gave, and an answer that has those rows' `nearest_distance`."""

    rows: Rows
    answer: Answer


def is_sampled(positions: IntArray | Sequence[int], n_rows: int) -> BoolArray:
    """Flag the positions that are in the sample of an input of `n_rows`."""
    fraction = np.array(positions, np.uint64) * GOLDEN_STEP / 2.0**64
    return np.asarray(fraction * n_rows <= SAMPLED_ROWS)


def rows_to_search(chunk: EncodedChunk, min_input_rows: int) -> Rows:
    """The chunk's rows that may be in the sample, numbered by their positions in the input."""
    rows = replace(chunk.as_rows(), number=chunk.positions)
    return rows[is_sampled(chunk.positions, min_input_rows)]
