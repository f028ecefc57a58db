"""The meta-model's training data: each data set's meta-features, accuracy curve and family.

A family is a group of data sets that are versions of one problem. They are held out together.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import FloatArray

MAX_K = 100
FOLDS = 10
_FEATURE_PREFIX = "feature_"
#: Near-copies differ by at most these shares of their rows and columns.
_ROW_TOLERANCE = 0.05
_COLUMN_TOLERANCE = 0.1


@dataclass(frozen=True)
class DatasetDescription:
    """The meta-features of a data set, from one search for ten neighbours."""

    #: Largest first.
    class_counts: list[int]
    columns: int
    features: dict[str, float]
    #: Leave-one-out accuracy at k = 1, 2, ... 10.
    loo_accuracy: list[float]

    @property
    def rows(self) -> int:
        return sum(self.class_counts)

    @property
    def max_k(self) -> int:
        """The largest k that the training rows of ten folds allow."""
        return max(1, min(MAX_K, self.rows * (FOLDS - 1) // FOLDS))


@dataclass(frozen=True)
class Measurement(DatasetDescription):
    """A description with its accuracy curve. A meta store keeps these fields as JSON."""

    #: Ten-fold accuracy at k = 1, 2, ...
    accuracy: list[float]

    @property
    def best_k(self) -> int:
        return int(np.argmax(self.accuracy)) + 1

    @property
    def regret(self) -> FloatArray:
        """Points of accuracy lost against the best k, padded to `MAX_K` with the last value."""
        points = 100 * np.array(self.accuracy)
        return np.pad(points.max() - points, (0, MAX_K - len(points)), mode="edge")


@dataclass(frozen=True)
class MetaExample(Measurement):
    """A measured data set, as one training example of the meta-model."""

    #: The hash of the file's content and of the settings.
    key: str
    name: str
    family: str
    shipped: bool = False


def feature_matrix(sets: Sequence[DatasetDescription], names: Sequence[str]) -> FloatArray:
    return np.array([[one.features[name] for name in names] for one in sets], float)


def family_weights(sets: Sequence[MetaExample]) -> FloatArray:
    """Return sample weights that sum to 1 in each family, so that no large family dominates."""
    sizes = Counter(one.family for one in sets)
    return np.array([1 / sizes[one.family] for one in sets])


def to_table(sets: Sequence[MetaExample]) -> pa.Table:
    """Return a table with a row for each data set and a column for each meta-feature."""
    names = ["name", "family", "shipped", "key", "rows", "columns", "class_counts", "best_k"]
    names += ["accuracy", "loo_accuracy"]
    columns = {name: [getattr(one, name) for one in sets] for name in names}
    for name in sets[0].features:
        columns[_FEATURE_PREFIX + name] = [one.features[name] for one in sets]
    return pa.table(columns)


def from_table(table: pa.Table) -> list[MetaExample]:
    """Invert `to_table`. Raises KeyError, TypeError or ValueError if the table is invalid."""
    features = [name for name in table.column_names if name.startswith(_FEATURE_PREFIX)]
    plain = [field.name for field in fields(MetaExample) if field.name != "features"]
    sets = [
        MetaExample(
            features={name.removeprefix(_FEATURE_PREFIX): row[name] for name in features},
            **{name: row[name] for name in plain},
        )
        for row in table.to_pylist()
    ]
    if not sets or not all(map(is_valid_example, sets)):
        raise ValueError("the meta-data is incomplete")
    return sets


def is_valid_example(one: MetaExample) -> bool:
    numbers = [*one.features.values(), *one.accuracy, *one.loo_accuracy, one.rows, one.columns]
    lengths = 0 < len(one.accuracy) <= MAX_K and 0 < len(one.loo_accuracy) <= MAX_K
    return lengths and bool(np.isfinite(numbers).all())


def are_near_copies(a: MetaExample, b: MetaExample) -> bool:
    """Whether shapes and class counts nearly agree, as after dropping an id or a few bad rows."""
    if abs(a.columns - b.columns) > max(1, _COLUMN_TOLERANCE * max(a.columns, b.columns)):
        return False
    moved = sum(abs(x - y) for x, y in zip_longest(a.class_counts, b.class_counts, fillvalue=0))
    return moved <= _ROW_TOLERANCE * max(a.rows, b.rows)


def join_families(own: Sequence[MetaExample], shipped: Sequence[MetaExample]) -> list[MetaExample]:
    """Combine the user's `own` data sets with the `shipped` ones, and assign their families.

    Near-copies join one family, unless the user's manifest declares different ones. A data set
    of the user's replaces a shipped one with the same measurements.
    """
    sets = [*shipped, *(replace(one, family=one.family or one.name) for one in own)]
    undeclared = {one.name for one in own if not one.family}
    # The earliest name wins, so that a shipped family keeps its name.
    families = list(dict.fromkeys(one.family for one in sets))
    joined = {family: family for family in families}
    for index, one in enumerate(sets[len(shipped) :], len(shipped)):
        for other in sets[:index]:
            may_join = other.shipped or {one.name, other.name} & undeclared or one.key == other.key
            if may_join and are_near_copies(one, other):
                first, last = sorted((joined[one.family], joined[other.family]), key=families.index)
                joined = {name: first if root == last else root for name, root in joined.items()}
    measured = {_measurements(one) for one in own}
    kept = (one for one in sets if not (one.shipped and _measurements(one) in measured))
    return [replace(one, family=joined[one.family]) for one in kept]


def _measurements(one: MetaExample) -> tuple[float, ...]:
    return (one.columns, *one.class_counts, *(round(accuracy, 9) for accuracy in one.accuracy))
