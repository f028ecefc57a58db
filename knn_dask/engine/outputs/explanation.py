"""The training rows that decided each answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, Ints
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.search_request import Found

_ABSENT = {
    "neighbor_row": -1,
    "neighbor_label": -1,
    "neighbor_distance": np.nan,
    "neighbor_weight": 0.0,
}


@dataclass(frozen=True)
class Explanation(Output):
    """The `n_rows` training rows that weighed most, as arrays of shape (queries, n_rows).

    They are `neighbor_row` (-1 where there are fewer), `neighbor_label`, `neighbor_distance` and
    `neighbor_weight`.
    """

    n_rows: int

    def itemise(self, depth: int) -> int:
        return max(self.n_rows, depth)

    def of_search(self, found: Found) -> Answer:
        table = found.table
        weight = np.add.reduce([one.weight * found.influence(one) for one in found.members])
        label = found.target.entry_labels(table)
        entries = table.points.row[table.point], label, table.distance, weight
        named = dict(zip(_ABSENT, entries, strict=True))
        return _heaviest(table.query, named, len(table), self.itemise(found.depth))

    def finish(self, answers: Sequence[Answer]) -> Answer:
        return _merged(answers, self.n_rows)


def _merged(answers: Sequence[Answer], most: int) -> Answer:
    """Several searches' rows together: weights add up, and the distance is the heaviest one's."""
    wide = {key: np.hstack([answer[key] for answer in answers]) for key in _ABSENT}
    query, place = np.nonzero(wide["neighbor_row"] >= 0)
    flat = {key: values[query, place] for key, values in wide.items()}
    order = np.lexsort((-flat["neighbor_weight"], flat["neighbor_row"], query))
    query, flat = query[order], {key: values[order] for key, values in flat.items()}
    is_first = (np.diff(query, prepend=-1) != 0) | (np.diff(flat["neighbor_row"], prepend=-1) != 0)
    merged = {key: values[is_first] for key, values in flat.items()}
    summed = np.bincount(np.cumsum(is_first) - 1, flat["neighbor_weight"])
    merged["neighbor_weight"] = summed.astype(float)
    return _heaviest(query[is_first], merged, len(wide["neighbor_row"]), most)


def _heaviest(query: Ints, entries: dict[str, NDArray[Any]], queries: int, most: int) -> Answer:
    row, weight = entries["neighbor_row"], entries["neighbor_weight"]
    voted = np.flatnonzero((row >= 0) & (weight != 0))
    # Rounded, so that rows of equal weight come in order of number however they were summed.
    order = voted[np.lexsort((row[voted], -weight[voted].round(12), query[voted]))]
    place = np.arange(len(order)) - np.searchsorted(query[order], query[order])
    order, place = order[place < most], place[place < most]
    answer = {
        key: np.full((queries, most), absent, entries[key].dtype) for key, absent in _ABSENT.items()
    }
    for key, values in answer.items():
        values[query[order], place] = entries[key][order]
    return answer
