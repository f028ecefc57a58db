"""Choosing the rows that score the automatic rule, and finding their neighbours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from knn_dask.auto.baseline import FittedBaseline
from knn_dask.auto.distances import DistanceLearner
from knn_dask.common.arrays import Answer, BoolArray, FloatArray
from knn_dask.engine.baseline import OutputDecoder, adjusted_less_baseline, correction
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.predict import corrected
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult, join
from knn_dask.engine.training_index import TrainingIndex
from knn_dask.neighbors.rows import Rows
from knn_dask.neighbors.table import TIE_TOLERANCE
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.correction import MAX_EQUAL_DISTANCE, Correction
from knn_dask.rules.vote import entry_shares
from knn_dask.spaces.space import Space
from knn_dask.tables.targets import Target
from knn_dask.validation.estimate import max_held_out_rows
from knn_dask.validation.splits import (
    Fold,
    Split,
    distinct_rows,
    held_out_split,
    may_leave_out,
    merged_folds,
)

#: From this many rows on, half of them are enough to learn a distance from.
MIN_ROWS_FOR_TWO_FOLDS = 3_000
N_FOLDS = 4
N_GROUP_FOLDS = 5
#: Each scored row keeps its neighbours' adjusted labels, so many classes mean fewer scored rows.
MAX_SCORED_CELLS = 300_000
MIN_SCORED_ROWS = 400
#: A held-out sample leaves most of the rows to learn a distance from.
MIN_ROWS_PER_SCORED_ROW = 3
#: The scale of a distance is its median at this rank.
SCALE_RANK = 4
N_SCALE_ROWS = 1000
#: Each row that ties is adjusted by itself, which would be too slow beyond this many for a query.
MAX_TIED_ROWS = 1000


def selection_split(
    dataset: Dataset, all_scored_up_to: int, among: BoolArray | None = None
) -> Split:
    """Folds over all the rows of a small table, or one held-out sample of a large one.

    Only the rows that `among` flags are scored.
    """
    affordable = max(MAX_SCORED_CELLS // dataset.target.width, MIN_SCORED_ROWS)
    max_rows = min(max_held_out_rows(dataset.target), affordable)
    distinct = distinct_rows(dataset)
    n_rows = int(distinct.sum())
    if not may_leave_out(dataset):
        split = held_out_split(dataset, N_GROUP_FOLDS)
    elif n_rows < all_scored_up_to:
        n_folds = N_FOLDS if n_rows < MIN_ROWS_FOR_TWO_FOLDS else 2
        folds = held_out_split(dataset, n_folds).folds
        split = Split([fold._replace(leave_out=True) for fold in folds], "held-out rows")
    else:
        n_scored = min(max_rows, n_rows // MIN_ROWS_PER_SCORED_ROW)
        scored = dataset.sample(n_scored, seed=1, among=distinct)
        split = Split([Fold(~scored, scored, leave_out=True)], "held-out rows")
    if among is not None:
        split = split.among(among)
    return split.sampled(dataset, max_rows) if split.folds else split


def has_too_many_ties(dataset: Dataset) -> bool:
    """Whether a typical row equals very many others of other labels. The models know their mean."""
    if not dataset.rows.n_outputs or len(dataset) <= MAX_TIED_ROWS:
        return False
    return dataset.n_tied_pairs > MAX_TIED_ROWS * len(dataset)


@dataclass(frozen=True)
class FoldSearch:
    """Searches for a fold's test rows among the rows that may fairly be their neighbours."""

    index: TrainingIndex
    fold: Fold

    def map(
        self, function: Callable[[SearchResult], Answer], queries: ShardedRows, member: Member
    ) -> Answer:
        leave_out = LeaveOut.DUPLICATES if self.fold.leave_out else LeaveOut.NOTHING
        request = SearchRequest(member.k, [member], leave_out)
        return self.index.map_results(function, queries, request)


def fold_searches(
    dataset: Dataset, folds: Sequence[Fold], space: Space | Callable[[BoolArray], Space]
) -> Iterator[FoldSearch]:
    """In one space, or in that which a function learns from each fold's training rows."""
    index = None
    for fold in folds:
        if index is None or not (isinstance(space, Space) and fold.leave_out):
            searched = dataset if fold.leave_out else dataset.where(fold.train)
            own = space if isinstance(space, Space) else space(fold.train)
            index = searched.build_index(own).persisted()
        yield FoldSearch(index, fold)


