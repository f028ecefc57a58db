"""Training and test rows. A data set is split once, so that all rules get the same folds."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)

from knn_dask.common.arrays import IntArray
from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.validation.splits import forward_split

MAX_FOLDS = 10_000


class FoldRows(NamedTuple):
    """Positions of a fold's training and test rows."""

    train: IntArray
    test: IntArray


@dataclass(frozen=True)
class Splitting:
    """How `evaluate` splits each data set that has no partitions of its own.

    Parameters
    ----------
    folds : int, default=5
        The number of folds, as in ``StratifiedKFold(folds, shuffle=True)``, or in ``KFold`` for
        regression.
    holdout : float, optional
        Test on this share of the rows (or of the groups) instead of on folds.
    repeats : int, default=1
        Split this many times, with the seeds ``seed``, ``seed + 1``, ...
    seed : int, default=0
        The seed of the splits, the sample and the baselines.
    max_rows : int, optional
        Use a stratified sample of any data set that has more rows than this.

    Examples
    --------
    >>> from knn_dask import Splitting
    >>> print(Splitting(holdout=0.3, repeats=2))
    a 30% holdout, repeated 2 times, seed 0
    """

    folds: int = 5
    holdout: float | None = None
    repeats: int = 1
    seed: int = 0
    max_rows: int | None = None

    def __post_init__(self) -> None:
        if self.folds < 2:
            raise InputError("--folds must be at least 2; for a single split use --holdout 0.3.")
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise InputError("--holdout is the share of rows to test on, between 0 and 1, as 0.3.")
        if self.repeats < 1:
            raise InputError("--repeats must be at least 1.")
        if self.repeats * (1 if self.holdout else self.folds) > MAX_FOLDS:
            raise InputError(f"--folds times --repeats must be at most {MAX_FOLDS:,}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must lie between 0 and {2**31 - 1}.")
        if self.max_rows is not None and self.max_rows < 2:
            raise InputError("--max-rows must be at least 2.")

    def __str__(self) -> str:
        return self.describe("stratified folds")

    def describe(self, fold_noun: str) -> str:
        once = f"a {self.holdout:.0%} holdout" if self.holdout else f"{self.folds} {fold_noun}"
        repeated = f", repeated {self.repeats} times" if self.repeats > 1 else ""
        capped = f", at most {self.max_rows:,} rows a data set" if self.max_rows else ""
        return f"{once}{repeated}{capped}, seed {self.seed}"

    def sample(self, labels: IntArray) -> IntArray:
        """Return the positions of the rows that the study uses, in their original order."""
        return stratified_sample(labels, self.max_rows or len(labels), self.seed)

    def split(
        self,
        labels: NDArray[Any],
        groups: IntArray | None = None,
        duplicate_groups: IntArray | None = None,
    ) -> list[FoldRows]:
        """Return the folds of every repeat. No group has both training and test rows in a fold."""
        divide = self._hold_out if self.holdout else self._cross_validate
        seeds = range(self.seed, self.seed + self.repeats)
        folds = [FoldRows(*fold) for seed in seeds for fold in divide(labels, groups, seed)]
        if duplicate_groups is not None:
            fix_leaks = _move_duplicates if groups is None else _drop_duplicates
            folds = [fix_leaks(fold, duplicate_groups) for fold in folds]
        return [fold for fold in folds if len(fold.train) and len(fold.test)]

    def split_forward(self, dataset: Dataset) -> list[FoldRows]:
        """Return folds that each test on rows later than those that they train on."""
        if self.repeats > 1:
            raise InputError(
                "Splits that follow time are always the same, so they have no repeats."
            )
        steps = 1 if self.holdout else self.folds
        split = forward_split(dataset, steps, self.holdout or steps / (steps + 1))
        return [
            FoldRows(np.flatnonzero(one.train), np.flatnonzero(one.test)) for one in split.folds
        ]

    def _cross_validate(
        self, labels: NDArray[Any], groups: IntArray | None, seed: int
    ) -> Iterable[tuple[IntArray, IntArray]]:
        strata = _strata(labels)
        if (largest := np.bincount(strata).max()) < self.folds:
            subject = "it" if labels.dtype.kind == "f" else "its largest class"
            raise InputError(
                f"{subject} has {largest} rows, too few for {self.folds} folds; lower --folds."
            )
        if groups is not None and (count := len(np.unique(groups))) < self.folds:
            raise InputError(
                f"it has {count} groups, too few for {self.folds} folds; lower --folds."
            )
        splitter_class = StratifiedKFold if groups is None else StratifiedGroupKFold
        if labels.dtype.kind == "f":
            splitter_class = KFold if groups is None else GroupKFold
        splitter = splitter_class(self.folds, shuffle=True, random_state=seed)
        with warnings.catch_warnings():
            # scikit-learn warns of rare classes, which the study's notes already name.
            warnings.simplefilter("ignore", UserWarning)
            folds = list(splitter.split(strata, strata, groups))
        return [(train, test) for train, test in folds if len(test)]

    def _hold_out(
        self, labels: NDArray[Any], groups: IntArray | None, seed: int
    ) -> Iterable[tuple[IntArray, IntArray]]:
        total = len(labels) if groups is None else len(np.unique(groups))
        n_test = round(total * (self.holdout or 0))
        if not 0 < n_test < total:
            raise InputError(
                f"--holdout {self.holdout} of its {total} {'rows' if groups is None else 'groups'} "
                "leaves nothing to train or to test on; choose a share nearer 0.5."
            )
        if groups is not None:
            splitter = GroupShuffleSplit(1, test_size=n_test, random_state=seed)
            return list(splitter.split(labels, groups=groups))
        test = stratified_sample(_strata(labels), n_test, seed)
        return [(np.setdiff1d(np.arange(len(labels)), test), test)]


def _strata(labels: NDArray[Any]) -> IntArray:
    """A regression target is one stratum."""
    return np.zeros(len(labels), np.int64) if labels.dtype.kind == "f" else labels


def _move_duplicates(fold: FoldRows, duplicate_groups: IntArray) -> FoldRows:
    """Put every duplicate on the same side as the first row of its duplicate group."""
    _, first_rows, group_of_row = np.unique(
        duplicate_groups, return_index=True, return_inverse=True
    )
    is_test = np.isin(first_rows, fold.test)[group_of_row]
    return FoldRows(np.flatnonzero(~is_test), np.flatnonzero(is_test))


def _drop_duplicates(fold: FoldRows, duplicate_groups: IntArray) -> FoldRows:
    """Drop the duplicates of test rows from training. Moving them would split a user's groups."""
    leaks = np.isin(duplicate_groups[fold.train], duplicate_groups[fold.test])
    return FoldRows(fold.train[~leaks], fold.test)


def stratified_sample(labels: IntArray, size: int, seed: int) -> IntArray:
    """Return ``size`` sorted positions in which each class has its share, to within one row.

    Taking evenly spaced rows of a class-by-class shuffle works for classes of one row too,
    which scikit-learn's stratified sampling refuses.
    """
    if size >= len(labels):
        return np.arange(len(labels))
    random = np.random.default_rng(seed)
    by_class = np.lexsort((random.random(len(labels)), labels))
    positions = (np.arange(size) * len(labels) + random.integers(len(labels))) // size
    return np.sort(by_class[positions])
