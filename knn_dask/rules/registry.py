"""The rules by name: the one list behind `fit`, `sweep` and `evaluate`."""

from dataclasses import fields, replace
from typing import Any

from knn_dask.common.errors import InputError
from knn_dask.rules.base import Rule
from knn_dask.rules.comparators.adaptive_k import ClusterK, LocalK, Natural
from knn_dask.rules.comparators.evidential import Evidential
from knn_dask.rules.comparators.evolutionary import FuzzyGenetic, IntervalEvolved
from knn_dask.rules.comparators.memberships import (
    FuzzyEdited,
    FuzzyPruned,
    IntervalType2,
    Intuitionistic,
)
from knn_dask.rules.correction import Correction
from knn_dask.rules.fuzzy import Fuzzy
from knn_dask.rules.geometric import Geometric
from knn_dask.rules.kriging import Kriging
from knn_dask.rules.neutrosophic import Neutrosophic
from knn_dask.rules.weighted import Weighted

#: The methods that the papers compare against. Everyday help leaves them to the manual.
COMPARATORS: dict[str, Rule] = {
    "evidential": Evidential(),
    "intuitionistic": Intuitionistic(),
    "fuzzy-edited": FuzzyEdited(),
    "interval-type2": IntervalType2(),
    "fuzzy-genetic": FuzzyGenetic(),
    "fuzzy-pruned": FuzzyPruned(),
    "interval-evolved": IntervalEvolved(),
    "cluster-k": ClusterK(),
    "local-k": LocalK(),
    "natural": Natural(),
}
RULES: dict[str, Rule] = {
    "knn": Weighted("distance"),
    "majority": Weighted("uniform"),
    "dudani": Weighted("dudani"),
    "dual": Weighted("dual"),
    "hassanat": Weighted("hassanat"),
    "fuzzy": Fuzzy("crisp"),
    "fuzzy-keller": Fuzzy("keller"),
    "geometric": Geometric("crisp"),
    "geometric-keller": Geometric("keller"),
    "neutrosophic": Neutrosophic(),
    "neutrosophic-published": Neutrosophic(label_weight=0),
    "kriging": Kriging(),
    **COMPARATORS,
    "correction": Correction(),
}


def listed_rules() -> list[str]:
    """The names that users are offered."""
    return [name for name, rule in RULES.items() if rule.listed]


def parameters(rule: Rule) -> dict[str, Any]:
    """A rule's parameters by name."""
    return {field.name: getattr(rule, field.name) for field in fields(rule)}


def make_rule(name: str, /, **settings: Any) -> Rule:
    """Return the rule of this name, with some of its parameters changed."""
    if name not in RULES:
        raise InputError(f"Unknown rule {name!r}: choose from {', '.join(listed_rules())}.")
    known = parameters(RULES[name])
    if unknown := sorted(settings.keys() - known.keys()):
        raise InputError(
            f"The rule {name!r} has no parameter {unknown[0]!r}: "
            f"it has {', '.join(known) or 'none'}."
        )
    return replace(RULES[name], **settings)


def name_of(rule: Rule) -> str:
    """The registered name that is closest to a rule's settings."""

    def agreement(name: str) -> tuple[bool, int]:
        shared = parameters(RULES[name]).items() & parameters(rule).items()
        return type(RULES[name]) is type(rule), len(shared)

    return max(RULES, key=agreement)
