"""Dividing rows into those that are learned from and those that are scored.

`given_split` deals rows by their position, as scikit-learn does, so that a sweep can be checked
against it. `held_out_split` deals them by their content, and is behind every choice and estimate.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import counted
from knn_dask.engine.dataset import Dataset

DEFAULT_FOLDS = 10
#: A sample that is scored has this many rows of each class, if the table has.
_LEAST_SCORED = 20
#: Looking forward scores the latest quarter of a large table, and more of a small one.
LATEST_SHARE = 0.25
_SMALL_TABLE, _SMALL_SHARE, _SMALL_STEPS = 4000, 0.45, 3


class Fold(NamedTuple):
    """Flags over all rows: which are learned from, and which are scored.

    With `leave_out`, a scored row's neighbours are all rows but itself and its copies. Otherwise
    they are the `train` rows.
    """

    train: BoolArray
    test: BoolArray
    leave_out: bool = False


@dataclass(frozen=True)
class Split:
    """Folds, with their `method` in words.

    Attributes:
        stands_for: If only a sample is scored, how many rows each one stands for.
    """

    folds: Sequence[Fold]
    method: str
    stands_for: FloatArray | None = None

    @property
    def scored(self) -> BoolArray:
        flags: BoolArray = np.logical_or.reduce([fold.test for fold in self.folds])
        return flags

    def sampled(self, dataset: Dataset, most: int | None) -> "Split":
        """Scoring at most so many rows, with enough of the rare classes."""
        scored = self.scored
        if most is None or most >= scored.sum():
            return self
        sizes = np.bincount(dataset.strata, scored)
        least = int(np.clip(most // (2 * len(sizes)), 1, _LEAST_SCORED))
        sample = dataset.sample(most, seed=1, least=least, among=scored)
        stands_for = sizes / np.maximum(np.bincount(dataset.strata, sample), 1)
        folds = [fold._replace(test=fold.test & sample) for fold in self.folds]
        method = f"{self.method}, {most:,} sampled rows"
        return Split(_usable(folds), method, stands_for[dataset.strata])

    def first_folds(self, rows: int) -> "Split":
        """As few of the folds as score so many rows."""
        enough = np.searchsorted(np.cumsum([fold.test.sum() for fold in self.folds]), rows) + 1
        return replace(self, folds=self.folds[: int(enough)])

    def weights(self, dataset: Dataset) -> FloatArray:
        """What each row counts for, if it is scored."""
        return dataset.weights if self.stands_for is None else dataset.weights * self.stands_for

    def queries(self, dataset: Dataset, fold: Fold) -> Dataset:
        """The fold's scored rows, with the weights that they are scored by."""
        scored = dataset.where(fold.test)
        if self.stands_for is None:
            return scored
        return scored.with_weights(self.weights(dataset)[fold.test])


def leave_one_out(dataset: Dataset) -> Split:
    everyone = np.ones(len(dataset), bool)
    return Split([Fold(everyone, distinct_rows(dataset), leave_out=True)], "leave-one-out")


def given_split(dataset: Dataset, cv: Any) -> Split:
    """`cv` is a number of folds, a scikit-learn splitter, or pairs of row positions."""
    groups = dataset.metadata.groups
    if isinstance(cv, Integral) and dataset.metadata.time is not None:
        _check_folds(int(cv))
        return forward_split(dataset, int(cv), int(cv) / (int(cv) + 1))
    if isinstance(cv, Integral):
        return _of_numbers(dataset, fold_numbers(dataset.labels, int(cv), groups))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f'cv must be "loo", a number of folds or a splitter, not {cv!r}.')
    if dataset.metadata.time is not None:
        raise InputError("Give either the rows' times or your own folds, not both.")
    blank = np.empty((len(dataset), 1), bool)
    folds = []
    for train, test in cv.split(blank, dataset.labels, groups) if hasattr(cv, "split") else cv:
        flags = np.zeros((2, len(dataset)), bool)
        flags[0, train] = flags[1, test] = True
        folds.append(Fold(flags[0], flags[1]))
    return _named(dataset, folds)


def held_out_split(dataset: Dataset, folds: int = DEFAULT_FOLDS) -> Split:
    """Folds that keep groups and copies together, and look forward if the rows have times."""
    if dataset.metadata.time is not None and len(dataset) < _SMALL_TABLE:
        return forward_split(dataset, _SMALL_STEPS, _SMALL_SHARE)
    if dataset.metadata.time is not None:
        return forward_split(dataset, 1, LATEST_SHARE)
    return _of_numbers(dataset, _dealt_by_content(dataset, folds))


