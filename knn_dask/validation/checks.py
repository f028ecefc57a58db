"""Checks before fitting: the target's task, columns that leak it, and repeated subjects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from knn_dask.common.arrays import BoolArray, FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import listed, quoted
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.row_metadata import group_codes
from knn_dask.spaces.transforms import ZeroColumns
from knn_dask.tables.columns.nominal import MISSING
from knn_dask.tables.limits import MAX_CLASSES
from knn_dask.tables.names import name_words
from knn_dask.tables.targets import (
    ClassificationTarget,
    RegressionTarget,
    looks_continuous,
    target_kind,
)
from knn_dask.validation.duplicates import gini_impurity
from knn_dask.validation.measures import scorings
from knn_dask.validation.splits import feature_values

# Classification or regression

CLASSIFICATION = ClassificationTarget.task
REGRESSION = RegressionTarget.task
#: Up to this many whole values are classes, even if they are ordered as ratings are.
MAX_RATINGS = 10
#: Among up to this many classes, it is usual for most to be rare.
MAX_FEW_CLASSES = 20
#: A value with fewer rows is rare.
MIN_COMMON_ROWS = 5
MAX_ORDER_TEST_ROWS = 4000
#: Order matters if confused values are at most this far apart, as a share of what chance gives.
MAX_RELATIVE_DISTANCE = 0.75
#: A weaker order must pass a permutation test.
N_PERMUTATIONS = 50
MIN_Z_SCORE = 3
#: Counts are very uneven if the largest is this many times their median.
MIN_PEAK_RATIO = 10
#: The counts of equally likely classes have a variance near their mean; this is well above it.
MIN_DISPERSION = 3
#: Counts are smooth if their mean squared step is under this share of their variance (chance: 2).
MAX_ROUGHNESS = 0.5


def evident_task(y: Any) -> str:
    """Return regression only if the values cannot be classes."""
    values = np.asarray(y)
    if values.dtype.kind not in "fiu" or values.ndim != 1:
        return CLASSIFICATION
    return REGRESSION if looks_continuous(pd.unique(values), len(values)) else CLASSIFICATION


class TaskChoice(NamedTuple):
    """The task of a file's target. Unless it is `settled`, `order_matters` may still change it."""

    name: str
    notes: tuple[str, ...] = ()
    settled: bool = True

    @classmethod
    def inferred(cls, name: str, reason: str, settled: bool = True) -> Self:
        note = f"The task is {name}, since the target {reason} (--task settles it)."
        return cls(name, (note,), settled)

    @classmethod
    def by_order(cls) -> Self:
        return cls.inferred(REGRESSION, "has many values, and alike rows have close ones")


def what_needs_classes(rule: str | None, settings: Mapping[str, Any]) -> str | None:
    """Name what needs classes, for a message: the `rule`, if given, or one of the settings."""
    if rule is not None:
        return f"The rule {rule!r}"
    if settings.get("class_weight") is not None:
        return "A class weight"
    scoring = settings.get("scoring")
    return f"The scoring {scoring!r}" if str(scoring) in scorings(CLASSIFICATION) else None


def task_of_file(
    y: pd.Series, given: str | None, needs_classes: str | None, file: str
) -> TaskChoice:
    """Return the `given` task or the one that the values suggest. Refuse an unsuitable target."""
    target = f"{file}: the target {quoted(y.name)}"
    counts = y.value_counts()
    counts = counts[counts > 0]
    if len(counts) == 1:
        raise InputError(
            f"{target} is {quoted(counts.index[0])} in every row, so there is only one class and "
            "nothing to learn; name another column with --target."
        )
    if given:
        task = TaskChoice(target_kind(given).task)
    else:
        task = _infer_task(y, counts, prefer_classes=bool(needs_classes))
    if needs_classes and task.name != CLASSIFICATION:
        raise InputError(
            f"{target} is a number to predict, which is regression, but {needs_classes} needs "
            "classes; name a class column with --target."
        )
    if task.name == CLASSIFICATION and len(counts) == len(y) > MAX_FEW_CLASSES:
        raise InputError(
            f"{target} has another class in every row, so there is nothing to learn; "
            "name the class column with --target."
        )
    return task


