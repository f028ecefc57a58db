"""Which rows train and which test. A data set is split once, so all rules meet the same folds."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupShuffleSplit, StratifiedGroupKFold, StratifiedKFold

from knn_dask.common.errors import InputError

Rows = NDArray[np.intp]
MAX_FOLDS = 10_000


class Fold(NamedTuple):
    """Positions of the rows to learn from and of the rows to score."""

    train: Rows
    test: Rows


@dataclass(frozen=True)
class Splitting:
    """How a study divides each data set that brings no partitions of its own.

    Attributes:
        folds: Number of stratified folds, as in ``StratifiedKFold(folds, shuffle=True)``.
        holdout: Test on this share of the rows (or of the groups) instead of on folds.
        repeats: Split this many times, with the seeds ``seed``, ``seed + 1``, ...
        max_rows: Use a stratified sample of a data set that has more rows than this.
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
        once = f"a {self.holdout:.0%} holdout" if self.holdout else f"{self.folds} stratified folds"
        repeated = f", repeated {self.repeats} times" if self.repeats > 1 else ""
        capped = f", at most {self.max_rows:,} rows a data set" if self.max_rows else ""
        return f"{once}{repeated}{capped}, seed {self.seed}"

    def sample(self, labels: Rows) -> Rows:
        """Return the positions of the rows that the study uses, in their original order."""
        return stratified_sample(labels, self.max_rows or len(labels), self.seed)

    def split(self, labels: Rows, groups: Rows | None = None) -> list[Fold]:
        """Return the folds of every repeat. Rows of one group never score each other."""
        divide = self._hold_out if self.holdout else self._cross_validate
        seeds = range(self.seed, self.seed + self.repeats)
        return [Fold(*fold) for seed in seeds for fold in divide(labels, groups, seed)]

    def _cross_validate(
        self, labels: Rows, groups: Rows | None, seed: int
    ) -> Iterable[tuple[Rows, Rows]]:
        if (largest := np.bincount(labels).max()) < self.folds:
            raise InputError(
                f"its largest class has {largest} rows, too few for {self.folds} folds; "
                "lower --folds."
            )
        if groups is not None and (count := len(np.unique(groups))) < self.folds:
            raise InputError(
                f"it has {count} groups, too few for {self.folds} folds; lower --folds."
            )
        kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        splitter = kind(self.folds, shuffle=True, random_state=seed)
        with warnings.catch_warnings():
            # The study names rare classes itself, once and by their labels.
            warnings.simplefilter("ignore", UserWarning)
            folds = list(splitter.split(labels, labels, groups))
        return [(train, test) for train, test in folds if len(test)]

    def _hold_out(
        self, labels: Rows, groups: Rows | None, seed: int
    ) -> Iterable[tuple[Rows, Rows]]:
        units = len(labels) if groups is None else len(np.unique(groups))
        tested = round(units * (self.holdout or 0))
        if not 0 < tested < units:
            raise InputError(
                f"--holdout {self.holdout} of its {units} {'rows' if groups is None else 'groups'} "
                "leaves nothing to train or to test on; choose a share nearer 0.5."
            )
        if groups is not None:
            splitter = GroupShuffleSplit(1, test_size=tested, random_state=seed)
            return list(splitter.split(labels, groups=groups))
        test = stratified_sample(labels, tested, seed)
        return [(np.setdiff1d(np.arange(len(labels)), test), test)]


def stratified_sample(labels: Rows, size: int, seed: int) -> Rows:
    """Return ``size`` sorted positions in which each class has its share, to within one row.

    Taking evenly spaced rows of a class-by-class shuffle works for classes of one row too,
    which scikit-learn's stratified sampling refuses.
    """
    if size >= len(labels):
        return np.arange(len(labels))
    random = np.random.default_rng(seed)
    by_class = np.lexsort((random.random(len(labels)), labels))
    places = (np.arange(size) * len(labels) + random.integers(len(labels))) // size
    return np.sort(by_class[places])
