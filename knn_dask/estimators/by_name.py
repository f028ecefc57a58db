"""From a rule's name, as commands and studies spell it, to an estimator."""

from typing import Any

from knn_dask.common.errors import InputError
from knn_dask.estimators.auto import AutoKNNClassifier, AutoKNNRegressor
from knn_dask.estimators.base import Estimator
from knn_dask.estimators.nearest_neighbors import NearestNeighbors
from knn_dask.estimators.rules import (
    KRIGING,
    FuzzyKNNClassifier,
    GeometricFuzzyKNNClassifier,
    KNNClassifier,
    KNNRegressor,
    NeutrosophicKNNClassifier,
    RuleClassifier,
)
from knn_dask.estimators.searchable import Searchable
from knn_dask.rules.base import Rule
from knn_dask.rules.fuzzy import Fuzzy
from knn_dask.rules.geometric import Geometric
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.neutrosophic import Neutrosophic
from knn_dask.rules.registry import RULES, listed_rules, make_rule, parameters
from knn_dask.rules.weighted import Weighted
from knn_dask.tables.targets import ClassificationTarget, RegressionTarget

AUTO = "auto"
#: The parameters that belong to the estimator and not to its rule.
COMMON_SETTINGS = ("n_neighbors", "metric", "scale", "class_weight", "scoring")

#: Any other rule gets a `RuleClassifier`.
_CLASSIFIER_BY_RULE: dict[type[Rule], type[Estimator]] = {
    Weighted: KNNClassifier,
    Fuzzy: FuzzyKNNClassifier,
    Geometric: GeometricFuzzyKNNClassifier,
    Neutrosophic: NeutrosophicKNNClassifier,
}
_AUTO_BY_TASK: dict[str, type[Estimator]] = {
    ClassificationTarget.task: AutoKNNClassifier,
    RegressionTarget.task: AutoKNNRegressor,
}
_ALL_CLASSES: list[type[Searchable]] = [
    *_AUTO_BY_TASK.values(),
    *_CLASSIFIER_BY_RULE.values(),
    RuleClassifier,
    KNNRegressor,
    NearestNeighbors,
]
#: The classes that a model folder may name.
ESTIMATORS = {kind.__name__: kind for kind in _ALL_CLASSES}


def make_estimator(
    name: str, task: str = ClassificationTarget.task, /, **settings: Any
) -> Estimator:
    """An unfitted estimator for `auto` or a registered rule, with any of its parameters set."""
    if task == RegressionTarget.task and "class_weight" in settings:
        raise InputError("Class weights need classes, but the target is a number to predict.")
    if name == AUTO:
        if unknown := sorted(settings.keys() - _AUTO_BY_TASK[task]().get_params().keys()):
            raise InputError(
                f"The auto rule has no setting {unknown[0]!r}: it chooses k, scale and metric "
                "itself. Leave the setting out, or name another rule."
            )
        return _AUTO_BY_TASK[task](**settings)
    if name not in RULES:
        raise InputError(f"Unknown rule {name!r}: choose from {AUTO}, {', '.join(listed_rules())}.")
    common = {key: settings.pop(key) for key in COMMON_SETTINGS if key in settings}
    rule = make_rule(name, **settings)
    rule.check(common.get("metric", "euclidean"))
    if task == RegressionTarget.task:
        return _regressor(name, rule, common)
    if type(rule) not in _CLASSIFIER_BY_RULE:
        return RuleClassifier(name, settings=settings or None, **common)
    if rule.euclidean_only:
        common.pop("metric", None)
    return _CLASSIFIER_BY_RULE[type(rule)](**common, **parameters(rule))


def predicts_numbers(name: str) -> bool:
    return name == AUTO or isinstance(RULES.get(name), Weighted | Kriging)


def _regressor(name: str, rule: Rule, common: dict[str, Any]) -> KNNRegressor:
    if not predicts_numbers(name):
        choices = ", ".join(filter(predicts_numbers, [AUTO, *listed_rules()]))
        raise InputError(
            f"The rule {name!r} needs classes, but the target is a number to predict: "
            f"choose from {choices}."
        )
    # A weighted vote has `weights` among its parameters, which then replace kriging.
    settings: dict[str, Any] = {"weights": KRIGING} | parameters(rule)
    return KNNRegressor(**common, **settings)
