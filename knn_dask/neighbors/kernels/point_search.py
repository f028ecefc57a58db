"""Exact search among distinct points, without labels or weights.

A block of queries traverses the k-d tree together. At each node, the queries whose search radius
does not reach its box drop out; at a leaf, the rest are filtered in tiles. Where boxes prune, this
is a k-d tree search. Where they do not, it is a tiled brute-force search.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn_dask.common.arrays import FloatArray, HashArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.neighbors.kernels.candidates import (
    CandidateLists,
    DistanceInputs,
    default_capacity,
    new_candidate_lists,
    prune,
    start_list,
)
from knn_dask.neighbors.kernels.quantization import (
    MIN_SCORE,
    FilterCache,
    IntegerFilter,
    QuantizationGrid,
    quantize_queries,
)
from knn_dask.neighbors.kernels.tile import (
    GROUP_QUERIES,
    PANEL,
    TILE_POINTS,
    TILE_QUERIES,
    append_passing,
    filter_tile,
)
from knn_dask.neighbors.kernels.tree import LEAF, MAX_DEPTH, KDTree, build_tree, find_start_nodes
from knn_dask.neighbors.kernels.vectors import aligned, lowest_bit
from knn_dask.neighbors.metric import Metric, reduced_distance_to_box, unit_vectors

_NODE, _DEPTH, _QUERIES_IN_PARENT = range(3)
# Numba would compile a step once for each of Python's own True and False.
_FINISHED = np.True_
_UNFINISHED = np.False_
_BLOCK_QUERIES = 480
_BLOCK_CANDIDATES = 1 << 19  # what the lists of a block hold, unless one query's ties need more
_GROWTH_FOR_TIES = 3
_START_NODE_FACTOR = 2  # a start node holds at least this many times k points
_SCALE_SAMPLE_ROWS = 64
_CHUNK_ENTRIES = 1 << 18  # what a chunk of results holds, unless one query's ties need more
_MAX_VALUE = 1e150  # its square still fits float64
_MAX_EXPONENT = 450  # data are scaled to lie between 2**-450 and 2**450
_COSINE_ZERO = 1e-30  # unit vectors this close, squared, differ by rounding alone


class PreparedQueries(NamedTuple):
    """Queries sorted by their start nodes, so that nearby queries share a block."""

    rows: FloatArray
    start_nodes: IntArray
    segments: IntArray  # the start and stop of the points that each may have
    bounds: FloatArray  # reduced distances beyond which points may be omitted
    words: Int32Array  # quantised, with an extra row that pads the last tile
    stats: FloatArray

    def part(self, start: int, stop: int) -> "PreparedQueries":
        chosen = slice(start, stop)
        return PreparedQueries(
            self.rows[chosen],
            self.start_nodes[chosen],
            self.segments[chosen],
            self.bounds[chosen],
            self.words[start:],
            self.stats[chosen],
        )


class TraversalBuffers(NamedTuple):
    """Scratch arrays for one block's traversal of the tree."""

    active: IntArray  # (depth, queries): those that reach the node being visited at each depth
    pending: IntArray  # the stack of nodes to visit
    scores: Int32Array  # of a group of queries against one tile


class NeighborBuffers(NamedTuple):
    """Query i has the neighbours ``offsets[i]:offsets[i + 1]``."""

    offsets: IntArray
    distance: FloatArray  # reduced
    point: IntArray


class NeighborChunk(NamedTuple):
    """Query ``positions[i]`` has the entries ``offsets[i]:offsets[i + 1]``, nearest first."""

    positions: IntArray
    offsets: IntArray
    distance: FloatArray
    point: IntArray


