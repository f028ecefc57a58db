"""A classifier for any registered rule."""

from collections.abc import Mapping
from typing import Any

from knn_dask.estimators.single import SingleRuleClassifier
from knn_dask.rules.base import Rule
from knn_dask.rules.registry import make_rule


class RuleClassifier(SingleRuleClassifier):
    """The rule of this name, with a dict of its `settings`.

    Other arguments are those of `KNNClassifier`.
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

    def voting_rule(self) -> Rule:
        return make_rule(self.rule, **(self.settings or {}))
