"""Each query's list of candidate neighbours, pruned whenever it has grown by half.

Integer scores bound the distances, so pruning needs no float64 arithmetic. Exact distances are
computed at the end, or earlier if a list fills with candidates that scores cannot tell apart.
"""

from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import inlined, step
from knn_dask.neighbors.kernels.quantization import (
    MAX_SCORE,
    MIN_SCORE,
    ErrorBounds,
    max_reduced_distance,
    max_score,
)
from knn_dask.neighbors.kernels.sorting import sort_tagged
from knn_dask.neighbors.kernels.tile import TILE_POINTS, count_passing, keep_passing
from knn_dask.neighbors.kernels.vectors import LANES, ROWS_AHEAD, aligned, prefetch
from knn_dask.neighbors.metric import reduced_distance
from knn_dask.neighbors.table import TIE_TOLERANCE

#: Squaring a distance doubles the tie tolerance. The rest covers rounding errors.
_TIE_FACTOR = 1 + 2.5 * TIE_TOLERANCE
#: The room that a list needs beyond its limit.
SPARE = TILE_POINTS + LANES
# A list that stays longer than the sum of these terms is pruned by exact distances.
_CANDIDATES_PER_NEIGHBOR = 3
_CANDIDATES_PER_COLUMN = 2
_MIN_CANDIDATES = 128
_MIN_GROWTH = 8
_MAX_BISECTIONS = 12
_SURPLUS_DIVISOR = 16  # pruning may keep k / this more candidates than k
_SCORE_BITS = 32  # a tag packs a point's index above its score, so that sorting carries both


class CandidateLists(NamedTuple):
    """The candidate neighbours of one block of queries, in an unordered list for each."""

    k: int
    floor: float  # reduced distances up to this count as 0
    max_size: int  # a list that stays longer after pruning gets exact distances
    score: Int32Array  # (queries, capacity)
    point: Int32Array
    size: IntArray
    limit: IntArray  # the size at which a list is next pruned
    radius: FloatArray  # no neighbour is further than this
    threshold: Int32Array  # the radius as a score; an extra MIN_SCORE pads the last tile
    distances: FloatArray  # the reduced distances of the list last pruned exactly
    tags: IntArray  # their points and scores, packed


class DistanceInputs(NamedTuple):
    """The inputs for bounding and computing distances from one block of queries."""

    queries: FloatArray
    stats: FloatArray
    segments: IntArray  # the start and stop of the points that each query may have
    points: FloatArray
    mismatch: FloatArray
    total_error: Float32Array
    errors: ErrorBounds


def default_capacity(k: int, columns: int) -> int:
    """The capacity of a list with few ties. It is odd so that lists use different cache sets."""
    return (2 * _max_list_size(k, columns) + SPARE) | 1


def _max_list_size(k: int, columns: int) -> int:
    """Wider rows get longer lists: their distances cost more, and their scores are coarser."""
    return _CANDIDATES_PER_NEIGHBOR * k + _CANDIDATES_PER_COLUMN * columns + _MIN_CANDIDATES


def new_candidate_lists(
    k: int, floor: float, columns: int, queries: int, capacity: int
) -> CandidateLists:
    """Allocate `capacity` candidates for each query. Unused memory pages are never touched."""
    return CandidateLists(
        k,
        floor,
        _max_list_size(k, columns),
        score=np.empty((queries, capacity), np.int32),
        point=np.empty((queries, capacity), np.int32),
        size=np.empty(queries, np.int64),
        limit=np.empty(queries, np.int64),
        radius=np.empty(queries),
        threshold=np.empty(queries + 1, np.int32),
        distances=aligned((capacity,), np.float64),
        tags=aligned((capacity,), np.int64),
    )


@inlined
def shrink_radius(lists: CandidateLists, inputs: DistanceInputs, query: int, kth: float) -> None:
    """Shrink a query's search radius to the reduced distance `kth`, allowing for ties."""
    radius = kth * _TIE_FACTOR + lists.floor
    if radius < lists.radius[query]:
        lists.radius[query] = radius
        lists.threshold[query] = max_score(inputs.errors, inputs.stats[query], radius)


@inlined
def start_list(lists: CandidateLists, inputs: DistanceInputs, query: int, bound: float) -> None:
    """Empty a query's list, and set its radius to the reduced distance `bound`."""
    lists.size[query] = 0
    lists.limit[query] = 2 * lists.k
    lists.radius[query] = np.inf
    lists.threshold[query] = MAX_SCORE
    shrink_radius(lists, inputs, query, bound)


