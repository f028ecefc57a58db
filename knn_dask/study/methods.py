"""From the names of rules and baselines to the estimators that enter a study."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from typing import Any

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
_GROUPS = ("all", "baselines")


class Methods(ABC):
    """What a study compares, before its task is known."""

    @abstractmethod
    def needs_classes(self) -> str | None:
        """What it is that cannot predict numbers, if anything."""

    def needs_numbers(self) -> bool:
        return False

    @abstractmethod
    def estimators(self, task: str, seed: int) -> dict[str, Any]:
        """By label."""


def methods_of(rules: Sequence[str] | Mapping[str, Any] | Methods) -> Methods:
    """From names, or from a dict of labels to names or estimators."""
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


@dataclass(frozen=True)
class LabelledMethods(Methods):
    """Names and estimators under the user's labels. A group of names keeps its own."""

    given: Mapping[str, Any]

    def needs_classes(self) -> str | None:
        for label, one in self.given.items():
            if _is(is_classifier, one):
                return f"The estimator {label!r}"
        names: list[tuple[str, Settings]] = [
            (one, {}) for one in self.given.values() if isinstance(one, str)
        ]
        return NamedMethods(names).needs_classes()

    def needs_numbers(self) -> bool:
        return all(_is(is_regressor, one) for one in self.given.values())

    def estimators(self, task: str, seed: int) -> dict[str, Any]:
        estimators: dict[str, Any] = {}
        for label, one in self.given.items():
            entered = (
                methods_of([one]).estimators(task, seed) if isinstance(one, str) else {label: one}
            )
            estimators |= entered if len(entered) > 1 else {str(label): entered.popitem()[1]}
        return estimators


def _is(kind: Callable[[Any], bool], method: Any) -> bool:
    return isinstance(method, BaseEstimator) and kind(method)


@dataclass(frozen=True)
class NamedMethods(Methods):
    """Names that each come with settings of their own.

    A ``common`` setting goes to every rule that has it, and a list of values enters a rule once
    for each. A label shows whatever tells its entry from others, as in ``fuzzy:p=3``.
    """

    requests: Sequence[tuple[str, Settings]]
    common: Settings = field(default_factory=dict)

    def needs_classes(self) -> str | None:
        """A group leaves such members out instead."""
        for name, own in self.requests:
            unable = None if name in _GROUPS or _predicts_numbers(name) else name
            if needs := what_needs_classes(unable, {**self.common, **own}):
                return needs
        return None

    def estimators(self, task: str, seed: int) -> dict[str, Any]:
        methods: dict[str, Any] = {}
        unused = set(self.common)
        for group, own in self.requests:
            for name in _members(group, task):
                taken = {key: one for key, one in self.common.items() if key in _settable(name)}
                lists = {key: one for key, one in taken.items() if isinstance(one, list)}
                unused -= taken.keys()
                for values in product(*lists.values()):
                    shown = {**dict(zip(lists, values, strict=True)), **own}
                    methods[_label(name, shown)] = _estimator(name, task, taken | shown, seed)
        if unused:
            raise InputError(
                f"None of the chosen rules has the setting {_spelled(min(unused))!r}; "
                "leave it out, or name a rule that has it with --rules."
            )
        return methods


def _members(name: str, task: str) -> list[str]:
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


def _settable(name: str) -> set[str]:
    """The settings of a rule. Baselines have none: each stands for one fixed recipe."""
    if name in BASELINES:
        return set()
    if name == AUTO:
        return set(make_estimator(AUTO).get_params())
    # A Euclidean rule is given another metric too, so as to refuse it and not to ignore it.
    return {*COMMON_SETTINGS, *parameters(RULES[name])}


def _estimator(name: str, task: str, settings: Settings, seed: int) -> Any:
    if name not in BASELINES:
        _check_common(settings)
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


def _check_common(settings: Settings) -> None:
    """Estimators check these when fitted, which would make a typing mistake a failed cell."""
    check_scale(settings.get("scale"))
    check_scoring(settings.get("scoring", "accuracy"))
    Metric(settings.get("metric", "euclidean"))
    if (k := settings.get("n_neighbors", "auto")) not in ("auto", "meta"):
        require_count("k, unless it is auto or meta,", k)


def _label(name: str, settings: Settings) -> str:
    return ":".join([name, *(f"{_spelled(key)}={value}" for key, value in settings.items())])


def _spelled(key: str) -> str:
    return "k" if key == "n_neighbors" else key
