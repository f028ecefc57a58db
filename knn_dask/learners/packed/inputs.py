"""Tracing the inputs of a model back through its encoders, to numbers and category codes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import FloatArray
from knn_dask.learners.categories import TargetEncoder
from knn_dask.learners.generated import Cross, FeatureGenerator
from knn_dask.learners.network.embedding import EmbeddingIndexer
from knn_dask.learners.packed.buckets import BucketSource, BucketSources, Number
from knn_dask.learners.transform import Pipeline, Transform
from knn_dask.learners.trees.binning import BinMapper


class ModelInput(NamedTuple):
    """A column that a model reads."""

    origin: Number | Cross
    #: If it is a target encoding: its value for each code of the origin.
    by_code: FloatArray | None = None


class Lookup(NamedTuple):
    """A function of one source."""

    source: BucketSource
    #: From the least values of the source's buckets, the result at each. Codes ignore the argument.
    table: Callable[[FloatArray], FloatArray]
    is_linear_in_buckets: bool = False


def input_columns(n_columns: int) -> list[ModelInput]:
    return [ModelInput(Number(j)) for j in range(n_columns)]


def encoded_inputs(encoder: Transform, inputs: Sequence[ModelInput]) -> Sequence[ModelInput]:
    """The columns that an encoder makes of these."""
    if isinstance(encoder, Pipeline):
        for transform in encoder.steps:
            inputs = encoded_inputs(transform, inputs)
        return inputs
    if isinstance(encoder, FeatureGenerator):
        if not all(one.by_code is None and one.origin == Number(j) for j, one in enumerate(inputs)):
            raise ValueError("features can be generated only from the input's own columns")
        pairs = zip(encoder.combinations.tolist(), encoder.resolutions.tolist(), strict=True)
        numbers = [ModelInput(Number(*operands, *resolution)) for operands, resolution in pairs]
        crosses = [ModelInput(cross) for cross in encoder.crosses if isinstance(cross, Cross)]
        if len(crosses) < len(encoder.crosses):
            raise ValueError("a generated category is not a cross")
        return [*numbers, *inputs, *crosses]
    if isinstance(encoder, TargetEncoder):
        # It encodes only category codes, and so no column that has a `by_code` itself.
        tables = zip(encoder.columns, np.split(encoder.encodings, encoder.starts[1:]), strict=False)
        encodings = [ModelInput(inputs[j].origin, one) for j, table in tables for one in table.T]
        return [*encodings, *inputs]
    raise ValueError(f"an ensemble cannot have the encoder {type(encoder).__name__}")


def bin_lookups(
    mapper: BinMapper, inputs: Sequence[ModelInput], sources: BucketSources
) -> list[Lookup]:
    """The bin of each feature of some trees."""
    columns = [inputs[j] for j in mapper.source.tolist()]
    lookups = []
    for column, edges, missing in zip(columns, mapper.edges, mapper.missing_bin, strict=False):
        bins = partial(_bins, edges, missing)
        if column.by_code is None and isinstance(column.origin, Number):
            lookups.append(Lookup(sources.binned(column.origin, edges), bins))
        else:
            lookups.append(_by_code(sources, column, bins(np.asarray(column.by_code))))
    tables = np.split(mapper.code_bin, mapper.starts[1:])
    nominal = zip(columns[len(lookups) :], tables, strict=False)
    return lookups + [_by_code(sources, column, table) for column, table in nominal]


def slot_lookups(
    indexer: EmbeddingIndexer, inputs: Sequence[ModelInput], sources: BucketSources
) -> list[Lookup]:
    """For each column of a network, its slot plus its fraction of the way to the next."""
    n_numeric = len(inputs) - len(indexer.code_starts)
    starts = indexer.starts.tolist()
    lookups = []
    for column, missing, stop in zip(inputs[:n_numeric], starts, starts[1:], strict=False):
        knots = indexer.knots[missing + 1 : stop]
        slots = partial(_slots, knots, missing)
        if column.by_code is None and isinstance(column.origin, Number):
            source = sources.interpolated(column.origin, knots)
            lookups.append(Lookup(source, slots, is_linear_in_buckets=True))
        else:
            lookups.append(_by_code(sources, column, slots(np.asarray(column.by_code))))
    tables = np.split(indexer.code_slot, indexer.code_starts[1:])
    nominal = zip(inputs[n_numeric:], tables, strict=False)
    return lookups + [_by_code(sources, column, table) for column, table in nominal]


def _bins(edges: FloatArray, missing_bin: int, numbers: FloatArray) -> FloatArray:
    return np.where(np.isnan(numbers), missing_bin, np.searchsorted(edges, numbers) + 1)


def _slots(knots: FloatArray, missing_slot: int, numbers: FloatArray) -> FloatArray:
    positions = np.interp(numbers, knots, missing_slot + 1 + np.arange(len(knots)))
    return np.where(np.isnan(numbers), missing_slot, positions)


def _by_code(sources: BucketSources, column: ModelInput, table: NDArray[Any]) -> Lookup:
    return Lookup(sources.codes(column.origin), lambda _: table)
