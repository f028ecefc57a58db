"""Locating rows: the bucket of each number or category that the models read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, FloatArray, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.generated import UNSEEN, Cross, combined
from knn_dask.learners.trees.binning import count_edges_below

BucketArray: TypeAlias = NDArray[np.uint32]

#: The kinds of source. Only those of `_INTERPOLATED` also get their position within the bucket.
_CODE, _CROSS, _BINNED, _INTERPOLATED = range(4)
#: The operation of a number that is a column by itself.
NO_OPERATION = -1
#: The columns of `Locator.sources`. The operands are input columns or, in a cross, other sources.
_KIND, _FIRST, _OPERATION, _SECOND, _FIRST_TABLE, _SECOND_TABLE = range(6)
_LOWEST = np.finfo(float).min


class Number(NamedTuple):
    """A column of the input, or a combination of two as `FeatureGenerator` describes it."""

    first: int
    operation: int = NO_OPERATION
    second: int = 0
    step: float = 0.0
    min_divisor: float = 0.0


@dataclass(frozen=True, eq=False)
class BucketSource:
    """A number or a category that is located. Its buckets come from all the models' bounds."""

    index: int
    kind: int
    origin: Number | Cross
    #: Each bound is the least value of a bucket.
    bounds: list[FloatArray]
    #: For a cross, the sources of its two columns.
    parts: tuple["BucketSource", ...] = ()

    def lows(self) -> FloatArray:
        """The least value of each bucket of a number. The last bucket is that of NaN."""
        bounds = np.unique(np.concatenate(self.bounds))
        return np.concatenate([[_LOWEST], bounds[np.isfinite(bounds)], [np.nan]])


class Locator(NamedTuple):
    """The arrays that `locate` reads. A source's buckets begin at its entry in `starts`."""

    sources: IntArray
    #: (sources, 2): the `step` and `min_divisor` of a `Number`.
    resolutions: FloatArray
    starts: IntArray
    #: For `count_edges_below`: of a number the edges between its buckets, and of a cross its keys.
    edges: FloatArray
    #: By bucket of a number that is interpolated: its least value, and its width.
    lows: FloatArray
    widths: FloatArray
    missing_buckets: IntArray
    #: By bucket of each column of a cross: its term in the key.
    key_terms: FloatArray


class BucketSources:
    """Collects the distinct sources that models read."""

    def __init__(self) -> None:
        self._sources: dict[object, BucketSource] = {}

    def codes(self, origin: Number | Cross) -> BucketSource:
        """The source whose bucket is the code of a nominal column or of a cross."""
        if isinstance(origin, Number):
            return self._source((origin, _CODE), _CODE, origin)
        if id(origin) in self._sources:
            return self._sources[id(origin)]
        pairs = zip(origin.columns.tolist(), origin.edges, strict=True)
        parts = tuple(self.binned(Number(column), edges) for column, edges in pairs)
        return self._source(id(origin), _CROSS, origin, parts)

    def binned(self, number: Number, edges: FloatArray) -> BucketSource:
        """A source whose buckets tell how many of these edges are under the number."""
        source = self._source((number, _BINNED), _BINNED, number)
        source.bounds.append(np.nextafter(edges[np.isfinite(edges)], np.inf))
        return source

    def interpolated(self, number: Number, knots: FloatArray) -> BucketSource:
        """A source within whose buckets a function with these knots is linear."""
        source = self._source((number, _INTERPOLATED), _INTERPOLATED, number)
        source.bounds.append(knots)
        return source

    def _source(
        self, key: object, kind: int, origin: Number | Cross, parts: tuple[BucketSource, ...] = ()
    ) -> BucketSource:
        if key not in self._sources:
            self._sources[key] = BucketSource(len(self._sources), kind, origin, [], parts)
        return self._sources[key]

    def finish(self) -> tuple[Locator, list[FloatArray]]:
        """The locator, and the `lows` of each source: none for codes."""
        sources = list(self._sources.values())
        lows = [source.lows() if source.bounds else np.empty(0) for source in sources]
        table = np.zeros((len(sources), _SECOND_TABLE + 1), np.int64)
        resolutions = np.zeros((len(sources), 2))
        key_terms, n_terms = [np.empty(0)], 0
        bucket_arrays = []
        for source, own_lows in zip(sources, lows, strict=True):
            origin, row = source.origin, table[source.index]
            row[_KIND] = source.kind
            if isinstance(origin, Number):
                row[[_FIRST, _OPERATION, _SECOND]] = origin.first, origin.operation, origin.second
                resolutions[source.index] = origin.step, origin.min_divisor
                bucket_arrays.append(_bucket_arrays(own_lows))
                continue
            first, second = (part.index for part in source.parts)
            terms = origin.key_terms(lows[first], lows[second])
            row[[_FIRST, _SECOND]] = first, second
            row[[_FIRST_TABLE, _SECOND_TABLE]] = n_terms, n_terms + len(terms[0])
            key_terms += [own.astype(float) for own in terms]
            n_terms += sum(map(len, terms))
            bucket_arrays.append(_padded([origin.keys, np.empty(0), np.empty(0)]))
        edges, bucket_lows, widths = np.hstack(bucket_arrays)
        locator = Locator(
            sources=table,
            resolutions=resolutions,
            starts=np.cumsum([0, *(arrays.shape[1] for arrays in bucket_arrays)]),
            edges=edges,
            lows=bucket_lows,
            widths=widths,
            missing_buckets=np.array([len(own) - 1 for own in lows]),
            key_terms=np.concatenate(key_terms),
        )
        return locator, lows


