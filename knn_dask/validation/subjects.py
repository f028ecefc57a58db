"""Finding a column that names repeated subjects, such as patients, when the user has named none."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from knn_dask.common.arrays import Floats, Ints
from knn_dask.data.schema import MISSING
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_facts import group_codes
from knn_dask.neighbors.rows import Rows
from knn_dask.spaces.mute import Mute
from knn_dask.validation.chance import disagreement

_SUBJECT_WORDS = {
    *("subject", "patient", "participant", "person", "speaker", "student", "employee"),
    *("customer", "client", "user", "account", "member", "household", "device", "session"),
}
_CODE_WORDS = {"id", "no", "nr", "nbr", "num", "code", "key", "name"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FEWEST_NAMED, _FEWEST_UNNAMED = 8, 20
_MOST_DISTINCT, _LARGEST_MEAN = 0.9, 100
_SAMPLE = 20_000
#: The share of the labels' variance that an unnamed column must explain to be taken for subjects.
_EXPLAINED = 0.5


def subject_feature(dataset: Dataset) -> int | None:
    """The feature that looks most like subjects: by its name, or by all but fixing the label."""
    rows = dataset.rows.take(dataset.in_order(dataset.sample(_SAMPLE)))
    strata = dataset.target.strata(rows.label)
    found = []
    for j, feature in enumerate(dataset.schema.features):
        column = rows.values[:, j]
        if feature.role != "value" or (column[~np.isnan(column)] % 1).any():
            continue
        _, level, sizes = np.unique(column, return_inverse=True, return_counts=True)
        if not _FEWEST_NAMED <= len(sizes) <= len(rows) * _MOST_DISTINCT:
            continue
        words = {
            word.lower() for word in _WORD.findall(dataset.schema.columns[feature.column].name)
        }
        small_and_even = 2 <= sizes.mean() <= min(_LARGEST_MEAN, 2 * np.median(sizes))
        named = bool(words & _SUBJECT_WORDS) and words <= _SUBJECT_WORDS | _CODE_WORDS
        could_be = small_and_even and len(sizes) >= _FEWEST_UNNAMED
        if named or ("id" in words and small_and_even):
            found.append((True, len(sizes), j))
        elif could_be and _fixes_label(level, strata, ordered=j < dataset.layout.numeric):
            found.append((False, len(sizes), j))
    return max(found)[-1] if found else None


def grouped_by(dataset: Dataset, feature: int) -> Dataset:
    """As if the feature's column had been named as the groups: it no longer counts as a feature."""
    values = np.concatenate(dataset.rows.shards.map(partial(_column, feature)).gather())
    if feature >= dataset.layout.numeric:
        values[values == MISSING] = np.nan
    columns = np.array([one.column for one in dataset.schema.features])
    shards = Mute(columns == columns[feature]).of_shards(dataset.rows.shards)
    facts = replace(dataset.facts, groups=group_codes(values, len(values)))
    return replace(dataset, rows=replace(dataset.rows, shards=shards), facts=facts)


def _column(feature: int, rows: Rows) -> Floats:
    return rows.values[:, feature].copy()


def _fixes_label(level: Ints, strata: Ints, ordered: bool) -> bool:
    """Rows of one level agree far beyond chance; and, of a number, those of the next don't."""
    order = np.argsort(level, kind="stable")
    same_level = np.diff(level[order]) == 0
    differ = np.diff(strata[order]) != 0
    by_chance = disagreement(strata)
    if differ[same_level].mean() >= (1 - _EXPLAINED) * by_chance:
        return False
    return not ordered or bool(differ[~same_level].mean() > _EXPLAINED * by_chance)
