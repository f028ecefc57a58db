"""Order statistics without branches: on distances, a branch is mispredicted half the time."""

from knn_dask.common.arrays import Floats
from knn_dask.common.jit import inlined, step

_RUN = 64


@inlined
def place_of_least(values: Floats, bound: float) -> int:
    """Where the least value first stands, or -1 if none is under `bound`.

    Runs that hold no new record are passed over in vectors.
    """
    place = -1
    for first in range(0, len(values), _RUN):
        run, under = values[first : first + _RUN], 0
        for i in range(len(run)):
            under += run[i] < bound
        for i in range(len(run) if under else 0):
            if run[i] < bound:
                place, bound = first + i, run[i]
    return place


@step
def order_statistic(values: Floats, rank: int, scratch: Floats) -> float:
    """The value at place `rank`, from 0, of the sorted `values`.

    `scratch` has shape (3, at least len(values)): each round splits one of its rows into
    the other two.
    """
    size, source = len(values), 0
    for i in range(size):
        scratch[0, i] = values[i]
    while True:
        rest, under, over = scratch[source], scratch[(source + 1) % 3], scratch[(source + 2) % 3]
        a, b, c = rest[size >> 2], rest[size >> 1], rest[(3 * size) >> 2]
        pivot = min(a, b, c) if 4 * rank < size else max(min(a, b), min(max(a, b), c))
        n_under = n_over = 0
        for i in range(size):
            value = rest[i]
            under[n_under] = value
            over[n_over] = value
            n_under += value < pivot
            n_over += value > pivot
        if rank < n_under:
            size, source = n_under, (source + 1) % 3
        elif rank >= size - n_over:
            rank -= size - n_over
            size, source = n_over, (source + 2) % 3
        else:
            return float(pivot)
