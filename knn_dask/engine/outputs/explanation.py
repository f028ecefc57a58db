"""The training rows that decided each answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import Answer, IntArray
from knn_dask.engine.outputs.base import Output
from knn_dask.engine.search_request import Found

Entries = dict[str, NDArray[Any]]

# Weights are compared rounded, so that equal ones come in order of row however they were summed.
_WEIGHT_DECIMALS = 12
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
        return _itemised(table.query, named, len(table), self.itemise(found.depth))

    def finish(self, answers: Sequence[Answer]) -> Answer:
        wide = _merged(answers)
        query, place = np.nonzero(_may_be_heaviest(wide, self.n_rows))
        entries = {key: values[query, place] for key, values in wide.items()}
        order = _heaviest_first(np.arange(len(query)), query, entries)
        return _laid_out(order, query, entries, len(wide["neighbor_row"]), self.n_rows)


def _itemised(query: IntArray, entries: Entries, queries: int, most: int) -> Answer:
    """Each query's `most` heaviest rows, in any order. Only a query with more needs a sort."""
    voted = np.flatnonzero(_voted(entries))
    is_crowded = (np.bincount(query[voted]) > most)[query[voted]]
    voted[is_crowded] = _heaviest_first(voted[is_crowded], query, entries)
    return _laid_out(voted, query, entries, queries, most)


def _merged(answers: Sequence[Answer]) -> Answer:
    """Several searches' rows together: a row's heaviest entry takes the weight of its others."""
    if len(answers) == 1:
        return {key: answers[0][key] for key in _ABSENT}
    wide = {key: np.hstack([answer[key] for answer in answers]) for key in _ABSENT}
    order = np.lexsort((-wide["neighbor_weight"], wide["neighbor_row"]))
    wide = {key: np.take_along_axis(values, order, axis=1) for key, values in wide.items()}
    is_first = np.ones(order.shape, bool)
    is_first[:, 1:] = np.diff(wide["neighbor_row"]) != 0
    summed = np.zeros(order.shape)
    summed[is_first] = np.bincount(np.cumsum(is_first) - 1, wide["neighbor_weight"].ravel())
    return {**wide, "neighbor_weight": summed}


def _voted(entries: Entries) -> NDArray[np.bool_]:
    return np.asarray((entries["neighbor_row"] >= 0) & (entries["neighbor_weight"] != 0))


def _may_be_heaviest(wide: Answer, most: int) -> NDArray[np.bool_]:
    """The rows that voted with at least their query's `most`-th greatest weight."""
    voted = _voted(wide)
    weight = np.where(voted, wide["neighbor_weight"].round(_WEIGHT_DECIMALS), -np.inf)
    least = np.partition(weight, -most, axis=1)[:, [-most]]
    return np.asarray(voted & (weight >= least))


def _heaviest_first(chosen: IntArray, query: IntArray, entries: Entries) -> IntArray:
    weight = entries["neighbor_weight"][chosen].round(_WEIGHT_DECIMALS)
    return chosen[np.lexsort((entries["neighbor_row"][chosen], -weight, query[chosen]))]


def _laid_out(
    order: IntArray, query: IntArray, entries: Entries, queries: int, most: int
) -> Answer:
    """The first `most` entries of each query in `order`, which runs query by query."""
    owner = query[order]
    place = np.arange(len(order)) - np.searchsorted(owner, np.arange(queries))[owner]
    fits = place < most
    order, owner, place = order[fits], owner[fits], place[fits]
    answer = {
        key: np.full((queries, most), absent, entries[key].dtype) for key, absent in _ABSENT.items()
    }
    for key, values in answer.items():
        values[owner, place] = entries[key][order]
    return answer