@dataclass(frozen=True)
class FoldAnswerer:
    """Answers a fold's test rows, which carry their baselines, by a rule that has been chosen."""

    decoder: OutputDecoder
    target: Target
    member: Member
    #: None if the rows have no weight.
    search: FoldSearch | None

    @classmethod
    def build(cls, fitted: FittedBaseline, fold: Fold, space: Space, member: Member) -> Self:
        dataset = fitted.dataset
        search = next(fold_searches(dataset, [fold], space)) if member.rule.has_weight else None
        return cls(fitted.baseline.decoder, dataset.target, member, search)

    def answers(self, queries: Rows) -> FloatArray:
        baseline = self.decoder.answers(queries.baseline_or_empty, self.target)
        if self.search is None:
            return baseline
        correct = partial(_correction, self.decoder)
        found = self.search.map(correct, ShardedRows.whole(queries), self.member)
        return corrected(baseline, found["correction"], self.target)


def _correction(decoder: OutputDecoder, result: SearchResult) -> Answer:
    return {"correction": correction(decoder, result)}


@dataclass(frozen=True)
class HeldOutNeighbors:
    """The k nearest rows of each scored row. Rows that tie are averaged."""

    #: (rows, k), in units of `scale`. Each fold has its own, and this is the first's.
    distance: FloatArray
    scale: float
    #: (rows, k): sample weight times class weight.
    mass: FloatArray
    #: (rows, k, width): the adjusted label less the scored row's baseline.
    correction: FloatArray

    def __getitem__(self, rows: BoolArray) -> Self:
        return type(self)(self.distance[rows], self.scale, self.mass[rows], self.correction[rows])

    @classmethod
    def find(
        cls, dataset: Dataset, decoder: OutputDecoder, searches: Iterator[FoldSearch], k: int
    ) -> Self:
        """The rows come fold by fold."""
        tabulate = partial(_tabulate, decoder, k)
        member = Member(Correction(), k)
        by_fold = [one.map(tabulate, dataset.rows.where(one.fold.test), member) for one in searches]
        scales = [_scale(one["distance"]) for one in by_fold]
        for arrays, scale in zip(by_fold, scales, strict=True):
            arrays["distance"] /= scale
        return cls(scale=scales[0], **join(by_fold))


def _tabulate(decoder: OutputDecoder, k: int, result: SearchResult) -> Answer:
    table, target = result.table, result.target
    query, distance = table.query, table.distance
    starts_tie = np.diff(query, prepend=-1) > 0
    starts_tie[1:] |= distance[1:] > distance[:-1] * (1 + TIE_TOLERANCE)
    firsts = np.flatnonzero(starts_tie)
    entry_mass = entry_shares(table, k) * target.label_weights(table.label)
    mass = np.add.reduceat(entry_mass, firsts)
    sums = np.add.reduceat(entry_mass[:, None] * adjusted_less_baseline(decoder, result), firsts)
    means = sums / np.where(mass > 0, mass, 1.0)[:, None]

    # The tie group in each of a query's k places. The last also fills any that are left over.
    rows_before = np.cumsum(table.count) - table.count
    first_place = query * k + np.minimum(rows_before - rows_before[table.offsets[query]], k - 1)
    group = np.searchsorted(first_place[firsts], np.arange(len(table) * k), "right") - 1
    mass_per_place = mass / np.maximum(np.bincount(group, minlength=len(mass)), 1)
    return {
        "distance": distance[firsts][group].reshape(-1, k),
        "mass": mass_per_place[group].reshape(-1, k),
        "correction": means[group].reshape(-1, k, target.width),
    }


def _scale(distance: FloatArray) -> float:
    """A typical distance to a near row that is not an equal one."""
    at_rank = distance[:, min(SCALE_RANK, distance.shape[1]) - 1]
    apart = at_rank[at_rank > MAX_EQUAL_DISTANCE]
    return float(np.median(apart)) if len(apart) else 1.0


def measure_scale(dataset: Dataset, decoder: OutputDecoder, split: Split, space: Space) -> float:
    """The scale of a distance, on a sample of the split's test rows."""
    folds = merged_folds(split.sampled(dataset, N_SCALE_ROWS).folds)
    searches = fold_searches(dataset, folds[-1:], space)
    return HeldOutNeighbors.find(dataset, decoder, searches, SCALE_RANK).scale


class TriedDistance(NamedTuple):
    #: The space, if it is the same for all folds and was learned from enough rows to be final.
    space: Space | None
    neighbors: HeldOutNeighbors


@dataclass(frozen=True)
class DistanceTrial:
    """Finds the scored rows' neighbours in distances that were learned without their labels."""

    dataset: Dataset
    decoder: OutputDecoder
    learner: DistanceLearner
    split: Split
    k: int

    def run(self, name: str) -> TriedDistance:
        folds, learn = self.split.folds, partial(self.learner.learn, name)
        is_shared = len(folds) == 1 or not self.learner.learns_from_labels(name)
        space = learn(folds[0].train) if is_shared else None
        searches = fold_searches(self.dataset, folds, space or learn)
        neighbors = HeldOutNeighbors.find(self.dataset, self.decoder, searches, self.k)
        return TriedDistance(space if folds[0].leave_out else None, neighbors)
