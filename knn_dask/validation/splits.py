"""Dividing rows into training and test folds.

`given_split` assigns rows by their position, as scikit-learn does, so that a sweep can be checked
against it. `held_out_split` assigns them by their content, so that their order does not matter.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted
from knn_dask.engine.dataset import Dataset
from knn_dask.neighbors.rows import Rows

DEFAULT_FOLDS = 10
#: A sample that is scored has this many rows of each class, if the table has them.
MIN_SCORED_PER_CLASS = 20
#: Forward validation scores the latest quarter of a large table, and more of a small one, in steps.
LATEST_SHARE = 0.25
MIN_LARGE_TABLE_ROWS = 4000
SMALL_TABLE_SHARE = 0.45
SMALL_TABLE_STEPS = 3
#: If it has groups too, they are divided into at least this many folds.
MIN_FORWARD_GROUP_FOLDS = 3


class Fold(NamedTuple):
    """Masks of the training and the test rows.

    With `leave_out`, a test row's neighbours are all rows but itself and its duplicates.
    """

    train: BoolArray
    test: BoolArray
    leave_out: bool = False


@dataclass(frozen=True)
class Split:
    """Folds, with their `method` in words."""

    folds: Sequence[Fold]
    method: str
    #: If only a sample is scored, the inverse of each row's probability of being sampled.
    sampling_weights: FloatArray | None = None

    @property
    def scored(self) -> BoolArray:
        return np.asarray(np.logical_or.reduce([fold.test for fold in self.folds]))

    def sampled(self, dataset: Dataset, max_rows: int | None) -> "Split":
        """Score only a stratified sample, which has enough rows of the rare classes."""
        scored = self.scored
        if max_rows is None or max_rows >= scored.sum():
            return self
        sizes = np.bincount(dataset.strata, scored)
        per_class = int(np.clip(max_rows // (2 * len(sizes)), 1, MIN_SCORED_PER_CLASS))
        sample = dataset.sample(max_rows, seed=1, min_per_stratum=per_class, among=scored)
        weights = sizes / np.maximum(np.bincount(dataset.strata, sample), 1)
        folds = [fold._replace(test=fold.test & sample) for fold in self.folds]
        method = f"{self.method}, {max_rows:,} sampled rows"
        return Split(_non_empty(folds), method, weights[dataset.strata])

    def among(self, chosen: BoolArray) -> "Split":
        """Score only the chosen rows."""
        folds = (fold._replace(test=fold.test & chosen) for fold in self.folds)
        return replace(self, folds=_non_empty(folds))

    def first_folds(self, rows: int) -> "Split":
        """Keep only as many folds as it takes to score this many rows."""
        enough = np.searchsorted(np.cumsum([fold.test.sum() for fold in self.folds]), rows) + 1
        return replace(self, folds=self.folds[: int(enough)])

    def weights(self, dataset: Dataset) -> FloatArray:
        """Return each row's weight in the scores."""
        if self.sampling_weights is None:
            return dataset.weights
        return dataset.weights * self.sampling_weights


def leave_one_out(dataset: Dataset) -> Split:
    all_rows = np.ones(len(dataset), bool)
    return Split([Fold(all_rows, distinct_rows(dataset), leave_out=True)], "leave-one-out")


def given_split(dataset: Dataset, cv: Any) -> Split:
    """Split by `cv`: a number of folds, a scikit-learn splitter, or pairs of row positions."""
    groups = dataset.metadata.groups
    if isinstance(cv, Integral) and dataset.metadata.time is not None:
        _check_folds(int(cv))
        return forward_split(dataset, int(cv), int(cv) / (int(cv) + 1))
    if isinstance(cv, Integral):
        return _split_by_numbers(dataset, fold_numbers(dataset.labels, int(cv), groups))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f'cv must be "loo", a number of folds or a splitter, not {cv!r}.')
    if dataset.metadata.time is not None:
        raise InputError("Give either the rows' times or your own folds, not both.")
    blank = np.empty((len(dataset), 1), bool)
    folds = []
    for train, test in cv.split(blank, dataset.labels, groups) if hasattr(cv, "split") else cv:
        masks = np.zeros((2, len(dataset)), bool)
        masks[0, train] = masks[1, test] = True
        folds.append(Fold(masks[0], masks[1]))
    return _named_split(dataset, folds)


def held_out_split(dataset: Dataset, folds: int = DEFAULT_FOLDS) -> Split:
    """Keep groups and duplicates together, and validate forward if the rows have times."""
    if dataset.metadata.time is not None and len(dataset) < MIN_LARGE_TABLE_ROWS:
        return forward_split(dataset, SMALL_TABLE_STEPS, SMALL_TABLE_SHARE)
    if dataset.metadata.time is not None:
        return forward_split(dataset, 1, LATEST_SHARE)
    return _split_by_numbers(dataset, _folds_by_content(dataset, folds))


def merged_folds(folds: Sequence[Fold]) -> Sequence[Fold]:
    """Folds that leave rows out as one, for when nothing is learned from their training rows."""
    if not folds[0].leave_out:
        return folds
    test = np.logical_or.reduce([fold.test for fold in folds])
    return [Fold(~test, test, leave_out=True)]


def may_leave_out(dataset: Dataset) -> bool:
    """Whether leave-one-out is fair: it would leak a row's group or its future."""
    return dataset.metadata.groups is None and dataset.metadata.time is None


