"""Hashes of the rows' content, which make samples independent of row order and sharding."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, HashArray, IntArray
from knn_dask.neighbors.duplicates import row_hashes, salted_hashes
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows
from knn_dask.tables.categories import factorize_as_text
from knn_dask.tables.frames import columns_of
from knn_dask.tables.schema import Schema


class RowHashes(NamedTuple):
    """Two hashes of each row."""

    features: HashArray
    #: Of the features and the label.
    record: HashArray

    @classmethod
    def from_rows(
        cls,
        rows: ShardedRows,
        hashed: BoolArray | None = None,
        text_hashes: HashArray | None = None,
    ) -> "RowHashes":
        """From the `hashed` features, by default all, and the hashes of any free text."""
        features, labels = np.hstack(rows.shards.map(partial(_hashes, hashed)).gather())
        if text_hashes is not None:
            features = salted_hashes(features, text_hashes)
        return cls(features, salted_hashes(features, labels))


def _hashes(hashed: BoolArray | None, rows: Rows) -> HashArray:
    values = rows.values if hashed is None or hashed.all() else rows.values[:, hashed]
    return np.stack([row_hashes(values), row_hashes(rows.label[:, None])])


def reproducible_features(schema: Schema) -> BoolArray:
    """All features but the topics of text, whose last bits depend on the processor."""
    return np.array([feature.role != "text" for feature in schema.features])


def text_features(schema: Schema) -> list[int]:
    """The indices of the features that come from columns of free text."""
    features = enumerate(schema.features)
    return [j for j, feature in features if schema.columns[feature.column].kind == "text"]


def hash_texts(schema: Schema, table: Any) -> HashArray:
    """A hash of each row's cells of free text."""
    hashes = np.zeros(len(table), np.uint64)
    for column, cells in zip(schema.columns, columns_of(schema.select(table)), strict=True):
        if column.kind == "text":
            codes, texts = factorize_as_text(cells)
            normalized = np.array([*(text.strip().lower() for text in texts), ""], object)
            hashes = salted_hashes(hashes, pd.util.hash_array(normalized, categorize=False)[codes])
    return hashes


def occurrence(hashes: NDArray[Any], *tie_breakers: NDArray[Any]) -> IntArray:
    """Number the rows that share a hash 0, 1, 2..., in the order of the `tie_breakers`."""
    order = np.lexsort((*tie_breakers, hashes)) if tie_breakers else np.argsort(hashes)
    ordered = hashes[order]
    positions = np.arange(len(order))
    starts = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    counts = np.empty(len(order), np.int64)
    counts[order] = positions - np.maximum.accumulate(positions * starts)
    return counts


def row_keys(records: HashArray, *tie_breakers: NDArray[Any]) -> HashArray:
    """A distinct random-looking key for each row.

    Identical rows may swap keys when the table is shuffled, which changes no result.
    """
    return salted_hashes(records, occurrence(records, *tie_breakers))


def stratified_order(keys: HashArray, strata: IntArray, min_per_stratum: int = 1) -> IntArray:
    """Order the rows so that every prefix of the order is a stratified sample.

    The first `min_per_stratum` rows of each stratum come first, so that rare strata are kept.
    """
    by_key = np.argsort(keys)
    strata = strata[by_key]
    sizes = np.bincount(strata)
    rank = np.empty(len(keys), np.int64)
    by_stratum = np.argsort(strata.astype(np.min_scalar_type(len(sizes))), kind="stable")
    rank[by_stratum] = np.arange(len(keys)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    priority = np.where(
        rank < min_per_stratum, rank - min_per_stratum, (rank + 0.5) / sizes[strata]
    )
    return by_key[np.argsort(priority, kind="stable")]