def _infer_task(y: pd.Series, counts: pd.Series, prefer_classes: bool) -> TaskChoice:
    if y.dtype.kind not in "fiu":
        return TaskChoice(CLASSIFICATION)
    values = counts.index.to_numpy()
    if (values % 1 != 0).any() and (looks_continuous(values, len(y)) or not prefer_classes):
        return TaskChoice.inferred(REGRESSION, "has fractions")
    few = len(values) <= MAX_FEW_CLASSES
    if len(values) <= MAX_RATINGS or (few and prefer_classes):
        return TaskChoice.inferred(CLASSIFICATION, f"has only {len(values)} values")
    mostly_rare = 2 * len(values) > len(y) if few else np.mean(counts < MIN_COMMON_ROWS) > 0.5
    if mostly_rare or len(values) > MAX_CLASSES:
        return TaskChoice.inferred(REGRESSION, f"has {len(values):,} values, most of them rare")
    if prefer_classes:
        return TaskChoice(CLASSIFICATION)
    return TaskChoice.inferred(
        CLASSIFICATION, f"has {len(values):,} values in no evident order", settled=False
    )


def as_regression(dataset: Dataset) -> Dataset:
    """Reinterpret the data set's classes as numbers to predict."""
    target, labels = RegressionTarget.encode(dataset.target.decode(dataset.labels))
    rows = dataset.rows.with_field("label", labels)
    return replace(dataset, target=target, labels=labels, rows=rows)


def order_matters(dataset: Dataset) -> bool:
    """Whether neighbours of another class tend to be of a numerically close one.

    If the values are mere class codes, confusion between classes is independent of the numbering.
    """
    from knn_dask.validation.drift import SampleKNN  # slow to import, as it needs SciPy

    knn = SampleKNN.from_dataset(dataset, MAX_ORDER_TEST_ROWS)
    labels = knn.rows.label
    train = np.arange(len(labels)) % 2 == 0
    votes = knn.answers(train, ~train).mean(axis=1)
    confusion = np.zeros((votes.shape[1], votes.shape[1]))
    np.add.at(confusion, labels[~train], votes)
    by_chance = np.outer(confusion.sum(axis=1), confusion.sum(axis=0))

    def relative_distance(ranks: IntArray) -> float:
        return _mean_rank_distance(confusion, ranks) / _mean_rank_distance(by_chance, ranks)

    observed = relative_distance(np.arange(len(confusion)))
    if observed < MAX_RELATIVE_DISTANCE:
        return True
    # Related classes often have adjacent codes, so a weak order is not enough by itself.
    if not _shaped_like_a_measurement(dataset.class_counts):
        return False
    random = np.random.default_rng(0)
    null = [relative_distance(random.permutation(len(confusion))) for _ in range(N_PERMUTATIONS)]
    return bool(observed < np.mean(null) - MIN_Z_SCORE * np.std(null))


def _shaped_like_a_measurement(counts: IntArray) -> bool:
    """Whether the values' counts are very uneven, or rise and fall smoothly as in a histogram."""
    if counts.max() >= MIN_PEAK_RATIO * np.median(counts):
        return True
    variance = counts.var()
    is_overdispersed = variance > MIN_DISPERSION * counts.mean()
    return bool(is_overdispersed and np.mean(np.diff(counts) ** 2) < MAX_ROUGHNESS * variance)


def _mean_rank_distance(confusion: FloatArray, ranks: IntArray) -> float:
    """Return the mean distance in rank between the true class and the class of a wrong vote."""
    distances = np.abs(ranks[:, None] - ranks)
    wrong_votes = confusion[distances > 0].sum()
    return float((confusion * distances).sum() / wrong_votes) if wrong_votes else np.nan


# Target leakage

#: Enough to tell 99% from 95%, and few enough to add only milliseconds to a fit.
N_LEAKAGE_ROWS = 1000
#: At least this many rows of each class are sampled, if it has them.
MIN_CLASS_ROWS = 20
MIN_LEAKAGE_ROWS = 30
#: A dependence is measured only if chance would give this many times the least possible variation.
MIN_CONTRAST = 10
#: A column leaks if the target depends on it this strongly, on a scale from 0 to 1.
MIN_TARGET_DEPENDENCE = 0.95
#: Or if it depends this strongly on the target. This limit is stricter because a binned target
#: reaches 1, and columns that do not leak come closer to 1 in this direction.
MIN_COLUMN_DEPENDENCE = 0.995


def leakage_notes(dataset: Dataset) -> list[str]:
    if not (names := leaking_columns(dataset)):
        return []
    subject = f"Column {listed(names)}" if len(names) == 1 else f"Each of {listed(names)}"
    return [
        f"{subject} follows the target almost exactly, and may be the target in disguise. If it is "
        "not known when a prediction is needed, drop it, or the estimate is too optimistic."
    ]


