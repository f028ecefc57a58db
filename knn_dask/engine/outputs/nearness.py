"""How far each query lies from the training rows."""

from collections.abc import Sequence

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.search_request import Found
from knn_dask.neighbors.table import NeighborTable

NEAREST = "nearest_distance"


class Nearness(Output):
    """`nearest_distance`, (queries, searches): to the nearest training row in each search."""

    def of_search(self, found: Found) -> Answer:
        return {NEAREST: nearest_distance(found.table)}

    def finish(self, answers: Sequence[Answer]) -> Answer:
        return {NEAREST: np.column_stack([answer[NEAREST] for answer in answers])}


def nearest_distance(table: NeighborTable) -> FloatArray:
    return table.distance[table.offsets[:-1]]
