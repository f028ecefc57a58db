"""Order statistics without branches: on distances, a branch is mispredicted half the time."""

import numpy as np

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.jit import inlined, step

_RUN = 64


@inlined
def place_of_least(values: FloatArray, bound: float) -> int:
    """Where the least value first stands, or -1 if none is under `bound`.

    Runs that hold no new record are passed over in vectors.
    """
    place = -1
    for first in range(0, len(values), _RUN):
        run = values[first : first + _RUN]
        under = 0
        for i in range(len(run)):
            under += 1 if run[i] < bound else 0
        for i in range(len(run) if under else 0):
            if run[i] < bound:
                place = first + i
                bound = run[i]
    return place


@step
def _move_to_front(keys: FloatArray, order: IntArray, bound: float) -> int:
    """Put first the entries whose keys are under `bound`, and count them."""
    count = 0
    for i in range(len(keys)):
        key = keys[i]
        keys[i], keys[count] = keys[count], key
        order[i], order[count] = order[count], order[i]
        count += 1 if key < bound else 0
    return count


@step
def split_at(keys: FloatArray, order: IntArray, rank: int) -> float:
    """Rearrange both arrays so that the least `rank` keys come first; return the next key."""
    while True:
        size = len(keys)
        a, b, c = keys[size >> 2], keys[size >> 1], keys[(3 * size) >> 2]
        pivot = a if (a < b) != (a < c) else b if (b < a) != (b < c) else c
        under = _move_to_front(keys, order, pivot)
        if rank < under:
            keys, order = keys[:under], order[:under]
            continue
        if under == 0:  # the pivot is the least key, so its ties must go for there to be progress
            under = _move_to_front(keys, order, np.nextafter(pivot, np.inf))
            if rank < under or under == 0:
                return float(pivot)
        keys, order = keys[under:], order[under:]
        rank -= under
