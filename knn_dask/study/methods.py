"""Turning the names of rules and baselines into the estimators that a study compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from typing import Any, TypeAlias

from sklearn.base import BaseEstimator, is_classifier, is_regressor

from knn_dask.common.errors import InputError, require_count
from knn_dask.estimators.by_name import AUTO, COMMON_SETTINGS, make_estimator, predicts_numbers
from knn_dask.neighbors.metric import Metric
from knn_dask.rules.registry import RULES, listed_rules, parameters
from knn_dask.spaces.scaling import check_scale
from knn_dask.study.baselines import BASELINES
from knn_dask.tables.targets import ClassificationTarget
from knn_dask.validation.checks import what_needs_classes
from knn_dask.validation.measures import check_scoring

Settings = Mapping[str, Any]
#: Names that stand for several methods.
_GROUPS = ("all", "baselines")


@dataclass(frozen=True)
class NamedMethods:
    """Names of rules and baselines, each with settings of its own.

    A `common` setting goes to every rule that has it, and a list of values enters the rule once
    for each value. Labels show the settings that tell entries apart, as in ``fuzzy:p=3``.
    """

    requests: Sequence[tuple[str, Settings]]
    common: Settings = field(default_factory=dict)

    def needs_classes(self) -> str | None:
        """Name what cannot do regression, if anything. Groups leave such members out instead."""
        for name, own in self.requests:
            classifier_only = None if name in _GROUPS or _predicts_numbers(name) else name
            if needs := what_needs_classes(classifier_only, {**self.common, **own}):
                return needs
        return None

    def estimators(self, task: str, seed: int) -> dict[str, Any]:
        """The unfitted estimators by label."""
        methods: dict[str, Any] = {}
        unused = set(self.common)
        for group, own in self.requests:
            for name in _expand_group(group, task):
                names = _setting_names(name)
                common = {key: value for key, value in self.common.items() if key in names}
                grid = {key: value for key, value in common.items() if isinstance(value, list)}
                unused -= common.keys()
                for values in product(*grid.values()):
                    distinct = {**dict(zip(grid, values, strict=True)), **own}
                    parts = (f"{_option_name(key)}={value}" for key, value in distinct.items())
                    label = ":".join([name, *parts])
                    methods[label] = _make_method(name, task, common | distinct, seed)
        if unused:
            raise InputError(
                f"None of the chosen rules has the setting {_option_name(min(unused))!r}; "
                "leave it out, or name a rule that has it with --rules."
            )
        return methods


@dataclass(frozen=True)
class LabelledMethods:
    """Names and estimators under the user's labels. The members of a group keep their names."""

    given: Mapping[str, Any]

    def needs_classes(self) -> str | None:
        for label, method in self.given.items():
            if isinstance(method, BaseEstimator) and is_classifier(method):
                return f"The estimator {label!r}"
        names = [method for method in self.given.values() if isinstance(method, str)]
        return NamedMethods([(name, {}) for name in names]).needs_classes()

    def all_regressors(self) -> bool:
        methods = self.given.values()
        return all(isinstance(one, BaseEstimator) and is_regressor(one) for one in methods)

    def estimators(self, task: str, seed: int) -> dict[str, Any]:
        estimators: dict[str, Any] = {}
        for label, method in self.given.items():
            named = {label: method}
            if isinstance(method, str):
                named = as_methods([method]).estimators(task, seed)
            estimators |= named if len(named) > 1 else {str(label): named.popitem()[1]}
        return estimators


#: What a study compares, before its task is known.
Methods: TypeAlias = NamedMethods | LabelledMethods


def as_methods(rules: Sequence[str] | Mapping[str, Any] | Methods) -> Methods:
    if not rules:
        raise InputError("A study needs at least one rule; name some with --rules.")
    if isinstance(rules, Methods):
        return rules
    if isinstance(rules, Mapping):
        return LabelledMethods(rules)
    names = rules.split(",") if isinstance(rules, str) else rules
    if not all(isinstance(name, str) for name in names):
        raise InputError("Give estimators labels, as in rules={'mine': estimator}.")
    return NamedMethods([(name, {}) for name in names])


def _expand_group(name: str, task: str) -> list[str]:
    if name == "all":
        names = [AUTO, *listed_rules()]
    elif name == "baselines":
        names = [name for name, baseline in BASELINES.items() if baseline.library is None]
    elif name in (AUTO, *RULES, *BASELINES):
        return [name]
    else:
        known = ", ".join([AUTO, *listed_rules(), *BASELINES, *_GROUPS])
        raise InputError(f"Unknown rule {name!r}: choose from {known}.")
    return names if task == ClassificationTarget.task else list(filter(_predicts_numbers, names))


def _predicts_numbers(name: str) -> bool:
    return BASELINES[name].regressor is not None if name in BASELINES else predicts_numbers(name)


def _setting_names(name: str) -> set[str]:
    if name in BASELINES:
        return set()
    if name == AUTO:
        return set(make_estimator(AUTO).get_params())
    # Even a Euclidean-only rule gets `metric`, so that it refuses another rather than ignores it.
    return {*COMMON_SETTINGS, *parameters(RULES[name])}


def _make_method(name: str, task: str, settings: Settings, seed: int) -> Any:
    if name not in BASELINES:
        _check_settings(settings)
        return make_estimator(name, task, **settings)
    if settings:
        raise InputError(
            f"The baseline {name!r} takes no settings; pass your own estimator from Python."
        )
    baseline = BASELINES[name]
    if baseline.library is not None and find_spec(baseline.library) is None:
        raise InputError(
            f"The baseline {name!r} is not installed: install knn-dask's boosting extra."
        )
    make = baseline.classifier if task == ClassificationTarget.task else baseline.regressor
    assert make is not None
    return make(seed)


def _check_settings(settings: Settings) -> None:
    """Refuse a mistyped setting now. Estimators check only in ``fit``, which would fail cells."""
    check_scale(settings.get("scale"))
    check_scoring(settings.get("scoring", "accuracy"))
    Metric(settings.get("metric", "euclidean"))
    if (k := settings.get("n_neighbors", "auto")) not in ("auto", "meta"):
        require_count("k, unless it is auto or meta,", k)


def _option_name(key: str) -> str:
    return "k" if key == "n_neighbors" else key