class PointSearch:
    """Exact search among the rows ``values[chosen]``. Point i is ``values[order[i]]``.

    If the rows have `match_keys`, a query's neighbours are only those with its own key.
    """

    def __init__(
        self,
        values: FloatArray,
        chosen: IntArray,
        metric: Metric,
        match_keys: HashArray | None = None,
    ) -> None:
        self.metric = metric
        self._keys = np.zeros(1, np.uint64)
        starts = np.zeros(1, np.int64)
        if match_keys is not None:
            chosen = chosen[np.argsort(match_keys[chosen], kind="stable")]
            self._keys, starts = np.unique(match_keys[chosen], return_index=True)
        self._segment_bounds = bounds = np.append(starts, len(chosen))
        if metric.name == "cosine":
            values = unit_vectors(values, zero_axis=0)
        values = np.require(values, np.float64, ["C", "W"])
        self.numeric = values.shape[1] - len(metric.mismatch)
        self._power = 1 if metric.name == "manhattan" else 2
        self._mismatch = np.array(metric.mismatch, float)
        self._tree, self.order = build_tree(values, chosen, bounds, self._mismatch)
        largest = np.abs([self._tree.low[0], self._tree.high[0]])[:, : self.numeric].max(initial=0)
        self._scale = _safe_scale(values[:, : self.numeric], largest, bool(metric.mismatch))
        if self._scale != 1.0 or largest >= _MAX_VALUE:  # rare, so the tree is simply rebuilt
            for _ in range(self._power):
                self._mismatch *= self._scale
            self._tree, self.order = build_tree(
                self._scaled(values), chosen, bounds, self._mismatch
            )
        self._filters = FilterCache(self._tree, self._mismatch, metric.name == "manhattan")

    @cached_property
    def coordinates(self) -> FloatArray:
        """The values of each point."""
        if self._scale == 1.0:
            return self._tree.points
        values = self._tree.points.copy()
        values[:, : self.numeric] /= self._scale
        return values

    @property
    def nbytes(self) -> int:
        return self._tree.points.nbytes + self._filters.nbytes

    def nearest(
        self,
        queries: FloatArray,
        k: int,
        bounds: FloatArray | None = None,
        match_keys: HashArray | None = None,
    ) -> Iterator[NeighborChunk]:
        """Yield each query's k nearest points and their ties, in chunks of bounded size.

        Points beyond a query's distance in `bounds` may be left out.
        """
        k = min(k, len(self.order))
        bounds = np.full(len(queries), np.inf) if bounds is None else self._to_reduced(bounds)
        if not len(queries):
            none = np.empty(0, np.int64)
            yield NeighborChunk(none, np.zeros(1, np.int64), np.empty(0), none)
            return
        grid, quantized = self._filters.for_k(k)
        keys = np.zeros(len(queries), np.uint64) if match_keys is None else match_keys
        order, prepared = self._prepared(queries, self._segments(keys), k, bounds, grid)
        floor = _COSINE_ZERO * self._scale**2 if self.metric.name == "cosine" else 0.0
        columns = prepared.rows.shape[1]
        capacity = default_capacity(k, columns)
        done = 0
        while done < len(order):
            width = min(_BLOCK_QUERIES, max(_BLOCK_CANDIDATES // capacity, 1), len(order) - done)
            max_entries = max(_CHUNK_ENTRIES, capacity)
            batch = prepared.part(done, done + max_entries // k)
            offsets = np.empty(len(batch.rows) + 1, np.int64)
            out = NeighborBuffers(offsets, np.empty(max_entries), np.empty(max_entries, np.int64))
            lists = new_candidate_lists(k, floor, columns, width, capacity)
            buffers = _new_traversal_buffers(width)
            finished = _search_blocks(
                self._tree, quantized, self._mismatch, batch, lists, buffers, out
            )
            if not finished:
                capacity *= _GROWTH_FOR_TIES
                continue
            entries = slice(offsets[finished])
            distance = self._from_reduced(out.distance[entries])
            positions = order[done : done + finished]
            yield NeighborChunk(positions, offsets[: finished + 1], distance, out.point[entries])
            done += finished

    def _segments(self, keys: HashArray) -> IntArray:
        """The start and stop of the points with each key. An unknown key has none."""
        first = np.searchsorted(self._keys, keys)
        after = np.searchsorted(self._keys, keys, "right")
        return self._segment_bounds[np.column_stack([first, after])]

    def _prepared(
        self,
        queries: FloatArray,
        segments: IntArray,
        k: int,
        bounds: FloatArray,
        grid: QuantizationGrid,
    ) -> tuple[IntArray, PreparedQueries]:
        """Sort and quantise the queries. Return their order too."""
        if self.metric.name == "cosine":
            queries = unit_vectors(queries, zero_axis=1)
        queries = self._scaled(queries)
        start_nodes = find_start_nodes(self._tree, queries, segments, _START_NODE_FACTOR * k)
        order = np.argsort(self._tree.start[start_nodes], kind="stable")
        rows = queries.take(order, axis=0)
        words, stats = quantize_queries(grid, rows)
        segments = segments.take(order, axis=0)
        return order, PreparedQueries(
            rows, start_nodes[order], segments, bounds[order], words, stats
        )

    def _scaled(self, values: FloatArray) -> FloatArray:
        values = np.require(values, np.float64, ["C", "W"])
        if self._scale == 1.0 and max(values.max(initial=0), -values.min(initial=0)) < _MAX_VALUE:
            return values
        values = values.copy()
        with np.errstate(over="ignore"):
            numbers = values[:, : self.numeric] * self._scale
        values[:, : self.numeric] = np.clip(numbers, -_MAX_VALUE, _MAX_VALUE)
        return values

    def _to_reduced(self, distance: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            if self.metric.name == "cosine":
                return distance * (2 * self._scale**2)
            return (distance * self._scale) ** self._power

    def _from_reduced(self, reduced: FloatArray) -> FloatArray:
        """Convert reduced distances to distances, in place."""
        if self.metric.name == "cosine":
            reduced /= 2 * self._scale**2
            return reduced
        if self.metric.name == "euclidean":
            np.sqrt(reduced, out=reduced)
        if self._scale != 1.0:
            reduced /= self._scale
        return reduced


def _safe_scale(numbers: FloatArray, largest: float, has_nominal: bool) -> float:
    """Find the power of two nearest to 1 that scales the data so that their squares fit float64.

    Multiplying by it is exact. If no factor suits all values, it suits the typical ones, and the
    outliers are clipped.
    """
    sample = np.sort(numbers[:: len(numbers) // _SCALE_SAMPLE_ROWS + 1], axis=0)
    centre = sample[len(sample) // 2]
    spreads = np.sort(np.abs(sample / 2 - centre / 2).max(axis=1, initial=0.0))
    spreads = spreads[spreads > 0]
    largest = max(largest, 1.0) if has_nominal else largest
    typical = spreads[(len(spreads) - 1) // 2] if len(spreads) else largest
    at_most = _MAX_EXPONENT - np.frexp(largest)[1]
    at_least = -_MAX_EXPONENT - np.frexp(typical)[1]
    return 2.0 ** int(max(min(at_most, 0), at_least))


def _new_traversal_buffers(queries: int) -> TraversalBuffers:
    padded = queries + TILE_QUERIES
    return TraversalBuffers(
        active=np.empty((MAX_DEPTH, padded), np.int64),
        pending=np.empty((MAX_DEPTH, 3), np.int64),
        scores=aligned((GROUP_QUERIES, TILE_POINTS), np.int32),
    )


@step
def _scan(
    start: int,
    stop: int,
    active: IntArray,
    size: int,
    words: Int32Array,
    quantized: IntegerFilter,
    inputs: DistanceInputs,
    lists: CandidateLists,
    buffers: TraversalBuffers,
) -> bool:
    """Filter a range of points for the first `size` active queries. False if a list overflows."""
    while size % TILE_QUERIES:
        active[size] = len(inputs.queries)
        size += 1
    for first in range(start, stop, TILE_POINTS):
        panel = quantized.panels[first // PANEL]
        for at in range(0, size, GROUP_QUERIES):
            group = active[at:size][:GROUP_QUERIES]
            hits = filter_tile(
                panel,
                words,
                group,
                lists.threshold,
                quantized.costs,
                quantized.errors.manhattan,
                quantized.in_bytes,
                buffers.scores,
            )
            while hits:
                hit = lowest_bit(hits)
                hits &= hits - 1
                query = group[hit]
                filled = append_passing(
                    buffers.scores[hit],
                    first,
                    inputs.segments[query, 0],
                    inputs.segments[query, 1],
                    lists.threshold[query],
                    lists.score[query],
                    lists.point[query],
                    lists.size[query],
                )
                lists.size[query] = filled
                if filled >= lists.limit[query] and not prune(lists, inputs, query, _UNFINISHED):
                    return False
    return True


@step
def _traverse(
    tree: KDTree,
    start_nodes: IntArray,
    words: Int32Array,
    quantized: IntegerFilter,
    inputs: DistanceInputs,
    lists: CandidateLists,
    buffers: TraversalBuffers,
) -> bool:
    """Scan each query's start node to get a small radius, then every other node within it."""
    active = buffers.active[0]
    size = 0
    for query in range(len(start_nodes)):
        active[size] = query
        size += 1
        node = start_nodes[query]
        if query + 1 == len(start_nodes) or start_nodes[query + 1] != node:
            start, stop = tree.start[node], tree.stop[node]
            if not _scan(start, stop, active, size, words, quantized, inputs, lists, buffers):
                return False
            size = 0
    for query in range(len(start_nodes)):
        active[query] = query
    manhattan = inputs.errors.manhattan
    pending = buffers.pending
    pending[0, _NODE] = 0
    pending[0, _DEPTH] = 0
    pending[0, _QUERIES_IN_PARENT] = len(start_nodes)
    n_pending = 1
    while n_pending:
        n_pending -= 1
        node = pending[n_pending, _NODE]
        depth = pending[n_pending, _DEPTH]
        low, high = tree.low[node], tree.high[node]
        start, stop = tree.start[node], tree.stop[node]
        active = buffers.active[depth + 1]
        size = beyond_split = 0
        for i in range(pending[n_pending, _QUERIES_IN_PARENT]):
            query = buffers.active[depth, i]
            row = inputs.queries[query]
            box_distance = reduced_distance_to_box(row, low, high, inputs.mismatch, manhattan)
            in_segment = (inputs.segments[query, 0] < stop) & (start < inputs.segments[query, 1])
            is_new = start_nodes[query] != node
            in_radius = (box_distance <= lists.radius[query]) & in_segment & is_new
            active[size] = query
            size += 1 if in_radius else 0
            beyond_split += 1 if in_radius & (row[tree.axis[node]] >= tree.split[node]) else 0
        if size == 0:
            continue
        if tree.child[node] == LEAF:
            if not _scan(start, stop, active, size, words, quantized, inputs, lists, buffers):
                return False
            continue
        nearer = 1 if 2 * beyond_split > size else 0
        for side in (1 - nearer, nearer):
            pending[n_pending, _NODE] = tree.child[node] + side
            pending[n_pending, _DEPTH] = depth + 1
            pending[n_pending, _QUERIES_IN_PARENT] = size
            n_pending += 1
    return True


@kernel
def _search_blocks(
    tree: KDTree,
    quantized: IntegerFilter,
    mismatch: FloatArray,
    prepared: PreparedQueries,
    lists: CandidateLists,
    buffers: TraversalBuffers,
    out: NeighborBuffers,
) -> int:
    """Write the neighbours of as many queries as fit in `out`, and return how many those are.

    The result is 0 if ties overflow the candidate lists of the first block.
    """
    width = len(lists.size)
    used = 0
    out.offsets[0] = 0
    for first in range(0, len(prepared.rows), width):
        block = slice(first, first + width)
        rows = prepared.rows[block]
        if used * (first + len(rows)) > first * len(out.point):  # the block is unlikely to fit
            return first
        stats, segments = prepared.stats[block], prepared.segments[block]
        inputs = DistanceInputs(
            rows, stats, segments, tree.points, mismatch, quantized.total_error, quantized.errors
        )
        for query in range(len(rows)):
            start_list(lists, inputs, query, prepared.bounds[first + query])
        lists.threshold[len(rows)] = MIN_SCORE
        start_nodes = prepared.start_nodes[block]
        words = prepared.words[first:]
        if not _traverse(tree, start_nodes, words, quantized, inputs, lists, buffers):
            return first
        for query in range(len(rows)):
            prune(lists, inputs, query, _FINISHED)
            size = lists.size[query]
            if used + size > len(out.point):
                return first + query
            distances, points = out.distance[used:], out.point[used:]
            for i in range(size):
                distances[i] = lists.distances[i]
                points[i] = lists.point[query, i]
            used += size
            out.offsets[first + query + 1] = used
    return len(prepared.rows)
