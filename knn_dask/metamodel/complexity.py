"""Local complexity: how mixed the classes are around a row."""

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import kernel
from knn_dask.neighbors.table import NeighborTable, end_of_tie


def complexities(table: NeighborTable, labels: IntArray) -> FloatArray:
    """Eq. 1 and 2 of the complexity paper, from each row's leave-one-out neighbours.

    For each neighbour, P is the share of same-class rows among all neighbours up to the end of
    its tie group. Complexity is 1 - mean(P); 0 for a row with no neighbours.
    """
    return _complexities(table.offsets, table.distance, table.count, table.label, labels)


@kernel
def _complexities(
    offsets: IntArray, distance: FloatArray, count: IntArray, label: IntArray, own: IntArray
) -> FloatArray:
    result = np.zeros(len(own))
    for query in range(len(own)):
        first, rows, others, total = offsets[query], 0, 0, 0.0
        while first < offsets[query + 1]:
            end, before = end_of_tie(distance[: offsets[query + 1]], first), rows
            for entry in range(first, end):
                rows += count[entry]
                others += count[entry] * (label[entry] != own[query])
            total += (rows - before) * others / rows
            first = end
        result[query] = total / max(rows, 1)
    return result