def may_leave_out(dataset: Dataset) -> bool:
    """Whether every other row, copies aside, is a fair neighbour of a scored one."""
    return dataset.metadata.groups is None and dataset.metadata.time is None


def forward_split(dataset: Dataset, steps: int, share: float) -> Split:
    """The latest `share` of the rows in so many `steps`, each scored from all earlier rows."""
    time = dataset.metadata.time
    assert time is not None
    folds = [
        Fold(time < start, (time >= start) & (time < end))
        for start, end in time_steps(time, steps, share)
    ]
    if (
        dataset.metadata.groups is not None
    ):  # the latest rows of some groups, from the others' earlier
        turn = _dealt_by_content(dataset, max(len(folds), 3))
        folds = [
            Fold(fold.train & (turn != i), fold.test & (turn == i))
            for fold in folds
            for i in np.unique(turn)
        ]
    folds = _usable(_without_copies(dataset, fold) for fold in folds)
    if not folds:
        raise InputError("No later row is left to be scored from earlier ones.")
    return Split(folds, "later rows from earlier ones")


def time_steps(time: FloatArray, steps: int, share: float) -> list[tuple[float, float]]:
    """The start and end of each step. Rows of one moment stay together."""
    ordered = np.sort(time)
    places = (len(time) * (1 - share * np.arange(steps, 0, -1) / steps)).round().astype(int)
    starts = ordered[np.minimum(places, len(time) - 1)]
    second_moment = ordered[min(np.searchsorted(ordered, ordered[0], "right"), len(time) - 1)]
    return list(pairwise([*np.unique(np.maximum(starts, second_moment)), np.inf]))


def distinct_rows(dataset: Dataset) -> BoolArray:
    """One row of each set of copies: the others would only repeat what it says."""
    if dataset.duplicate_groups is None:
        return np.ones(len(dataset), bool)
    if np.array_equal(dataset.duplicate_groups, dataset.keys.view(np.int64)):
        return np.ones(len(dataset), bool)
    by_key = np.argsort(dataset.keys)
    flags = np.zeros(len(dataset), bool)
    flags[by_key[np.unique(dataset.duplicate_groups[by_key], return_index=True)[1]]] = True
    return flags


def fold_numbers(labels: NDArray[Any], folds: int, groups: IntArray | None = None) -> IntArray:
    """Each row's fold: shuffled with seed 0, stratified by class, and fewer if rows are few."""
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


def _dealt_by_content(dataset: Dataset, folds: int) -> IntArray:
    """Groups, or else sets of copies, are dealt in turn; the latter stratum by stratum."""
    if dataset.metadata.groups is not None:
        group, sizes = np.unique(dataset.group_keys, return_inverse=True, return_counts=True)[1:]
        turn: IntArray = np.argsort(np.argsort(-sizes, kind="stable"))[group]
        return turn % folds
    units = dataset.keys if dataset.duplicate_groups is None else dataset.duplicate_groups
    firsts = np.flatnonzero(distinct_rows(dataset))
    firsts = firsts[np.argsort(units[firsts])]
    turn = np.argsort(np.argsort(dataset.strata[firsts], kind="stable"))
    return turn[np.unique(units, return_inverse=True)[1]] % folds


def _of_numbers(dataset: Dataset, fold: IntArray) -> Split:
    distinct = distinct_rows(dataset)
    folds = (Fold(fold != i, (fold == i) & distinct) for i in np.unique(fold))
    if dataset.metadata.groups is not None:  # copies may lie in several groups
        folds = (_without_copies(dataset, Fold(fold != i, fold == i)) for i in np.unique(fold))
    return _named(dataset, _usable(folds))


def _named(dataset: Dataset, folds: Sequence[Fold]) -> Split:
    of_groups = " of groups" if dataset.metadata.groups is not None else ""
    return Split(folds, counted(len(folds), "fold") + of_groups)


def _without_copies(dataset: Dataset, fold: Fold) -> Fold:
    """Scoring each record once, and learning from no copy of a scored one."""
    if dataset.duplicate_groups is None:
        return fold
    test = fold.test & distinct_rows(dataset)
    return Fold(
        fold.train & ~np.isin(dataset.duplicate_groups, dataset.duplicate_groups[test]), test
    )


def _usable(folds: Iterable[Fold]) -> list[Fold]:
    return [fold for fold in folds if fold.test.any() and fold.train.any()]
