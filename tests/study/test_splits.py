import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold

from knn_dask.common.errors import InputError
from knn_dask.study.splits import Splitting, stratified_sample

LABELS = np.repeat([0, 1, 2, 3], [60, 30, 9, 1])


def test_default_folds_are_scikit_learns():
    labels = LABELS[:-1]
    expected = StratifiedKFold(5, shuffle=True, random_state=0).split(labels, labels)
    for fold, (train, test) in zip(Splitting().split(labels), expected, strict=True):
        assert (fold.train.tolist(), fold.test.tolist()) == (train.tolist(), test.tolist())


def test_each_repeat_tests_every_row_once_in_other_folds():
    folds = Splitting(folds=4, repeats=2).split(LABELS)
    for repeat in (folds[:4], folds[4:]):
        assert sorted(np.concatenate([fold.test for fold in repeat])) == list(range(100))
    assert set(folds[0].test) != set(folds[4].test)


@pytest.mark.parametrize("splitting", [Splitting(repeats=2), Splitting(holdout=0.3, repeats=3)])
def test_a_group_is_never_on_both_sides(splitting):
    groups = np.arange(100) % 17
    for train, test in splitting.split(LABELS, groups):
        assert not set(groups[train]) & set(groups[test])
        assert len(train) + len(test) == 100


def test_holdout_is_stratified_even_with_a_class_of_one_row():
    [(train, test)] = Splitting(holdout=0.3).split(LABELS)
    assert np.bincount(LABELS[test])[:2].tolist() == [18, 9]
    assert (len(test), sorted([*train, *test])) == (30, list(range(100)))


@pytest.mark.parametrize("size", [2, 37, 99, 100, 500])
def test_sample_keeps_each_share_to_within_a_row(size):
    rows = stratified_sample(LABELS, size, seed=1)
    assert len(set(rows)) == min(size, 100)
    shares = np.bincount(LABELS) * len(rows) / 100
    assert np.abs(np.bincount(LABELS[rows], minlength=4) - shares).max() < 1


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"folds": 1}, "--folds"),
        ({"folds": 61}, "largest class has 60"),
        ({"holdout": 30}, "--holdout"),
        ({"holdout": 0.001}, "nothing to train or to test"),
        ({"repeats": 0}, "--repeats"),
        ({"repeats": 10**9}, "at most"),
        ({"seed": -1}, "--seed"),
        ({"max_rows": 0}, "--max-rows"),
    ],
)
def test_impossible_splits_name_the_option(options, named):
    with pytest.raises(InputError, match=named):
        Splitting(**options).split(LABELS)
