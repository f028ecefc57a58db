"""Each query's candidates: an unordered list of scores, cut back whenever it has grown by half."""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import inlined
from knn_dask.neighbors.kernels.integer_filter import (
    OPEN,
    Margins,
    highest_score,
)
from knn_dask.neighbors.kernels.tile import TILE_POINTS
from knn_dask.neighbors.kernels.vectors import LANES, aligned
from knn_dask.neighbors.table import TIE_TOLERANCE

# Separations are squared distances, so the tolerance doubles; the rest covers their rounding.
_WIDENING = 1 + 2.5 * TIE_TOLERANCE
#: The room that a list needs beyond its limit.
SPARE = TILE_POINTS + LANES
# A list is crowded at so many candidates for each neighbour and column, and so many besides.
_CROWD_A_NEIGHBOR = 3
_CROWD_A_COLUMN = 2
_LEAST_CROWD = 128


class Shortlists(NamedTuple):
    """The candidates of one block of queries."""

    k: int
    floor: float  # separations up to this count as 0
    crowded: int  # a list that stays longer than this after a cut is measured
    score: Int32Array  # (queries, capacity)
    point: Int32Array
    size: IntArray
    limit: IntArray  # the size at which a list is next cut back
    reach: FloatArray  # no neighbour is further than this
    gate: Int32Array  # the reach as a score; a further one, shut, fills up the last tile
    measured: FloatArray  # the separations of the list that was last measured
    tags: IntArray  # and their points and scores


class Ruler(NamedTuple):
    """What bounds and measures the separations from one block of queries."""

    queries: FloatArray
    facts: FloatArray
    points: FloatArray
    mismatch: FloatArray
    moved: Float32Array
    margins: Margins


def usual_capacity(k: int, columns: int) -> int:
    """Room for a list that is not swollen by ties. Odd, or lists would share cache sets."""
    return (2 * _crowded_size(k, columns) + SPARE) | 1


def _crowded_size(k: int, columns: int) -> int:
    """Wider rows cost more to measure, and their scores are less sharp."""
    return _CROWD_A_NEIGHBOR * k + _CROWD_A_COLUMN * columns + _LEAST_CROWD


def new_shortlists(k: int, floor: float, columns: int, queries: int, capacity: int) -> Shortlists:
    """Room for `capacity` candidates a query. Pages that no list reaches are never touched."""
    return Shortlists(
        k,
        floor,
        _crowded_size(k, columns),
        score=np.empty((queries, capacity), np.int32),
        point=np.empty((queries, capacity), np.int32),
        size=np.empty(queries, np.int64),
        limit=np.empty(queries, np.int64),
        reach=np.empty(queries),
        gate=np.empty(queries + 1, np.int32),
        measured=aligned((capacity,), np.float64),
        tags=aligned((capacity,), np.int64),
    )


@inlined
def narrow(lists: Shortlists, ruler: Ruler, query: int, kth: float) -> None:
    """Close a list to points that are beyond the separation `kth`, and not tied with it."""
    reach = kth * _WIDENING + lists.floor
    if reach < lists.reach[query]:
        lists.reach[query] = reach
        lists.gate[query] = highest_score(ruler.margins, ruler.facts[query], reach)


@inlined
def start_list(lists: Shortlists, ruler: Ruler, query: int, bound: float) -> None:
    """Start a list afresh, open to every point up to the separation `bound` or tied with it."""
    lists.size[query] = 0
    lists.limit[query] = 2 * lists.k
    lists.reach[query] = np.inf
    lists.gate[query] = OPEN
    narrow(lists, ruler, query, bound)
