"""Cutting a shortlist back to the k nearest candidates and those tied with them.

Scores bound the separations, so a list is cut without measuring anything in float64. That waits
until the end, unless the list is crowded with candidates that scores cannot tell apart.
"""

import numpy as np

from knn_dask.common.arrays import FloatArray, Int32Array, IntArray
from knn_dask.common.jit import inlined, step
from knn_dask.neighbors.kernels.integer_filter import (
    OPEN,
    SHUT,
    widest_separation,
)
from knn_dask.neighbors.kernels.passing import count_passing, keep_passing
from knn_dask.neighbors.kernels.shortlist import SPARE, Ruler, Shortlists, narrow
from knn_dask.neighbors.kernels.sorting import sort_tagged
from knn_dask.neighbors.kernels.vectors import ROWS_AHEAD, prefetch
from knn_dask.neighbors.metric import separation

_LEAST_GROWTH = 8
_MOST_BISECTIONS = 12
_SURPLUS_SHARE = 16  # a cut may leave one candidate in this many too many
_SCORE_BITS = 32  # a tag holds a point above its score, so that sorting carries both


@step
def _kth_score(scores: Int32Array, size: int, k: int) -> int:
    """A score that k of the first `size`, and few more, do not exceed."""
    low = high = scores[0]
    for i in range(size):
        low = scores[i] if scores[i] < low else low
        high = scores[i] if scores[i] > high else high
    too_low = low - 1
    enough = int(high)
    for _ in range(_MOST_BISECTIONS):
        middle = (too_low + enough + 1) >> 1
        count = count_passing(scores, size, middle)
        too_low = middle if count < k else too_low
        enough = enough if count < k else middle
        if k <= count <= k + k // _SURPLUS_SHARE or enough - too_low == 1:
            break
    return enough


@inlined
def _measure_tagged(
    ruler: Ruler, row: FloatArray, floor: float, tags: IntArray, out: FloatArray
) -> float:
    """Write the separation of each tagged point from `row`, and return the largest."""
    furthest = 0.0
    for ahead in range(len(tags) + ROWS_AHEAD):
        if ahead < len(tags):
            prefetch(ruler.points[tags[ahead] >> _SCORE_BITS])
        i = ahead - ROWS_AHEAD
        if i >= 0:
            other = ruler.points[tags[i] >> _SCORE_BITS]
            apart = separation(row, other, ruler.mismatch, ruler.margins.manhattan)
            furthest = apart if apart > furthest else furthest
            out[i] = apart if apart > floor else 0.0
    return furthest


@inlined
def _keep_within(separations: FloatArray, tags: IntArray, reach: float) -> int:
    kept = 0
    for i in range(len(separations)):
        apart = separations[i]
        separations[kept] = apart
        tags[kept] = tags[i]
        kept += 1 if apart <= reach else 0
    return kept


@step
def _measure(lists: Shortlists, ruler: Ruler, query: int, kth_score: int) -> None:
    """Keep the k nearest candidates and those tied with them, in order of separation and point.

    Those up to `kth_score` go first, which narrows the gate for the others.
    """
    scores = lists.score[query]
    points = lists.point[query]
    measured, tags = lists.measured, lists.tags
    row = ruler.queries[query]
    size = lists.size[query]
    kept = 0
    lowest = SHUT
    highest = kth_score
    while lowest <= highest:
        first = kept
        for i in range(size):
            tags[kept] = (points[i] << _SCORE_BITS) + (scores[i] - SHUT)
            kept += 1 if (lowest <= scores[i]) & (scores[i] <= highest) else 0
        furthest = _measure_tagged(ruler, row, lists.floor, tags[first:kept], measured[first:])
        if lowest == SHUT and size >= lists.k:
            narrow(lists, ruler, query, furthest)
        lowest = highest + 1
        highest = lists.gate[query]
    if kept > 2 * lists.k:
        kept = _keep_within(measured[:kept], tags, lists.reach[query])
    sort_tagged(measured, tags, kept)
    if kept >= lists.k:
        narrow(lists, ruler, query, measured[lists.k - 1])
    while kept and measured[kept - 1] > lists.reach[query]:
        kept -= 1
    for i in range(kept):
        points[i] = tags[i] >> _SCORE_BITS
        scores[i] = (tags[i] & (2**_SCORE_BITS - 1)) + SHUT
    lists.size[query] = kept


@step
def cut_back(lists: Shortlists, ruler: Ruler, query: int, finished: np.bool_) -> bool:
    """Drop the candidates that cannot be among the k nearest. False if ties need more room.

    A `finished` list is left exact and sorted, with its separations in ``lists.measured``.
    """
    scores = lists.score[query]
    points = lists.point[query]
    size = lists.size[query]
    kth_score = OPEN
    if size >= lists.k:
        kth_score = _kth_score(scores, size, lists.k)
        moved = ruler.margins.rounding
        for i in range(size if len(ruler.moved) else 0):
            if ruler.moved[points[i]] > moved and scores[i] <= kth_score:
                moved = ruler.moved[points[i]]
        kth = widest_separation(ruler.margins, ruler.facts[query], kth_score, moved)
        narrow(lists, ruler, query, kth)
        lists.size[query] = keep_passing(scores, points, size, lists.gate[query])
    if finished or lists.size[query] > lists.crowded:
        _measure(lists, ruler, query, kth_score)
    lists.limit[query] = lists.size[query] * 3 // 2 + _LEAST_GROWTH
    return bool(lists.limit[query] + SPARE <= len(scores))
