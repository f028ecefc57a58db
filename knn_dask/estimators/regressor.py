"""Plain k-NN for numbers."""

from knn_dask.estimators.single import SingleRule
from knn_dask.estimators.tasks import Regressor
from knn_dask.rules.base import Rule
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.weighted import Weighted

KRIGING = "kriging"


class KNNRegressor(SingleRule, Regressor):
    """The weighted mean of the k nearest rows. Rows at equal distance share their places.

    Args:
        n_neighbors: k, or "auto" for the best in a sweep.
        weights: "uniform", "distance" (1/d), "dudani", "dual", "hassanat" or "kriging".
        nugget: For kriging: how noisy the labels are taken to be.
        metric: "euclidean", "manhattan" or "cosine".
        scale: "minmax", "standard", "rank" or None, learned from the training rows.
        scoring: What the sweep optimises: "rmse", "mae" or "r2".
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        weights: str = "distance",
        nugget: float = 1.0,
        metric: str = "euclidean",
        scale: str | None = "minmax",
        scoring: str = "rmse",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.nugget = nugget
        self.metric = metric
        self.scale = scale
        self.scoring = scoring

    def voting_rule(self) -> Rule:
        return Kriging(self.nugget) if self.weights == KRIGING else Weighted(self.weights)
