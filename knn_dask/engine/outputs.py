"""What a prediction can report besides its answer, from the same search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.search import Member, SearchRequest, SearchResult
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.index import Index
from knn_dask.neighbors.rows import Rows
from knn_dask.rules.base import Rule
from knn_dask.rules.neutrosophic import Neutrosophic
from knn_dask.tables.targets import RegressionTarget, Target

NEAREST_DISTANCE = "nearest_distance"
DISAGREEMENT = "disagreement"
#: The one or two rows that may be best for a vote say little about spread, so this many are read.
DISAGREEMENT_ROWS = 16
MEAN_SQUARES = "mean squares"
TOTAL_WEIGHT = "total_weight"

#: The arrays that list a query's heaviest rows, with the value that pads each.
NEIGHBOR_PADDING = {
    "neighbor_row": -1,
    "neighbor_distance": np.nan,
    "neighbor_weight": 0.0,
}
#: Weights are compared rounded, so that equal ones come in order of row however they were summed.
WEIGHT_DECIMALS = 12


@dataclass(frozen=True)
class Outputs:
    """Which arrays an answer has. Each has a row for each query."""

    #: `prediction`; for classes `proba` and `margin`; and any `baseline`, (queries, width).
    prediction: bool = True
    #: `nearest_distance`, (queries, views): to the nearest training row in each view.
    nearest_distance: bool = False
    #: `disagreement`: the standard deviation of the nearest rows' labels, averaged over the views.
    disagreement: bool = False
    #: The arrays of `NEIGHBOR_PADDING`, (queries, n_heaviest): the rows with the most weight.
    #: With them `total_weight`, that of all the rows, listed or not.
    n_heaviest: int = 0
    #: `distance` and `row`, (queries, n_nearest): the nearest rows in the first view.
    n_nearest: int = 0
    #: Whether the queries are training rows, none of which is then among its own nearest.
    skips_own_row: bool = False
    #: `truth`, `indeterminacy`, `falsity` and `memberships`, from the neutrosophic rule.
    neutrosophic: bool = False

    def check(self, rule: Rule) -> None:
        if self.neutrosophic and not isinstance(rule, Neutrosophic):
            raise InputError("T, I and F come from the neutrosophic rule: fit with that rule.")

    def request(self, members: Sequence[Member]) -> SearchRequest:
        """The search from which a view with these members can give the outputs."""
        members = members if self.prediction else ()
        read = [member for member in members if member.rule.has_weight or self.n_heaviest]
        depth = max((member.depth for member in read), default=1)
        n_nearest = self.n_nearest + self.skips_own_row
        k = max(depth, n_nearest, DISAGREEMENT_ROWS if self.disagreement else 1)
        n_separate_rows = max(self.n_heaviest, depth) if self.n_heaviest else n_nearest
        return SearchRequest(k, members, n_separate_rows=n_separate_rows)

    def from_view(self, result: SearchResult) -> Answer:
        """One view's part of the outputs."""
        arrays: Answer = {}
        table = result.table
        if self.nearest_distance:
            arrays[NEAREST_DISTANCE] = table.distance[table.offsets[:-1]]
        if self.disagreement:
            arrays[DISAGREEMENT] = _disagreement(result)
        if self.n_heaviest:
            arrays |= _weighted_rows(result, self.request(result.members).n_separate_rows)
        if self.n_nearest:
            skipped = result.queries.number if self.skips_own_row else None
            arrays["distance"], arrays["row"] = table.first_rows(self.n_nearest, skipped)
        if self.neutrosophic:
            arrays |= _neutrosophic_values(result)
        return arrays

    def from_all_views(self, views: Sequence[Answer]) -> Answer:
        arrays = dict(views[0])
        if self.nearest_distance:
            arrays[NEAREST_DISTANCE] = np.column_stack([view[NEAREST_DISTANCE] for view in views])
        if self.disagreement:
            arrays[DISAGREEMENT] = np.mean([view[DISAGREEMENT] for view in views], axis=0)
        if self.n_heaviest:
            arrays |= _heaviest_rows(_sum_over_views(views), self.n_heaviest)
            arrays[TOTAL_WEIGHT] = np.sum([view[TOTAL_WEIGHT] for view in views], axis=0)
        return arrays


def _neutrosophic_values(result: SearchResult) -> Answer:
    (member,) = result.members
    assert isinstance(member.rule, Neutrosophic)
    triples = member.rule.triples(result.neighborhood(member))
    return {
        "truth": triples[:, :-2],
        "indeterminacy": triples[:, -2],
        "falsity": triples[:, -1],
        "memberships": member.rule.memberships(result.neighborhood(member), member.k),
    }


