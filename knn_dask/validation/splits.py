"""Dividing rows into the folds that score a choice."""

import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Flags, Ints
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed
from knn_dask.engine.dataset import Dataset

DEFAULT_FOLDS = 10


def splits(dataset: Dataset, cv: Any, groups: Any = None) -> Iterator[tuple[Flags, Flags]]:
    """Which rows train and which are scored, fold by fold.

    `cv` is a number of stratified folds, a scikit-learn splitter, or pairs of row positions.
    """
    if isinstance(cv, Integral):
        fold = fold_numbers(dataset.labels, int(cv), groups)
        yield from ((fold != i, fold == i) for i in np.unique(fold))
        return
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f'cv must be "loo", a number of folds or a splitter, not {cv!r}.')
    blank = np.empty((len(dataset), 1), bool)
    for train, test in cv.split(blank, dataset.labels, groups) if hasattr(cv, "split") else cv:
        flags = np.zeros((2, len(dataset)), bool)
        flags[0, train] = flags[1, test] = True
        yield flags[0], flags[1]


def group_codes(groups: Any, rows: int) -> Ints:
    """Each row's group as a number. A row without one is a group by itself."""
    codes: Ints = pd.factorize(pd.Series(np.asarray(groups)))[0]
    if len(codes) != rows:
        raise InputError(f"There are {rows:,} rows but {len(codes):,} group labels.")
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    if not codes.any():
        raise InputError("All rows are in one group, so none is left to score them.")
    return codes


def fold_numbers(labels: Ints, folds: int, groups: Any = None) -> Ints:
    """Each row's fold: stratified, shuffled with seed 0, and fewer if the rows allow no more."""
    from sklearn.model_selection import GroupKFold, StratifiedKFold

    if folds < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {folds}.")
    largest = np.bincount(labels).max()
    if groups is not None:
        groups = group_codes(groups, len(labels))
        splitter = GroupKFold(min(folds, groups.max() + 1), shuffle=True, random_state=0)
    elif largest < 2:
        return np.arange(len(labels)) % folds
    else:
        splitter = StratifiedKFold(min(folds, largest), shuffle=True, random_state=0)
    fold = np.empty(len(labels), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for number, (_, test) in enumerate(splitter.split(labels, labels, groups)):
            fold[test] = number
    return fold


def rare_class_notes(dataset: Dataset, least: int) -> list[str]:
    """A sentence that names the classes with fewer than `least` rows, if there are any."""
    counts = dataset.class_counts
    rare = dataset.classes[(counts > 0) & (counts < least)].tolist()
    if not rare:
        return []
    return [f"Too rare to be scored well, with fewer than {least} rows: class {listed(rare)}."]
