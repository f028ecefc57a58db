"""The estimators that have one rule: plain k-NN, those of the papers, and any by its name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from knn_dask.engine.outputs import Outputs
from knn_dask.estimators.single_rule import SingleRule
from knn_dask.estimators.tasks import Classifier, Regressor
from knn_dask.parallel.collections import warn_if_shuffled
from knn_dask.rules.base import Rule
from knn_dask.rules.fuzzy import Fuzzy
from knn_dask.rules.geometric import Geometric
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.neutrosophic import DELTA, Neutrosophic
from knn_dask.rules.registry import make_rule
from knn_dask.rules.weighted import Weighted

KRIGING = "kriging"


class KNNClassifier(SingleRule, Classifier):
    """Exact k-NN, in which rows at equal distance share the places that they occupy.

    Parameters
    ----------
    n_neighbors : int, "auto" or "meta", default="auto"
        The number k. "auto" takes the best of 1 to 100 in a sweep, and "meta" the meta-model's.
    weights : {"distance", "uniform", "dudani", "dual", "hassanat"}, default="distance"
        "distance" weighs a neighbour by 1/d.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    scale : {"minmax", "standard", "rank"} or None, default="minmax"
        Learned from the training rows.
    class_weight : dict or "balanced", optional
        Multiplies each class's votes.
    scoring : {"accuracy", "balanced_accuracy", "brier"}, default="accuracy"
        What the sweep optimises.

    Examples
    --------
    >>> from knn_dask import KNNClassifier
    >>> X, y = [[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"]
    >>> KNNClassifier(3).fit(X, y).predict([[4.0]]).tolist()
    ['high']
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        weights: str = "distance",
        metric: str = "euclidean",
        scale: str | None = "minmax",
        class_weight: Any = None,
        scoring: str = "accuracy",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.scale = scale
        self.class_weight = class_weight
        self.scoring = scoring

    def _rule(self) -> Weighted:
        return Weighted(self.weights)


class FuzzyKNNClassifier(SingleRule, Classifier):
    """Keller's fuzzy k-NN. The other parameters are those of `KNNClassifier`.

    Parameters
    ----------
    init : {"crisp", "keller"}, default="crisp"
        With "keller", a row's memberships reflect the classes of its own neighbours.
    k_init : int, default=3
        How many neighbours shape those memberships.
    p : float, default=2
        Votes are weighted by distance to the power -p.

    Examples
    --------
    >>> from knn_dask import FuzzyKNNClassifier
    >>> X, y = [[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"]
    >>> FuzzyKNNClassifier(4).fit(X, y).predict_proba([[3.0]]).round(2).tolist()
    [[0.5, 0.5]]
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        init: str = "crisp",
        k_init: int = 3,
        p: float = 2,
        metric: str = "euclidean",
        scale: str | None = "minmax",
        class_weight: Any = None,
        scoring: str = "accuracy",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.init = init
        self.k_init = k_init
        self.p = p
        self.metric = metric
        self.scale = scale
        self.class_weight = class_weight
        self.scoring = scoring

    def _rule(self) -> Fuzzy:
        return Fuzzy(self.init, self.k_init, self.p)


class GeometricFuzzyKNNClassifier(SingleRule, Classifier):
    """Fuzzy k-NN that favours neighbours whose class extends towards the query.

    The metric is Euclidean. The other parameters are those of `FuzzyKNNClassifier`.

    Parameters
    ----------
    conditional : bool, default=True
        Use the plain distance for a class whose convex hull holds the query.
    hull_tol : float, default=0
        How far outside a hull, after scaling, still counts as inside.

    Examples
    --------
    >>> from knn_dask import GeometricFuzzyKNNClassifier
    >>> X, y = [[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"]
    >>> GeometricFuzzyKNNClassifier(3).fit(X, y).predict([[0.5]]).tolist()
    ['low']
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        init: str = "crisp",
        k_init: int = 3,
        p: float = 2,
        conditional: bool = True,
        hull_tol: float = 0,
        scale: str | None = "minmax",
        class_weight: Any = None,
        scoring: str = "accuracy",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.init = init
        self.k_init = k_init
        self.p = p
        self.conditional = conditional
        self.hull_tol = hull_tol
        self.scale = scale
        self.class_weight = class_weight
        self.scoring = scoring

    def _rule(self) -> Geometric:
        return Geometric(self.init, self.k_init, self.p, self.conditional, self.hull_tol)


class NeutrosophicKNNClassifier(SingleRule, Classifier):
    """Neutrosophic k-NN. The metric is Euclidean, and other parameters are as in `KNNClassifier`.

    Parameters
    ----------
    label_weight : float, default=0.75
        The part of a vote that goes by the neighbour's label, not by its position among the class
        means. 0 is the published rule.
    delta : float or "auto", default="auto"
        The distance at which a row looks like an outlier. With "auto", 5% of the training rows
        have a falsity above 0.5.
    m : float, default=2
        Memberships fall with distance to the power -2/(m-1).
    q : float, default=2
        Votes fall with distance to the power -2/(q-1).

    Examples
    --------
    >>> from knn_dask import NeutrosophicKNNClassifier
    >>> X, y = [[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"]
    >>> model = NeutrosophicKNNClassifier(2).fit(X, y)
    >>> [part.shape for part in model.triples([[4.0]])]
    [(1, 2), (1,), (1,)]
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        label_weight: float = 0.75,
        delta: float | str = "auto",
        m: float = 2,
        q: float = 2,
        scale: str | None = "minmax",
        class_weight: Any = None,
        scoring: str = "accuracy",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.label_weight = label_weight
        self.delta = delta
        self.m = m
        self.q = q
        self.scale = scale
        self.class_weight = class_weight
        self.scoring = scoring

    def _rule(self) -> Neutrosophic:
        return Neutrosophic(self.label_weight, self.delta, self.m, self.q)

    @property
    def delta_(self) -> float:
        """The delta in use."""
        return float(self._fitted_model().views[0].members[0].learned[DELTA])

    def memberships(self, X: Any) -> Any:
        """Compute the paper's memberships. Unlike probabilities, they may be negative.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
        """
        warn_if_shuffled(X)
        examples = {"memberships": np.empty((0, len(self.classes_)))}
        return self._predict_outputs(X, Outputs(neutrosophic=True), examples)["memberships"]

    def triples(self, X: Any) -> tuple[Any, Any, Any]:
        """Compute each row's truth, indeterminacy and falsity, which together sum to 1.

        Parameters
        ----------
        X : table of shape (n_queries, n_columns)

        Returns
        -------
        truth : ndarray of shape (n_queries, n_classes)
        indeterminacy, falsity : ndarray of shape (n_queries,)
        """
        warn_if_shuffled(X)
        examples = {
            "truth": np.empty((0, len(self.classes_))),
            "indeterminacy": np.empty(0),
            "falsity": np.empty(0),
        }
        answer = self._predict_outputs(X, Outputs(neutrosophic=True), examples)
        return answer["truth"], answer["indeterminacy"], answer["falsity"]


class KNNRegressor(SingleRule, Regressor):
    """The weighted mean of the k nearest rows. Rows at equal distance share their places.

    `metric` and `scale` are as in `KNNClassifier`.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        The number k. "auto" takes the best in a sweep.
    weights : {"distance", "uniform", "dudani", "dual", "hassanat", "kriging"}, default="distance"
    nugget : float, default=1.0
        For kriging: how noisy the labels are taken to be.
    scoring : {"rmse", "mae", "r2"}, default="rmse"
        What the sweep optimises.

    Examples
    --------
    >>> from knn_dask import KNNRegressor
    >>> model = KNNRegressor(2, weights="uniform").fit([[0], [1], [5]], [10.0, 20.0, 60.0])
    >>> model.predict([[0.4]]).tolist()
    [15.0]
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

    def _rule(self) -> Rule:
        return Kriging(self.nugget) if self.weights == KRIGING else Weighted(self.weights)


class RuleClassifier(SingleRule, Classifier):
    """Classify by any registered rule. The other parameters are those of `KNNClassifier`.

    Parameters
    ----------
    rule : str, default="knn"
        The rule's name, as the commands spell it.
    settings : dict, optional
        The rule's own parameters.

    Examples
    --------
    >>> from knn_dask import RuleClassifier
    >>> X, y = [[0.0], [1.0], [5.0], [6.0]], ["low", "low", "high", "high"]
    >>> RuleClassifier("fuzzy", 3, settings={"p": 1}).fit(X, y).predict([[4.0]]).tolist()
    ['high']
    """

    def __init__(
        self,
        rule: str = "knn",
        n_neighbors: int | str = "auto",
        scale: str | None = "minmax",
        settings: Mapping[str, Any] | None = None,
        *,
        metric: str = "euclidean",
        class_weight: Any = None,
        scoring: str = "accuracy",
    ) -> None:
        self.rule = rule
        self.n_neighbors = n_neighbors
        self.scale = scale
        self.settings = settings
        self.metric = metric
        self.class_weight = class_weight
        self.scoring = scoring

    def _rule(self) -> Rule:
        return make_rule(self.rule, **(self.settings or {}))
