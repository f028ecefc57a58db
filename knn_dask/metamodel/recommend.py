"""The meta-model's k for a new data set. Nothing is trained, and scikit-learn is not imported."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.common.paths import PathLike
from knn_dask.engine.dataset import Dataset
from knn_dask.metamodel.data import Description
from knn_dask.metamodel.features import QUERY_ROWS, describe
from knn_dask.metamodel.model import METHODS, MetaModel, load_meta_model
from knn_dask.parallel.row_order import require_same_order
from knn_dask.validation.copies import mark_duplicates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from knn_dask.validation.sweep_result import Sweep

_SIMILAR_SETS = 5


@dataclass(frozen=True, repr=False)
class Recommendation:
    """A k, and the evidence for it.

    Attributes:
        regret: Indexed by k: the points of accuracy that the `curve` model expects to lose
            against the best k.
        similar: One past data set for each family that counts most in that curve, with the
            family's `weight` in it.
        method: The meta-model that chose `k`.
        features: The meta-features of the data set.
        queried_rows: How many rows the features were measured on.
    """

    k: int
    regret: pd.Series
    similar: pd.DataFrame
    method: str
    features: dict[str, float]
    queried_rows: int

    def __repr__(self) -> str:
        return (
            f"Recommendation(k={self.k}, predicted regret {self.regret[self.k]:.2f} points, "
            f"most like {self.similar['name'].iloc[0]!r})"
        )

    def plot(self, ax: "Axes | None" = None, sweep: "Sweep | None" = None) -> "Axes":
        """Draw the predicted regret against k, beside the measured one if a `sweep` is given."""
        from knn_dask.common.plotting import ACCENT, INK, SECOND, axes_or_new

        ax = axes_or_new(ax)
        ax.plot(self.regret, color=ACCENT, label="predicted")
        if sweep is not None:
            ax.plot(measured_regret(sweep), color=SECOND, label=f"measured ({sweep.method})")
        ax.plot([self.k], [self.regret[self.k]], "o", color=INK, label=f"recommended: k = {self.k}")
        ax.set(xscale="log", xlabel="k", ylabel="Accuracy lost against the best k (points)")
        ticks = [k for k in (1, 2, 3, 5, 10, 20, 30, 50, 100) if k <= len(self.regret)]
        ax.set_xticks(ticks, map(str, ticks))
        ax.minorticks_off()
        ax.set_ylim(bottom=-0.02 * ax.get_ylim()[1])
        ax.set_title("Regret against k", loc="left")
        ax.legend(frameon=False)
        return ax


def measured_regret(sweep: "Sweep") -> pd.Series:
    """The points of accuracy that each k of a sweep loses against its best."""
    return 100 * (sweep.scores["accuracy"].max() - sweep.scores["accuracy"])


def recommend_k(
    X: Any, y: Any = None, store: PathLike | None = None, *, method: str = "curve"
) -> Recommendation:
    """Recommend k from one search for ten neighbours, by what was best on similar data sets.

    The answer is for the defaults of `KNNClassifier`: min-max scaling, Euclidean distance and
    inverse-distance votes. A large table is described from a sample of its rows.

    Args:
        X, y: An array or DataFrame of shape (rows, columns), or its Dask form, and the labels.
        store: A meta store made by `rebuild`. By default, the meta-model in the package.
        method: "curve", which predicts the regret at every k, or "paper", which predicts log k.
    """
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}: choose from {', '.join(METHODS)}.")
    require_same_order(X, y)
    model = load_meta_model(store)
    dataset = mark_duplicates(X if isinstance(X, Dataset) else Dataset.from_table(X, y))
    described = describe(dataset)
    (curve,) = model.regret_curves([described])
    return Recommendation(
        int(model.recommend([described], method)[0]),
        pd.Series(curve, pd.RangeIndex(1, len(curve) + 1, name="k"), name="regret"),
        _similar_sets(model, described),
        method,
        described.features,
        min(described.rows, QUERY_ROWS),
    )


def _similar_sets(model: MetaModel, described: Description) -> pd.DataFrame:
    """The weightiest set of each of the weightiest families, with its family's weight."""
    past = pd.DataFrame(
        {
            "name": one.name,
            "family": one.family,
            "rows": one.rows,
            "columns": one.columns,
            "classes": len(one.class_counts),
            "best_k": one.best_k,
        }
        for one in model.sets
    )
    weight = pd.Series(model.likeness([described])[0])
    past["weight"] = weight.groupby(past["family"]).transform("sum")
    chosen = past.iloc[np.argsort(-weight.to_numpy(), kind="stable")].drop_duplicates("family")
    return chosen[chosen["weight"] > 0].nlargest(_SIMILAR_SETS, "weight").reset_index(drop=True)
