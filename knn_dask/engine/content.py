"""An order of the rows that their content decides, so that shuffles and shards change nothing."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Hashes, Ints
from knn_dask.neighbors.duplicates import row_hashes, scrambled
from knn_dask.neighbors.rows import Rows
from knn_dask.parallel.shards import ShardedRows


class Content(NamedTuple):
    """Hashes with an element a row."""

    features: Hashes
    #: Of the features and the label.
    record: Hashes

    @classmethod
    def of(cls, rows: ShardedRows) -> "Content":
        return cls(*np.hstack(rows.shards.map(_hashes).gather()))


def _hashes(rows: Rows) -> Hashes:
    features = row_hashes(rows.values)
    return np.stack([features, scrambled(features, row_hashes(rows.label[:, None]))])


def occurrence(hashes: NDArray[Any], *tie_breakers: NDArray[Any]) -> Ints:
    """Counts 0, 1, 2... through the rows of each hash, in the order of the `tie_breakers`."""
    order = np.lexsort((*tie_breakers, hashes)) if tie_breakers else np.argsort(hashes)
    ordered = hashes[order]
    places = np.arange(len(order))
    starts = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    counted = np.empty(len(order), np.int64)
    counted[order] = places - np.maximum.accumulate(places * starts)
    return counted


def row_keys(records: Hashes, *tie_breakers: NDArray[Any]) -> Hashes:
    """A distinct random-looking key for each row.

    Rows that are alike in every respect may swap keys when the table is shuffled, to no effect.
    """
    return scrambled(records, occurrence(records, *tie_breakers))


def stratified_order(keys: Hashes, strata: Ints, least: int = 1) -> Ints:
    """Positions, of which any first few are a sample with every stratum in proportion.

    The first `least` rows of each stratum come before all others, so a sample keeps rare ones.
    """
    by_key = np.argsort(keys)
    strata = strata[by_key]
    sizes = np.bincount(strata)
    rank = np.empty(len(keys), np.int64)
    by_stratum = np.argsort(strata.astype(np.min_scalar_type(len(sizes))), kind="stable")
    rank[by_stratum] = np.arange(len(keys)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    priority = np.where(rank < least, rank - least, (rank + 0.5) / sizes[strata])
    return by_key[np.argsort(priority, kind="stable")]
