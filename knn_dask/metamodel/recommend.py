"""Recommend k for a new data set. Nothing is trained, and scikit-learn is not imported."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knn_dask.common.errors import InputError
from knn_dask.engine.dataset import Dataset
from knn_dask.metamodel.data import DatasetDescription
from knn_dask.metamodel.model import METHODS, MetaModel, load_meta_model
from knn_dask.metamodel.profile import MAX_QUERY_ROWS, describe
from knn_dask.parallel.collections import require_same_order
from knn_dask.storage.locations import PathLike
from knn_dask.validation.duplicates import mark_duplicates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from knn_dask.validation.sweep import Sweep

MAX_SIMILAR_SETS = 5


@dataclass(frozen=True, repr=False)
class Recommendation:
    """A recommended k, and the evidence for it.

    Attributes
    ----------
    k : int
        The recommended number of neighbours.
    regret : Series
        By k, the points of accuracy that the "curve" method expects to lose against the best k.
    similar : DataFrame
        A data set from each of the families that weigh most in `regret`, with that ``weight``.
    method : str
        The method that chose `k`.
    features : dict of str to float
        The meta-features of the data set.
    queried_rows : int
        The number of rows on which they were measured.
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
        from knn_dask.common.plotting import ACCENT, INK, SECONDARY, axes_or_new

        ax = axes_or_new(ax)
        ax.plot(self.regret, color=ACCENT, label="predicted")
        if sweep is not None:
            ax.plot(measured_regret(sweep), color=SECONDARY, label=f"measured ({sweep.method})")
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

    Parameters
    ----------
    X : array or DataFrame of shape (n_rows, n_columns)
        The features, in memory or as a Dask collection.
    y : array-like of shape (n_rows,)
        The class labels.
    store : path, optional
        A meta store made by ``knn-dask rebuild``. By default, the meta-model in the package.
    method : {"curve", "paper"}, default="curve"
        "curve" predicts the regret at every k, and "paper" predicts log k.

    Returns
    -------
    Recommendation
        With the attributes ``k``, ``regret`` and ``similar``, and a ``plot`` method.

    Examples
    --------
    >>> from knn_dask import read_table, recommend_k
    >>> X = read_table("data/samples/wine.csv")
    >>> y = X.pop(X.columns[-1])
    >>> recommendation = recommend_k(X, y)
    >>> bool(recommendation.k == recommendation.regret.idxmin())
    True
    """
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}: choose from {', '.join(METHODS)}.")
    require_same_order(X, y)
    model = load_meta_model(store)
    dataset = mark_duplicates(X if isinstance(X, Dataset) else Dataset.from_table(X, y))
    description = describe(dataset)
    (curve,) = model.regret_curves([description])
    return Recommendation(
        k=int(model.recommend([description], method)[0]),
        regret=pd.Series(curve, pd.RangeIndex(1, len(curve) + 1, name="k"), name="regret"),
        similar=_similar_sets(model, description),
        method=method,
        features=description.features,
        queried_rows=min(description.rows, MAX_QUERY_ROWS),
    )


def _similar_sets(model: MetaModel, description: DatasetDescription) -> pd.DataFrame:
    """Return the top data set of each of the families with most weight in the predicted curve."""
    examples = pd.DataFrame(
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
    weight = pd.Series(model.similarity_weights([description])[0])
    examples["weight"] = weight.groupby(examples["family"]).transform("sum")
    chosen = examples.iloc[np.argsort(-weight.to_numpy(), kind="stable")].drop_duplicates("family")
    return chosen[chosen["weight"] > 0].nlargest(MAX_SIMILAR_SETS, "weight").reset_index(drop=True)
