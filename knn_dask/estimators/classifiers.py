"""The classifiers of the papers, one for each family of rules."""

from typing import Any

import numpy as np

from knn_dask.common.arrays import Answer
from knn_dask.engine.outputs.triples import Triples
from knn_dask.engine.search_request import Found, SearchRequest
from knn_dask.estimators.single import SingleRuleClassifier
from knn_dask.rules.fuzzy.keller import Fuzzy
from knn_dask.rules.geometric.rule import Geometric
from knn_dask.rules.neutrosophic.rule import DELTA, Neutrosophic
from knn_dask.rules.weighted import Weighted


class KNNClassifier(SingleRuleClassifier):
    """Exact k-NN, in which rows at equal distance share the places they occupy.

    Args:
        n_neighbors: k; "auto" for the best of 1 to 100 in a sweep; "meta" for the meta-model's.
        weights: "uniform", "distance" (1/d), "dudani", "dual" or "hassanat".
        metric: "euclidean", "manhattan" or "cosine".
        scale: "minmax", "standard", "rank" or None, learned from the training rows.
        class_weight: None, "balanced" or a dict. Multiplies each class's votes.
        scoring: What the sweep optimises: "accuracy", "balanced_accuracy" or "brier".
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

    def voting_rule(self) -> Weighted:
        return Weighted(self.weights)


class FuzzyKNNClassifier(SingleRuleClassifier):
    """Keller's fuzzy k-NN. Other arguments are those of `KNNClassifier`.

    Args:
        init: "crisp", or "keller" for memberships that reflect each row's own neighbours.
        k_init: How many neighbours shape a Keller membership.
        p: Votes are weighted by distance to the power -p.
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

    def voting_rule(self) -> Fuzzy:
        return Fuzzy(self.init, self.k_init, self.p)


class GeometricFuzzyKNNClassifier(SingleRuleClassifier):
    """Fuzzy k-NN that favours neighbours whose class extends towards the query.

    Euclidean. Other arguments are those of `FuzzyKNNClassifier`.

    Args:
        conditional: Use the plain distance for a class whose convex hull holds the query.
        hull_tol: How far outside a hull, after scaling, still counts as inside.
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

    def voting_rule(self) -> Geometric:
        return Geometric(self.init, self.k_init, self.p, self.conditional, self.hull_tol)


class NeutrosophicKNNClassifier(SingleRuleClassifier):
    """Neutrosophic k-NN. Euclidean. Other arguments are those of `KNNClassifier`.

    Args:
        label_weight: The part of a vote that goes by the neighbour's label, not its place among
            the class means. 0 is the published rule.
        delta: The distance at which a row looks like an outlier. With "auto", 5% of the
            training rows have a falsity above 0.5.
        m: Memberships fall with distance to the power -2/(m-1).
        q: Votes fall with distance to the power -2/(q-1).

    Attributes:
        delta_: The delta in use.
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

    def voting_rule(self) -> Neutrosophic:
        return Neutrosophic(self.label_weight, self.delta, self.m, self.q)

    @property
    def delta_(self) -> float:
        return float(self.fitted_model().searches[0].members[0].learned[DELTA])

    def memberships(self, X: Any) -> Any:
        """The paper's memberships, (rows, classes). Unlike probabilities, they may be negative."""
        model = self.fitted_model()
        request = SearchRequest(self.n_neighbors_, _memberships, model.searches[0].members)
        example = np.empty((0, len(self.classes_)))
        return self._answer(X, model.predictor_for(request), memberships=example)["memberships"]

    def triples(self, X: Any) -> tuple[Any, Any, Any]:
        """Truth, (rows, classes); indeterminacy and falsity, (rows,). A row's all sum to 1."""
        predictor = self.fitted_model().predictor([Triples()])
        truth, row = np.empty((0, len(self.classes_))), np.empty(0)
        found = self._answer(X, predictor, truth=truth, indeterminacy=row, falsity=row)
        return found["truth"], found["indeterminacy"], found["falsity"]


def _memberships(found: Found) -> Answer:
    (member,) = found.members
    assert isinstance(member.rule, Neutrosophic)
    return {"memberships": member.rule.memberships(found.neighborhood(member), member.k)}
