"""Packing weighted trees and networks, and scoring rows with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Float32Array, FloatArray, Int32Array, IntArray
from knn_dask.common.jit import kernel, step
from knn_dask.learners.network.embedding import embed
from knn_dask.learners.network.predictor import Network, run_network
from knn_dask.learners.packed.buckets import BucketArray, BucketSources, Locator, locate
from knn_dask.learners.packed.inputs import Lookup, ModelInput, bin_lookups, slot_lookups
from knn_dask.learners.ridge import AdditiveModel
from knn_dask.learners.trees.binning import BinArray
from knn_dask.learners.trees.predictor import BLOCK_ROWS, TreeEnsemble
from knn_dask.learners.trees.sums import FEATURE, TreeArrays, add_trees, zero_sums
from knn_dask.neighbors.kernels.vectors import LANES, aligned

#: The columns of `PackedNetworks.shapes`. An additive model has no layers, and so `_NO_LAYERS`.
_INDEXER, _START, _SLOTS, _WIDTH, _HIDDEN_LAYERS = range(5)
_NO_LAYERS = -1
#: The columns of `PackedNetworks.tables`.
_SLOT, _FRACTION, _RISE = range(3)


SingleModel: TypeAlias = TreeEnsemble | Network | AdditiveModel


class WeightedModel(NamedTuple):
    model: SingleModel
    weight: float
    inputs: Sequence[ModelInput]


class PackedTrees(NamedTuple):
    """The trees of several models, which share their distinct features."""

    #: For each feature, its source and where its bins by bucket start in `tables`.
    sources: IntArray
    table_starts: IntArray
    tables: BinArray
    #: Where each model's trees start, and then their number.
    model_starts: IntArray
    weights: FloatArray


class PackedNetworks(NamedTuple):
    """Networks and additive models. Several may share an indexer."""

    #: Where each indexer's columns start, and then their number.
    indexer_starts: IntArray
    #: For each column, its source and where its buckets start in `tables`.
    sources: IntArray
    table_starts: IntArray
    #: By bucket: the slot, the fraction at the least value, and the fraction's rise from there.
    tables: Float32Array
    shapes: IntArray
    #: From each model's `_START` on: its embedding table, hidden matrices, biases and head.
    parameters: Float32Array
    weights: FloatArray


@dataclass(frozen=True)
class PackedEnsemble:
    """Maps rows to the weighted sum of some models' scores."""

    locator: Locator
    trees: tuple[PackedTrees, TreeArrays] | None
    networks: PackedNetworks | None
    #: The weighted sum of the biases of the networks' heads.
    bias: FloatArray

    @classmethod
    def pack(cls, models: Sequence[WeightedModel]) -> Self:
        sources = BucketSources()
        trees = [
            (model, weight, bin_lookups(model.bins, inputs, sources))
            for model, weight, inputs in models
            if isinstance(model, TreeEnsemble)
        ]
        networks, indexers = _with_shared_indexers(models, sources)
        locator, lows = sources.finish()
        outputs = trees[0][0].scores.shape[1] if trees else len(networks[0][1].head_bias)
        biases = (weight * model.head_bias.astype(float) for _, model, weight in networks)
        return cls(
            locator,
            _pack_trees(trees, lows) if trees else None,
            _pack_networks(networks, indexers, lows) if networks else None,
            sum(biases, np.zeros(outputs)),
        )

    def __call__(self, values: FloatArray) -> FloatArray:
        scores = np.empty((len(values), len(self.bias)))
        scores[:] = self.bias
        for start in range(0, len(values), BLOCK_ROWS):
            self._add_scores(values[start : start + BLOCK_ROWS], scores[start : start + BLOCK_ROWS])
        return scores

    def _add_scores(self, values: FloatArray, scores: FloatArray) -> None:
        shape = len(self.locator.sources), len(values)
        buckets, positions = np.empty(shape, np.uint32), np.zeros(shape, np.float32)
        locate(np.array(values.T, float, order="C"), self.locator, buckets, positions)
        if self.trees is not None:
            packed, arrays = self.trees
            bins = arrays.bin_buffer(len(packed.sources), len(values))
            _add_tree_scores(buckets, packed, arrays, bins, zero_sums(*scores.shape), scores)
        if self.networks is not None:
            _add_network_scores(buckets, positions, self.networks, scores)


def _with_shared_indexers(
    models: Sequence[WeightedModel], sources: BucketSources
) -> tuple[list[tuple[int, Network | AdditiveModel, float]], list[list[Lookup]]]:
    """The networks and additive models, each with the index of its indexer; and the indexers."""
    networks = []
    indexers: list[list[Lookup]] = []
    index_of_key: dict[object, int] = {}
    for model, weight, inputs in models:
        if isinstance(model, TreeEnsemble):
            continue
        key = id(inputs), *(part.tobytes() for part in model.indexer.parts().values())
        if key not in index_of_key:
            index_of_key[key] = len(indexers)
            indexers.append(slot_lookups(model.indexer, inputs, sources))
        networks.append((index_of_key[key], model, weight))
    return networks, indexers


def _starts(parts: Sequence[Sequence[Any] | NDArray[Any]]) -> IntArray:
    return np.cumsum([0, *map(len, parts)], dtype=np.int64)


