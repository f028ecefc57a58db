"""The complexity profile: every row's local complexity, sorted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knn_dask.common.arrays import Answer, FloatArray
from knn_dask.common.checks import require_count
from knn_dask.engine.dataset import Dataset
from knn_dask.engine.search import LeaveOut, Member, SearchRequest, SearchResult
from knn_dask.metamodel.complexity import complexities
from knn_dask.parallel.row_order import require_same_order
from knn_dask.rules.weighted import Weighted
from knn_dask.tables.targets import require_classes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PROFILE_NEIGHBORS = 10
_SUSPECT_SUPPORT = 0.5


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
        doubted = rows[(rows["complexity"] > 0.5) & (rows["suggested"] != rows["label"]) & unusual]
        return doubted.sort_values(["margin", "complexity"], ascending=False, ignore_index=True)

    def __repr__(self) -> str:
        return f"Profile({len(self.rows):,} rows, mean complexity {self.values.mean():.3f})"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the sorted complexities."""
        from knn_dask.common.plotting import ACCENT, SECOND, axes_or_new

        ax = axes_or_new(ax)
        values = self.values
        share = np.linspace(0, 100, min(len(values), 1000))
        curve = np.percentile(values, share, method="nearest")
        ax.fill_between(share, curve, color=ACCENT, alpha=0.15)
        ax.plot(share, curve, color=ACCENT, label=f"redundant (at 0): {(values == 0).mean():.1%}")
        ax.axhline(
            0.5, color=SECOND, ls="--", label=f"noise (above 0.5): {(values > 0.5).mean():.1%}"
        )
        ax.set(
            xlabel="Rows, sorted (%)", ylabel="Local complexity", xlim=(0, 100), ylim=(-0.01, 1.02)
        )
        ax.set_title("Complexity profile", loc="left")
        ax.legend(frameon=False, loc="upper left")
        return ax


def profile_features(values: FloatArray) -> dict[str, float]:
    """The complexity paper's description of a profile."""
    spread, (lower, upper) = values.std(), np.percentile(values, [25, 75])
    standard = (values - values.mean()) / spread if spread > 1e-12 else np.zeros(1)
    # Rounded, so that a value on the edge of a bin does not fall by its last bit.
    rounded = values.round(12)
    shares = np.bincount(np.minimum(rounded * 10, 9).astype(int)) / len(values)
    features = {
        "mean": values.mean(),
        "median": np.median(values),
        "midrange": (values.min() + values.max()) / 2,
        "std": spread,
        "skewness": np.mean(standard**3),
        "kurtosis": np.mean(standard**4) - 3 * standard.any(),
        "entropy": abs(shares[shares > 0] @ np.log2(shares[shares > 0])),
        "iqr": upper - lower,
        "noise": np.mean(rounded > 0.5),
        "redundancy": np.mean(rounded == 0),
    }
    return {name: float(value) for name, value in features.items()}


def profile(
    dataset: Dataset, n_neighbors: int = PROFILE_NEIGHBORS, scale: str | None = "minmax"
) -> Profile:
    """The profile of all rows, from one leave-one-out search."""
    require_count("n_neighbors", n_neighbors)
    require_classes(dataset.target, "The complexity profile")
    request = SearchRequest(n_neighbors, [Member(Weighted(), n_neighbors)], LeaveOut.ROW)
    found = dataset.indexed(scale, "euclidean").map_results(
        _describe_rows, dataset.rows, request, label="Profiling"
    )
    labels = {name: dataset.classes[found[name]] for name in ("label", "suggested")}
    return Profile(pd.DataFrame(found | labels))


def _describe_rows(found: SearchResult) -> Answer:
    table, rows = found.table, found.queries
    votes = found.answers(found.members[0])[:, 0]
    return {
        "row": rows.number,
        "label": rows.label,
        "complexity": complexities(table, rows.label),
        "suggested": votes.argmax(axis=1),
        "margin": votes.max(axis=1) - votes[np.arange(len(rows)), rows.label],
    }


def local_complexity(
    X: Any, y: Any, n_neighbors: int = PROFILE_NEIGHBORS, scale: str | None = "minmax"
) -> FloatArray:
    """How mixed the classes are around each row, in row order.

    0 means that its `n_neighbors` nearest other rows all share its class, and 1 that none does.
    """
    require_same_order(X, y)
    rows = profile(Dataset.from_table(X, y), n_neighbors, scale).rows
    values: FloatArray = rows["complexity"].to_numpy(copy=True)
    return values
