"""Finding a column that names repeated subjects, such as patients, when the user has named none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_metadata import group_codes
from knn_dask.spaces.transforms import ZeroColumns
from knn_dask.tables.columns.nominal import MISSING
from knn_dask.tables.names import name_words
from knn_dask.validation.chance import disagreement
from knn_dask.validation.dates import feature_values

SUBJECT_WORDS = {
    *("subject", "patient", "participant", "person", "speaker", "student", "employee"),
    *("customer", "client", "user", "account", "member", "household", "device", "session"),
}
CODE_WORDS = {"id", "no", "nr", "nbr", "num", "code", "key", "name"}
#: The least number of subjects, in a column whose name says that it holds them and in any other.
MIN_NAMED_SUBJECTS = 8
MIN_UNNAMED_SUBJECTS = 20
MAX_DISTINCT_SHARE = 0.9
MAX_MEAN_ROWS_PER_SUBJECT = 100
MAX_SAMPLE_ROWS = 20_000
#: The share of the labels' variance that an unnamed column must explain to be taken for subjects.
MIN_EXPLAINED_SHARE = 0.5


class Candidate(NamedTuple):
    """A column that might name subjects.

    Attributes:
        values: A whole number for each row, or NaN.
        ordered: Whether those are the column's own numbers, and not codes.
        is_identifier: Whether the user said that it names the rows.
    """

    name: str
    values: FloatArray
    ordered: bool
    is_identifier: bool = False

    @classmethod
    def from_cells(cls, name: str, cells: pd.Series, is_identifier: bool = False) -> "Candidate":
        codes, distinct = pd.factorize(cells, sort=True)
        numbers = pd.to_numeric(np.asarray(distinct, object), errors="coerce").astype(float)
        ordered = not (is_identifier or np.isnan(numbers).any())
        values = np.append(numbers if ordered else np.arange(len(distinct)), np.nan)[codes]
        return cls(name, values, ordered, is_identifier)


def group_by_subject(dataset: Dataset, others: Sequence[Candidate]) -> tuple[str, Dataset] | None:
    """The column that looks most like subjects, and the data set with that column as its groups.

    `others` are the table's columns that are not features.
    """
    positions = dataset.in_hash_order(dataset.sample(MAX_SAMPLE_ROWS))
    strata = dataset.strata[positions]
    sampled = [other._replace(values=other.values[positions]) for other in others]
    features = dict(_feature_candidates(dataset, positions))
    scores = [_evidence(candidate, strata) for candidate in (*sampled, *features.values())]
    if not any(scores):
        return None
    best = max(range(len(scores)), key=scores.__getitem__)
    if best < len(others):
        return others[best].name, _with_groups(dataset, others[best].values)
    feature = list(features)[best - len(others)]
    return features[feature].name, _grouped_by_feature(dataset, feature)


def names_subjects(dataset: Dataset, candidate: Candidate) -> bool:
    return dataset.metadata.groups is None and bool(_evidence(candidate, dataset.strata))


def _feature_candidates(dataset: Dataset, positions: IntArray) -> Iterator[tuple[int, Candidate]]:
    schema = dataset.schema
    if len(schema.columns) < 2:
        return
    values = dataset.rows.take(positions).values
    for j, feature in enumerate(schema.features):
        if feature.role == "value":
            name = schema.columns[feature.column].name
            yield j, Candidate(name, values[:, j], ordered=j < dataset.layout.numeric)


def _evidence(candidate: Candidate, strata: IntArray) -> tuple[int, ...]:
    """Empty if these are no subjects. A name is better evidence than fixing the label."""
    known = ~np.isnan(candidate.values)
    if (candidate.values[known] % 1).any():
        return ()
    _, level, sizes = np.unique(candidate.values[known], return_inverse=True, return_counts=True)
    if not MIN_NAMED_SUBJECTS <= len(sizes) <= len(level) * MAX_DISTINCT_SHARE:
        return ()
    words = set(name_words(candidate.name).split())
    is_named = bool(words & SUBJECT_WORDS) and words <= SUBJECT_WORDS | CODE_WORDS
    small_and_even = 2 <= sizes.mean() <= min(MAX_MEAN_ROWS_PER_SUBJECT, 2 * np.median(sizes))
    if is_named or candidate.is_identifier or ("id" in words and small_and_even):
        return True, len(sizes)
    is_possible = small_and_even and len(sizes) >= MIN_UNNAMED_SUBJECTS
    if is_possible and _fixes_label(level, strata[known], candidate.ordered):
        return False, len(sizes)
    return ()


def _fixes_label(level: IntArray, strata: IntArray, ordered: bool) -> bool:
    """Rows of one level agree far beyond chance; and, of a number, those of the next don't."""
    order = np.argsort(level, kind="stable")
    same_level = np.diff(level[order]) == 0
    differ = np.diff(strata[order]) != 0
    by_chance = disagreement(strata)
    if differ[same_level].mean() >= (1 - MIN_EXPLAINED_SHARE) * by_chance:
        return False
    return not ordered or bool(differ[~same_level].mean() > MIN_EXPLAINED_SHARE * by_chance)


def _grouped_by_feature(dataset: Dataset, feature: int) -> Dataset:
    """As if the feature's column had been named as the groups: it no longer counts as a feature."""
    values = feature_values(dataset, [feature])[:, 0]
    gap = MISSING if feature >= dataset.layout.numeric else -np.inf
    columns = np.array([one.column for one in dataset.schema.features])
    shards = dataset.rows.shards.map(ZeroColumns(columns == columns[feature]).apply)
    without_column = replace(dataset, rows=replace(dataset.rows, shards=shards))
    return _with_groups(without_column, np.where(values == gap, np.nan, values))


def _with_groups(dataset: Dataset, subjects: FloatArray) -> Dataset:
    groups = group_codes(subjects, len(subjects))
    return replace(dataset, metadata=replace(dataset.metadata, groups=groups))
