"""The training rows that decided each answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Floats, Ints
from knn_dask.engine.search_request import Answer
from knn_dask.neighbors.table import NeighborTable

_ABSENT = {
    "neighbor_row": -1,
    "neighbor_class": -1,
    "neighbor_distance": np.nan,
    "neighbor_weight": 0.0,
}


def deciding_rows(table: NeighborTable, weight: Floats, most: int) -> Answer:
    """The heaviest entries of an itemised table, as arrays of shape (queries, most)."""
    entries = table.points.row[table.point], table.label, table.distance, weight
    return _heaviest(table.query, dict(zip(_ABSENT, entries, strict=True)), len(table), most)


def merge_deciding_rows(answers: Sequence[Answer], most: int) -> Answer:
    """Several searches' rows together: weights add up, and the distance is the heaviest one's."""
    wide = {key: np.hstack([answer[key] for answer in answers]) for key in _ABSENT}
    query, place = np.nonzero(wide["neighbor_row"] >= 0)
    flat = {key: values[query, place] for key, values in wide.items()}
    order = np.lexsort((-flat["neighbor_weight"], flat["neighbor_row"], query))
    query, flat = query[order], {key: values[order] for key, values in flat.items()}
    is_first = (np.diff(query, prepend=-1) != 0) | (np.diff(flat["neighbor_row"], prepend=-1) != 0)
    merged = {key: values[is_first] for key, values in flat.items()}
    merged["neighbor_weight"] = np.bincount(np.cumsum(is_first) - 1, flat["neighbor_weight"])
    return _heaviest(query[is_first], merged, len(wide["neighbor_row"]), most)


def _heaviest(query: Ints, entries: dict[str, NDArray[Any]], queries: int, most: int) -> Answer:
    row, weight = entries["neighbor_row"], entries["neighbor_weight"]
    voted = np.flatnonzero((row >= 0) & (weight != 0))
    # Rounded, so that rows of equal weight come in order of number however they were summed.
    order = voted[np.lexsort((row[voted], -weight[voted].round(12), query[voted]))]
    place = np.arange(len(order)) - np.searchsorted(query[order], query[order])
    order, place = order[place < most], place[place < most]
    answer = {key: np.full((queries, most), absent) for key, absent in _ABSENT.items()}
    for key, values in answer.items():
        values[query[order], place] = entries[key][order]
    return answer
