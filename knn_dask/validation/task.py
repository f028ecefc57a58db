"""Deciding whether a target holds classes or numbers to predict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knn_dask.common.arrays import FloatArray, IntArray
from knn_dask.common.errors import InputError
from knn_dask.common.wording import quoted
from knn_dask.engine.dataset import Dataset
from knn_dask.tables.limits import MAX_CLASSES
from knn_dask.tables.targets import (
    ClassificationTarget,
    RegressionTarget,
    looks_continuous,
    target_kind,
)
from knn_dask.validation.measures import scorings

#: Up to this many whole values are classes, even if they are ordered as ratings are.
_MAX_RATINGS = 10
#: Among up to this many classes, it is usual for most to be rare.
_MOST_PLAIN_CLASSES = 20
#: A value with fewer rows is rare.
_RARE = 5
_PROBED_ROWS = 4000
#: Order matters if confused values are at most this far apart, as a share of what chance gives.
_ORDERED = 0.75
_UNEVEN, _RENUMBERINGS, _DEVIATIONS = 10, 50, 3
#: The counts of equally likely classes have a variance near their mean; this is well above it.
_NOISY = 3
#: In any order, adjacent counts would differ by twice their variance, in the mean of the squares.
_SMOOTH = 0.5


def evident_task(y: Any) -> str:
    """Regression only if the values cannot be classes."""
    values = np.asarray(y)
    if values.dtype.kind not in "fiu" or values.ndim != 1:
        return ClassificationTarget.task
    return (
        RegressionTarget.task
        if looks_continuous(pd.unique(values), len(values))
        else ClassificationTarget.task
    )


class Task(NamedTuple):
    """The task of a file's target. Unless it is `settled`, `order_matters` may still change it."""

    name: str
    notes: tuple[str, ...] = ()
    settled: bool = True

    @classmethod
    def inferred(cls, name: str, reason: str, settled: bool = True) -> "Task":
        note = f"The task is {name}, since the target {reason} (--task settles it)."
        return cls(name, (note,), settled)

    @classmethod
    def by_order(cls) -> "Task":
        return cls.inferred(
            RegressionTarget.task, "has many values, and alike rows have close ones"
        )


def class_needs(rule: str | None, settings: Mapping[str, Any]) -> str | None:
    """What it is that needs classes: a rule that is named here, or one of the settings."""
    if rule is not None:
        return f"The rule {rule!r}"
    if settings.get("class_weight") is not None:
        return "A class weight"
    scoring = settings.get("scoring")
    return (
        f"The scoring {scoring!r}" if str(scoring) in scorings(ClassificationTarget.task) else None
    )


def task_of_file(y: pd.Series, given: str | None, needs_classes: str | None, file: str) -> Task:
    """The `given` task or the one that the values suggest; or an error, if they suit neither."""
    target = f"{file}: the target {quoted(y.name)}"
    counts = y.value_counts()
    counts = counts[counts > 0]
    if len(counts) == 1:
        raise InputError(
            f"{target} is {quoted(counts.index[0])} in every row, so there is only one class and "
            "nothing to learn; name another column with --target."
        )
    task = Task(target_kind(given).task) if given else _by_values(y, counts, bool(needs_classes))
    if needs_classes and task.name != ClassificationTarget.task:
        raise InputError(
            f"{needs_classes} needs classes, but in {target} is a number to predict, which is "
            "regression; name a class column with --target."
        )
    if task.name == ClassificationTarget.task and len(counts) == len(y) > _MOST_PLAIN_CLASSES:
        raise InputError(
            f"{target} has another class in every row, so there is nothing to learn; "
            "name the class column with --target."
        )
    return task


def _by_values(y: pd.Series, counts: pd.Series, prefer_classes: bool) -> Task:
    if y.dtype.kind not in "fiu":
        return Task(ClassificationTarget.task)
    values = counts.index.to_numpy()
    if (values % 1 != 0).any() and (looks_continuous(values, len(y)) or not prefer_classes):
        return Task.inferred(RegressionTarget.task, "has fractions")
    few = len(values) <= _MOST_PLAIN_CLASSES
    if len(values) <= _MAX_RATINGS or (few and prefer_classes):
        return Task.inferred(ClassificationTarget.task, f"has only {len(values)} values")
    mostly_rare = 2 * len(values) > len(y) if few else np.mean(counts < _RARE) > 0.5
    if mostly_rare or len(values) > MAX_CLASSES:
        return Task.inferred(
            RegressionTarget.task, f"has {len(values):,} values, most of them rare"
        )
    if prefer_classes:
        return Task(ClassificationTarget.task)
    return Task.inferred(
        ClassificationTarget.task, f"has {len(values):,} values in no evident order", False
    )


def as_regression(dataset: Dataset) -> Dataset:
    """The same rows, with their classes taken as numbers."""
    target, labels = RegressionTarget.encode(dataset.target.decode(dataset.labels))
    return replace(
        dataset, target=target, labels=labels, rows=dataset.rows.with_field("label", labels)
    )


def order_matters(dataset: Dataset) -> bool:
    """Whether neighbours of another class tend to be of a numerically close one.

    Among class codes, which other class a row is confused with owes nothing to the numbering.
    """
    from knn_dask.validation.probe import Probe

    probe = Probe.of(dataset, _PROBED_ROWS)
    labels = probe.rows.label
    train = np.arange(len(labels)) % 2 == 0
    votes = probe.answers(train, ~train).mean(axis=1)
    confusion = np.zeros((votes.shape[1], votes.shape[1]))
    np.add.at(confusion, labels[~train], votes)
    by_chance = np.outer(confusion.sum(axis=1), confusion.sum(axis=0))
    places = np.arange(len(confusion))
    closeness = _mean_gap(confusion, places) / _mean_gap(by_chance, places)
    if closeness < _ORDERED:
        return True
    # Kindred classes often have neighbouring codes, so a weak order is not enough by itself.
    if not _shaped_like_a_measurement(dataset.class_counts):
        return False
    random = np.random.default_rng(0)
    numberings = (random.permutation(places) for _ in range(_RENUMBERINGS))
    others = [_mean_gap(confusion, one) / _mean_gap(by_chance, one) for one in numberings]
    return bool(closeness < np.mean(others) - _DEVIATIONS * np.std(others))


def _shaped_like_a_measurement(counts: IntArray) -> bool:
    """Whether the values' counts are very uneven, or rise and fall smoothly as in a histogram."""
    if counts.max() >= _UNEVEN * np.median(counts):
        return True
    spread = counts.var()
    beyond_noise = spread > _NOISY * counts.mean()
    return bool(beyond_noise and np.mean(np.diff(counts) ** 2) < _SMOOTH * spread)


def _mean_gap(confusion: FloatArray, places: IntArray) -> float:
    """How many places from a row's own class its votes for other classes lie, on average."""
    gaps = np.abs(places[:, None] - places)
    misplaced = confusion[gaps > 0].sum()
    return float((confusion * gaps).sum() / misplaced) if misplaced else np.nan
