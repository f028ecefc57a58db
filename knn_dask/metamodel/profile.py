"""Local complexity, the complexity profile (its sorted values), and the meta-features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Answer, FloatArray, IntArray
from knn_dask.common.errors import InputError, require_count
from knn_dask.common.jit import kernel
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult
from knn_dask.metamodel.data import DatasetDescription
from knn_dask.neighbors.table import NeighborTable, end_of_tie
from knn_dask.parallel.collections import require_same_order
from knn_dask.parallel.shards import ShardedRows
from knn_dask.rules.weighted import Weighted
from knn_dask.tables.targets import require_classes
from knn_dask.validation.splits import distinct_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PROFILE_NEIGHBORS = 10
#: The complexity paper counts a row with a higher complexity as noise.
NOISE_THRESHOLD = 0.5
#: A suspect's support (1 - complexity) is below this share of the median in its class.
_SUSPECT_SUPPORT = 0.5
#: Only this many rows of a larger table are queries. All rows remain neighbours.
MAX_QUERY_ROWS = 5000
#: The entropy of a profile is that of its histogram, in this many bins.
_ENTROPY_BINS = 10
#: A profile with a smaller standard deviation is constant but for rounding error.
_MIN_SPREAD = 1e-12
_KS = np.arange(1, PROFILE_NEIGHBORS + 1)
#: The changes in accuracy and in Brier score between these values of k are meta-features.
_K_PAIRS = ((1, 3), (3, 5), (5, 10), (1, 10))


def local_complexity(
    X: Any, y: Any, n_neighbors: int = PROFILE_NEIGHBORS, scale: str | None = "minmax"
) -> FloatArray:
    """Measure how mixed the classes are around each row.

    Parameters
    ----------
    X : array or DataFrame of shape (n_rows, n_columns)
        The features, in memory or as a Dask collection.
    y : array-like of shape (n_rows,)
        The class labels.
    n_neighbors : int, default=10
        How many nearest other rows are considered.
    scale : str or None, default="minmax"
        How the columns are scaled, as in `KNNClassifier`.

    Returns
    -------
    ndarray of shape (n_rows,)
        In row order: 0 if all of a row's neighbours share its class, and 1 if none does.

    Examples
    --------
    >>> from knn_dask import local_complexity
    >>> local_complexity([[0], [1], [8], [9]], ["a", "a", "a", "b"], n_neighbors=1)
    array([0., 0., 1., 1.])
    """
    require_same_order(X, y)
    rows = profile(Dataset.from_table(X, y), n_neighbors, scale).rows
    values: FloatArray = rows["complexity"].to_numpy(copy=True)
    return values


def complexities(table: NeighborTable, labels: IntArray) -> FloatArray:
    """Eq. 1 and 2 of the complexity paper, from each row's leave-one-out neighbours.

    For each neighbour, P is the share of same-class rows among all neighbours up to the end of
    its tie group. Complexity is 1 - mean(P); 0 for a row with no neighbours.
    """
    return _complexities(table.offsets, table.distance, table.count, table.label, labels)


@kernel
def _complexities(
    offsets: IntArray, distance: FloatArray, count: IntArray, label: IntArray, own_label: IntArray
) -> FloatArray:
    result = np.zeros(len(own_label))
    for query in range(len(own_label)):
        start, stop = offsets[query], offsets[query + 1]
        n_rows = n_other_class = 0
        total = 0.0
        while start < stop:
            end = end_of_tie(distance[:stop], start)
            n_closer = n_rows
            for entry in range(start, end):
                n_rows += count[entry]
                n_other_class += count[entry] * (label[entry] != own_label[query])
            total += (n_rows - n_closer) * n_other_class / n_rows
            start = end
        result[query] = total / max(n_rows, 1)
    return result


@dataclass(frozen=True, repr=False)
class Profile:
    """For each row: its number and label, its complexity, and how its neighbours vote."""

    rows: pd.DataFrame

    @property
    def values(self) -> FloatArray:
        """The complexities in ascending order."""
        return np.sort(self.rows["complexity"].to_numpy())

    def suspects(self) -> pd.DataFrame:
        """The rows most likely to be mislabelled, the likeliest first.

        They are mostly surrounded by other classes, and have under half the support of a typical
        row of their class: in a rare class, being outnumbered is usual. They are ranked by how far
        the vote for one other class exceeds the vote for their own.
        """
        rows = self.rows
        support = 1 - rows["complexity"]
        unusual = support < support.groupby(rows["label"]).transform("median") * _SUSPECT_SUPPORT
        noisy = rows["complexity"] > NOISE_THRESHOLD
        suspects = rows[noisy & (rows["suggested"] != rows["label"]) & unusual]
        return suspects.sort_values(["margin", "complexity"], ascending=False, ignore_index=True)

    def __repr__(self) -> str:
        return f"Profile({len(self.rows):,} rows, mean complexity {self.values.mean():.3f})"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the sorted complexities."""
        from knn_dask.common.plotting import ACCENT, SECONDARY, axes_or_new

        ax = axes_or_new(ax)
        values = self.values
        share = np.linspace(0, 100, min(len(values), 1000))
        curve = np.percentile(values, share, method="nearest")
        ax.fill_between(share, curve, color=ACCENT, alpha=0.15)
        ax.plot(share, curve, color=ACCENT, label=f"redundant (at 0): {(values == 0).mean():.1%}")
        noise = f"noise (above {NOISE_THRESHOLD}): {(values > NOISE_THRESHOLD).mean():.1%}"
        ax.axhline(NOISE_THRESHOLD, color=SECONDARY, ls="--", label=noise)
        ax.set(xlabel="Rows, sorted (%)", xlim=(0, 100))
        ax.set(ylabel="Local complexity", ylim=(-0.01, 1.02))
        ax.set_title("Complexity profile", loc="left")
        ax.legend(frameon=False, loc="upper left")
        return ax


