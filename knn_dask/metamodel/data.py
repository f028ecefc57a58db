"""What is kept of each past data set: its meta-features and its accuracy at every k."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from knn_dask.common.arrays import FloatArray

K_MAX = 100
FOLDS = 10
_FEATURE = "feature_"


@dataclass(frozen=True)
class Description:
    """What one search for ten neighbours tells of a data set."""

    class_counts: list[int]  # largest first
    columns: int
    features: dict[str, float]
    loo_accuracy: list[float]  # leave-one-out, at k = 1, 2, ... 10

    @property
    def rows(self) -> int:
        return sum(self.class_counts)

    @property
    def largest_k(self) -> int:
        """The largest k that the training rows of ten folds allow."""
        return max(1, min(K_MAX, self.rows * (FOLDS - 1) // FOLDS))


@dataclass(frozen=True)
class PastSet(Description):
    accuracy: list[float]  # ten-fold, at k = 1, 2, ...
    key: str  # the hash of the file's content and of the settings
    name: str
    family: str
    shipped: bool = False

    @property
    def best_k(self) -> int:
        return int(np.argmax(self.accuracy)) + 1

    @property
    def regret(self) -> FloatArray:
        """Points of accuracy lost at each k up to K_MAX; the last stands for any larger k."""
        points = 100 * np.array(self.accuracy)
        return np.pad(points.max() - points, (0, K_MAX - len(points)), mode="edge")


def feature_matrix(sets: Sequence[Description], names: Sequence[str]) -> FloatArray:
    return np.array([[one.features[name] for name in names] for one in sets], float)


def family_weights(sets: Sequence[PastSet]) -> FloatArray:
    """Each family weighs 1 in all, so that nineteen variants of one problem teach it once."""
    sizes = Counter(one.family for one in sets)
    return np.array([1 / sizes[one.family] for one in sets])


def to_table(sets: Sequence[PastSet]) -> pa.Table:
    """A row a data set, and a column a feature."""
    names = ["name", "family", "shipped", "key", "rows", "columns", "class_counts", "best_k"]
    names += ["accuracy", "loo_accuracy"]
    columns = {name: [getattr(one, name) for one in sets] for name in names}
    for name in sets[0].features:
        columns[_FEATURE + name] = [one.features[name] for one in sets]
    return pa.table(columns)


def from_table(table: pa.Table) -> list[PastSet]:
    """Raises KeyError, TypeError or ValueError if the table is not sound meta-data."""
    features = [name for name in table.column_names if name.startswith(_FEATURE)]
    plain = [field.name for field in fields(PastSet) if field.name != "features"]
    sets = [
        PastSet(
            features={name.removeprefix(_FEATURE): row[name] for name in features},
            **{name: row[name] for name in plain},
        )
        for row in table.to_pylist()
    ]
    if not sets or not all(map(is_sound, sets)):
        raise ValueError("the meta-data is incomplete")
    return sets


def is_sound(one: PastSet) -> bool:
    numbers = [*one.features.values(), *one.accuracy, *one.loo_accuracy, one.rows, one.columns]
    lengths = 0 < len(one.accuracy) <= K_MAX and 0 < len(one.loo_accuracy) <= K_MAX
    return lengths and bool(np.isfinite(numbers).all())