def leaking_columns(dataset: Dataset) -> list[str]:
    """Name the columns that determine the target by themselves, or that the target determines.

    If b is a function of a, then b changes little from row to row once the rows are sorted by a.
    That is the idea of Chatterjee's rank correlation (2021), used here in both directions.
    """
    schema = dataset.schema
    features = np.flatnonzero([feature.role in ("value", "moment") for feature in schema.features])
    if len(schema.columns) < 2 or not len(features):
        return []
    sample = dataset.rows.take(_balanced_sample(dataset))
    columns, labels = sample.values.T[features], sample.label.astype(float)
    is_category = features >= dataset.layout.numeric
    has_classes = bool(dataset.target.n_classes)
    leaks = _are_leaks(columns, is_category, labels, has_classes)
    # A copy of the target may be filled in for only some of the rows.
    is_filled = np.where(is_category[:, None], columns != MISSING, ~np.isnan(columns))
    for j in np.flatnonzero(~leaks & ~is_filled.all(axis=1)):
        filled = is_filled[j]
        column = columns[[j]][:, filled]
        leaks[j] = _are_leaks(column, is_category[[j]], labels[filled], has_classes)[0]
    return [schema.columns[schema.features[j].column].name for j in features[leaks]]


def _balanced_sample(dataset: Dataset) -> IntArray:
    """Sample positions in random order, with the classes as balanced as their sizes allow."""
    random = np.random.default_rng(0)
    if not (n_classes := dataset.target.n_classes):
        return random.choice(len(dataset), min(len(dataset), N_LEAKAGE_ROWS), replace=False)
    per_class = max(N_LEAKAGE_ROWS // n_classes, MIN_CLASS_ROWS)
    by_class = np.argsort(dataset.labels.astype(np.min_scalar_type(n_classes)), kind="stable")
    chosen = [
        random.choice(rows, min(len(rows), per_class), replace=False)
        for rows in np.split(by_class, np.cumsum(dataset.class_counts)[:-1])
    ]
    return random.permutation(np.concatenate(chosen))


def _are_leaks(
    columns: FloatArray, is_category: BoolArray, labels: FloatArray, has_classes: bool
) -> BoolArray:
    """Test `columns`, of shape (columns, rows). The rows' random order breaks ties."""
    if len(labels) < MIN_LEAKAGE_ROWS:
        return np.zeros(len(columns), bool)
    column_order, column_ranks = _order_and_ranks(columns)
    label_order, label_ranks = _order_and_ranks(labels[None])
    of_target = _dependence(label_ranks, np.array([has_classes]), label_order, column_order)
    of_column = _dependence(column_ranks, is_category, column_order, label_order)
    return (of_target >= MIN_TARGET_DEPENDENCE) | (of_column >= MIN_COLUMN_DEPENDENCE)


def _order_and_ranks(values: FloatArray) -> tuple[IntArray, IntArray]:
    """Sort and rank along axis 1. Ties share their lowest rank, and missing values come last."""
    values = np.where(np.isnan(values), np.inf, values)
    ordered = np.sort(values, axis=1)
    smallest_signed_type = np.min_scalar_type(-values.shape[1])
    positions = np.arange(values.shape[1], dtype=smallest_signed_type)
    starts = np.zeros(values.shape, positions.dtype)
    starts[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) * positions[1:]
    ranks = np.empty_like(starts)
    np.put_along_axis(ranks, np.argsort(values), np.maximum.accumulate(starts, axis=1), axis=1)
    # A stable sort is quick only for small integers.
    return np.argsort(ranks, kind="stable"), ranks


def _dependence(
    ranks: IntArray, is_category: BoolArray, own_order: IntArray, other_order: IntArray
) -> FloatArray:
    """Return 1 if sorting by the other variable sorts this one too, and 0 if it does not help."""
    by_chance = _total_variation(ranks, is_category)
    least = _total_variation(np.take_along_axis(ranks, own_order, axis=1), is_category)
    observed = _total_variation(np.take_along_axis(ranks, other_order, axis=1), is_category)
    dependence = (by_chance - observed) / np.maximum(by_chance - least, 1)
    return np.where(by_chance >= MIN_CONTRAST * least, dependence, 0.0)


def _total_variation(ranks: IntArray, is_category: BoolArray) -> IntArray:
    """Sum the steps between successive ranks, or count the changes of category."""
    steps = np.abs(np.diff(ranks, axis=1))
    changes = np.count_nonzero(steps, axis=1)
    return np.asarray(np.where(is_category, changes, steps.sum(axis=1)))


# Repeated subjects, such as patients, when the user has named no groups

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
MAX_SUBJECT_TEST_ROWS = 20_000
#: The share of the labels' variance that an unnamed column must explain to be taken for subjects.
MIN_EXPLAINED_SHARE = 0.5


class SubjectCandidate(NamedTuple):
    """A column that might identify subjects."""

    name: str
    #: A number for each row, or NaN.
    values: FloatArray
    #: Whether those are the column's own numbers, and not codes.
    ordered: bool
    #: Whether the user said that it identifies the rows.
    is_identifier: bool = False

    @classmethod
    def from_cells(cls, name: str, cells: pd.Series, is_identifier: bool = False) -> Self:
        codes, distinct = pd.factorize(cells, sort=True)
        numbers = pd.to_numeric(np.asarray(distinct, object), errors="coerce").astype(float)
        ordered = not (is_identifier or np.isnan(numbers).any())
        values = np.append(numbers if ordered else np.arange(len(distinct)), np.nan)[codes]
        return cls(name, values, ordered, is_identifier)


def group_by_subject(
    dataset: Dataset, others: Sequence[SubjectCandidate]
) -> tuple[str, Dataset] | None:
    """Return the name of the likeliest subject column, and the data set grouped by it.

    `others` are the table's columns that are not features.
    """
    positions = dataset.in_hash_order(dataset.sample(MAX_SUBJECT_TEST_ROWS))
    strata = dataset.strata[positions]
    sampled = [other._replace(values=other.values[positions]) for other in others]
    features = dict(_feature_candidates(dataset, positions))
    scores = [_subject_evidence(candidate, strata) for candidate in (*sampled, *features.values())]
    if not any(scores):
        return None
    best = max(range(len(scores)), key=scores.__getitem__)
    if best < len(others):
        return others[best].name, _with_groups(dataset, others[best].values)
    feature = list(features)[best - len(others)]
    return features[feature].name, _grouped_by_feature(dataset, feature)


def names_subjects(dataset: Dataset, candidate: SubjectCandidate) -> bool:
    return dataset.metadata.groups is None and bool(_subject_evidence(candidate, dataset.strata))


def _feature_candidates(
    dataset: Dataset, positions: IntArray
) -> Iterator[tuple[int, SubjectCandidate]]:
    schema = dataset.schema
    if len(schema.columns) < 2:
        return
    values = dataset.rows.take(positions).values
    for j, feature in enumerate(schema.features):
        if feature.role == "value":
            name = schema.columns[feature.column].name
            yield j, SubjectCandidate(name, values[:, j], ordered=j < dataset.layout.numeric)


def _subject_evidence(candidate: SubjectCandidate, strata: IntArray) -> tuple[int, ...]:
    """Return a sort key, empty if these are no subjects. A fitting name ranks first."""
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
    if is_possible and _determines_label(level, strata[known], candidate.ordered):
        return False, len(sizes)
    return ()


def _determines_label(level: IntArray, strata: IntArray, ordered: bool) -> bool:
    """Whether rows of one level share a label far beyond chance, but adjacent numbers do not."""
    order = np.argsort(level, kind="stable")
    same_level = np.diff(level[order]) == 0
    differ = np.diff(strata[order]) != 0
    by_chance = gini_impurity(strata)
    if differ[same_level].mean() >= (1 - MIN_EXPLAINED_SHARE) * by_chance:
        return False
    return not ordered or bool(differ[~same_level].mean() > MIN_EXPLAINED_SHARE * by_chance)


def _grouped_by_feature(dataset: Dataset, feature: int) -> Dataset:
    """Use the feature's column as the groups, and no longer as a feature."""
    values = feature_values(dataset, [feature])[:, 0]
    missing = MISSING if feature >= dataset.layout.numeric else -np.inf
    columns = np.array([one.column for one in dataset.schema.features])
    shards = dataset.rows.shards.map(ZeroColumns(columns == columns[feature]).apply)
    without_column = replace(dataset, rows=replace(dataset.rows, shards=shards))
    return _with_groups(without_column, np.where(values == missing, np.nan, values))


def _with_groups(dataset: Dataset, subjects: FloatArray) -> Dataset:
    groups = group_codes(subjects, len(subjects))
    return replace(dataset, metadata=replace(dataset.metadata, groups=groups))