def _bucket_arrays(lows: FloatArray) -> FloatArray:
    """The edges, lows and widths of a number. The outer buckets are infinitely wide."""
    inner = lows[1:-1]
    widths = np.concatenate([[np.inf], np.diff(inner)])
    return _padded([np.nextafter(inner, -np.inf), np.concatenate([[0.0], inner]), widths])


def _padded(arrays: Sequence[FloatArray | IntArray]) -> FloatArray:
    """Pad with infinity to the least power of 2 that is longer than the first array."""
    padded = np.full((len(arrays), 1 << len(arrays[0]).bit_length()), np.inf)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


@kernel
def locate(
    columns: FloatArray, locator: Locator, buckets: BucketArray, positions: Float32Array
) -> None:
    """Fill `buckets` and `positions`, both (sources, rows), from the transposed input."""
    numbers = np.empty(columns.shape[1])
    for index in range(len(buckets)):
        source, own = locator.sources[index], buckets[index]
        start, stop = locator.starts[index], locator.starts[index + 1]
        if source[_KIND] == _CODE:
            for i in range(len(own)):
                own[i] = np.uint32(columns[source[_FIRST], i])
        elif source[_KIND] == _CROSS:
            _locate_cross(
                source, buckets, locator.key_terms, locator.edges[start:stop], numbers, own
            )
        else:
            _compute_numbers(columns, source, locator.resolutions[index], numbers)
            count_edges_below(locator.edges[start:stop], numbers, own)
            if source[_KIND] == _INTERPOLATED:
                lows, widths = locator.lows[start:], locator.widths[start:]
                for i in range(len(own)):
                    position = (numbers[i] - lows[own[i]]) / widths[own[i]]
                    positions[index, i] = 0.0 if np.isnan(position) else position
            missing = np.uint32(locator.missing_buckets[index])
            for i in range(len(own)):
                own[i] = missing if np.isnan(numbers[i]) else own[i]


@step
def _compute_numbers(
    columns: FloatArray, source: IntArray, resolution: FloatArray, numbers: FloatArray
) -> None:
    first, operation, second = columns[source[_FIRST]], source[_OPERATION], columns[source[_SECOND]]
    if operation == NO_OPERATION:
        for i in range(len(numbers)):
            numbers[i] = first[i]
    else:
        for i in range(len(numbers)):
            numbers[i] = combined(first[i], operation, second[i], resolution[0], resolution[1])


@step
def _locate_cross(
    source: IntArray,
    buckets: BucketArray,
    key_terms: FloatArray,
    known_keys: FloatArray,
    keys: FloatArray,
    codes: BucketArray,
) -> None:
    first, second = buckets[source[_FIRST]], buckets[source[_SECOND]]
    first_terms = key_terms[source[_FIRST_TABLE] :]
    second_terms = key_terms[source[_SECOND_TABLE] :]
    for i in range(len(keys)):
        keys[i] = first_terms[first[i]] + second_terms[second[i]]
    count_edges_below(known_keys, keys, codes)
    for i in range(len(keys)):
        codes[i] = codes[i] + 1 if known_keys[codes[i]] == keys[i] else UNSEEN