@step
def _kth_score(scores: Int32Array, size: int, k: int) -> int:
    """Bisect for a score that k of the first `size` scores, and few more, do not exceed."""
    low = high = scores[0]
    for i in range(size):
        low = scores[i] if scores[i] < low else low
        high = scores[i] if scores[i] > high else high
    too_low = low - 1
    enough = int(high)
    for _ in range(_MAX_BISECTIONS):
        middle = (too_low + enough + 1) >> 1
        count = count_passing(scores, size, middle)
        too_low = middle if count < k else too_low
        enough = enough if count < k else middle
        if k <= count <= k + k // _SURPLUS_DIVISOR or enough - too_low == 1:
            break
    return enough


@inlined
def _exact_distances(
    inputs: DistanceInputs, row: FloatArray, floor: float, tags: IntArray, out: FloatArray
) -> float:
    """Write the reduced distance from `row` to each tagged point, and return the largest."""
    furthest = 0.0
    for ahead in range(len(tags) + ROWS_AHEAD):
        if ahead < len(tags):
            prefetch(inputs.points[tags[ahead] >> _SCORE_BITS])
        i = ahead - ROWS_AHEAD
        if i >= 0:
            other = inputs.points[tags[i] >> _SCORE_BITS]
            distance = reduced_distance(row, other, inputs.mismatch, inputs.errors.manhattan)
            furthest = distance if distance > furthest else furthest
            out[i] = distance if distance > floor else 0.0
    return furthest


@inlined
def _keep_within(reduced: FloatArray, tags: IntArray, radius: float) -> int:
    kept = 0
    for i in range(len(reduced)):
        distance = reduced[i]
        reduced[kept] = distance
        tags[kept] = tags[i]
        kept += 1 if distance <= radius else 0
    return kept


@step
def _prune_exactly(
    lists: CandidateLists, inputs: DistanceInputs, query: int, kth_score: int
) -> None:
    """Keep the k nearest candidates and their ties, sorted by exact distance and then point.

    Candidates with scores up to `kth_score` go first, which lowers the threshold for the others.
    """
    scores = lists.score[query]
    points = lists.point[query]
    distances, tags = lists.distances, lists.tags
    row = inputs.queries[query]
    size = lists.size[query]
    kept = 0
    lowest = MIN_SCORE
    highest = kth_score
    while lowest <= highest:
        first = kept
        for i in range(size):
            tags[kept] = (points[i] << _SCORE_BITS) + (scores[i] - MIN_SCORE)
            kept += 1 if (lowest <= scores[i]) & (scores[i] <= highest) else 0
        furthest = _exact_distances(inputs, row, lists.floor, tags[first:kept], distances[first:])
        if lowest == MIN_SCORE and size >= lists.k:
            shrink_radius(lists, inputs, query, furthest)
        lowest = highest + 1
        highest = lists.threshold[query]
    if kept > 2 * lists.k:
        kept = _keep_within(distances[:kept], tags, lists.radius[query])
    sort_tagged(distances, tags, kept)
    if kept >= lists.k:
        shrink_radius(lists, inputs, query, distances[lists.k - 1])
    while kept and distances[kept - 1] > lists.radius[query]:
        kept -= 1
    for i in range(kept):
        points[i] = tags[i] >> _SCORE_BITS
        scores[i] = (tags[i] & (2**_SCORE_BITS - 1)) + MIN_SCORE
    lists.size[query] = kept


@step
def prune(lists: CandidateLists, inputs: DistanceInputs, query: int, finished: np.bool_) -> bool:
    """Drop the candidates that cannot be among the k nearest. Return False if ties need more room.

    A `finished` list is left exact and sorted, with its reduced distances in ``lists.distances``.
    """
    scores = lists.score[query]
    points = lists.point[query]
    size = lists.size[query]
    kth_score = MAX_SCORE
    if size >= lists.k:
        kth_score = _kth_score(scores, size, lists.k)
        total_error = inputs.errors.rounding_error
        for i in range(size if len(inputs.total_error) else 0):
            if inputs.total_error[points[i]] > total_error and scores[i] <= kth_score:
                total_error = inputs.total_error[points[i]]
        kth = max_reduced_distance(inputs.errors, inputs.stats[query], kth_score, total_error)
        shrink_radius(lists, inputs, query, kth)
        lists.size[query] = keep_passing(scores, points, size, lists.threshold[query])
    if finished or lists.size[query] > lists.max_size:
        _prune_exactly(lists, inputs, query, kth_score)
    lists.limit[query] = lists.size[query] * 3 // 2 + _MIN_GROWTH
    return bool(lists.limit[query] + SPARE <= len(scores))