def forward_split(dataset: Dataset, steps: int, share: float) -> Split:
    """Score the latest `share` of the rows in `steps` folds, each trained on all earlier rows."""
    time = dataset.metadata.time
    assert time is not None
    folds = [
        Fold(time < start, (time >= start) & (time < end))
        for start, end in time_steps(time, steps, share)
    ]
    if dataset.metadata.groups is not None:
        # The latest rows of some groups are predicted from the earlier rows of the other groups.
        group_fold = _folds_by_content(dataset, max(len(folds), MIN_FORWARD_GROUP_FOLDS))
        folds = [
            Fold(fold.train & (group_fold != i), fold.test & (group_fold == i))
            for fold in folds
            for i in np.unique(group_fold)
        ]
    folds = _non_empty(_without_duplicates(dataset, fold) for fold in folds)
    if not folds:
        raise InputError("No later row is left to be scored from earlier ones.")
    return Split(folds, "later rows from earlier ones")


def time_steps(time: FloatArray, steps: int, share: float) -> list[tuple[float, float]]:
    """Return the start and end of each step. Rows with the same time stay together."""
    ordered = np.sort(time)
    positions = (len(time) * (1 - share * np.arange(steps, 0, -1) / steps)).round().astype(int)
    starts = ordered[np.minimum(positions, len(time) - 1)]
    second_time = ordered[min(np.searchsorted(ordered, ordered[0], "right"), len(time) - 1)]
    return list(pairwise([*np.unique(np.maximum(starts, second_time)), np.inf]))


def feature_values(dataset: Dataset, features: list[int]) -> FloatArray:
    """Gather some features, (rows, features). Missing values are -inf: as times, never scored."""
    return np.concatenate(dataset.rows.shards.map(partial(_shard_values, features)).gather())


def _shard_values(features: list[int], rows: Rows) -> FloatArray:
    values = rows.values[:, features]
    return np.where(np.isnan(values), -np.inf, values)


def distinct_rows(dataset: Dataset) -> BoolArray:
    """Return a mask with one row of each duplicate group."""
    groups = dataset.duplicate_groups
    if groups is None or np.array_equal(groups, dataset.keys.view(np.int64)):
        return np.ones(len(dataset), bool)
    by_key = np.argsort(dataset.keys)
    mask = np.zeros(len(dataset), bool)
    mask[by_key[np.unique(groups[by_key], return_index=True)[1]]] = True
    return mask


def fold_numbers(labels: NDArray[Any], folds: int, groups: IntArray | None = None) -> IntArray:
    """Assign shuffled (seed 0), stratified folds; fewer than asked if the rows are too few."""
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

    _check_folds(folds)
    if groups is not None:
        splitter = GroupKFold(min(folds, len(np.unique(groups))), shuffle=True, random_state=0)
    elif labels.dtype.kind == "f":
        splitter = KFold(min(folds, len(labels)), shuffle=True, random_state=0)
    elif (largest := np.bincount(labels).max()) < 2:
        return np.arange(len(labels)) % folds
    else:
        splitter = StratifiedKFold(min(folds, largest), shuffle=True, random_state=0)
    fold = np.empty(len(labels), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for number, (_, test) in enumerate(splitter.split(labels, labels, groups)):
            fold[test] = number
    return fold


def _check_folds(folds: int) -> None:
    if folds < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {folds}.")


def _folds_by_content(dataset: Dataset, folds: int) -> IntArray:
    """Assign folds round-robin: to groups by size, or else to duplicate groups by stratum."""
    if dataset.metadata.groups is not None:
        group, sizes = np.unique(dataset.group_keys, return_inverse=True, return_counts=True)[1:]
        rank: IntArray = np.argsort(np.argsort(-sizes, kind="stable"))[group]
        return rank % folds
    groups = dataset.keys if dataset.duplicate_groups is None else dataset.duplicate_groups
    firsts = np.flatnonzero(distinct_rows(dataset))
    firsts = firsts[np.argsort(groups[firsts])]
    rank = np.argsort(np.argsort(dataset.strata[firsts], kind="stable"))
    return rank[np.unique(groups, return_inverse=True)[1]] % folds


def _split_by_numbers(dataset: Dataset, fold: IntArray) -> Split:
    if dataset.metadata.groups is None:
        distinct = distinct_rows(dataset)
        folds = (Fold(fold != i, (fold == i) & distinct) for i in np.unique(fold))
    else:  # duplicates may lie in several groups
        folds = (_without_duplicates(dataset, Fold(fold != i, fold == i)) for i in np.unique(fold))
    return _named_split(dataset, _non_empty(folds))


def _named_split(dataset: Dataset, folds: Sequence[Fold]) -> Split:
    of_groups = " of groups" if dataset.metadata.groups is not None else ""
    return Split(folds, counted(len(folds), "fold") + of_groups)


def _without_duplicates(dataset: Dataset, fold: Fold) -> Fold:
    """Score each record once, and train on no duplicate of a scored row."""
    groups = dataset.duplicate_groups
    if groups is None:
        return fold
    test = fold.test & distinct_rows(dataset)
    return Fold(fold.train & ~np.isin(groups, groups[test]), test)


def _non_empty(folds: Iterable[Fold]) -> list[Fold]:
    return [fold for fold in folds if fold.test.any() and fold.train.any()]