def with_label_variances(index: TrainingIndex) -> TrainingIndex:
    """Prepare an index for `disagreement`: identical rows share an entry, but not a label."""
    squares = index.indexes.map(partial(_mean_squares, index.target), index.rows.shards)
    # Those means are each shard's own, so they do not hold for rows regrouped by place.
    return replace(index, placement=None).with_row_data(MEAN_SQUARES, squares)


def _mean_squares(target: Target, index: Index, rows: Rows) -> FloatArray:
    """For each row, the mean squared deviation of identical rows' labels from the centre."""
    assert isinstance(target, RegressionTarget)
    squares = (target.clip_outliers(rows).label - target.centre) ** 2
    point = index.point_of_row
    weights = rows.weight_or_ones
    means: FloatArray = np.bincount(point, weights * squares) / np.bincount(point, weights)
    return means[point, None]


def _disagreement(result: SearchResult) -> FloatArray:
    assert isinstance(result.target, RegressionTarget)
    table = result.table.trimmed(DISAGREEMENT_ROWS)
    sum_by_query = partial(np.bincount, table.query, minlength=len(table))
    weight = sum_by_query(table.weight)
    mean = sum_by_query(table.sums[1]) / weight - result.target.centre
    mean_square = sum_by_query(table.weight * table.row_data(MEAN_SQUARES)[:, 0]) / weight
    deviation: FloatArray = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return deviation


def _weighted_rows(result: SearchResult, n_rows: int) -> Answer:
    """Up to `n_rows` of each query's heaviest rows in one view, in any order."""
    table = result.table
    weights = result.weights()
    entries = {
        "neighbor_row": table.points.row[table.point],
        "neighbor_distance": table.distance,
        "neighbor_weight": weights,
    }
    query = table.query
    voters = np.flatnonzero(result.comparables(weights) & (entries["neighbor_row"] >= 0))
    needs_sorting = (np.bincount(query[voters]) > n_rows)[query[voters]]
    voters[needs_sorting] = _heaviest_first(voters[needs_sorting], query, entries)
    total = {TOTAL_WEIGHT: np.bincount(query, weights, len(table))}
    return _padded(entries, query, voters, (len(table), n_rows)) | total


def _sum_over_views(views: Sequence[Answer]) -> Answer:
    """A row that several views list is kept once, where it weighs most, with all its weight."""
    listed = {name: np.hstack([view[name] for view in views]) for name in NEIGHBOR_PADDING}
    if len(views) == 1:
        return listed
    order = np.lexsort((-listed["neighbor_weight"], listed["neighbor_row"]))
    listed = {name: np.take_along_axis(array, order, axis=1) for name, array in listed.items()}
    is_first = np.ones(order.shape, bool)
    is_first[:, 1:] = np.diff(listed["neighbor_row"]) != 0
    summed = np.zeros(order.shape)
    summed[is_first] = np.bincount(np.cumsum(is_first) - 1, listed["neighbor_weight"].ravel())
    rows = np.where(summed != 0, listed["neighbor_row"], -1)
    return listed | {"neighbor_row": rows, "neighbor_weight": summed}


def _heaviest_rows(listed: Answer, n_rows: int) -> Answer:
    """Each query's `n_rows` heaviest rows, in order. Only those that may be such are sorted."""
    is_listed = listed["neighbor_row"] >= 0
    weight = np.where(is_listed, listed["neighbor_weight"].round(WEIGHT_DECIMALS), -np.inf)
    least = np.partition(weight, -n_rows, axis=1)[:, [-n_rows]]
    query, column = np.nonzero(is_listed & (weight >= least))
    entries = {name: array[query, column] for name, array in listed.items()}
    order = _heaviest_first(np.arange(len(query)), query, entries)
    return _padded(entries, query, order, (len(weight), n_rows))


def _heaviest_first(chosen: IntArray, query: IntArray, entries: Answer) -> IntArray:
    """Rows without weight come nearest first."""
    weight = entries["neighbor_weight"][chosen].round(WEIGHT_DECIMALS)
    distance = np.where(weight == 0, entries["neighbor_distance"][chosen], 0).astype(np.float32)
    return chosen[np.lexsort((entries["neighbor_row"][chosen], distance, -weight, query[chosen]))]


def _padded(entries: Answer, query: IntArray, order: IntArray, shape: tuple[int, int]) -> Answer:
    """Matrices of each query's first entries in `order`, which runs query by query."""
    n_queries, n_columns = shape
    row = query[order]
    column = np.arange(len(order)) - np.searchsorted(row, np.arange(n_queries))[row]
    fits = column < n_columns
    arrays = {}
    for name, padding in NEIGHBOR_PADDING.items():
        arrays[name] = np.full(shape, padding, entries[name].dtype)
        arrays[name][row[fits], column[fits]] = entries[name][order[fits]]
    return arrays
