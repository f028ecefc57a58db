"""From a rule's name, as commands and studies spell it, to an estimator."""

from collections.abc import Mapping
from typing import Any

from knn_dask.common.errors import InputError
from knn_dask.estimators.auto import AutoKNNClassifier
from knn_dask.estimators.base import Classifier
from knn_dask.estimators.classifiers import (
    FuzzyKNNClassifier,
    GeometricFuzzyKNNClassifier,
    KNNClassifier,
    NeutrosophicKNNClassifier,
)
from knn_dask.estimators.single import SingleRuleClassifier
from knn_dask.rules.base import Rule
from knn_dask.rules.fuzzy.keller import Fuzzy
from knn_dask.rules.geometric.rule import Geometric
from knn_dask.rules.neutrosophic.rule import Neutrosophic
from knn_dask.rules.registry import RULES, make_rule, parameters
from knn_dask.rules.weighted import Weighted

AUTO = "auto"


class NamedRuleClassifier(SingleRuleClassifier):
    """Serves a registered rule that has no class of its own, so that adding one takes a line."""

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        name: str = "knn",
        settings: Mapping[str, Any] | None = None,
        metric: str = "euclidean",
        scale: str | None = "minmax",
        class_weight: Any = None,
        scoring: str = "accuracy",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.name = name
        self.settings = settings
        self.metric = metric
        self.scale = scale
        self.class_weight = class_weight
        self.scoring = scoring

    def rule(self) -> Rule:
        return make_rule(self.name, **(self.settings or {}))


_OWN_CLASS: dict[type[Rule], type[SingleRuleClassifier]] = {
    Weighted: KNNClassifier,
    Fuzzy: FuzzyKNNClassifier,
    Geometric: GeometricFuzzyKNNClassifier,
    Neutrosophic: NeutrosophicKNNClassifier,
}
_KINDS: list[type[Classifier]] = [AutoKNNClassifier, NamedRuleClassifier, *_OWN_CLASS.values()]
#: The classes that a model folder may name.
ESTIMATORS = {kind.__name__: kind for kind in _KINDS}
COMMON_SETTINGS = ("n_neighbors", "metric", "scale", "class_weight", "scoring")


def make_estimator(name: str, /, **settings: Any) -> Classifier:
    """An unfitted estimator for `auto` or a registered rule, with any of its parameters set."""
    if name == AUTO:
        known = AutoKNNClassifier().get_params()
        for setting in settings.keys() - known.keys():
            raise InputError(
                f"The auto rule has no setting {setting!r}: it chooses k, scale and metric itself. "
                "Leave the setting out, or name another rule with --rule."
            )
        return AutoKNNClassifier(**settings)
    if name not in RULES:
        raise InputError(f"Unknown rule {name!r}: choose from {AUTO}, {', '.join(RULES)}.")
    common = {key: settings.pop(key) for key in COMMON_SETTINGS if key in settings}
    rule = make_rule(name, **settings)
    rule.check(common.get("metric", "euclidean"), sharded=False)
    if rule.euclidean_only:
        common.pop("metric", None)
    if type(rule) in _OWN_CLASS:
        return _OWN_CLASS[type(rule)](**common, **parameters(rule))
    return NamedRuleClassifier(name=name, settings=settings, **common)