def profile(
    dataset: Dataset, n_neighbors: int = PROFILE_NEIGHBORS, scale: str | None = "minmax"
) -> Profile:
    """The profile of all rows, from one leave-one-out search."""
    require_count("n_neighbors", n_neighbors)
    require_classes(dataset.target, "The complexity profile")
    request = SearchRequest(n_neighbors, [Member(Weighted(), n_neighbors)], LeaveOut.ROW)
    found = dataset.indexed(scale, "euclidean").map_results(
        _profile_rows, dataset.rows, request, label="Profiling"
    )
    labels = {name: dataset.classes[found[name]] for name in ("label", "suggested")}
    return Profile(pd.DataFrame(found | labels))


def _profile_rows(found: SearchResult) -> Answer:
    table, rows = found.table, found.queries
    votes = found.answers(found.members[0])[:, 0]
    return {
        "row": rows.number,
        "label": rows.label,
        "complexity": complexities(table, rows.label),
        "suggested": votes.argmax(axis=1),
        "margin": votes.max(axis=1) - votes[np.arange(len(rows)), rows.label],
    }


def profile_features(values: FloatArray) -> dict[str, float]:
    """Return the complexity paper's summary statistics of a profile."""
    spread = values.std()
    lower, upper = np.percentile(values, [25, 75])
    standardized = (values - values.mean()) / spread if spread > _MIN_SPREAD else np.zeros(1)
    # Rounded, so that a value on the edge of a bin is not moved across it by rounding error.
    rounded = values.round(12)
    bins = np.minimum(rounded * _ENTROPY_BINS, _ENTROPY_BINS - 1).astype(int)
    shares = np.bincount(bins) / len(values)
    features = {
        "mean": values.mean(),
        "median": np.median(values),
        "midrange": (values.min() + values.max()) / 2,
        "std": spread,
        "skewness": np.mean(standardized**3),
        "kurtosis": np.mean(standardized**4) - 3 * standardized.any(),
        "entropy": abs(shares[shares > 0] @ np.log2(shares[shares > 0])),
        "iqr": upper - lower,
        "noise": np.mean(rounded > NOISE_THRESHOLD),
        "redundancy": np.mean(rounded == 0),
    }
    return {name: float(value) for name, value in features.items()}


PAPER_FEATURES = (*profile_features(np.zeros(1)), "log_rows", "log_columns", "log_classes")


def describe(dataset: Dataset) -> DatasetDescription:
    """Compute the meta-features, with min-max scaling, Euclidean distance and 1/distance votes.

    If the data set's duplicate rows are marked, they are not each other's neighbours.
    """
    if len(dataset) < 2:
        raise InputError("Choosing k needs at least 2 rows, but there is 1 sample.")
    require_classes(dataset.target, "The meta-model")
    members = [Member(Weighted(), PROFILE_NEIGHBORS)]
    request = SearchRequest(PROFILE_NEIGHBORS, members, LeaveOut.DUPLICATES)
    positions = dataset.in_hash_order(dataset.sample(MAX_QUERY_ROWS, among=distinct_rows(dataset)))
    queries = ShardedRows.whole(dataset.rows.take(positions))
    found = dataset.indexed("minmax", "euclidean").map_results(
        _meta_feature_rows, queries, request, label="Profiling"
    )
    counts = sorted(filter(None, dataset.class_counts.tolist()), reverse=True)
    features = profile_features(found["complexity"])
    features |= _table_features(dataset, counts) | _search_features(found)
    accuracy = found["correct"].mean(axis=0).tolist()
    return DatasetDescription(counts, len(dataset.schema.columns), features, accuracy)


def _meta_feature_rows(found: SearchResult) -> Answer:
    table, rows = found.table, found.queries
    votes = found.answers(found.members[0], _KS)
    errors = votes - found.target.true_answers(rows.label)[:, None]
    return {
        "complexity": complexities(table, rows.label),
        "correct": votes.argmax(axis=2) == rows.label[:, None],
        "brier": (errors**2).sum(axis=2),
        "near": table.distance[table.offsets[:-1]],
        "far": table.distance[table.offsets[1:] - 1],
    }


def _table_features(dataset: Dataset, class_counts: list[int]) -> dict[str, float]:
    rows = len(dataset)
    columns = len(dataset.schema.columns)
    classes = len(class_counts)
    # Logarithms, because extremely randomised trees draw thresholds evenly over a range.
    return {
        "log_rows": float(np.log(rows)),
        "log_columns": float(np.log(columns)),
        "log_classes": float(np.log(classes)),
        "log_rows_per_class": float(np.log(rows / classes)),
        "majority_share": class_counts[0] / rows,
        "nominal_share": len(dataset.schema.levels) / columns,
    }


def _search_features(found: Answer) -> dict[str, float]:
    accuracy = dict(enumerate(found["correct"].mean(axis=0), 1))
    brier = dict(enumerate(found["brier"].mean(axis=0), 1))
    accuracy_pairs = (*_K_PAIRS, (1, 5), (3, 10))
    far = found["far"].mean()
    features = {
        **{f"accuracy_{k}": accuracy[k] for k in (1, 3, 5, 10)},
        **{f"accuracy_{a}_to_{b}": accuracy[b] - accuracy[a] for a, b in accuracy_pairs},
        **{f"brier_{a}_to_{b}": brier[b] - brier[a] for a, b in _K_PAIRS},
        "duplicate_share": np.mean(found["near"] == 0),
        "near_to_far": found["near"].mean() / far if far else 0.0,
    }
    return {name: float(value) for name, value in features.items()}
