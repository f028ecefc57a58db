"""From the names of rules and baselines to the estimators that enter a study."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import product
from typing import Any

from knn_dask.common.checks import require_count
from knn_dask.common.errors import InputError
from knn_dask.estimators.by_name import AUTO, COMMON_SETTINGS, make_estimator
from knn_dask.neighbors.metric import Metric
from knn_dask.rules.registry import RULES, parameters
from knn_dask.spaces.scaling import check_scale
from knn_dask.study.baselines import BASELINES
from knn_dask.validation.scoring import check_scoring

NAME_GROUPS = {
    "all": [AUTO, *RULES],
    "baselines": [name for name, baseline in BASELINES.items() if baseline.library is None],
}
Settings = Mapping[str, Any]


def named_methods(
    requests: Sequence[tuple[str, Settings]], common: Settings, seed: int
) -> dict[str, Any]:
    """Estimators by label, for names that each come with settings of their own.

    A ``common`` setting goes to every rule that has it, and a list of values enters a rule once
    for each. A label shows whatever tells its entry from others, as in ``fuzzy:p=3``.
    """
    methods, unused = {}, set(common)
    for group, own in requests:
        for name in NAME_GROUPS.get(group, [group]):
            taken = {key: value for key, value in common.items() if key in _settable(name)}
            lists = {key: value for key, value in taken.items() if isinstance(value, list)}
            unused -= taken.keys()
            for values in product(*lists.values()):
                shown = {**dict(zip(lists, values, strict=True)), **own}
                methods[_label(name, shown)] = _estimator(name, taken | shown, seed)
    if unused:
        raise InputError(
            f"None of the chosen rules has the setting {_spelled(min(unused))!r}; "
            "leave it out, or name a rule that has it with --rules."
        )
    return methods


def _settable(name: str) -> set[str]:
    """The settings of a rule. Baselines have none: each stands for one fixed recipe."""
    if name in BASELINES:
        return set()
    if name not in NAME_GROUPS["all"]:
        known = ", ".join([*NAME_GROUPS["all"], *BASELINES, *NAME_GROUPS])
        raise InputError(f"Unknown rule {name!r}: choose from {known}.")
    if name == AUTO:
        return set(make_estimator(AUTO).get_params())
    # A Euclidean rule is given another metric too, so as to refuse it and not to ignore it.
    return {*COMMON_SETTINGS, *parameters(RULES[name])}


def _estimator(name: str, settings: Settings, seed: int) -> Any:
    if name not in BASELINES:
        _check_common(settings)
        return make_estimator(name, **settings)
    if settings:
        raise InputError(
            f"The baseline {name!r} takes no settings; pass your own estimator from Python."
        )
    baseline = BASELINES[name]
    if baseline.library is not None and find_spec(baseline.library) is None:
        raise InputError(
            f"The baseline {name!r} is not installed: pip install 'knn-dask[boosting]'."
        )
    return baseline.classifier(seed)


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