def _pack_trees(
    models: Sequence[tuple[TreeEnsemble, float, list[Lookup]]], lows: Sequence[FloatArray]
) -> tuple[PackedTrees, TreeArrays]:
    features: dict[tuple[int, bytes], int] = {}
    parts = []
    for model, _, lookups in models:
        keys = (
            (source.index, table(lows[source.index]).astype(np.uint8).tobytes())
            for source, table, _ in lookups
        )
        renumbered = np.array([features.setdefault(key, len(features)) for key in keys])
        nodes = model.nodes.copy()
        nodes[:, FEATURE] = renumbered[nodes[:, FEATURE]]
        parts.append((model.roots, model.depths, nodes, model.scores))
    sources, tables = zip(*features, strict=True)
    packed = PackedTrees(
        np.array(sources),
        _starts(tables),
        np.frombuffer(bytearray().join(tables), np.uint8),
        model_starts=_starts([model.roots for model, _, _ in models]),
        weights=np.array([weight for _, weight, _ in models]),
    )
    return packed, TreeArrays.concatenate(parts)


def _pack_networks(
    models: Sequence[tuple[int, Network | AdditiveModel, float]],
    indexers: Sequence[list[Lookup]],
    lows: Sequence[FloatArray],
) -> PackedNetworks:
    lookups = [lookup for columns in indexers for lookup in columns]
    tables = [_slot_table(lookup, lows[lookup.source.index]) for lookup in lookups]
    shapes, parameters, start = [], [], 0
    for indexer, model, _ in models:
        if isinstance(model, Network):
            arrays = [model.embedding_table, model.hidden, model.biases, model.head]
            shapes.append((indexer, start, *arrays[0].shape, len(model.hidden)))
        else:
            arrays = [model.head]
            shapes.append((indexer, start, *model.head.shape, _NO_LAYERS))
        size = sum(array.size for array in arrays)
        padding = np.zeros(-size % LANES, np.float32)  # Every table starts on a cache line.
        parameters += [*(array.ravel() for array in arrays), padding]
        start += size + len(padding)
    return PackedNetworks(
        _starts(indexers),
        np.array([lookup.source.index for lookup in lookups]),
        _starts(tables),
        np.vstack(tables),
        np.array(shapes),
        np.concatenate(parameters, out=aligned((start,), np.float32)),
        np.array([weight for _, _, weight in models]),
    )


def _slot_table(lookup: Lookup, lows: FloatArray) -> Float32Array:
    slots = lookup.table(lows)
    table = np.zeros((len(slots), 3), np.float32)
    table[:, _FRACTION], table[:, _SLOT] = np.modf(slots)
    if lookup.is_linear_in_buckets:
        table[:-2, _RISE] = slots[1:-1] - slots[:-2]
    return table


@kernel
def _add_tree_scores(
    buckets: BucketArray,
    packed: PackedTrees,
    trees: TreeArrays,
    bins: BinArray,
    sums: Float32Array,
    scores: FloatArray,
) -> None:
    for feature in range(len(bins)):
        own, out = buckets[packed.sources[feature]], bins[feature]
        table = packed.tables[packed.table_starts[feature] :]
        for i in range(len(own)):
            out[i] = table[own[i]]
    for model in range(len(packed.weights)):
        for i in range(len(sums)):
            for output in range(scores.shape[1]):
                sums[i, output] = 0.0
        add_trees(bins, trees, packed.model_starts[model], packed.model_starts[model + 1], sums)
        _add_weighted(scores, packed.weights[model], sums)


@kernel
def _add_network_scores(
    buckets: BucketArray, positions: Float32Array, packed: PackedNetworks, scores: FloatArray
) -> None:
    n_rows, outputs = scores.shape
    own_scores = np.empty((n_rows, outputs), np.float32)
    for indexer in range(len(packed.indexer_starts) - 1):
        first, stop = packed.indexer_starts[indexer], packed.indexer_starts[indexer + 1]
        slot = np.empty((n_rows, stop - first), np.int32)
        fraction = np.empty((n_rows, stop - first), np.float32)
        _look_up_slots(buckets, positions, packed, first, slot, fraction)
        for model in range(len(packed.shapes)):
            shape = packed.shapes[model]
            if shape[_INDEXER] != indexer:
                continue
            width, layers = shape[_WIDTH], shape[_HIDDEN_LAYERS]
            rest = packed.parameters[shape[_START] :]
            table = rest[: shape[_SLOTS] * width].reshape((shape[_SLOTS], width))
            if layers == _NO_LAYERS:
                embed(slot, fraction, table, own_scores)
            else:
                rest = rest[table.size :]
                hidden = rest[: layers * width * width].reshape((layers, width, width))
                rest = rest[hidden.size :]
                biases = rest[: (layers + 1) * width].reshape((layers + 1, width))
                head = rest[biases.size :][: width * outputs].reshape((width, outputs))
                run_network(slot, fraction, table, hidden, biases, head, own_scores)
            _add_weighted(scores, packed.weights[model], own_scores)


@step
def _look_up_slots(
    buckets: BucketArray,
    positions: Float32Array,
    packed: PackedNetworks,
    first: int,
    slot: Int32Array,
    fraction: Float32Array,
) -> None:
    for j in range(slot.shape[1]):
        source = packed.sources[first + j]
        own, within = buckets[source], positions[source]
        table = packed.tables[packed.table_starts[first + j] :]
        for i in range(len(slot)):
            bucket = own[i]
            slot[i, j] = np.int32(table[bucket, _SLOT])
            fraction[i, j] = table[bucket, _FRACTION] + table[bucket, _RISE] * within[i]


@step
def _add_weighted(scores: FloatArray, weight: float, terms: Float32Array) -> None:
    for i in range(len(scores)):
        for output in range(scores.shape[1]):
            scores[i, output] += weight * terms[i, output]
